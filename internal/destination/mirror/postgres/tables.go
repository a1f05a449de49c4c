package postgres

import (
	"context"
	"crypto/rand"
	"encoding/json"

	"tailrace/internal/change"
	"tailrace/internal/destination/mirror/dialect"
	"tailrace/internal/fault"
)

// describeSQL reads any number of tables, without locking them. A partition's
// own unique indexes and triggers count as its table's.
const describeSQL = `SELECT json_build_object('position', w.n - 1, 'kind', c.relkind,
	'columns', (SELECT json_agg(json_build_object(
			'name', a.attname, 'oid', a.atttypid::bigint, 'mod', a.atttypmod, 'notnull', a.attnotnull,
			'folds', EXISTS (SELECT FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic),
			'frozen', a.attidentity = 'a', 'generated', a.attgenerated <> '',
			'expression', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE a.attgenerated <> '' AND adrelid = c.oid AND adnum = a.attnum)
		) ORDER BY a.attnum) FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
	'indexes', (SELECT json_agg(json_build_object(
			'name', x.relname, 'primary', i.indisprimary AND i.indrelid = c.oid,
			'unique', i.indisunique OR i.indisexclusion, 'deferrable', NOT i.indimmediate,
			'columns', (SELECT json_agg(a.attname ORDER BY k.n)
				FROM unnest(i.indkey) WITH ORDINALITY k (attnum, n) JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum
				WHERE k.n <= i.indnkeyatts AND i.indrelid = c.oid AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
					AND x.relam = (SELECT oid FROM pg_am WHERE amname = 'btree'))
		)) FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
		WHERE i.indrelid = ANY (tree.oids) AND (i.indrelid = c.oid OR NOT x.relispartition)),
	'triggers', EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (tree.oids) AND tgenabled = 'O' AND tgfoid <> 'unique_key_recheck'::regproc)
		OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_enabled = 'O'))
FROM json_array_elements_text($1) WITH ORDINALITY w (name, n),
	LATERAL (SELECT oid, relkind FROM pg_class WHERE oid = to_regclass(w.name) OFFSET 0) c,
	LATERAL (SELECT c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid) WHERE c.relkind = 'p') OFFSET 0) tree (oids)`

type description struct {
	Position int
	Kind     string
	Columns  []struct {
		dialect.Column
		OID uint32
		Mod int32
		// Folds says that its collation takes different texts for equal.
		Folds bool
	}
	Indexes  []dialect.Index
	Triggers bool
}

// Describe implements dialect.Tables.
func (db *Database) Describe(ctx context.Context, names ...change.Name) ([]*dialect.Layout, error) {
	// As the catalog grows the server would take to planning this each time, which costs four times its running.
	db.often(nil, "SET plan_cache_mode = force_generic_plan")
	db.often(nil, describeSQL, nameList(db, names, func(n change.Name) change.Name { return n }))
	db.often(nil, "RESET plan_cache_mode")
	rows, err := db.syncFor(ctx, len(db.awaited)-2)
	if err != nil {
		return nil, db.explain(ctx, err)
	}
	layouts := make([]*dialect.Layout, len(names))
	for _, row := range rows {
		var d description
		if err := json.Unmarshal([]byte(row[0]), &d); err != nil {
			return nil, err
		}
		if layouts[d.Position], err = db.layout(ctx, names[d.Position], &d); err != nil {
			return nil, err
		}
	}
	return layouts, nil
}

func (db *Database) layout(ctx context.Context, name change.Name, d *description) (*dialect.Layout, error) {
	l := &dialect.Layout{Name: name, Rows: db.qualified(name), Indexes: d.Indexes, Triggers: d.Triggers}
	switch d.Kind {
	case "r":
		l.Rows = "ONLY " + l.Rows
	case "p":
	default:
		return nil, fault.NeedsPerson.Errorf("%s in the mirror is not a table: drop or rename it, or set destination.table", name)
	}
	for _, c := range d.Columns {
		t, err := db.typeByID(ctx, typeID{c.OID, c.Mod})
		if err != nil {
			return nil, err
		}
		item := t.item().scalar()
		c.Type, c.Equals = t.name, t.equals
		if t.base.oid != c.OID {
			c.Cast = "::" + t.plain // a domain over an enum has no operators
		}
		if c.Folds {
			c.Exact = exactText
		}
		c.Verbatim = item == change.Type{Kind: change.Text} || item == change.Type{Kind: change.Decimal}
		l.Columns = append(l.Columns, c.Column)
	}
	return l, nil
}

