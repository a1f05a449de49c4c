package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	"tailrace/internal/destination/mirror/dialect"
	"tailrace/internal/pg"
)

// Engine implements dialect.Finisher.
func (db *Database) Engine() string { return "postgres" }

// ExpectNoWrites implements dialect.Idler.
func (db *Database) ExpectNoWrites() { db.idle = true }

// WillWrite implements dialect.Idler.
func (db *Database) WillWrite(l *dialect.Layout) { db.silence(l) }

// Script implements dialect.Finisher.
func (db *Database) Script(ctx context.Context, statements []string) (err error) {
	// A connection of its own has the planner's usual freedom.
	if db.scripts == nil || db.scripts.IsClosed() {
		if db.scripts, err = pgconn.ConnectConfig(ctx, &db.config.Config); err != nil {
			return pg.Classify(end, err)
		}
	}
	err = db.scripts.Exec(ctx, strings.Join(statements, ";\n")).Close()
	if cause, ok := errors.AsType[*pgconn.PgError](err); ok {
		err = detailed(cause)
	}
	return pg.Classify(end, err)
}

// presentSQL names what the database has, as finishing.has expects, and which of a list of types and one of sequences.
const presentSQL = `SELECT o.type || ' ' || o.identity FROM (
		SELECT tableoid, oid FROM pg_proc UNION ALL SELECT tableoid, oid FROM pg_operator UNION ALL SELECT tableoid, oid FROM pg_opclass
		UNION ALL SELECT tableoid, oid FROM pg_collation UNION ALL SELECT tableoid, oid FROM pg_type UNION ALL SELECT tableoid, oid FROM pg_ts_config
	) AS every (class, id), pg_identify_object(class, id, 0) o WHERE id >= 16384
	UNION ALL SELECT 'schema ' || nspname FROM pg_namespace
	UNION ALL SELECT 'TYPE ' || name FROM json_array_elements_text($1) AS name WHERE to_regtype(name) IS NOT NULL
	UNION ALL SELECT 'SEQUENCE ' || name FROM json_array_elements_text($2) AS name WHERE to_regclass(name) IS NOT NULL`

// tablesHaveSQL does the same for each table of a list, which it gives by position.
const tablesHaveSQL = `SELECT w.n - 1, has.name FROM json_array_elements_text($1) WITH ORDINALITY w (name, n), LATERAL (
		SELECT unnest(ARRAY['constraint ' || conname, 'definition ' || pg_get_constraintdef(oid)]) FROM pg_constraint WHERE conrelid = w.name::regclass
		UNION ALL SELECT 'default ' || attname FROM pg_attribute WHERE attrelid = w.name::regclass AND (atthasdef OR attidentity <> '')
		UNION ALL SELECT 'trigger ' || tgname FROM pg_trigger WHERE tgrelid = w.name::regclass
	) AS has (name)`

// finishing is one call of Finish.
type finishing struct {
	*Database
	plan   *destination.Plan
	native bool
	// has holds what the database and each table have already.
	has map[*dialect.Wanted]map[string]bool
}

// Finish implements dialect.Finisher.
func (db *Database) Finish(ctx context.Context, schema *change.Schema, tables []*dialect.Wanted, plan *destination.Plan) error {
	f := &finishing{Database: db, plan: plan, native: schema.Engine == db.Engine(), has: map[*dialect.Wanted]map[string]bool{}}
	if err := f.look(ctx, schema, tables); err != nil {
		return err
	}
	for _, e := range schema.Enums {
		f.create("TYPE", e.Name, "AS ENUM ("+dialect.List(e.Labels, pg.Literal)+")")
	}
	for _, s := range schema.Sequences {
		f.create("SEQUENCE", s.Name, s.Options)
		name := pg.Literal(db.qualified(s.Name))
		plan.Add("set sequence "+s.Name.String(), advanceSQL(name, s, ""))
	}
	for _, t := range tables {
		f.columns(t)
		f.counters(t)
		f.indexes(t)
		dialect.DropSpare(db, t, plan)
		f.stamp(t)
	}
	// The unique indexes that foreign keys refer to are there by now.
	for _, t := range tables {
		for _, k := range t.Definition.ForeignKeys {
			f.constrain(t, "foreign key", k.Name, dialect.ForeignKeySQL(db, k), change.Expression{})
		}
	}
	if len(tables) > 0 {
		plan.Add("gather statistics", "ANALYZE "+dialect.List(tables, func(t *dialect.Wanted) string { return db.qualified(t.Name) }))
	}
	return nil
}

