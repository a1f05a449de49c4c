package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"tailrace/internal/destination"
	"tailrace/internal/destination/mirror/dialect"
	"tailrace/internal/fault"
	"tailrace/internal/my"
)

// The server's errors that have a meaning here.
const (
	errDatabaseDenied = 1044
	errTableExists    = 1050
	errUnknownColumn  = 1054
	errDuplicate      = 1062
	errUnknownThread  = 1094
	errKillDenied     = 1095
	errRowTooLarge    = 1118
	errDenied         = 1142
	errNoTable        = 1146
	errLockTimeout    = 1205
	// errAsserted is "subquery returns more than 1 row", which only assert provokes.
	errAsserted = 1242
)

func (db *Database) slot(epoch int64, n int) string {
	return fmt.Sprintf("'%s %d %d'", db.tag, epoch, n)
}

// Claim ends the connections of the claim before: its open transaction would
// hold up the update, for ever if its process is frozen.
func (db *Database) Claim(ctx context.Context, epoch int64, owner string) (bool, error) {
	holders := make([]string, slots)
	for n := range holders {
		holders[n] = "IS_USED_LOCK(" + db.slot(epoch-1, n) + ")"
	}
	rows, err := db.ask(ctx, "SELECT CONNECTION_ID(), "+strings.Join(holders, ", "))
	if err != nil {
		return false, err
	}
	for _, id := range rows[0][1:] {
		if id == "" || id == rows[0][0] {
			continue
		}
		if _, err := db.side.ExecContext(ctx, "KILL "+id); err != nil && my.Code(err) != errUnknownThread && my.Code(err) != errKillDenied {
			return false, my.Classify(end, err)
		}
	}
	move := fmt.Sprintf("UPDATE %s SET epoch = %d, owner = %s WHERE flow = %s AND epoch = %d", flows, epoch, my.Literal(owner), db.flow, epoch-1)
	if epoch == 1 {
		move = fmt.Sprintf("INSERT IGNORE INTO %s VALUES (%s, %d, 1, %s)", flows, db.flow, dialect.Format, my.Literal(owner))
	}
	result, err := db.side.ExecContext(ctx, move)
	if err != nil || affected(result) == 0 {
		return false, my.Classify(end, err)
	}
	db.epoch = epoch
	if err := db.enrol(ctx, db.side); err != nil {
		return false, err
	}
	if db.conn != nil {
		db.conn.Close()
	}
	if db.conn, err = db.writer(ctx); err != nil {
		return false, err
	}
	return true, db.recover(ctx)
}

func affected(result sql.Result) int {
	n, _ := result.RowsAffected() // the driver always knows
	return int(n)
}

// enrol has a connection take a slot of the claim. The first is the side connection's.
func (db *Database) enrol(ctx context.Context, link *sql.Conn) error {
	var attempts []string
	for n := range slots {
		if n > 0 || link == db.side {
			attempts = append(attempts, "WHEN GET_LOCK("+db.slot(db.epoch, n)+", 0) THEN 1")
		}
	}
	rows, err := query(ctx, link, "SELECT IS_USED_LOCK("+db.slot(db.epoch, 0)+"), CASE "+strings.Join(attempts, " ")+" END")
	switch {
	case err != nil:
		return db.explain(ctx, err)
	case rows[0][0] == "" && link != db.side:
		// A crash may have undone commits that a chunk relies on.
		return db.explain(ctx, fault.Transient.Errorf("the destination has restarted"))
	case rows[0][1] == "":
		return fault.Usage.Errorf("a MySQL mirror takes at most %d connections: lower snapshot.workers", slots)
	}
	return nil
}

func (db *Database) writer(ctx context.Context) (*conn, error) {
	link, roundTrip, err := db.connect(ctx)
	if err != nil {
		return nil, err
	}
	c := &conn{link: link, db: db}
	if db.localInfile {
		c.loadRows = min(max(int(2*roundTrip/loadSaves), leastLoadRows), mostLoadRows)
	}
	if err := db.enrol(ctx, link); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Connect implements dialect.Pool.
func (db *Database) Connect(ctx context.Context) (dialect.Conn, error) { return db.writer(ctx) }

// SetBytes implements dialect.Pool. Each set costs two round trips.
func (db *Database) SetBytes() int { return 2 << 20 }

// assert returns a statement that fails unless the condition holds, so that the server skips those after it.
func assert(condition string) string {
	return "SET @held = (SELECT 1 UNION ALL SELECT 1 FROM DUAL WHERE (" + condition + ") IS NOT TRUE)"
}

// fenceSQL locks the flow's row until the transaction ends, and fails under an old epoch.
func (db *Database) fenceSQL() string {
	return fmt.Sprintf("SET @epoch = 0; SELECT epoch INTO @epoch FROM %s WHERE flow = %s LOCK IN SHARE MODE; %s",
		flows, db.flow, assert(fmt.Sprint("@epoch = ", db.epoch)))
}

// explain classes an error, and turns a lost connection into ErrFenced if a later claim ended it.
func (db *Database) explain(ctx context.Context, err error) error {
	switch earlier, explained := errors.AsType[earlierError](err); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case explained:
		return earlier.error
	case my.Code(err) == errAsserted:
		return destination.ErrFenced
	}
	if err = my.Classify(end, err); db.epoch == 0 || fault.ClassOf(err) != fault.Transient {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if later, _ := query(ctx, db.pool, fmt.Sprintf("SELECT 1 FROM %s WHERE flow = %s AND epoch > %d", flows, db.flow, db.epoch)); len(later) > 0 {
		return destination.ErrFenced
	}
	return err
}
