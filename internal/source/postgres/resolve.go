package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"tailrace/internal/change"
	"tailrace/internal/source"
)

// description is a Relation message, with the generated columns that it leaves
// out. It travels to Resolve as the logged table's Private text.
type description struct {
	OID uint32
	// Xid is the transaction that it came with.
	Xid     uint32
	Full    bool
	Columns []describedColumn
	// Used has the versions of the enum labels that the next row is the first to use, by column.
	Used map[string][]string `json:",omitempty"`
}

type describedColumn struct {
	Name string
	Type typeRef
	// Identity marks the columns of the replica identity.
	Identity  bool
	Generated bool
}

// follow turns a Relation message into what the decoder needs for its rows.
// It returns nil for a table outside the flow.
func (s *Source) follow(ctx context.Context, d description) (*streamed, error) {
	leaf, err := s.relationAfter(ctx, d.OID, d.Xid)
	if err != nil {
		return nil, err
	}
	st := &streamed{sent: len(d.Columns), table: &change.Table{ID: s.catalogs.formerRoot(d.OID).id}, leaves: 1}
	if leaf != nil {
		root := leaf.root()
		// A table that the flow has stays in it until the stream reaches the rename that takes it out.
		if !s.cfg.Selection.Has(root.name) && !s.captured(root.id()) {
			return nil, nil
		}
		st.table.ID, st.leaves = root.id(), len(root.leaves)
		st.formulas = s.formulasOf(leaf, &d)
	} else if st.table.ID != formatOID(d.OID) {
		st.leaves = 0
	}
	types, err := s.typesOf(ctx, s.pool, d.refs(), false)
	if err != nil {
		return nil, classify(err)
	}
	for _, c := range d.Columns {
		if s.encoding == change.PostgresBinary && !types[c.Type].binary {
			return nil, s.fallBackToText()
		}
		st.table.Columns = append(st.table.Columns, change.Column{Name: c.Name, Type: types[c.Type].Type})
	}
	private, err := json.Marshal(d)
	st.table.Private, st.described, st.enums = string(private), d, s.enumsOf(ctx, d, st.table)
	return st, err
}

func (d description) refs() []typeRef {
	refs := make([]typeRef, len(d.Columns))
	for i, c := range d.Columns {
		refs[i] = c.Type
	}
	return refs
}

// Resolve implements source.Catalog. The log gives a shape's names and types;
// which column is which comes from the catalog, as far as that can still tell.
func (s *Source) Resolve(ctx context.Context, logged, current, surveyed *change.Table) (r source.Resolution, err error) {
	var d description
	if err := json.Unmarshal([]byte(logged.Private), &d); err != nil {
		return r, err
	}
	leaf, err := s.relationAfter(ctx, d.OID, d.Xid)
	if err != nil {
		return r, err
	}
	types, err := s.typesOf(ctx, s.pool, d.refs(), false)
	if err != nil {
		return r, classify(err)
	}
	var now *change.Table
	if leaf != nil && leaf.root().id() == current.ID {
		now = s.describe(leaf.root())
	}
	var columns []change.Column
	for _, c := range d.Columns {
		column := change.Column{Name: c.Name, Type: types[c.Type].Type, Computed: c.Generated}
		if i := current.Column(c.Name); column.Native == droppedType && i >= 0 {
			column.Type = current.Columns[i].Type
		}
		columns = append(columns, column)
	}
	for _, c := range current.Columns {
		if now == nil && c.Computed && logged.Column(c.Name) < 0 {
			columns = append(columns, c)
		}
	}

	partition := formatOID(d.OID) != current.ID
	shape := *current
	switch {
	case sameColumns(columns, current.Columns, !partition):
	case now != nil && sameColumns(columns, now.Columns, !partition):
		shape.Columns = stillNullable(now, current, leaf, d.Xid)
	default:
		shape.Columns, r.Damage = inferColumns(columns, current, now, !partition)
	}
	shape.Key, shape.Deferred = loggedKey(d, &shape, current, now, partition || s.cfg.Selection.Key(current.Name) != nil)
	// A new partition could go again before the next survey, and leave its rows behind.
	was := evidenceIn(surveyed)
	switch _, known := was.Leaves[d.OID]; {
	case known:
	case now != nil && was.Entry != 0 && leaf.bornInPlace():
		was.Leaves[d.OID] = leafEvidence{File: d.OID, Entry: was.Entry, Attachment: leaf.attachment()}
		r.Private = was.encode()
	default:
		r.Damage = source.Thinned
	}
	if was.noteUsed(d, &shape) {
		r.Private = was.encode()
	}
	r.Shape = &shape
	return r, nil
}

// droppedType is the server's name for a type that no longer exists.
const droppedType = "???"

