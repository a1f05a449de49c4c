package mysql

import (
	"context"
	"slices"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/destination/mirror/dialect"
)

const (
	// keysAtOnce keeps a list of keys within what both servers look up one by one.
	keysAtOnce = 500
	// LOAD DATA saves about loadSaves on each row, and costs two round trips. From mostLoadRows on, INSERT needs as many.
	loadSaves                   = 2 * time.Microsecond
	leastLoadRows, mostLoadRows = 200, 4000
)

// application is one call of Apply. It stops at the first error.
type application struct {
	*conn
	*plan
	ctx context.Context
	err error
}

// Apply implements dialect.Conn.
func (c *conn) Apply(ctx context.Context, s *dialect.Set) error {
	a := c.apply(ctx, s)
	if a.err == nil {
		c.postpone(a.plan)
	}
	return a.blame(ctx, a.err)
}

// apply leaves the set's last statements in the queue.
func (c *conn) apply(ctx context.Context, s *dialect.Set) *application {
	p, _ := s.Target.Plan.(*plan)
	a := &application{conn: c, plan: p, ctx: ctx}
	c.begin()
	if s.Truncate {
		a.queue("DELETE FROM " + p.Rows) // TRUNCATE would commit
	}
	if p.Source.Keyless() {
		a.removeCopies(s.Deletes)
	} else {
		a.byKey("DELETE FROM "+p.Rows, s.Deletes)
	}
	if p.Written != "" {
		for _, rows := range s.Writes() {
			a.values("INSERT INTO "+p.Written+" VALUES ", p.key, rows, "")
		}
	}
	if p.direct {
		a.values(p.insert, p.stored, s.Upserts, p.onDuplicate)
		for _, row := range s.Patches {
			a.update(p.Rows, "", row, row)
		}
	} else {
		a.replace(s.Upserts, s.Patches)
	}
	a.insertRows(s.Inserts)
	if len(s.Move) > 0 {
		a.move(s.Move[0], s.Move[1])
	}
	if len(a.out) >= sendBytes || a.err != nil {
		a.send()
	}
	return a
}

// send runs what is queued, and returns the number of rows that each statement changed.
func (a *application) send() (counts []int64) {
	if a.err == nil {
		counts, a.err = a.flush(a.ctx)
	}
	a.out = a.out[:0]
	return counts
}

// run runs what is queued and then a statement, and returns the number of rows that it changed.
func (a *application) run(sql string) int {
	a.conn.add(sql)
	if counts := a.send(); len(counts) > 0 {
		return int(counts[len(counts)-1])
	}
	return 0
}

func (a *application) queue(sql string) {
	if len(a.out) >= sendBytes {
		a.send()
	}
	a.conn.add(sql)
}

// byKey queues a statement for the rows that have these rows' keys.
func (a *application) byKey(sql string, rows []change.Row) {
	for some := range slices.Chunk(rows, keysAtOnce) {
		a.queue(sql)
		a.out = a.appendMatch(append(a.out, " WHERE "...), some...)
	}
}

// values queues statements that list those columns of the rows between a head and a tail.
func (a *application) values(head string, columns []*column, rows []change.Row, tail string) {
	for len(rows) > 0 && a.err == nil {
		lenient := a.lenient(rows[0])
		a.queueLeniently(lenient, head)
		a.out = appendRow(a.out, columns, rows[0])
		for rows = rows[1:]; len(rows) > 0 && len(a.out) < sendBytes && !lenient && !a.lenient(rows[0]); rows = rows[1:] {
			a.out = appendRow(append(a.out, ','), columns, rows[0])
		}
		if a.out = append(a.out, tail...); lenient {
			a.conn.add(strictSQL)
		}
	}
}

func (a *application) queueLeniently(lenient bool, sql string) {
	if lenient {
		sql = lenientSQL + "; " + sql
	}
	a.queue(sql)
}

// update queues the change of one row, which has the key of at. Extra starts the SET list.
func (a *application) update(table, extra string, at, row change.Row) {
	lenient := a.lenient(row)
	a.queueLeniently(lenient, "UPDATE ")
	a.out = append(append(append(a.out, table...), " SET "...), extra...)
	a.out = a.appendMatch(append(a.appendAssignments(a.out, row), " WHERE "...), at)
	if lenient {
		a.conn.add(strictSQL)
	}
}

func (a *application) move(from, to change.Row) {
	old := string(a.appendMatch(nil, from))
	a.queue("DELETE FROM " + a.Rows + " WHERE " + string(a.appendMatch(nil, to)) + " AND NOT " + old +
		" AND (SELECT COUNT(*) FROM (SELECT 1 FROM " + a.Rows + " WHERE " + old + " LIMIT 1) AS moving) > 0")
	a.update(a.Rows, "", from, to)
}

// insertRows adds rows that must not be there yet.
func (a *application) insertRows(rows []change.Row) {
	if a.evicts() {
		a.forceRows(rows)
		return
	}
	if a.loadRows > 0 && len(rows) >= a.loadRows {
		rows = a.loadData(rows)
	}
	a.values(a.insert, a.stored, rows, "")
}
