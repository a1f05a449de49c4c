package postgres

import (
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"tailrace/internal/change"
	"tailrace/internal/fault"
	"tailrace/internal/pg"
	"tailrace/internal/source"
)

var _ source.Definer = (*Source)(nil)

// Writers implements source.Definer. A transaction keeps its lock on each table that it has written.
func (s *Source) Writers(ctx context.Context, tables []*change.Table, within time.Duration) (w source.Writers, err error) {
	const session = `CASE WHEN a.pid IS NULL THEN 'a prepared transaction' ELSE format('session %s of %s%s%s', a.pid, a.usename,
		' at ' || host(a.client_addr), ' (' || nullif(a.application_name, '') || ')') END`
	err = s.pool.QueryRow(ctx, `
		WITH RECURSIVE tree(oid) AS (SELECT unnest($1::text[])::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid)
		SELECT ARRAY(SELECT `+session+` || ' has an open transaction that writes ' || string_agg(l.relation::regclass::text, ', ' ORDER BY l.relation)
				FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
				WHERE l.mode = 'RowExclusiveLock' AND l.relation IN (TABLE tree) AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
				GROUP BY l.virtualtransaction, a.pid, a.usename, a.client_addr, a.application_name ORDER BY 1),
			ARRAY(SELECT `+session+` || ' has just run ' || upper(substring(a.query FROM '[a-zA-Z]+')) FROM pg_stat_activity a
				WHERE a.datname = current_database() AND a.application_name NOT LIKE 'tailrace%' AND a.query ~* '\m(insert|update|delete|merge|copy|truncate|call|commit)\M'
					AND (a.state = 'active' OR a.state_change > clock_timestamp() - $2 * interval '1 second') ORDER BY 1)`,
		idsOf(tables), within.Seconds()).Scan(&w.Open, &w.Recent)
	return w, classify(err)
}

func idsOf(tables []*change.Table) []string {
	ids := make([]string, len(tables))
	for i, t := range tables {
		ids[i] = t.ID
	}
	return ids
}

// Define implements source.Definer.
func (s *Source) Define(ctx context.Context, tables []*change.Table) (*change.Schema, error) {
	schema := &change.Schema{Engine: "postgres"}
	err := pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error {
		found, err := s.readDefinitions(ctx, tx, tables)
		if err != nil {
			return err
		}
		for i, t := range tables {
			found[i].addTo(schema, t)
		}
		schema.Left, err = s.left(ctx, tx, tables)
		return err
	})
	if pg.Code(err) == "42501" {
		return nil, fault.NeedsPerson.Errorf("the source's counters cannot be read: %w\n  fix: GRANT SELECT ON ALL SEQUENCES IN SCHEMA ... TO %s", err, pg.Quote(s.conn.User))
	}
	return schema, classify(err)
}

// definition is what definitionSQL yields.
type definition struct {
	Columns []struct {
		change.ColumnDefinition
		Type *change.Enum
		// Draws are the sequences that the column owns, or that its default draws from.
		Draws []change.Sequence
	}
	Indexes     []change.Index
	Checks      []change.Check
	ForeignKeys []change.ForeignKey
}

// readDefinitions takes two round trips, however many the tables.
func (s *Source) readDefinitions(ctx context.Context, tx querier, tables []*change.Table) ([]definition, error) {
	texts := map[string]string{}
	var id, text string
	if err := forEach(ctx, tx, s.definitionSQL(), []any{idsOf(tables)}, []any{&id, &text}, func() { texts[id] = text }); err != nil {
		return nil, err
	}
	found := make([]definition, len(tables))
	var b pgx.Batch
	for i, t := range tables {
		if texts[t.ID] == "" {
			return nil, fault.NeedsPerson.Errorf("%s has been dropped or replaced at the source: run the flow until it has caught up, and cut over again", t.Name)
		}
		if err := json.Unmarshal([]byte(texts[t.ID]), &found[i]); err != nil {
			return nil, err
		}
		found[i].queueValues(&b, t)
	}
	return found, tx.SendBatch(ctx, &b).Close()
}

// queueValues asks for what the catalog does not hold: the counters, and the values of constant defaults.
func (found *definition) queueValues(b *pgx.Batch, t *change.Table) {
	for _, c := range found.Columns {
		for i, sequence := range c.Draws {
			queueEach(b, "SELECT (last_value::numeric + is_called::int * $1::int8)::text FROM "+quoteName(sequence.Name),
				[]any{sequence.Step}, []any{&c.Draws[i].Next}, func() {})
		}
		if i := t.Column(c.Name); c.Default != nil && i >= 0 {
			translate(b, c.Default, t.Columns[i])
		}
	}
}

