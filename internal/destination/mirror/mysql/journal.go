package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	"tailrace/internal/destination/mirror/dialect"
	"tailrace/internal/fault"
	"tailrace/internal/my"
)

// MySQL commits DDL at once, so a journal makes it part of the transaction:
//
//  1. Each step is written down with the statement that undoes it, and then run,
//     both on the side connection. The open transaction stays open.
//  2. The transaction's commit deletes its steps from the journal.
//  3. A claim undoes the steps that it finds, last first. The tables then have the
//     shapes of the checkpoint again, and older events replay into them.
//
// Where a step has destroyed values, the table is copied again. So is one that
// has to change while it holds uncommitted rows, which the server does not allow.

const journalTable = ownPrefix + "journal"

type journal struct {
	// steps are the rows that the next commit deletes.
	steps []string
	// lost has, by table, the rows of undone steps that destroyed values.
	lost map[string][]string
	// drops are Tailrace's own tables that go once the transaction has committed.
	drops []string
}

// alreadyUndone lists what an undoing statement says when there is nothing left to undo.
var alreadyUndone = []int{errTableExists, 1051, errUnknownColumn, 1060, 1068, 1091, errNoTable}

// lockSQL keeps out the DDL of other claims, which may outlive their process, until unlockSQL.
func (db *Database) lockSQL() string {
	return "SET @step = 0, @locked = GET_LOCK('" + db.tag + "', 30); " + assert("@locked") + "; " + db.fenceSQL()
}

func (db *Database) unlockSQL() string { return "SELECT @step, RELEASE_LOCK('" + db.tag + "')" }

// unlock follows an error under lockSQL. It returns the step that had been journalled by then, if any.
func (db *Database) unlock(ctx context.Context, cause error) (step string, err error) {
	rows, err := query(ctx, db.side, db.unlockSQL())
	switch {
	case err != nil: // a broken connection has released it
		return "", cmp.Or(cause, err)
	case rows[0][1] != "1" && my.Code(cause) == errAsserted:
		return "", fault.Transient.Errorf("an earlier run is still altering a table of the mirror")
	case rows[0][0] == "0":
		return "", cause
	}
	return rows[0][0], cause
}

// Alter implements dialect.Database.
func (db *Database) Alter(ctx context.Context, s dialect.Step) error {
	return db.step(ctx, s, "", false)
}

// step journals and runs a statement. Renamed is the table's new name, if it gets
// one. Lossy says that values go although the table and its columns stay.
func (db *Database) step(ctx context.Context, s dialect.Step, renamed string, lossy bool) error {
	if t := db.written[s.Table.Table]; t != nil {
		return busy(t, true)
	}
	err := db.define(ctx, func() error {
		rows, err := query(ctx, db.side, strings.Join([]string{
			db.lockSQL(), db.journalSQL(s.Table.Table, renamed, s.Undo, lossy), "SET @step = LAST_INSERT_ID()", s.SQL, db.unlockSQL(),
		}, "; "))
		if err == nil {
			db.steps = append(db.steps, rows[0][0])
			return nil
		}
		step, err := db.unlock(ctx, err)
		if code := my.Code(err); step == "" || code == 0 || code != errLockTimeout && fault.ClassOf(my.Classify(end, err)) == fault.Transient {
			return err // it has not run, or it may have
		}
		if _, err := db.side.ExecContext(ctx, forgetSQL([]string{step})); err != nil {
			return err
		}
		return rejection{err}
	})
	if rejected, ok := errors.AsType[rejection](err); ok {
		err = db.explainRejection(s, rejected.error)
	}
	return db.explain(ctx, err)
}

// rejection is the error of a step that has changed nothing.
type rejection struct{ error }

func (r rejection) Unwrap() error { return r.error }

func (db *Database) explainRejection(s dialect.Step, err error) error {
	switch code, t := my.Code(err), db.bound[s.Table.Table]; {
	case code == errLockTimeout && t != nil && len(db.written) > 0:
		return busy(t, false) // a foreign key may tie it to a table that is written
	case code == errLockTimeout, code == errTableExists:
		return fault.Transient.Errorf("another connection is using the mirror's table %s: %w", s.Table, err)
	case code == errRowTooLarge:
		return fault.NeedsPerson.Errorf("the mirror's table %s has more columns than MySQL is sure to fit in a row: %w\n"+
			"  fix: leave some out with source.exclude_columns, or let the flow make it all the same: GRANT SESSION_VARIABLES_ADMIN ON *.* TO %s", s.Table, err, db.user)
	}
	return dialect.Rejected(s.SQL, err)
}

// define runs DDL. InnoDB refuses a table of which some row might not fit in a page, as one
// with 200 text columns. If it may, this has it refuse only such rows.
func (db *Database) define(ctx context.Context, run func() error) error {
	err := run()
	if my.Code(err) == errRowTooLarge {
		if _, denied := db.side.ExecContext(ctx, "SET innodb_strict_mode = 0"); denied == nil {
			err = run()
		}
	}
	return err
}

func busy(t *dialect.Target, certainly bool) error {
	return &destination.DivergedError{Table: t.Source.Name, Blameless: certainly, Err: fault.NeedsPerson.Errorf(
		"%s changes its shape while it has uncommitted rows, which MySQL can follow only by a new copy: run the flow again", t.Name)}
}

func (db *Database) journalSQL(name, renamed, undo string, lossy bool) string {
	return fmt.Sprintf("INSERT INTO %s (flow, name, renamed, undo_sql, lossy) VALUES (%s, %s, %s, %s, %t)",
		journalTable, db.flow, my.Literal(name), my.Literal(renamed), my.Literal(undo), lossy)
}

