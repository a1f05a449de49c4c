package postgres

import (
	"context"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"

	"tailrace/internal/change"
	"tailrace/internal/source"
)

// left describes what a cut-over of the tables leaves at the source, data first.
func (s *Source) left(ctx context.Context, tx querier, tables []*change.Table) (left []string, err error) {
	var b pgx.Batch
	var largeObjects int64
	queueEach(&b, "SELECT count(*) FROM pg_largeobject_metadata", nil, []any{&largeObjects}, func() {
		if largeObjects == 1 {
			left = append(left, "1 large object")
		} else if largeObjects > 1 {
			left = append(left, fmt.Sprintf("%d large objects", largeObjects))
		}
	})
	var name change.Name
	var kind, extension string
	var logged bool
	queueEach(&b, othersSQL, []any{idsOf(tables)}, []any{&name.Schema, &name.Table, &kind, &logged, &extension}, func() {
		switch selection := s.cfg.Selection; {
		case kind == "m":
			left = append(left, "materialized view "+name.String())
		case kind == "f":
			left = append(left, "foreign table "+name.String())
		case extension != "":
			left = append(left, fmt.Sprintf("table %s, which belongs to extension %s", name, extension))
		case !logged:
			left = append(left, fmt.Sprintf("table %s, which is unlogged", name))
		case !selection.Elsewhere(name):
			left = append(left, source.LeftTable(name, selection.Has(name)))
		}
	})
	var rest []string
	queueEach(&b, s.leftSQL(), []any{idsOf(tables)}, []any{&rest}, func() { left = append(left, rest...) })
	err = tx.SendBatch(ctx, &b).Close()
	return left, err
}

// othersSQL lists all that can hold rows, in any schema, besides the given tables. A partition goes with its table.
var othersSQL = `SELECT n.nspname::text, c.relname::text, c.relkind::text, c.relpersistence = 'p',
		coalesce((SELECT extname::text FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
			WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'), '')
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relkind IN ('r', 'p', 'm', 'f') AND NOT c.relispartition AND c.relpersistence <> 't' AND c.oid >= ` + strconv.Itoa(firstUserOID) + `
		AND c.oid NOT IN (SELECT unnest($1::text[])::oid) AND n.nspname <> '_tailrace' AND NOT (` + toolsSQL + `)
	ORDER BY 1, 2`

// leftSQL describes what the tables and their schemas have that a change.Schema does not hold.
func (s *Source) leftSQL() string {
	ours := func(catalog, oid string) string {
		return "NOT EXISTS (SELECT FROM pg_depend WHERE classid = '" + catalog + "'::regclass AND objid = " + oid + " AND deptype IN ('e', 'i'))"
	}
	return `WITH tables AS (SELECT oid, oid::regclass AS name, relnamespace, relkind, relowner, relacl, relrowsecurity FROM pg_class WHERE oid = ANY ($1::text[]::oid[])),
		columns AS (SELECT a.*, format('column %I of %s', attname, name) AS label FROM tables JOIN pg_attribute a ON attrelid = tables.oid AND attnum > 0 AND NOT attisdropped)
	SELECT ARRAY(
		SELECT CASE relkind WHEN 'v' THEN 'view ' ELSE 'sequence ' END || c.oid::regclass FROM pg_class c
			WHERE relkind IN ('v', 'S') AND relnamespace IN (SELECT relnamespace FROM tables) AND ` + ours("pg_class", "c.oid") + `
				AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = c.oid)
		UNION SELECT 'function ' || p.oid::regprocedure FROM pg_proc p WHERE pronamespace IN (SELECT relnamespace FROM tables) AND ` + ours("pg_proc", "p.oid") + `
		UNION SELECT format('trigger %I on %s', tgname, name) FROM tables JOIN pg_trigger ON tgrelid = tables.oid AND NOT tgisinternal
		UNION SELECT format('rule %I on %s', rulename, name) FROM tables JOIN pg_rewrite ON ev_class = tables.oid
		UNION SELECT 'row security of ' || name FROM tables WHERE relrowsecurity
		UNION SELECT 'partitioning of ' || name || ', and what only its partitions have' FROM tables WHERE relkind = 'p'
		UNION SELECT format('inheritance of %s from %s', name, inhparent::regclass) FROM tables JOIN pg_inherits ON inhrelid = tables.oid
		UNION SELECT 'deferral of the primary key of ' || name FROM tables JOIN pg_index ON indrelid = tables.oid AND indisprimary AND NOT indimmediate
		UNION SELECT format('grants on %s to %s', name, string_agg(DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, ', '))
			FROM tables, aclexplode(relacl) WHERE grantee <> relowner GROUP BY name
		UNION SELECT 'grants on ' || label FROM columns WHERE attacl IS NOT NULL
		UNION SELECT 'comments on ' || name FROM tables JOIN pg_description ON classoid = 'pg_class'::regclass AND objoid = tables.oid
		UNION SELECT 'the expression that generates ' || label FROM columns WHERE ` + s.since(12, "attgenerated <> ''", "false") + `
		UNION SELECT format('collation %I of %s', collname, label) FROM columns JOIN pg_type t ON t.oid = atttypid JOIN pg_collation l ON l.oid = attcollation AND l.oid <> typcollation
		UNION SELECT format('domain %s of %s, with its checks', atttypid::regtype, label) FROM columns JOIN pg_type t ON t.oid = atttypid AND typtype = 'd'
		ORDER BY 1)`
}
