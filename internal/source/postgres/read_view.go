package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"tailrace/internal/change"
	"tailrace/internal/pg"
	"tailrace/internal/source"
)

// view is a transaction in which one table can be read as the engine knows it.
type view struct {
	conn     *pgconn.PgConn
	snapshot snapshot
	// written and readable are the ends of the log, taken after the snapshot.
	written, readable lsn
	// from, columns and key are SQL, with the names that the columns have now.
	from         string
	columns, key []string
	// casts gives a parameter the type of each key column.
	casts []string
	// indexed says that the table declares its key.
	indexed bool
	// leaves, unless nil, are the only partitions that may be read.
	leaves map[uint32]bool
}

// inView runs read in a view that sees every transaction that the stream has
// sent. A copy must also see the table's early writers.
func (s *Source) inView(ctx context.Context, t *change.Table, copying bool, read func(*view) error) error {
	return s.inViewWith(ctx, t, copying, func(*pgx.Batch) {}, read)
}

// inViewWith is inView with statements that share the round trip which opens the view.
func (s *Source) inViewWith(ctx context.Context, t *change.Table, copying bool, also func(*pgx.Batch), read func(*view) error) error {
	duty := s.visible.duty()
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return classify(err)
	}
	defer conn.Release() // which closes a connection left in a transaction
	var leaves []uint32
	if root := s.lastSurveyed(t); root != nil && copying && len(duty.writers) > 0 {
		for _, leaf := range root.leaves {
			leaves = append(leaves, leaf.oid)
		}
	}
	var wait patience
	for {
		v, err := s.openView(ctx, conn.Conn(), t, also)
		var unseen uint32
		var found bool
		if err == nil {
			if unseen, found = s.visible.unseen(duty, v.snapshot, leaves); !found {
				err = read(v)
			}
		}
		endTransaction(ctx, conn.Conn())
		if err == nil && found {
			err = s.awaitVisible(ctx, &wait, unseen)
		}
		if code := pg.Code(err); code == "42P01" || code == "3F000" || code == "42809" {
			return source.ErrShapeChanged
		}
		if err != nil || !found {
			return classify(err)
		}
	}
}

// lastSurveyed returns the table as of the last survey, or nil.
func (s *Source) lastSurveyed(t *change.Table) *relation {
	s.catalogs.mu.Lock()
	defer s.catalogs.mu.Unlock()
	if s.catalogs.whole == nil {
		return nil
	}
	oid, _ := strconv.ParseUint(t.ID, 10, 32)
	return s.catalogs.whole.relations[uint32(oid)]
}

// openView takes one round trip, which the statements that also queues share.
func (s *Source) openView(ctx context.Context, conn *pgx.Conn, t *change.Table, also func(*pgx.Batch)) (*view, error) {
	// Only a stream needs the log's end, which Aurora refuses to tell unless wal_level is logical.
	written, readable := "0", "0"
	if s.replication != nil {
		written, readable = s.logEnd()
	}
	describe := `
		SELECT ` + snapshotSQL + `, ` + written + `, ` + readable + `, c.oid, c.relkind = 'p',
			EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique), a.*
		FROM pg_class c, LATERAL (SELECT array_agg(attnum), array_agg(attname::text), array_agg(atttypid), array_agg(atttypmod)
			FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a
		WHERE c.oid = $1::text::regclass`
	if _, err := conn.Prepare(ctx, describe, describe); err != nil { // once for each connection
		return nil, err
	}
	var b pgx.Batch
	b.Queue(beginSQL)
	// The lock comes before the snapshot, since an older snapshot sees a rewritten table as empty.
	b.Queue("LOCK " + quoteName(t.Name) + " IN ACCESS SHARE MODE")
	if schemas := keySchemas(t); schemas != "" {
		b.Queue("SET LOCAL search_path = pg_catalog" + schemas)
	}
	v := &view{conn: conn.PgConn()}
	var oid uint32
	var partitioned bool
	var numbers []int
	var names []string
	var types []uint32
	var mods []int32
	queueEach(&b, describe, []any{quoteName(t.Name)},
		[]any{&v.snapshot, &v.written, &v.readable, &oid, &partitioned, &v.indexed, &numbers, &names, &types, &mods}, func() {})
	also(&b)
	if err := conn.SendBatch(ctx, &b).Close(); err != nil {
		return nil, err
	}
	if formatOID(oid) != t.ID {
		return nil, source.ErrShapeChanged
	}
	refs := make([]typeRef, len(types))
	for i := range refs {
		refs[i] = typeRef{types[i], mods[i]}
	}
	infos, err := s.typesOf(ctx, s.pool, refs, false)
	if err != nil {
		return nil, err
	}
	// Columns added or renamed since do not matter.
	for _, c := range t.Columns {
		i := slices.Index(numbers, c.ID)
		if i < 0 || infos[refs[i]].Type != c.Type {
			return nil, source.ErrShapeChanged
		}
		v.columns = append(v.columns, pg.Quote(names[i]))
	}
	v.address(t, partitioned)
	return v, nil
}