func forgetSQL(steps []string) string {
	return "DELETE FROM " + journalTable + " WHERE step IN (" + strings.Join(steps, ", ") + ")"
}

// recover undoes the journal's steps. It may be cut short, and run again, at any point.
func (db *Database) recover(ctx context.Context) error {
	_, err := db.side.ExecContext(ctx, db.lockSQL())
	if err == nil {
		err = db.undoAll(ctx)
	}
	_, err = db.unlock(ctx, err)
	return db.explain(ctx, err)
}

func (db *Database) undoAll(ctx context.Context) error {
	steps, err := query(ctx, db.side, "SELECT step, name, renamed, undo_sql, lossy FROM "+journalTable+" WHERE flow = "+db.flow+" ORDER BY step DESC")
	if err != nil {
		return err
	}
	db.lost = map[string][]string{}
	for _, step := range steps {
		id, name, renamed, undo := step[0], step[1], step[2], step[3]
		if err := db.undo(ctx, name, undo); err != nil {
			return err
		}
		done := "DELETE FROM " + journalTable
		if step[4] == "1" || db.lost[renamed] != nil {
			done = "UPDATE " + journalTable + " SET undo_sql = '', renamed = '', lossy = true"
			db.lost[name] = append(db.lost[name], id)
		}
		done += " WHERE step = " + id
		if passed := db.lost[renamed]; passed != nil {
			// The loss has gone back to the table's earlier name.
			done += "; " + forgetSQL(passed)
			delete(db.lost, renamed)
		}
		if _, err := db.side.ExecContext(ctx, done); err != nil {
			return err
		}
	}
	return nil
}

func (db *Database) undo(ctx context.Context, name, sql string) error {
	if sql == "" {
		return nil
	}
	if strings.HasPrefix(sql, dropTable) && name != "" {
		// Rows in a table that we never committed are somebody else's.
		if rows, err := query(ctx, db.side, "SELECT 1 FROM "+quote(name)+" LIMIT 1"); len(rows) > 0 || err != nil && my.Code(err) != errNoTable {
			return err
		}
	}
	err := db.define(ctx, func() error {
		_, err := db.side.ExecContext(ctx, sql)
		return err
	})
	switch code := my.Code(err); {
	case slices.Contains(alreadyUndone, code):
		_, err = db.side.ExecContext(ctx, strictSQL)
	case code != 0 && fault.ClassOf(my.Classify(end, err)) != fault.Transient:
		err = dialect.Rejected(sql, err)
	}
	return err
}

const (
	dropTable = "DROP TABLE IF EXISTS "
	quoted    = "`(?:[^`]|``)+`"
)

var (
	creation     = regexp.MustCompile("^CREATE TABLE (" + quoted + ")")
	ownIndex     = regexp.MustCompile("^CREATE INDEX (\\w+) ON `(" + ownPrefix + "\\w+)` \\((.*)\\)$")
	rowStatement = regexp.MustCompile("^(?:DELETE|UPDATE|INSERT) ")
	// MariaDB takes an alias only in the form of DELETE that is meant for joins.
	aliasedDelete = regexp.MustCompile("^DELETE (FROM " + quoted + " AS t )")
)

// Exec runs a statement that changes rows in the transaction, and any other beside it.
func (db *Database) Exec(ctx context.Context, sql string) error {
	if strings.HasPrefix(sql, dropTable+"`"+ownPrefix) {
		db.drops = append(db.drops, sql)
		return nil
	}
	if index := ownIndex.FindStringSubmatch(sql); index != nil {
		// Its columns may be too long to index whole.
		layouts, err := db.Describe(ctx, change.Name{Table: index[2]})
		if err != nil {
			return err
		}
		return db.AddIndex(ctx, layouts[0], index[1], strings.Split(index[3], ", "))
	}
	if !rowStatement.MatchString(sql) {
		step := dialect.Step{SQL: sql}
		if made := creation.FindStringSubmatch(sql); made != nil {
			step.Undo = dropTable + made[1]
		}
		return db.Alter(ctx, step)
	}
	for name, t := range db.bound {
		if strings.Contains(sql, t.Rows) {
			db.written[name] = t
		}
	}
	db.begin()
	db.add(aliasedDelete.ReplaceAllString(sql, "DELETE t $1"))
	_, err := db.flush(ctx)
	if code := my.Code(err); code != 0 && code != errAsserted && fault.ClassOf(my.Classify(end, err)) == fault.Failed {
		return dialect.Rejected(sql, err)
	}
	return db.explain(ctx, err)
}

// Apply implements dialect.Conn.
func (db *Database) Apply(ctx context.Context, s *dialect.Set) error {
	db.written[s.Target.Name.Table] = s.Target
	return db.conn.Apply(ctx, s)
}

// Try implements dialect.Conn.
func (db *Database) Try(ctx context.Context, s *dialect.Set) error {
	db.written[s.Target.Name.Table] = s.Target
	return db.conn.Try(ctx, s)
}

// Commit implements dialect.Conn.
func (db *Database) Commit(ctx context.Context, changed destination.Entries, durable bool) error {
	if db.conn == nil {
		return errors.New("the mirror was committed before it was claimed")
	}
	db.begin()
	if len(db.steps) > 0 {
		db.add(forgetSQL(db.steps))
	}
	// A drop is journalled as if it undid something, so that it survives a crash.
	for _, sql := range db.drops {
		db.add(db.journalSQL("", "", sql, false))
	}
	dropping := len(db.drops) > 0
	db.steps, db.drops = nil, nil
	clear(db.written)
	if err := db.conn.Commit(ctx, changed, durable); err != nil || !dropping {
		return err
	}
	return db.recover(ctx)
}