// look fills has, in a few round trips however many the tables.
func (f *finishing) look(ctx context.Context, schema *change.Schema, tables []*dialect.Wanted) error {
	rows, err := f.Query(ctx, presentSQL,
		nameList(f.Database, schema.Enums, func(e change.Enum) change.Name { return e.Name }),
		nameList(f.Database, schema.Sequences, func(s change.Sequence) change.Name { return s.Name }))
	if err != nil {
		return err
	}
	f.has[nil] = map[string]bool{}
	for _, row := range rows {
		f.has[nil][row[0]] = true
	}
	byPosition := map[string]map[string]bool{}
	for i, t := range tables {
		f.has[t] = map[string]bool{}
		byPosition[strconv.Itoa(i)] = f.has[t]
	}
	rows, err = f.Query(ctx, tablesHaveSQL, nameList(f.Database, tables, func(t *dialect.Wanted) change.Name { return t.Name }))
	for _, row := range rows {
		byPosition[row[0]][row[1]] = true
	}
	return err
}

// nameList returns the quoted names of some things as a JSON array.
func nameList[T any](db *Database, things []T, name func(T) change.Name) string {
	quoted := make([]string, len(things))
	for i, thing := range things {
		quoted[i] = db.qualified(name(thing))
	}
	list, _ := json.Marshal(quoted) // strings always encode
	return string(list)
}

// create makes a type or a sequence under the source's name, which defaults and checks go by.
func (f *finishing) create(kind string, name change.Name, definition string) {
	what := kind + " " + f.qualified(name)
	if f.has[nil][what] {
		return
	}
	sql := []string{"CREATE " + what + " " + definition}
	if !f.has[nil]["schema "+f.Fold(name.Schema)] {
		sql = slices.Insert(sql, 0, "CREATE SCHEMA IF NOT EXISTS "+f.Quote(name.Schema))
	}
	f.plan.Add("create "+strings.ToLower(kind)+" "+name.String(), sql...)
}

// advanceSQL sets a sequence to the furthest of the source's counter, its own, and what follows the last key.
func advanceSQL(sequence string, s change.Sequence, pastKeys string) string {
	furthest := "greatest"
	if s.Step < 0 {
		furthest = "least"
	}
	return fmt.Sprintf("SELECT setval(%s, %s(%s, pg_sequence_last_value(%[1]s) + %[4]d%s)::bigint, false)", sequence, furthest, s.Next, s.Step, pastKeys)
}

// can reports whether an expression will work in the mirror, and notes it if not.
func (f *finishing) can(t *dialect.Wanted, what string, e change.Expression) bool {
	for _, need := range e.Needs {
		if !f.has[nil][need] {
			f.plan.Leave("%s of %s, which needs %s: create that in the mirror, and cut over again", what, t.Source.Name, need)
			return false
		}
	}
	for _, name := range e.Columns {
		if c, into := t.Column(name); lostType(t, c, into) {
			f.plan.Leave("%s of %s, since column %s is %s in the mirror", what, t.Source.Name, name, into.Type)
			return false
		}
	}
	return true
}

// lostType reports whether a column is, and will stay, text in place of a type of the source's own.
func lostType(t *dialect.Wanted, c change.Column, into *dialect.Column) bool {
	isEnum := func(d change.ColumnDefinition) bool { return d.Name == into.Name && d.Enum != change.Name{} }
	return c.Origin != change.BuiltIn && strings.HasPrefix(into.Type, "text") && !slices.ContainsFunc(t.Definition.Columns, isEnum)
}

// columns sets types, defaults and NOT NULL.
func (f *finishing) columns(t *dialect.Wanted) {
	var types, rest []string
	for _, d := range t.Definition.Columns {
		c, into := t.Column(d.Name)
		alter := "ALTER " + f.Quote(d.Name)
		if enum := f.qualified(d.Enum); d.Enum != (change.Name{}) && strings.HasPrefix(into.Type, "text") {
			enum += strings.TrimPrefix(into.Type, "text")
			types = append(types, alter+" TYPE "+enum+" USING "+f.Quote(d.Name)+"::"+enum)
		}
		if lostType(t, c, into) {
			f.plan.Leave("type %s of column %s of %s, which stays %s", c.Native, c.Name, t.Source.Name, into.Type)
		}
		if d.NotNull && !into.NotNull {
			rest = append(rest, alter+" SET NOT NULL")
		}
		if d.Default != nil && !f.has[t]["default "+d.Name] && f.can(t, "the default of column "+c.Name, d.Default.Expression) {
			rest = append(rest, alter+" SET DEFAULT "+f.defaultSQL(d.Default))
		}
	}
	var sql []string
	for _, clauses := range [][]string{types, rest} {
		if clauses != nil {
			sql = append(sql, f.alterTable(t.Name)+strings.Join(clauses, ", "))
		}
	}
	if sql != nil {
		f.plan.Add("define the columns of "+t.Name.String(), sql...)
	}
}