func (found *definition) addTo(schema *change.Schema, t *change.Table) {
	d := change.Definition{Table: t, Indexes: found.Indexes, Checks: found.Checks, ForeignKeys: found.ForeignKeys}
	for _, c := range found.Columns {
		if c.Type != nil {
			if c.Enum = c.Type.Name; !slices.ContainsFunc(schema.Enums, func(e change.Enum) bool { return e.Name == c.Enum }) {
				schema.Enums = append(schema.Enums, *c.Type)
			}
		}
		for _, sequence := range c.Draws {
			if c.Identity != "" || drawsOnly.MatchString(c.Default.SQL) {
				c.Counter = &sequence
			}
			if c.Identity == "" && !slices.Contains(schema.Sequences, sequence) {
				schema.Sequences = append(schema.Sequences, sequence)
			}
		}
		d.Columns = append(d.Columns, c.ColumnDefinition)
	}
	for i, check := range d.Checks {
		d.Checks[i].Bounds = source.Bounds(t, strings.TrimPrefix(check.SQL, "CHECK "))
	}
	schema.Tables = append(schema.Tables, d)
}

var (
	drawsOnly = regexp.MustCompile(`^nextval\('([^']|'')*'::regclass\)$`)
	constant  = regexp.MustCompile(`^(true|false|-?[0-9.]+|'([^']|'')*'::[^'()]+(\([0-9,]+\)[a-z \[\]]*)?)$`)
	present   = regexp.MustCompile(`^((now|clock_timestamp|statement_timestamp|transaction_timestamp)\(\)|(CURRENT_TIMESTAMP|LOCALTIMESTAMP|CURRENT_DATE)(\(\d\))?)$`)
	random    = regexp.MustCompile(`^(\w+\.)?(gen_random_uuid|uuidv4|uuid_generate_v4)\(\)$`)
)

// translate tells other engines what a default means, if that is plain. A constant is known once the batch has run.
func translate(b *pgx.Batch, d *change.Default, c change.Column) {
	switch {
	case present.MatchString(d.SQL) && (c.Kind == change.Date || strings.HasPrefix(string(c.Kind), "timestamp") && d.SQL != "CURRENT_DATE"):
		d.Meaning = change.Now
	case random.MatchString(d.SQL):
		d.Meaning = change.RandomUUID
	case constant.MatchString(d.SQL) && len(d.Needs) == 0:
		b.Queue("SELECT (" + d.SQL + ")::" + c.Native).Query(func(rows pgx.Rows) error {
			for rows.Next() {
				d.Constant = new(string(rows.RawValues()[0]))
			}
			return rows.Err()
		})
	}
}

// usesSQL gives the fields of a change.Expression that some objects' dependencies tell.
func usesSQL(objects string) string {
	return `'columns', ARRAY(SELECT DISTINCT u.attname FROM pg_depend p JOIN pg_attribute u ON (u.attrelid, u.attnum) = (p.refobjid, p.refobjsubid)
			WHERE (p.classid, p.objid) IN (` + objects + `) AND p.refclassid = 'pg_class'::regclass AND p.refobjid = c.oid),
		'needs', ARRAY(SELECT DISTINCT o.type || ' ' || o.identity FROM pg_depend p, pg_identify_object(p.refclassid, p.refobjid, 0) o
			WHERE (p.classid, p.objid) IN (` + objects + `) AND p.refobjid >= ` + strconv.Itoa(firstUserOID) + `
				AND p.refclassid::regclass::text IN ('pg_proc', 'pg_operator', 'pg_opclass', 'pg_collation', 'pg_type', 'pg_ts_config')
				AND NOT (p.refclassid = 'pg_type'::regclass AND EXISTS (SELECT FROM pg_type e WHERE e.typtype = 'e' AND p.refobjid IN (e.oid, e.typarray))))`
}

func nameSQL(schema, name string) string {
	return "json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = " + schema + "), 'table', " + name + ")"
}

func columnsSQL(table, numbers string) string {
	return "ARRAY(SELECT u.attname FROM unnest(" + numbers + ") WITH ORDINALITY p (attnum, n) JOIN pg_attribute u ON u.attrelid = " + table + " AND u.attnum = p.attnum ORDER BY p.n)"
}

func actionSQL(code string) string {
	return "CASE " + code + " WHEN 'r' THEN 'RESTRICT' WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET NULL' WHEN 'd' THEN 'SET DEFAULT' ELSE 'NO ACTION' END"
}

