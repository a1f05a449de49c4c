package db2

import (
	"context"
	"slices"
	"strings"

	"tailrace/internal/change"
	"tailrace/internal/source"
)

// capture is a registered table beside its CD table.
type capture struct {
	*registration
	// table is as the catalog has it. A column whose values the CD table lacks is Computed,
	// which has the engine read it by key. It is nil for a table that went before the flow knew it.
	table *change.Table
	rows  int64
	// logged has the columns whose values the CD table holds, and before those of old values, by name.
	logged []change.Column
	before map[string]string
}

func (c *capture) exists() bool { return c.created != "" && c.table != nil }

// active reports whether Capture is told to write the table's changes.
func (c *capture) active() bool {
	return c.state == "A" && c.cdCreated != "" && (c.dataCapture == "Y" || c.dataCapture == "L")
}

func (s *Source) readCaptures(ctx context.Context) ([]*capture, error) {
	registrations, err := s.registrations(ctx)
	if err != nil {
		return nil, err
	}
	return s.match(ctx, registrations)
}

// match describes the registered tables.
func (s *Source) match(ctx context.Context, registrations []*registration) ([]*capture, error) {
	tables, err := s.describe(ctx, s.registeredTables())
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	captures := make([]*capture, len(registrations))
	for i, r := range registrations {
		c := &capture{registration: r, table: tables[r.name].Table, rows: tables[r.name].rows}
		if known := s.followed[r.name]; c.table == nil && known != nil {
			// Its last changes may still be in the CD table.
			c.table = new(*known.table)
			c.table.Columns = slices.Clone(c.table.Columns)
		}
		if captures[i] = c; c.table != nil {
			c.table.Private = s.lapses.lineage(r.setup)
			c.sort(tables[r.cd].Table)
		}
	}
	return captures, nil
}

// sort tells what each column of the CD table holds. No DDL reaches that table by itself, so they may differ from the source's.
func (c *capture) sort(cd *change.Table) {
	c.before = map[string]string{}
	var columns []change.Column
	if cd != nil {
		columns = cd.Columns
	}
	for _, column := range columns {
		i := c.table.Column(column.Name)
		name, prefixed := strings.CutPrefix(column.Name, string(c.prefix))
		switch {
		case i < 0 && strings.HasPrefix(column.Name, "IBMSNAP_"), isLarge(column.Type), column.Kind == change.Other:
		case i < 0 && prefixed && c.prefix != "" && cd.Column(name) >= 0:
			c.before[name] = column.Name
		case i < 0, c.table.Columns[i].Type == column.Type:
			c.logged = append(c.logged, column)
		}
	}
	for i := range c.table.Columns {
		c.table.Columns[i].Computed = !c.logs(c.table.Columns[i].Name)
	}
}

func (c *capture) logs(name string) bool {
	return slices.ContainsFunc(c.logged, func(column change.Column) bool { return column.Name == name })
}

// Survey implements source.Catalog. The tables are those that Capture writes.
func (s *Source) Survey(ctx context.Context) (source.Survey, error) {
	for {
		captures, err := s.readCaptures(ctx)
		if err != nil {
			return source.Survey{}, err
		}
		lapsed, err := s.lapsed(ctx, captures)
		if err != nil {
			return source.Survey{}, err
		}
		if len(lapsed) == 0 {
			return s.survey(ctx, captures)
		}
		// To leave such a table out would say that it was dropped. The stream is about to stop the flow.
		s.loop.Wake()
		if err := source.Pause(ctx, s.cfg.Interval); err != nil {
			return source.Survey{}, err
		}
	}
}

func (s *Source) survey(ctx context.Context, captures []*capture) (source.Survey, error) {
	survey := source.Survey{Rows: map[string]int64{}, Fence: s.Mark}
	var found findings
	for _, c := range captures {
		if c.exists() && c.active() {
			found = append(found, s.unfit(c)...)
			survey.Tables, survey.Rows[c.table.ID] = append(survey.Tables, c.table), c.rows
		}
	}
	if err := found.stop(); err != nil {
		return survey, err
	}
	if err := s.addTraces(ctx, survey.Tables); err != nil {
		return survey, err
	}
	err := s.takeCensus(ctx, captures, &survey)
	for _, t := range survey.Tables {
		all := tracesOf(t)
		all.tally, _ = s.census.of(t)
		t.Private = all.String()
	}
	return survey, err
}

// Compare implements source.Catalog.
func (*Source) Compare(before, after *change.Table) source.Damage {
	if tracesOf(after).unloggedSince(tracesOf(before)) {
		return source.Thinned
	}
	damage := source.ShapeDamage(before, after)
	for _, c := range after.Columns {
		// Capture may have begun to fill a new column of the CD table only later.
		if i := before.Column(c.Name); i >= 0 && before.Columns[i].Computed && !c.Computed {
			return max(damage, source.Altered)
		}
	}
	return damage
}

// Resolve implements source.Catalog. A CD table tells the types of the values
// that it holds, and only a survey tells which columns the table has.
func (*Source) Resolve(_ context.Context, logged, current, _ *change.Table) (source.Resolution, error) {
	shape := *current
	shape.Columns = slices.Clone(current.Columns)
	for i, c := range shape.Columns {
		if j := logged.Column(c.Name); j < 0 {
			shape.Columns[i].Computed = true
		} else {
			shape.Columns[i].Type = logged.Columns[j].Type
		}
	}
	return source.Resolution{Shape: &shape, Damage: source.ShapeDamage(current, &shape)}, nil
}