// address works out the rest of the view's SQL from its columns.
func (v *view) address(t *change.Table, partitioned bool) {
	if v.from = "ONLY " + quoteName(t.Name); partitioned {
		v.from = quoteName(t.Name)
	}
	for _, k := range t.Key {
		c, column := t.Columns[k], "t."+v.columns[k]
		if c.Origin == change.User {
			column += "::" + c.Native // a domain over an enum has no operators
		}
		v.key, v.casts, v.indexed = append(v.key, column), append(v.casts, "::"+c.Native), v.indexed && c.NotNull
	}
}

// keySchemas lists the schemas that hold the operators of the key's extension types.
func keySchemas(t *change.Table) string {
	schemas := map[string]bool{}
	for _, k := range t.Key {
		if c := t.Columns[k]; c.Origin == change.Extension {
			if dot := strings.LastIndexByte(c.Native, '.'); dot > 0 {
				schemas[", "+c.Native[:dot]] = true
			}
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(schemas)), "")
}

// where returns the condition for a range. The server compares the bounds, in its own order.
func (v *view) where(r source.Range) (sql string, params [][]byte, err error) {
	sql = " WHERE true"
	for i, bound := range [...]source.Cursor{r.After, r.Through} {
		if bound == "" {
			continue
		}
		var values []string
		if err := json.Unmarshal([]byte(bound), &values); err != nil || len(values) != len(v.key) {
			return "", nil, fmt.Errorf("the checkpoint's key %s does not fit %s: run `tailrace reset`", bound, v.from)
		}
		for j, value := range values {
			params = append(params, []byte(value))
			values[j] = "$" + strconv.Itoa(len(params)) + v.casts[j]
		}
		sql += fmt.Sprintf(" AND (%s) %s (%s)", strings.Join(v.key, ", "), [...]string{">", "<="}[i], strings.Join(values, ", "))
	}
	return sql, params, nil
}

// query visits the rows of a statement. If that is the view's last, the transaction ends in the same round trip.
func (v *view) query(ctx context.Context, sql string, params [][]byte, paramFormats, resultFormats []int16, last bool, visit func([][]byte) error) error {
	var b pgconn.Batch
	b.ExecParams(sql, params, nil, paramFormats, resultFormats)
	if last {
		b.ExecParams("ROLLBACK", nil, nil, nil, nil)
	}
	results := v.conn.ExecBatch(ctx, &b)
	if results.NextResult() {
		for rows := results.ResultReader(); rows.NextRow(); {
			if err := visit(rows.Values()); err != nil {
				// Hanging up is quicker than reading the rest.
				_ = v.conn.Conn().SetDeadline(time.Now())
				_ = results.Close()
				_ = v.conn.Close(ctx) // all of the reply may have come already
				return err
			}
		}
	}
	return results.Close()
}
