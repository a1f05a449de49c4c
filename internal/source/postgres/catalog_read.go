package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// readCatalog reads the whole catalog, or with family set, just the partition
// tree that has that relation. It sees every transaction that the stream has sent.
func (s *Source) readCatalog(ctx context.Context, family uint32) (*catalog, error) {
	duty := s.visible.duty()
	var early []uint32
	if family == 0 {
		early = []uint32{theCatalog}
	}
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return nil, classify(err)
	}
	defer conn.Release()
	var wait patience
	for {
		c := &catalog{readAt: time.Now(), relations: map[uint32]*relation{}}
		var unseen uint32
		var found bool
		all, err := s.listRelations(ctx, conn, c, family)
		if err == nil {
			if unseen, found = s.visible.unseen(duty, c.snapshot, early); !found {
				err = s.detailRelations(ctx, conn, c, all, family)
			}
		}
		endTransaction(ctx, conn.Conn())
		if err == nil && !found {
			return c, nil
		}
		if err == nil {
			err = s.awaitVisible(ctx, &wait, unseen)
		}
		if err != nil {
			return nil, classify(err)
		}
	}
}

// reuseFor bounds the age of what goes by no snapshot, such as the estimates of rows.
const reuseFor = 30 * time.Second

// currentCatalog is readCatalog for all of it, at the cost of one small query while no transaction ends on the server.
func (s *Source) currentCatalog(ctx context.Context) (*catalog, error) {
	s.catalogs.mu.Lock()
	last := s.catalogs.whole
	s.catalogs.mu.Unlock()
	// A standby's snapshots leave running transactions out.
	if last == nil || s.standby || time.Since(last.readAt) > reuseFor {
		return s.readCatalog(ctx, 0)
	}
	duty := s.visible.duty()
	var snap snapshot
	if err := s.pool.QueryRow(ctx, "SELECT "+snapshotSQL).Scan(&snap); err != nil {
		return nil, classify(err)
	}
	if _, found := s.visible.unseen(duty, snap, []uint32{theCatalog}); found || snap.next != last.snapshot.next || !slices.Equal(snap.running, last.snapshot.running) {
		return s.readCatalog(ctx, 0)
	}
	return last, nil
}

// Attaching a partition rewrites the catalog row of every column. So if one is
// as old as that of the system column ctid, it was never attached.
const relationsSQL = `
	SELECT c.oid, n.nspname::text, c.relname::text, c.relkind::text, c.relreplident::text, c.relpersistence = 'p',
		coalesce(has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'), true),
		coalesce(pg_has_role(c.relowner, 'USAGE'), false), c.relrowsecurity AND row_security_active(c.oid),
		c.relfilenode, c.reltoastrelid, c.relnatts, greatest(c.reltuples::int8, pg_stat_get_live_tuples(c.oid)),
		coalesce(i.inhparent, 0), coalesce(i.xmin::text::int8, 0),
		c.relispartition AND EXISTS (SELECT FROM pg_attribute a JOIN pg_attribute first USING (attrelid)
			WHERE attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND first.attnum = -1 AND a.xmin = first.xmin AND a.cmin = first.cmin)
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		LEFT JOIN pg_inherits i ON c.relispartition AND i.inhrelid = c.oid
	WHERE (c.relkind IN ('r', 'p') OR c.relkind = 'f' AND c.relispartition) AND c.relpersistence <> 't'
		AND c.oid >= 16384 AND n.nspname <> '_tailrace'
		AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
		AND NOT (` + toolsSQL + `)`

// toolsSQL picks the tables that extensions make for their own work without registering them: the scratch
// tables of pg_repack, which hold another table's rows, hidden columns and all, and the empty templates of pg_partman.
const toolsSQL = `n.nspname = 'repack' AND c.relname ~ '^(log|table)_[0-9]+$'
	OR n.oid IN (SELECT extnamespace FROM pg_extension WHERE extname = 'pg_partman')
		AND EXISTS (SELECT FROM pg_namespace served WHERE strpos(c.relname, 'template_' || served.nspname || '_') = 1)`

// familySQL narrows relationsSQL to the partition tree of one relation.
const familySQL = ` AND c.oid = ANY (ARRAY(
	WITH RECURSIVE
		up(oid) AS (SELECT $1::oid UNION
			SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = up.oid JOIN pg_class p ON p.oid = up.oid AND p.relispartition),
		down(oid) AS (SELECT oid FROM up UNION
			SELECT inhrelid FROM down JOIN pg_inherits ON inhparent = down.oid JOIN pg_class p ON p.oid = inhrelid AND p.relispartition)
	SELECT oid FROM down))`

// listRelations begins the transaction of a reading, and returns the relations in order of name.
func (s *Source) listRelations(ctx context.Context, tx querier, c *catalog, family uint32) (all []*relation, err error) {
	var b pgx.Batch
	b.Queue(beginSQL)
	queueEach(&b, "SELECT "+snapshotSQL, nil, []any{&c.snapshot}, func() {})
	sql, args := relationsSQL, []any(nil)
	if family != 0 {
		sql, args = sql+familySQL, []any{family}
	}
	var r relation
	var parent uint32
	parents := map[*relation]uint32{}
	queueEach(&b, sql+" ORDER BY n.nspname, c.relname", args,
		[]any{&r.oid, &r.name.Schema, &r.name.Table, &r.kind, &r.identity, &r.logged, &r.readable, &r.owned, &r.hidesRows,
			&r.file, &r.toast, &r.everHad, &r.rows, &parent, &r.attached, &r.born},
		func() {
			found := r
			all, c.relations[r.oid], parents[&found] = append(all, &found), &found, parent
		})
	if family == 0 {
		s.queuePublication(&b, &c.publication)
		queueInheritance(&b, c)
	}
	if err := tx.SendBatch(ctx, &b).Close(); err != nil {
		return nil, err
	}
	for _, r := range all {
		r.parent = c.relations[parents[r]]
		r.born = r.born && r.parent != nil
	}
	return all, nil
}