func (f *finishing) defaultSQL(d *change.Default) string {
	switch {
	case d.SQL != "":
		return d.SQL
	case d.Meaning == change.Now:
		return "now()"
	case d.Meaning == change.RandomUUID:
		return "gen_random_uuid()"
	}
	return pg.Literal(*d.Constant)
}

// stamp has an update that changes a row set its OnUpdate columns, unless it changes those itself.
func (f *finishing) stamp(t *dialect.Wanted) {
	if t.Stamper == "" || f.has[t]["trigger "+t.Stamper] {
		return
	}
	var assignments string
	for _, d := range t.Definition.Columns {
		if d.OnUpdate {
			assignments += fmt.Sprintf("IF NEW.%s IS NOT DISTINCT FROM OLD.%[1]s THEN NEW.%[1]s := now(); END IF; ", f.Quote(d.Name))
		}
	}
	// This operator compares rows as they are stored, so it serves types that have no equality.
	body, function := "BEGIN IF NEW *<> OLD THEN "+assignments+"END IF; RETURN NEW; END", f.Quote(t.Name.Schema, t.Stamper)+"()"
	f.plan.Add("stamp updated rows of "+t.Name.String(),
		"CREATE OR REPLACE FUNCTION "+function+" RETURNS trigger LANGUAGE plpgsql AS "+pg.Literal(body),
		"CREATE TRIGGER "+f.Quote(t.Stamper)+" BEFORE UPDATE ON "+f.qualified(t.Name)+" FOR EACH ROW EXECUTE FUNCTION "+function)
}

func (f *finishing) counters(t *dialect.Wanted) {
	table := f.qualified(t.Name)
	for _, d := range t.Definition.Columns {
		if d.Counter == nil {
			continue
		}
		c, into := t.Column(d.Name)
		column, s := f.Quote(d.Name), *d.Counter
		sequence := "pg_get_serial_sequence(" + pg.Literal(table) + ", " + pg.Literal(d.Name) + ")"
		var sql []string
		switch {
		case d.Identity == "":
			if d.Default == nil {
				continue
			}
			sequence = pg.Literal(f.qualified(s.Name))
			if s.Name.Schema == t.Name.Schema {
				sql = append(sql, "ALTER SEQUENCE "+f.qualified(s.Name)+" OWNED BY "+table+"."+column)
			}
		case f.has[t]["default "+d.Name]:
		case into.Type == "numeric":
			// An unsigned key of 64 bits is no type for an identity.
			name := f.Quote(t.Name.Schema, f.Fold(t.Name.Table+"_"+d.Name+"_seq"))
			sql = append(sql, "CREATE SEQUENCE "+name+" OWNED BY "+table+"."+column,
				f.alterTable(t.Name)+"ALTER "+column+" SET DEFAULT nextval("+pg.Literal(name)+")")
		default:
			identity := f.alterTable(t.Name) + "ALTER " + column + " ADD GENERATED " + d.Identity + " AS IDENTITY"
			if f.native {
				identity += " (" + s.Options + ")"
			}
			sql = append(sql, identity)
		}
		pastKeys, last := "", "max"
		if s.Step < 0 {
			last = "min"
		}
		if c.Kind == change.Int || c.Kind == change.Decimal {
			pastKeys = fmt.Sprintf(", (SELECT %s(%s)::numeric + %d FROM %s)", last, column, s.Step, table)
		}
		f.plan.Add("number new rows of "+t.Name.String()+" in "+d.Name, append(sql, advanceSQL(sequence, s, pastKeys))...)
	}
}

func (f *finishing) indexes(t *dialect.Wanted) {
	for _, x := range t.Definition.Indexes {
		switch {
		case x.SQL == "":
			f.plan.Add("create index "+x.Name, dialect.IndexSQL(f, t.Name, x)+dialect.PartsSQL(f, x.Parts))
		case x.Constraint:
			f.constrain(t, "constraint", x.Name, x.SQL, x.Expression)
		case f.can(t, "index "+x.Name, x.Expression):
			f.plan.Add("create index "+x.Name, dialect.IndexSQL(f, t.Name, x)+x.SQL)
		}
	}
	for _, c := range t.Definition.Checks {
		f.constrain(t, "check", c.Name, dialect.CheckSQL(c, func(column string) string { return f.Quote(column) }), c.Expression)
	}
}

func (f *finishing) constrain(t *dialect.Wanted, kind, name, sql string, e change.Expression) {
	if !f.has[t]["constraint "+name] && !f.has[t]["definition "+sql] && f.can(t, kind+" "+name, e) {
		f.plan.Add("add "+kind+" "+name, f.alterTable(t.Name)+"ADD CONSTRAINT "+f.Quote(name)+" "+sql)
	}
}
