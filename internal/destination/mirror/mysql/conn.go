package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"strings"

	gosql "github.com/go-sql-driver/mysql"

	"tailrace/internal/destination"
	"tailrace/internal/destination/mirror/dialect"
	"tailrace/internal/fault"
	"tailrace/internal/my"
)

const (
	// sendBytes is how much is queued before it is sent.
	sendBytes = 512 << 10

	// Only outside strict mode does an ENUM take its invalid value.
	lenientSQL = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION'"
	strictSQL  = "SET sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES')"
)

// conn is one connection, and implements dialect.Conn. Statements are queued
// as text and sent together; after an error the server skips the rest.
type conn struct {
	link *sql.Conn
	db   *Database
	out  []byte
	// open says that a transaction has begun.
	open bool
	// From loadRows on, unless it is zero, inserts go through LOAD DATA LOCAL.
	loadRows int
	// fence is the start of a transaction, until that has been sent.
	fence string
	backlog
}

func (c *conn) begin() {
	if !c.open {
		c.open, c.fence = true, "BEGIN; "+c.db.fenceSQL()+"; "
	}
}

// add queues a statement, or the start of one.
func (c *conn) add(sql string) {
	if len(c.out) > 0 {
		c.out = append(c.out, ';')
	}
	c.out = append(c.out, sql...)
}

// flush sends what is queued, and returns the number of rows that each statement changed.
func (c *conn) flush(ctx context.Context) (counts []int64, err error) {
	if len(c.out) == 0 || c.lost != nil {
		return nil, c.lost
	}
	sql, skip := c.fence+string(c.out), strings.Count(c.fence, ";")
	if c.out, c.fence = c.out[:0], ""; cap(c.out) > 8*sendBytes {
		c.out = nil
	}
	if len(sql) >= c.db.maxPacket-1 {
		return nil, fault.NeedsPerson.Errorf("a row is too large for the destination\n  fix: SET GLOBAL max_allowed_packet = %d", min(2*len(sql), 1<<30))
	}
	// Only the driver's own result has a count for each statement.
	err = c.link.Raw(func(raw any) error {
		execer, _ := raw.(driver.ExecerContext)
		result, err := execer.ExecContext(ctx, sql, nil)
		if all, ok := result.(gosql.Result); ok && err == nil {
			counts = all.AllRowsAffected()[skip:]
		}
		return err
	})
	return counts, c.trace(ctx, err)
}

// Try implements dialect.Conn.
func (c *conn) Try(ctx context.Context, s *dialect.Set) error {
	c.begin()
	c.add("SAVEPOINT attempt")
	a := c.apply(ctx, s)
	a.send()
	err := a.blame(ctx, a.err)
	if _, refused := errors.AsType[*dialect.RefusedError](err); refused {
		c.add("ROLLBACK TO attempt; " + strictSQL)
		if _, err := c.flush(ctx); err != nil {
			return c.db.explain(ctx, err)
		}
	}
	return err
}

// Commit is as durable as the server makes every commit.
func (c *conn) Commit(ctx context.Context, changed destination.Entries, _ bool) error {
	c.begin()
	var err error
	for key, value := range changed {
		// An upsert would take over another flow's record of a table.
		c.add("DELETE FROM " + checkpoints + " WHERE flow = " + c.db.flow + " AND `key` = _binary")
		c.out = appendQuoted(c.out, []byte(key))
		if value != nil {
			c.add("INSERT INTO " + checkpoints + " (flow, `key`, value) VALUES (" + c.db.flow + ", " + my.Literal(key) + ", ")
			c.out = append(appendQuoted(c.out, value), ')')
		}
		if len(c.out) >= sendBytes {
			if _, err = c.flush(ctx); err != nil {
				break
			}
		}
	}
	if err == nil {
		c.add("COMMIT")
		_, err = c.flush(ctx)
	}
	if my.Code(err) == errDuplicate {
		return dialect.ErrTableTaken
	}
	c.open = err != nil
	return c.db.explain(ctx, err)
}

func (c *conn) Close() { _ = c.link.Close() } // the server rolls back