// sameColumns compares names and types. Partitions order their columns as they
// like, and generated columns come last in a description.
func sameColumns(logged, known []change.Column, ordered bool) bool {
	if len(logged) != len(known) {
		return false
	}
	last := -1
	for _, c := range logged {
		i := slices.IndexFunc(known, func(k change.Column) bool { return k.Name == c.Name && k.Type == c.Type })
		if i < 0 || ordered && !c.Computed && i < last {
			return false
		}
		last = i
	}
	return true
}

// stillNullable returns the catalog's columns, less any NOT NULL that they have gained. The
// stream may have NULLs to come, so that waits for a survey, which is adopted past them.
func stillNullable(now, current *change.Table, leaf *relation, xid uint32) []change.Column {
	columns := slices.Clone(now.Columns)
	for i, from := range now.Ancestors(current) {
		if c := &columns[i]; from >= 0 {
			c.NotNull = c.NotNull && current.Columns[from].NotNull
		} else {
			// A new column has had no NULL if it came with a value for every row, and no later transaction altered it.
			a := leaf.attribute(c.Name)
			c.NotNull = c.NotNull && a != nil && a.backfilled && int32(a.version-xid) <= 0
		}
	}
	return columns
}

// inferColumns gives IDs to the columns of a shape that the catalog has already
// left behind. Where it has to guess, the table must be copied again.
func inferColumns(columns []change.Column, current, now *change.Table, ordered bool) ([]change.Column, source.Damage) {
	// The log says nothing of defaults and labels, so those stay as they are known.
	for _, t := range []*change.Table{now, current} {
		for i := 0; t != nil && i < len(columns); i++ {
			if c, j := &columns[i], t.Column(columns[i].Name); j >= 0 && t.Columns[j].Type == c.Type {
				c.Default, c.Labels = t.Columns[j].Default, t.Columns[j].Labels
			}
		}
	}
	if now != nil && ordered && len(current.Columns) <= len(columns) && len(columns) <= len(now.Columns) && onlyGrew(current, now) &&
		!slices.ContainsFunc(now.Columns, func(c change.Column) bool { return c.Computed }) {
		for i := range columns {
			columns[i].ID, columns[i].NotNull = now.Columns[i].ID, i < len(current.Columns) && current.Columns[i].NotNull
		}
		return columns, source.Intact
	}
	for i := range columns {
		if j := current.Column(columns[i].Name); j >= 0 {
			known := current.Columns[j]
			columns[i].ID, columns[i].NotNull, columns[i].Computed = known.ID, known.NotNull, known.Computed
		}
	}
	for i, c := range columns {
		if c.ID != 0 || now == nil || now.Column(c.Name) < 0 {
			continue
		}
		id := now.Columns[now.Column(c.Name)].ID
		if !slices.ContainsFunc(columns, func(o change.Column) bool { return o.ID == id }) {
			columns[i].ID = id
		}
	}
	slices.SortStableFunc(columns, func(a, b change.Column) int { return cmp.Compare(uint(a.ID-1), uint(b.ID-1)) })
	return columns, source.Altered
}

// onlyGrew reports whether no column has been dropped between two shapes, so
// that every shape between them is a prefix of the later one.
func onlyGrew(before, after *change.Table) bool {
	last := 0
	for i, c := range after.Columns {
		if i < len(before.Columns) && c.ID != before.Columns[i].ID || i >= len(before.Columns) && c.ID != last+1 {
			return false
		}
		last = c.ID
	}
	return true
}

// loggedKey returns the key by which the events of a description name rows.
// Loose says that the table's key may be just part of the replica identity.
func loggedKey(d description, shape, current, now *change.Table, loose bool) (key []int, deferred bool) {
	kept := keyIn(shape, current)
	if d.Full {
		// Whole old rows say nothing of the key. Doing without one is always right.
		if now == nil {
			return kept, current.Deferred && kept != nil
		}
		if slices.Equal(kept, keyIn(shape, now)) {
			return kept, kept != nil && (current.Deferred || now.Deferred)
		}
		return nil, false
	}
	var identity []int
	for _, c := range d.Columns {
		if c.Identity {
			identity = append(identity, shape.Column(c.Name))
		}
	}
	// The log does not give the order of a key's columns.
	for _, known := range [][]int{kept, keyIn(shape, now)} {
		covered := !slices.ContainsFunc(known, func(k int) bool { return !slices.Contains(identity, k) })
		if known != nil && covered && (loose || len(known) == len(identity)) {
			return known, false
		}
	}
	return identity, false
}

// keyIn returns another shape's key as columns of shape, or nil if one is missing.
func keyIn(shape, other *change.Table) (key []int) {
	if other == nil {
		return nil
	}
	from := shape.Ancestors(other)
	for _, k := range other.Key {
		key = append(key, slices.Index(from, k))
	}
	if slices.Contains(key, -1) {
		return nil
	}
	return key
}