func queueInheritance(b *pgx.Batch, c *catalog) {
	var child, parent uint32
	queueEach(b, "SELECT inhrelid, inhparent FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid AND NOT c.relispartition ORDER BY inhseqno",
		nil, []any{&child, &parent}, func() {
			if r, from := c.relations[child], c.relations[parent]; r != nil && from != nil {
				r.inherits = append(r.inherits, from.name)
			}
		})
}

// detailRelations finishes a reading, with the columns and keys of the relations that matter.
func (s *Source) detailRelations(ctx context.Context, tx querier, c *catalog, all []*relation, family uint32) error {
	var detailed []uint32
	for _, r := range all {
		root := r.root()
		if r == root {
			c.roots = append(c.roots, r)
		}
		if !r.partitioned() {
			root.leaves = append(root.leaves, r)
		}
		if family != 0 || s.cfg.PublicationMode == AllTables || s.cfg.Selection.Has(root.name) {
			detailed = append(detailed, r.oid)
		}
	}
	var b pgx.Batch
	s.queueAttributes(&b, c, detailed)
	if s.attributes {
		s.queueDeclarations(&b, c, detailed)
	}
	s.queueIndexes(&b, c, detailed)
	if err := tx.SendBatch(ctx, &b).Close(); err != nil {
		return err
	}
	var refs []typeRef
	for _, r := range all {
		for _, a := range r.attributes {
			refs = append(refs, a.ref)
		}
	}
	types, err := s.typesOf(ctx, tx, refs, true)
	for _, r := range all {
		for i := range r.attributes {
			r.attributes[i].typeInfo = types[r.attributes[i].ref]
		}
	}
	return err
}

// notNullSQL tells whether the column a holds no NULL. From PostgreSQL 18 attnotnull
// is also set by a constraint that is NOT VALID, which older rows need not obey.
func (s *Source) notNullSQL() string {
	return "a.attnotnull" + s.since(18, ` AND NOT EXISTS (SELECT FROM pg_constraint
		WHERE conrelid = a.attrelid AND conkey[1] = a.attnum AND contype = 'n' AND NOT convalidated)`, "")
}

func (s *Source) queueAttributes(b *pgx.Batch, c *catalog, oids []uint32) {
	generated := s.since(12, "a.attgenerated::text", "''")
	var oid uint32
	var a attribute
	queueEach(b, `
		SELECT a.attrelid, a.attnum, a.attname::text, a.atttypid, a.atttypmod, `+s.notNullSQL()+`, a.xmin::text::int8,
			`+s.since(11, "a.atthasmissing", "false")+`, `+generated+`, coalesce(d.oid, 0),
			CASE WHEN a.attcollation IN (0, 100) THEN '' ELSE (SELECT format('%s.%I', collnamespace::regnamespace, collname)
				FROM pg_collation WHERE oid = a.attcollation) END,
			CASE WHEN d.oid IS NULL OR EXISTS (SELECT FROM pg_depend
					WHERE (classid = 'pg_attrdef'::regclass AND objid = d.oid
						OR classid = 'pg_class'::regclass AND objid = a.attrelid AND objsubid = a.attnum)
					AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass, 'pg_type'::regclass))
				THEN '' ELSE coalesce(pg_get_expr(d.adbin, d.adrelid), '') END
		FROM pg_attribute a LEFT JOIN pg_attrdef d ON `+generated+` <> '' AND d.adrelid = a.attrelid AND d.adnum = a.attnum
		WHERE a.attrelid = ANY ($1) AND a.attnum > 0 AND NOT a.attisdropped
		ORDER BY a.attrelid, a.attnum`, []any{oids},
		[]any{&oid, &a.number, &a.name, &a.ref.OID, &a.ref.Mod, &a.notNull, &a.version, &a.backfilled, &a.generated, &a.formula, &a.collation, &a.expression},
		func() { c.relations[oid].attributes = append(c.relations[oid].attributes, a) })
}

func (s *Source) queueIndexes(b *pgx.Batch, c *catalog, oids []uint32) {
	var oid uint32
	var primary, identity bool
	var numbers []int
	var found index
	queueEach(b, `
		SELECT indrelid, indisprimary, indisreplident, NOT indimmediate,
			(indkey::int2[])[0:`+s.since(11, "indnkeyatts", "indnatts")+` - 1],
			coalesce((SELECT oid FROM pg_constraint WHERE conrelid = indrelid AND contype = 'p' AND indisprimary), 0)
		FROM pg_index WHERE indrelid = ANY ($1) AND (indisprimary OR indisreplident) AND indisvalid`,
		[]any{oids}, []any{&oid, &primary, &identity, &found.deferrable, &numbers, &found.constraint},
		func() {
			r, ix := c.relations[oid], found
			for _, number := range numbers {
				i := slices.IndexFunc(r.attributes, func(a attribute) bool { return a.number == number })
				ix.columns = append(ix.columns, r.attributes[i].name)
			}
			if primary {
				r.primary = &ix
			}
			if identity {
				r.identityIndex = &ix
			}
		})
}
