package mysql

import (
	"context"
	"errors"
	"strconv"

	"tailrace/internal/destination/mirror/dialect"
	"tailrace/internal/my"
)

// backlog is the sets that have statements in the queue, so that many tables share a
// round trip. The server counts the sets that it has finished, which tells whose an error is.
type backlog struct {
	plans []*plan
	// sent is the count before the first of them.
	sent int
	// lost is the error of one of them, after which nothing may be sent.
	lost error
}

// earlierError is the explained error of a set in the backlog. It hides the cause
// from the statement that happened to send it, which could take that for its own.
type earlierError struct{ error }

// postpone ends a set's statements.
func (c *conn) postpone(p *plan) {
	if len(c.out) > 0 {
		c.plans = append(c.plans, p)
		c.add("SET @finished = " + strconv.Itoa(c.sent+len(c.plans)))
	}
}

// trace follows each sending, and finds the owner of its error.
func (c *conn) trace(ctx context.Context, err error) error {
	b := c.backlog
	c.backlog = backlog{plans: b.plans[:0], sent: b.sent + len(b.plans)}
	code := my.Code(err)
	if code == 0 || len(b.plans) == 0 && code != errAsserted {
		return err
	}
	rows, asking := query(ctx, c.link, "SELECT @finished, @altered")
	if asking != nil {
		return asking
	}
	if rows[0][1] == "1" {
		err = errAltered
	}
	finished, _ := strconv.Atoi(rows[0][0]) // at first it is NULL
	if finished < b.sent || finished >= c.sent {
		return err
	}
	err = b.plans[finished-b.sent].blame(ctx, err)
	if refused, ok := errors.AsType[*dialect.RefusedError](err); ok {
		err = refused.Err // it is too late to look for the row
	}
	c.lost = earlierError{err}
	return c.lost
}
