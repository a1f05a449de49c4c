package transform

import (
	"fmt"
	"slices"
	"strings"

	"tailrace/internal/change"
	"tailrace/internal/fault"
)

// Plan is a pipeline compiled for one shape. It is never modified.
type Plan struct {
	// Table is the shape that the destination gets: the source's visible
	// columns, and then the extra ones.
	Table *change.Table
	// Volatile marks the columns of Table that depend on the event, and so
	// cannot be worked out again from the source's row.
	Volatile []bool
	// Markers indexes the columns of Table that mark a soft delete.
	Markers []int

	pipeline *Pipeline
	source   *change.Table
	// kept gives the index in source of each column before the extra ones.
	kept  []int
	steps []step
	// stream is the CDC key, unless the script chooses another, and streamColumns show it.
	stream        string
	streamColumns []int
	// recipes says how each column is made. It is empty for one that is left as it is.
	recipes []string
	// derived is in the order of the extra columns.
	derived []derivation
}

// derivation says that an extra column is made from another column.
type derivation struct{ column, from int }

// step sets one column of a row.
type step struct {
	column int
	value
	// extra marks the step that makes a column, rather than rewriting it.
	extra bool
}

// value is an expression bound to a shape.
type value struct {
	change.Type
	eval func(s *Shaper, row []change.Span) (change.Span, error)
	// volatile says that it depends on the event, and steady that it is the same
	// for like events of one table and transaction.
	volatile, steady bool
}

// Deleted reports whether a row of Table is marked as deleted.
func (p *Plan) Deleted(row change.Row) bool {
	return slices.ContainsFunc(p.Markers, func(i int) bool {
		v := row.Value(i)
		return v != nil && (p.Table.Columns[i].Kind != change.Bool || string(v) == "t")
	})
}

// Replaces reports whether a mask or a rewrite replaces the values of one of the source's columns.
func (p *Plan) Replaces(column string) bool {
	i := p.Table.Column(column)
	return i >= 0 && i < len(p.kept) && p.recipes[i] != ""
}

// Masks reports whether one of the source's columns is masked or excluded.
func (p *Plan) Masks(column string) bool { return p.pipeline.maskOf(p.source, column) != "" }

// KeepsKey reports whether rows have the very key that they have at the source.
func (p *Plan) KeepsKey() bool {
	return !slices.ContainsFunc(p.Table.Key, func(k int) bool { return p.recipes[k] != "" })
}

// Keying returns a text that changes whenever the settings give a table's rows other keys.
func (p *Pipeline) Keying(t *change.Table) (string, error) {
	plan, _ := p.compile(t) // one that does not fit stops the flow at its first row
	if plan.KeepsKey() {
		return "", nil
	}
	r, err := plan.record()
	var keying string
	for _, k := range plan.Table.Key {
		// No other key may change.
		if c := t.Columns[plan.kept[k]]; c.Padded || p.maskOf(t, c.Name) == Hash {
			keying += r.Recipes[c.Name]
		}
	}
	return keying, err
}

// compile goes on past an error, so that its plan has all the columns even if it cannot shape a row.
func (p *Pipeline) compile(t *change.Table) (*Plan, error) {
	plan := &Plan{pipeline: p, source: t, stream: p.config.Key.expand(t)}
	plan.Table, plan.kept = p.visible(t)
	plan.Volatile, plan.recipes = make([]bool, len(plan.kept)), make([]string, len(plan.kept))
	if p.config.Key != "" {
		plan.Table.Route = plan.stream
	}
	misfit := plan.hide()
	for _, e := range p.config.Extra.entries {
		if err := e.apply(plan); err != nil && misfit == nil {
			misfit = fault.NeedsPerson.Errorf("transform.extra_columns: %s does not fit table %s: %w", e.name, t.Name, err)
		}
	}
	if p.config.Script != nil {
		for i := range plan.Table.Columns {
			plan.Table.Columns[i].NotNull = plan.Table.Columns[i].NotNull && plan.pinned(i)
		}
	}
	return plan, misfit
}