// definitionSQL reads the given tables. A generated column is left plain, since none can be made of a column that exists.
// A NOT NULL that is not validated becomes a check, which a mirror of any version can leave unvalidated too.
func (s *Source) definitionSQL() string {
	return `SELECT c.oid::text, json_build_object(
	'columns', ARRAY(SELECT json_build_object('name', a.attname, 'notnull', ` + s.notNullSQL() + ` OR t.typnotnull,
			'identity', CASE a.attidentity WHEN 'a' THEN 'ALWAYS' WHEN 'd' THEN 'BY DEFAULT' END,
			'default', CASE WHEN d.oid IS NOT NULL THEN json_build_object('sql', pg_get_expr(d.adbin, c.oid), ` + usesSQL("('pg_attrdef'::regclass, d.oid)") + `)
				WHEN t.typdefaultbin IS NOT NULL THEN json_build_object('sql', pg_get_expr(t.typdefaultbin, 0)) END,
			'type', (SELECT json_build_object('name', ` + nameSQL("e.typnamespace", "e.typname") + `,
					'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = e.oid ORDER BY enumsortorder))
				FROM pg_type e WHERE e.typtype = 'e' AND e.oid IN (t.oid, t.typelem, t.typbasetype)),
			'draws', ARRAY(SELECT json_build_object('name', ` + nameSQL("r.relnamespace", "r.relname") + `, 'step', q.seqincrement,
					'options', format('%sINCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s%s', CASE WHEN a.attidentity = '' THEN 'AS ' || q.seqtypid::regtype || ' ' END,
						q.seqincrement, q.seqmin, q.seqmax, q.seqstart, q.seqcache, CASE WHEN q.seqcycle THEN ' CYCLE' END))
				FROM pg_sequence q JOIN pg_class r ON r.oid = q.seqrelid WHERE q.seqrelid IN (
					SELECT refobjid FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid AND refclassid = 'pg_class'::regclass
					UNION SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = c.oid AND refobjsubid = a.attnum AND deptype = 'i')))
		FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
		WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND ` + s.since(12, "a.attgenerated = ''", "true") + ` ORDER BY a.attnum),
	'indexes', ARRAY(SELECT json_build_object('name', x.relname, 'unique', i.indisunique, 'constraint', k.oid IS NOT NULL,
			'sql', coalesce(regexp_replace(pg_get_constraintdef(k.oid), '^PRIMARY KEY', 'UNIQUE'),
				substr(pg_get_indexdef(x.oid), strpos(pg_get_indexdef(x.oid), c.oid::regclass::text || ' USING ') + length(c.oid::regclass::text) + 1)),
			` + usesSQL("('pg_class'::regclass, x.oid), ('pg_constraint'::regclass, k.oid)") + `,
			'parts', ARRAY(SELECT json_build_object('column', u.attname, 'descending', p.flags & 1 = 1)
				FROM unnest(i.indkey::int2[], i.indoption::int2[]) WITH ORDINALITY p (attnum, flags, n) JOIN pg_attribute u ON u.attrelid = c.oid AND u.attnum = p.attnum
				WHERE p.flags IS NOT NULL AND i.indpred IS NULL AND i.indexprs IS NULL AND NOT i.indisexclusion AND ` + s.since(15, "NOT i.indnullsnotdistinct", "true") + `
					AND (i.indimmediate OR i.indisprimary) AND x.relam = (SELECT oid FROM pg_am WHERE amname = 'btree') ORDER BY p.n))
		FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid LEFT JOIN pg_constraint k ON k.conindid = x.oid AND k.conrelid = c.oid AND k.contype IN ('p', 'u', 'x')
		WHERE i.indrelid = c.oid AND i.indisvalid ORDER BY x.relname),
	'checks', ARRAY(SELECT json_build_object('name', k.conname, ` + usesSQL("('pg_constraint'::regclass, k.oid)") + `,
			'sql', CASE k.contype WHEN 'c' THEN pg_get_constraintdef(k.oid)
				ELSE format('CHECK ((%I IS NOT NULL)) NOT VALID', (` + columnsSQL("c.oid", "k.conkey") + `)[1]) END)
		FROM pg_constraint k WHERE k.conrelid = c.oid AND (k.contype = 'c' OR k.contype = 'n' AND NOT k.convalidated) ORDER BY k.conname),
	'foreignkeys', ARRAY(SELECT json_build_object('name', k.conname, 'parent', ` + nameSQL("r.relnamespace", "r.relname") + `,
			'columns', ` + columnsSQL("c.oid", "k.conkey") + `, 'parentcolumns', ` + columnsSQL("r.oid", "k.confkey") + `,
			'ondelete', ` + actionSQL("k.confdeltype") + `, 'onupdate', ` + actionSQL("k.confupdtype") + `, 'deferred', k.condeferred,
			'sql', substring(pg_get_constraintdef(k.oid) FROM '\) ((?:MATCH|ON|DEFERRABLE|NOT) .*|DEFERRABLE)$'))
		FROM pg_constraint k JOIN pg_class r ON r.oid = k.confrelid
		WHERE k.conrelid = c.oid AND k.contype = 'f' AND ` + s.since(11, "NOT EXISTS (SELECT FROM pg_constraint WHERE oid = k.conparentid AND conrelid = c.oid)", "true") + ` ORDER BY k.conname))
	FROM pg_class c WHERE c.oid = ANY ($1::text[]::oid[])`
}
