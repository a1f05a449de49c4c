package mysql

import (
	"context"
	"slices"
	"strings"

	"tailrace/internal/change"
	"tailrace/internal/source"
	"tailrace/internal/source/mysql/schema"
)

// Omissions implements source.Omitter. The log has all of a row that no key names.
func (s *Source) Omissions(_ context.Context, tables []*change.Table) (all []source.Omission, _ error) {
	image := s.variables["binlog_row_image"]
	for _, t := range tables {
		o := source.Omission{Table: t, Fix: s.setting("binlog_row_image", "'FULL'")}
		for i, c := range t.Columns {
			if !t.Keyless() && !slices.Contains(t.Key, i) && (image == "MINIMAL" || image == "NOBLOB" && isBlob(c)) {
				o.Columns = append(o.Columns, c.Name)
			}
		}
		all = append(all, o)
	}
	return all, nil
}

// isBlob reports whether the server stores a column as it does a BLOB.
func isBlob(c change.Column) bool {
	t, _ := schema.ParseType(c.Native) // it is the text of a type that was read
	return c.Kind == change.JSON || c.Kind == change.Geometry || strings.HasSuffix(t.Base, "blob") || strings.HasSuffix(t.Base, "text")
}