// add appends an extra column.
func (p *Plan) add(name, recipe string, v value) error {
	if i := p.column(name, false); i >= 0 {
		return fmt.Errorf("it has a column %s already: choose another name, or list that column in source.exclude_columns", p.Table.Columns[i].Name)
	}
	p.steps = append(p.steps, step{column: len(p.Table.Columns), value: v, extra: true})
	p.Table.Columns = append(p.Table.Columns, change.Column{Name: name, Type: v.Type})
	p.Volatile, p.recipes = append(p.Volatile, v.volatile), append(p.recipes, recipe)
	return nil
}

// rewrite has a column's present values go through a function, which appends its result.
func (p *Plan) rewrite(i int, to change.Type, recipe string, fn func(s *Shaper, dst, old []byte) ([]byte, error)) {
	c := &p.Table.Columns[i]
	c.Type, c.Default, c.Labels = to, "", ""
	p.recipes[i] += recipe + "\n"
	p.steps = append(p.steps, step{column: i, value: value{eval: func(s *Shaper, row []change.Span) (change.Span, error) {
		if row[i].Len < 0 {
			return row[i], nil
		}
		buf, err := fn(s, s.out.Buf, s.bytes(row[i]))
		if err != nil {
			return change.Null, err
		}
		return s.keep(buf), nil
	}}})
}

// column finds a column of Table. A name in the very same case wins.
func (p *Plan) column(name string, caseSensitive bool) int {
	if i := p.Table.Column(name); i >= 0 || caseSensitive {
		return i
	}
	return slices.IndexFunc(p.Table.Columns, func(c change.Column) bool { return strings.EqualFold(c.Name, name) })
}

// pinned reports whether rows are found by a column, so that different values must stay different.
func (p *Plan) pinned(i int) bool {
	return slices.Contains(p.Table.Key, i) || slices.ContainsFunc(p.Table.Cascades, func(c change.Cascade) bool {
		return slices.Contains(c.Columns, p.Table.Columns[i].Name)
	})
}

// textCollation returns the collation under which a column's different texts may be equal, if any. A label has one spelling.
func textCollation(t *change.Table, column string) string {
	i := t.Column(column)
	if i < 0 || strings.HasPrefix(t.Columns[i].Native, "enum(") || strings.HasPrefix(t.Columns[i].Native, "set(") {
		return ""
	}
	return t.Columns[i].LooseCollation()
}

// fitsMirror refuses what would leave a mirror's table wrong.
func (p *Plan) fitsMirror() error {
	name := p.source.Name
	if p.Table.Keyless() && len(p.Markers) > 0 {
		return fault.NeedsPerson.Errorf("%s has no key, so a mirror cannot tell which row a soft delete marks: "+
			"name its key columns in source.keys, or give the table a flow of its own", name)
	}
	for _, c := range p.source.Cascades {
		refuse := func(why, remedy string) error {
			return fault.NeedsPerson.Errorf("the source does not log the actions of the foreign key from %s to %s, and the mirror cannot repeat them %s: %s",
				name, c.Parent, why, remedy)
		}
		if len(p.Markers) > 0 {
			return refuse("under soft deletes", "give these tables a flow without soft deletes")
		}
		for k, column := range c.Columns {
			mask := p.pipeline.maskOf(p.source, column)
			if mask != p.pipeline.maskOf(&change.Table{Database: p.source.Database, Name: c.Parent}, c.ParentColumns[k]) || mask != "" && mask != Hash {
				return refuse("while "+column+" or "+c.ParentColumns[k]+" is hidden", "mask both with hash, or neither")
			}
			if collation := textCollation(p.source, column); mask == Hash && collation != "" {
				return refuse("while "+column+" is hashed, since its collation "+collation+" lets a child spell its parent in a way that has another hash",
					"give both columns an exact collation (utf8mb4_0900_bin, or in MariaDB utf8mb4_nopad_bin), or mask neither, or leave the table out with source.exclude")
			}
			quoted := slices.ContainsFunc(p.derived, func(d derivation) bool { return d.from == p.Table.Column(column) })
			if (c.OnUpdate != "" || c.OnDelete == change.SetNull) && quoted {
				return refuse("in a composite_key made from "+column, "name other fields for this table")
			}
		}
	}
	return nil
}
