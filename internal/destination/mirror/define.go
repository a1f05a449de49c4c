package mirror

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	"tailrace/internal/destination/mirror/dialect"
)

var (
	_ destination.Finisher = (*mirror)(nil)

	errNoFinisher = errors.New("this kind of mirror has no cut-over")
)

func (m *mirror) Apply(ctx context.Context, step destination.Step) error {
	if db, ok := m.db.(dialect.Finisher); ok {
		return db.Script(ctx, step.SQL)
	}
	return errNoFinisher
}

func (m *mirror) ExpectNoWrites() {
	if db, ok := m.db.(dialect.Idler); ok {
		db.ExpectNoWrites()
	}
}

// rewrite runs a statement that changes the target's rows.
func rewrite(ctx context.Context, db dialect.Database, target *dialect.Target, sql string) error {
	if idler, ok := db.(dialect.Idler); ok {
		idler.WillWrite(target.Layout)
	}
	return db.Exec(ctx, sql)
}

func (m *mirror) Plan(ctx context.Context, schema *change.Schema) (*destination.Plan, error) {
	db, ok := m.db.(dialect.Finisher)
	if !ok {
		return nil, errNoFinisher
	}
	p := &porting{
		mirror: m, plan: &destination.Plan{Steps: []destination.Step{}, Left: []string{}}, native: db.Engine() == schema.Engine,
		targets: map[change.Name]*dialect.Target{}, taken: map[change.Name]bool{},
	}
	// Recall has read the layouts, and the plan's steps will outdate them.
	defer clear(m.described)
	for _, d := range schema.Tables {
		target, err := m.locate(ctx, d.Table)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", d.Table.Name, err)
		}
		p.targets[d.Table.Name], p.taken[p.fold(target.Name)] = target, true
	}
	var tables []*dialect.Wanted
	for _, d := range schema.Tables {
		wanted, err := p.port(ctx, d)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", d.Table.Name, err)
		}
		tables = append(tables, wanted)
	}
	err := db.Finish(ctx, schema, tables, p.plan)
	p.plan.Left = append(p.plan.Left, schema.Left...)
	return p.plan, err
}

// porting puts a source's definitions in the mirror's terms.
type porting struct {
	*mirror
	plan *destination.Plan
	// native says that the mirror reads the source's SQL.
	native  bool
	targets map[change.Name]*dialect.Target
	// taken holds the names of tables, indexes and constraints.
	taken map[change.Name]bool
}

func (p *porting) fold(n change.Name) change.Name {
	return change.Name{Schema: p.db.Fold(n.Schema), Table: p.db.Fold(n.Table)}
}

// name returns a name that nothing else in the table's schema has, and the same on every run.
func (p *porting) name(t *dialect.Target, name string) string {
	const longest = 63
	if p.taken[p.fold(change.Name{Schema: t.Name.Schema, Table: name})] || strings.EqualFold(name, "primary") {
		name = t.Name.Table + "_" + name
	}
	if p.taken[p.fold(change.Name{Schema: t.Name.Schema, Table: name})] || len(name) > longest {
		sum := sha256.Sum256([]byte(t.Name.Key() + name))
		name = fmt.Sprintf("%s_%x", strings.ToValidUTF8(name[:min(len(name), longest-9)], ""), sum[:4])
	}
	p.taken[p.fold(change.Name{Schema: t.Name.Schema, Table: name})] = true
	return name
}

// mirrorNames returns the mirror's names for some columns, and false if it lacks one.
func mirrorNames(t *dialect.Target, columns ...string) ([]string, bool) {
	names := make([]string, len(columns))
	for n, column := range columns {
		i := t.Source.Column(column)
		if i < 0 || t.Into[i] == nil {
			return nil, false
		}
		names[n] = t.Into[i].Name
	}
	return names, true
}

// carries keeps an expression if the mirror reads it as it is, and else clears it.
// It reports whether the mirror can have the thing in that or its portable form.
func (p *porting) carries(t *dialect.Target, what string, e *change.Expression, portable bool) bool {
	names, has := mirrorNames(t, e.Columns...)
	switch {
	case !has:
		p.plan.Leave("%s of %s, since the mirror lacks one of its columns", what, t.Source.Name)
	case p.native && e.SQL != "" && slices.Equal(names, e.Columns):
		return true
	case portable:
		*e = change.Expression{}
		return true
	default:
		p.plan.Leave("%s of %s, which does not translate: %s", what, t.Source.Name, e.SQL)
	}
	return false
}

