package postgres

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"tailrace/internal/change"
	"tailrace/internal/source"
)

// Omissions implements source.Omitter. A delete has only the key unless the replica identity
// is full, and no generated column except a stored one from PostgreSQL 18 on.
func (s *Source) Omissions(ctx context.Context, tables []*change.Table) (all []source.Omission, _ error) {
	now, err := s.readCatalog(ctx, 0)
	if err != nil {
		return nil, err
	}
	for _, t := range tables {
		oid, _ := strconv.ParseUint(t.ID, 10, 32)
		root := now.relations[uint32(oid)]
		if root == nil {
			continue
		}
		var fixes []string
		for _, leaf := range root.leaves {
			if leaf.kind == "r" && !leaf.full() {
				fixes = append(fixes, identityFull(leaf))
			}
		}
		outside := source.Omission{Table: t, Fix: strings.Join(fixes, " ")}
		generated := source.Omission{Table: t, Fix: "list such a generated column in source.exclude_columns"}
		for i, c := range t.Columns {
			switch a := root.attribute(c.Name); {
			case a == nil, slices.Contains(t.Key, i):
			case c.Computed && (a.generated != "s" || s.version < 18):
				generated.Columns = append(generated.Columns, c.Name)
			case fixes != nil:
				outside.Columns = append(outside.Columns, c.Name)
			}
		}
		all = append(all, outside, generated)
	}
	return all, nil
}
