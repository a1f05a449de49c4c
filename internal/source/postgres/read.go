package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"tailrace/internal/change"
	"tailrace/internal/fault"
	"tailrace/internal/pg"
	"tailrace/internal/source"
)

// Split implements source.Reader.
func (s *Source) Split(ctx context.Context, t *change.Table, after source.Cursor, rows int) (through source.Cursor, err error) {
	// A key from the flow file may have no index, or NULLs, which no range would hold.
	declared := s.cfg.Selection.Key(t.Name) == nil
	if declared {
		if through, ok := s.splitAtOnce(ctx, t, after, rows); ok {
			return through, nil
		}
	}
	err = s.inView(ctx, t, false, func(v *view) error {
		if !declared && !v.indexed {
			return nil
		}
		sql, params, err := v.splitSQL(after, rows)
		if err != nil {
			return err
		}
		return v.query(ctx, sql, params, nil, nil, true, func(key [][]byte) error {
			through = cursorAt(key)
			return nil
		})
	})
	return through, err
}

// splitAtOnce is Split in one round trip, since each of a table's splits waits for the one before.
// It takes the table to be as the engine knows it, and its answer counts only if the view bears that
// out. Which transactions it sees does not matter: any key makes a good bound.
func (s *Source) splitAtOnce(ctx context.Context, t *change.Table, after source.Cursor, rows int) (through source.Cursor, ok bool) {
	var guess view
	for _, c := range t.Columns {
		guess.columns = append(guess.columns, pg.Quote(c.Name))
	}
	root := s.lastSurveyed(t)
	guess.address(t, root != nil && root.partitioned())
	sql, params, err := guess.splitSQL(after, rows)
	if err != nil {
		return "", false
	}
	args := make([]any, len(params))
	for i, param := range params {
		args[i] = string(param)
	}
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return "", false
	}
	defer conn.Release()
	defer endTransaction(ctx, conn.Conn())
	v, err := s.openView(ctx, conn.Conn(), t, func(b *pgx.Batch) {
		b.Queue(sql, args...).Query(func(found pgx.Rows) error {
			for found.Next() {
				through = cursorAt(found.RawValues())
			}
			return found.Err()
		})
		b.Queue("ROLLBACK")
	})
	return through, err == nil && v.from == guess.from && slices.Equal(v.key, guess.key)
}

func (v *view) splitSQL(after source.Cursor, rows int) (sql string, params [][]byte, err error) {
	where, params, err := v.where(source.Range{After: after})
	return fmt.Sprintf("SELECT %s FROM %s t%s ORDER BY %[1]s OFFSET %[4]d LIMIT 1", strings.Join(v.key, ", "), v.from, where, rows-1), params, err
}

func cursorAt(key [][]byte) source.Cursor {
	text, _ := json.Marshal(texts(key)) // strings always encode
	return source.Cursor(text)
}

// Read implements source.Reader.
func (s *Source) Read(ctx context.Context, t *change.Table, r source.Range, sink source.Sink) (seen source.View, err error) {
	var written, readable lsn
	confined := confinementTo(r.Surveyed)
	err = s.inViewWith(ctx, t, true, confined.queue, func(v *view) error {
		written, readable = v.written, v.readable
		// A standby's snapshots leave running transactions out.
		if snap := v.snapshot; !s.standby {
			seen.Saw = func(txn *change.Txn) bool { return snap.sees(uint32(txn.ID)) }
		}
		if err := v.confine(confined); err != nil {
			return err
		}
		if f := r.Filter; f != nil && f.Keys != nil {
			return s.sendKeyed(ctx, v, t, keyRows(t, f.Keys), nil, sink)
		} else if f != nil {
			if err := v.narrow(ctx, t, f); err != nil {
				return err
			}
		}
		where, params, err := v.where(r)
		if err != nil {
			return err
		}
		err = s.sendRows(ctx, v, t, where, params, nil, true, sink)
		if pg.Code(err) == "25006" { // which elsewhere means a standby, and passes
			return fault.Usage.Errorf("what picks rows of %s may only read: %w", t.Name, err)
		}
		return err
	})
	// With no stream there is nothing to hurry.
	if err == nil && s.replication != nil {
		seen.Fence, err = s.hurry(ctx, written, readable)
	}
	return seen, err
}

// Lookup implements source.Reader. Early writers do not matter to it: whoever
// changed these rows before the stream's transactions did had ended by then.
func (s *Source) Lookup(ctx context.Context, t *change.Table, keys []change.Row, sink source.Sink) (seen source.View, err error) {
	err = s.inView(ctx, t, false, func(v *view) error {
		seen.Fence = s.fenceAt(v.written)
		return s.sendKeyed(ctx, v, t, keys, s.formats(), sink)
	})
	return seen, err
}

// sendKeyed sends the rows that have the keys of the given rows, which are in those formats.
func (s *Source) sendKeyed(ctx context.Context, v *view, t *change.Table, keys []change.Row, formats []int16, sink source.Sink) error {
	left := len(keys)
	for some := range slices.Chunk(keys, maxParameters/len(t.Key)) {
		left -= len(some)
		list, params := selectKeys(t, some)
		where := fmt.Sprintf(" WHERE (%s) IN (%s)", strings.Join(v.key, ", "), list)
		if err := s.sendRows(ctx, v, t, where, params, formats, left == 0, sink); err != nil {
			return err
		}
	}
	return nil
}

// selectKeys returns a query that yields the keys of the rows.
func selectKeys(t *change.Table, rows []change.Row) (sql string, params [][]byte) {
	var columns, casts []string
	for i, k := range t.Key {
		columns, casts = append(columns, "v.column"+strconv.Itoa(i+2)), append(casts, "::"+t.Columns[k].Native)
	}
	values, params := valuesList(rows, t.Key, casts)
	return fmt.Sprintf("SELECT %s FROM (%s) v", strings.Join(columns, ", "), values), params
}

// formats returns the protocol's format codes for the session's encoding.
func (s *Source) formats() []int16 {
	if s.encoding == change.PostgresBinary {
		return []int16{pgx.BinaryFormatCode}
	}
	return nil
}

func (s *Source) sendRows(ctx context.Context, v *view, t *change.Table, where string, params [][]byte, formats []int16, last bool, sink source.Sink) error {
	columns := v.columns
	if v.leaves != nil {
		columns = append(slices.Clip(columns), "t.tableoid")
	}
	sql := "SELECT " + strings.Join(columns, ", ") + " FROM " + v.from + " t" + where
	b := change.NewBatch(s.encoding)
	send := func() error {
		s.shortenFloats(b)
		return sink(b)
	}
	err := v.query(ctx, sql, params, formats, s.formats(), last, func(values [][]byte) error {
		n := len(v.columns)
		if v.leaves != nil && !v.admits(values[n], s.encoding) {
			return nil
		}
		b.Events = append(b.Events, change.Event{Table: t, Op: change.Read, New: b.AppendValues(values[:n])})
		if b.Size() < change.BatchBytes {
			return nil
		}
		err := send()
		b = change.NewBatch(s.encoding)
		return err
	})
	if err != nil {
		return err
	}
	return send()
}
