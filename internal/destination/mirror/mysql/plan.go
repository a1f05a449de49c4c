package mysql

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	gosql "github.com/go-sql-driver/mysql"

	"tailrace/internal/change"
	"tailrace/internal/destination/mirror/dialect"
	"tailrace/internal/fault"
)

// column is a source's column on its way into the mirror's.
type column struct {
	*dialect.Column
	// source is its index in a row, and name is the mirror's name as SQL.
	source int
	name   string
	have   dataType
	codec
}

// plan is how one target is written.
type plan struct {
	*dialect.Target
	db *Database
	// stored are the source's columns that the mirror has and does not generate.
	stored, key []*column
	// awkward are those whose values may need a statement of their own.
	awkward []*column
	// direct says that only its key can make a row collide, and with itself alone.
	direct bool
	// foreign says that the table has columns of a person's own.
	foreign bool
	// twinned says that a delete has met equal rows in a keyless table.
	twinned atomic.Bool

	insert, onDuplicate, load string
}

// exactText is a text's bytes, whatever its character set and collation.
const exactText = "CAST(CONVERT(%s USING utf8mb4) AS BINARY)"

// Bind implements dialect.Tables.
func (db *Database) Bind(ctx context.Context, t *dialect.Target) error {
	if t.Triggers {
		return fault.NeedsPerson.Errorf("the mirror's table %s has triggers, which MySQL cannot turn off, and the source has run its own already\n"+
			"  fix: drop them until the flow has ended; SHOW TRIGGERS lists them", t.Name)
	}
	p := &plan{Target: t, db: db, key: make([]*column, len(t.Source.Key))}
	t.Plan, t.Limits = p, make([]dialect.Limit, len(t.Into))
	for i, into := range t.Into {
		if into != nil {
			if err := p.add(ctx, &column{Column: into, source: i, name: quote(into.Name), have: parseType(into.Type)}); err != nil {
				return err
			}
		}
	}
	p.direct = t.Enforced() && !t.Contested()
	for i := range t.Columns {
		if c := &t.Columns[i]; !c.Generated && !slices.Contains(t.Into, c) {
			// An upsert is checked as an insert, even when it updates.
			p.foreign, p.direct = true, p.direct && !c.NotNull
		}
	}
	names := dialect.List(p.stored, func(c *column) string { return c.name })
	p.insert, p.load = "INSERT INTO "+t.Rows+" ("+names+") VALUES ", p.loadSQL()
	alias, proposed := " AS "+ownPrefix+"new", func(c *column) string { return ownPrefix + "new." + c.name }
	if db.mariaDB {
		alias, proposed = "", func(c *column) string { return "VALUES(" + c.name + ")" }
	}
	p.onDuplicate = alias + " ON DUPLICATE KEY UPDATE " + dialect.List(p.stored, func(c *column) string { return c.name + " = " + proposed(c) })

	db.bound[t.Name.Table] = t
	db.steps = append(db.steps, db.lost[t.Name.Table]...)
	delete(db.lost, t.Name.Table)
	return nil
}

func (p *plan) add(ctx context.Context, c *column) error {
	source := p.Source.Columns[c.source].Type
	spelled, err := p.db.TypeOf(ctx, p.Source.Engine, source)
	if err != nil {
		return err
	}
	want := parseType(spelled)
	c.codec = codecOf(source, c.have)
	if p.Source.Engine != "mysql" || c.Type != spelled {
		p.Limits[c.source] = limit(source, c.have)
	}
	// The limit alone judges a key that had to be given a length.
	p.Doubtful = p.Doubtful || !c.have.holds(want) && (c.have.base != "varchar" || c.have.charset() != "utf8mb4")
	if k := slices.Index(p.Source.Key, c.source); k >= 0 {
		p.key[k] = c
		if c.have.Kind == change.Text && c.have.collation != want.collation && c.have.collation != p.db.exactCollation() {
			c.Exact = exactText
		}
	}
	if !c.Generated {
		p.stored = append(p.stored, c)
		if c.codec == asJSON || c.have.base == "enum" && p.Source.Engine == "mysql" {
			p.awkward = append(p.awkward, c)
		}
	}
	return nil
}

// lenient reports whether a row has the invalid value of an ENUM, and may be trusted outside strict mode.
func (p *plan) lenient(row change.Row) bool {
	for _, c := range p.awkward {
		if c.have.invalidLabel(row.Value(c.source)) {
			return !p.Doubtful
		}
	}
	return false
}

// loadable reports whether LOAD DATA can carry a row.
func (p *plan) loadable(row change.Row) bool {
	for _, c := range p.awkward {
		if v := row.Value(c.source); c.have.invalidLabel(v) || c.codec == asJSON && !plainDocument(v) {
			return false
		}
	}
	return true
}