func (db *Database) qualified(name change.Name) string { return db.Quote(name.Schema, name.Table) }

func (db *Database) alterTable(name change.Name) string {
	return "ALTER TABLE " + db.qualified(name) + " "
}

func (db *Database) needSchema(ctx context.Context, name string) error {
	if db.schemaFound == name {
		return nil
	}
	exists, err := db.hasSchema(ctx, name)
	if err == nil && !exists {
		db.queue("CREATE SCHEMA IF NOT EXISTS " + db.Quote(name))
	}
	db.schemaFound = name
	return err
}

// Create only queues its statement, to share a round trip with the Describe that follows.
func (db *Database) Create(ctx context.Context, name change.Name, columns []dialect.Column, key []string) error {
	if err := db.needSchema(ctx, name.Schema); err != nil {
		return err
	}
	db.queue("CREATE TABLE " + db.qualified(name) + " " + dialect.Definition(db, columns, key))
	return nil
}

// Rename implements dialect.Tables.
func (db *Database) Rename(ctx context.Context, from, to change.Name) error {
	if from.Schema != to.Schema {
		// Either schema may have a table of the other name.
		passing := change.Name{Schema: from.Schema, Table: ownSchema + "_" + rand.Text()}
		if err := db.Rename(ctx, from, passing); err != nil {
			return err
		}
		if err := db.needSchema(ctx, to.Schema); err != nil {
			return err
		}
		if err := db.Exec(ctx, db.alterTable(passing)+"SET SCHEMA "+db.Quote(to.Schema)); err != nil {
			return err
		}
		from = change.Name{Schema: to.Schema, Table: passing.Table}
	}
	return db.Exec(ctx, db.alterTable(from)+"RENAME TO "+db.Quote(to.Table))
}

// Empty implements dialect.Tables.
func (db *Database) Empty(ctx context.Context, l *dialect.Layout) error {
	db.silence(l)
	return db.Exec(ctx, "DELETE FROM "+l.Rows)
}

// Retype implements dialect.Tables.
func (db *Database) Retype(ctx context.Context, l *dialect.Layout, column, want string, keep bool) error {
	if keep {
		return db.Exec(ctx, db.HowToRetype(l, column, want))
	}
	return db.Exec(ctx, db.retypeSQL(l, column, want, "NULL"))
}

// AddColumn implements dialect.Tables.
func (db *Database) AddColumn(c dialect.Column) string { return db.Quote(c.Name) + " " + c.Type }

// SetNotNull implements dialect.Tables.
func (db *Database) SetNotNull(ctx context.Context, l *dialect.Layout, column string, on bool) error {
	verb := " DROP"
	if on {
		verb = " SET"
	}
	return db.Exec(ctx, db.alterTable(l.Name)+"ALTER "+db.Quote(column)+verb+" NOT NULL")
}

// AddIndex implements dialect.Tables.
func (db *Database) AddIndex(ctx context.Context, l *dialect.Layout, name string, columns []string) error {
	return db.Exec(ctx, dialect.PlainIndexSQL(db, l, name, columns))
}

// DropIndex implements dialect.Tables.
func (db *Database) DropIndex(ctx context.Context, l *dialect.Layout, name string) error {
	return db.Exec(ctx, "DROP INDEX "+db.Quote(l.Name.Schema, name))
}

// SetKey implements dialect.Tables.
func (db *Database) SetKey(ctx context.Context, l *dialect.Layout, key []string) error {
	quote := func(name string) string { return db.Quote(name) }
	if old := l.PrimaryKey(); old.Name != "" {
		// The key made its columns NOT NULL, and that would outlast it.
		if err := db.Exec(ctx, db.alterTable(l.Name)+"DROP CONSTRAINT "+quote(old.Name)+", "+
			dialect.List(old.Columns, func(name string) string { return "ALTER " + quote(name) + " DROP NOT NULL" })); err != nil {
			return err
		}
	}
	if len(key) == 0 {
		return nil
	}
	return db.Exec(ctx, db.alterTable(l.Name)+"ADD PRIMARY KEY ("+dialect.List(key, quote)+")")
}