func (p *porting) port(ctx context.Context, d change.Definition) (*dialect.Wanted, error) {
	t := p.targets[d.Table.Name]
	rename := func(column string) string { return t.Into[t.Source.Column(column)].Name }
	w := &dialect.Wanted{Target: t, Definition: change.Definition{Table: d.Table}}
	for i, into := range t.Into {
		if into == nil {
			p.plan.Leave("column %s of %s, which the mirror lacks", t.Source.Columns[i].Name, t.Source.Name)
		}
	}
	if err := p.portColumns(ctx, w, d.Columns); err != nil {
		return nil, err
	}
	out := &w.Definition
	for _, x := range d.Indexes {
		if !p.carries(t, "index "+x.Name, &x.Expression, len(x.Parts) > 0) {
			continue
		}
		var columns []string
		x.Parts = slices.Clone(x.Parts)
		for i := range x.Parts {
			x.Parts[i].Column = rename(x.Parts[i].Column)
			columns = append(columns, x.Parts[i].Column)
		}
		if !p.native && x.Unique && slices.ContainsFunc(x.Caseless, func(name string) bool { return !strings.HasSuffix(t.Layout.Column(rename(name)).Type, "citext") }) {
			p.plan.Leave("that index %s of %s ignores letter case: the mirror takes a and A for two values", x.Name, d.Table.Name)
		}
		spare(w, columns)
		if x.Unique && len(columns) > 0 && slices.Equal(columns, t.PrimaryKey().Columns) {
			continue
		}
		x.Name = p.name(t, x.Name)
		if !slices.ContainsFunc(t.Indexes, func(has dialect.Index) bool {
			return has.Name == x.Name || !t.Ours && len(columns) > 0 && slices.Equal(has.Columns, columns) && (has.Unique || !x.Unique)
		}) {
			out.Indexes = append(out.Indexes, x)
		}
	}
	for _, c := range d.Checks {
		if p.carries(t, "check "+c.Name, &c.Expression, len(c.Bounds) > 0) {
			c.Bounds = slices.Clone(c.Bounds)
			for i := range c.Bounds {
				c.Bounds[i].Column = rename(c.Bounds[i].Column)
			}
			c.Name = p.name(t, c.Name)
			out.Checks = append(out.Checks, c)
		}
	}
	for _, k := range d.ForeignKeys {
		if p.portForeignKey(t, &k) {
			out.ForeignKeys = append(out.ForeignKeys, k)
		}
	}
	return w, nil
}

// spare notes the flow's own indexes whose work an index on those columns does.
func spare(w *dialect.Wanted, columns []string) {
	for _, own := range w.Indexes {
		if strings.HasPrefix(own.Name, linkIndexPrefix) && (dialect.Index{Columns: columns}).Finds(own.Columns) && !slices.Contains(w.Spare, own.Name) {
			w.Spare = append(w.Spare, own.Name)
		}
	}
}

func (p *porting) portForeignKey(t *dialect.Target, k *change.ForeignKey) bool {
	parent := p.targets[k.Parent]
	if parent == nil {
		p.plan.Leave("foreign key %s of %s, since %s is not in the flow", k.Name, t.Source.Name, k.Parent)
		return false
	}
	columns, has := mirrorNames(t, k.Columns...)
	parentColumns, parentHas := mirrorNames(parent, k.ParentColumns...)
	// SET NULL of just some columns is PostgreSQL's alone.
	if !has || !parentHas || !p.native && strings.Contains(k.SQL, "(") {
		p.plan.Leave("foreign key %s of %s, since the mirror lacks one of its columns or actions", k.Name, t.Source.Name)
		return false
	}
	if !p.native {
		k.SQL = ""
	}
	k.Name, k.Parent, k.Columns, k.ParentColumns = p.name(t, k.Name), parent.Name, columns, parentColumns
	return true
}