// appendRow appends those values of a row, in brackets.
func appendRow(dst []byte, columns []*column, row change.Row) []byte {
	dst = append(dst, '(')
	for i, c := range columns {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = c.appendLiteral(dst, row.Value(c.source))
	}
	return append(dst, ')')
}

// appendMatch appends the condition that a row has one of these rows' keys, in a form that uses an index.
func (p *plan) appendMatch(dst []byte, rows ...change.Row) []byte {
	if c := p.key[0]; len(p.key) == 1 && c.Exact == "" {
		return appendIn(dst, c, rows)
	}
	dst = append(dst, '(')
	for n, row := range rows {
		if n > 0 {
			dst = append(dst, " OR "...)
		}
		for i, c := range p.key {
			if i > 0 {
				dst = append(dst, " AND "...)
			}
			dst = c.appendLiteral(append(append(dst, c.name...), '='), row.Value(c.source))
			if c.Exact != "" {
				dst = c.appendLiteral(append(dst, " AND "+c.Exactly(c.name)+" = _binary"...), row.Value(c.source))
			}
		}
	}
	return append(dst, ')')
}

func appendIn(dst []byte, c *column, rows []change.Row) []byte {
	dst = append(append(dst, c.name...), " IN ("...)
	for n, row := range rows {
		if n > 0 {
			dst = append(dst, ',')
		}
		dst = c.appendLiteral(dst, row.Value(c.source))
	}
	return append(dst, ')')
}

// appendAssignments appends the SET list of a row that may have absent values.
func (p *plan) appendAssignments(dst []byte, row change.Row) []byte {
	start := len(dst)
	for _, c := range p.stored {
		if row.IsAbsent(c.source) && !c.Restless && (len(dst) > start || c != p.stored[len(p.stored)-1]) {
			continue
		}
		if len(dst) > start {
			dst = append(dst, ',')
		}
		if dst = append(append(dst, c.name...), '='); row.IsAbsent(c.source) {
			dst = append(dst, c.name...)
		} else {
			dst = c.appendLiteral(dst, row.Value(c.source))
		}
	}
	return dst
}

// Literal implements dialect.Types.
func (db *Database) Literal(t *dialect.Target, column int, value []byte) string {
	return string(codecOf(t.Source.Columns[column].Type, parseType(t.Into[column].Type)).appendLiteral(nil, value))
}

// Quoted implements dialect.Types.
func (db *Database) Quoted(c *dialect.Column) string {
	name := quote(c.Name)
	switch parseType(c.Type).Kind {
	case change.Int, change.Decimal:
		return "IFNULL(CAST(" + name + " + 0 AS CHAR), 'NULL')"
	case change.Float:
		return "IFNULL(CAST(" + name + " + 0e0 AS CHAR), 'NULL')"
	case change.Bytes:
		return "IFNULL(CONCAT('X''', HEX(" + name + "), ''''), 'NULL')"
	default:
		return "QUOTE(CAST(" + name + " AS CHAR))"
	}
}

// refusals are the errors, outside the standard's classes 22 and 23, with which the server refuses a value.
var refusals = []uint16{errRowTooLarge, 1265, 1364, 1366, 1416, 1526, 3037, 3157, 3548, 3643, 3819}

// blame explains the error of a statement that writes the table.
func (p *plan) blame(ctx context.Context, err error) error {
	if errors.Is(err, errAltered) {
		return p.Outdated(err)
	}
	cause, ok := errors.AsType[*gosql.MySQLError](err)
	if !ok || fault.ClassOf(err) != fault.Failed {
		return p.db.explain(ctx, err)
	}
	switch class := string(cause.SQLState[:2]); {
	case cause.Number == errDuplicate:
		// The message ends with the index's name, after the table's on some servers.
		return p.CollisionOn(func(x dialect.Index) bool {
			return strings.HasSuffix(cause.Message, "'"+x.Name+"'") || strings.HasSuffix(cause.Message, "."+x.Name+"'")
		}, cause)
	case cause.Number == errNoTable, cause.Number == errUnknownColumn:
		return p.Outdated(cause)
	case cause.Number == errDenied, cause.Number == errDatabaseDenied:
		return fault.NeedsPerson.Errorf("the destination's user may not write the mirror's table %s: %w\n  fix: %s", p.Name, cause, p.db.grant())
	case class == "22", class == "23", slices.Contains(refusals, cause.Number):
		return p.Refused(cause, "")
	}
	return p.db.explain(ctx, err)
}
