// Package mysql is the mirror's dialect for MySQL 8.0.19 and MariaDB 10.6, or later.
package mysql

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/destination/mirror/dialect"
	"tailrace/internal/fault"
	"tailrace/internal/my"
)

const (
	end         = "destination"
	ownPrefix   = "_tailrace_"
	flows       = ownPrefix + dialect.Flows
	checkpoints = ownPrefix + dialect.Checkpoints

	// slots bounds the connections of one claim. Each holds a named lock, by which the next claim finds it.
	slots = 128

	// This level takes no gap locks, with which chunks would deadlock.
	isolationSQL = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
)

// Database implements dialect.Database and dialect.Pool.
type Database struct {
	// conn holds the stream's transaction.
	*conn
	// side runs all that must stay out of it: DDL would commit it.
	side *sql.Conn
	// pool opens connections that are used once, and readers lends those that read tables back.
	pool, readers *sql.DB

	// flow is an SQL constant, and tag starts the names of the flow's locks.
	flow, tag string
	// epoch is zero until Claim.
	epoch int64

	instance, name, user string
	mariaDB, foldsTables bool
	localInfile          bool
	maxPacket            int

	// spelled caches Spell.
	spelled map[string]string
	// bound has the latest target of each table, and written those that the open transaction has locked.
	bound, written map[string]*dialect.Target
	journal
}

// Open connects, and changes nothing.
func Open(ctx context.Context, url, flow string) (dialect.Database, error) {
	config, err := my.ParseURL(url)
	if err != nil {
		return nil, err
	}
	config.MultiStatements = true
	// The source has run its own foreign keys, and sets do not keep the order of rows.
	config.Params["foreign_key_checks"] = "0"
	config.Params["unique_checks"] = "1"
	config.Params["lock_wait_timeout"] = "30"
	config.Params["completion_type"] = "0"
	db := &Database{
		flow: my.Literal(flow), tag: fmt.Sprintf("tailrace %.12x", sha256.Sum256([]byte(config.DBName+"/"+flow))), name: config.DBName,
		spelled: map[string]string{}, bound: map[string]*dialect.Target{}, written: map[string]*dialect.Target{},
	}
	if db.pool, err = my.Open(config); err != nil {
		return nil, err
	}
	if db.readers, err = my.Open(config); err != nil {
		return nil, err
	}
	db.pool.SetMaxIdleConns(0) // closing a connection must end its transaction
	db.readers.SetMaxIdleConns(slots)
	if db.side, _, err = db.connect(ctx); err == nil {
		err = db.learn(ctx)
	}
	if err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

func (db *Database) connect(ctx context.Context) (link *sql.Conn, roundTrip time.Duration, err error) {
	if link, err = db.pool.Conn(ctx); err != nil {
		return nil, 0, my.Classify(end, err)
	}
	began := time.Now()
	if _, err := link.ExecContext(ctx, isolationSQL); err != nil {
		_ = link.Close()
		return nil, 0, my.Classify(end, err)
	}
	return link, time.Since(began), nil
}

func (db *Database) learn(ctx context.Context) error {
	rows, err := db.ask(ctx, my.InstanceSQL+", VERSION(), CURRENT_USER(), @@lower_case_table_names, @@local_infile + 0, @@max_allowed_packet")
	if err != nil {
		return err
	}
	row := rows[0]
	db.instance, db.user = row[0], my.Account(row[2])
	db.mariaDB, db.foldsTables, db.localInfile = strings.Contains(row[1], "MariaDB"), row[3] != "0", row[4] == "1"
	db.maxPacket, _ = strconv.Atoi(row[5])
	version, oldest := make([]int, 3), []int{8, 0, 19}
	if db.mariaDB {
		oldest = []int{10, 6, 0}
	}
	if _, err := fmt.Sscanf(row[1], "%d.%d.%d", &version[0], &version[1], &version[2]); err != nil || slices.Compare(version, oldest) < 0 {
		return fault.NeedsPerson.Errorf("the destination runs version %s: a mirror needs MySQL 8.0.19 or MariaDB 10.6, or later", row[1])
	}
	return nil
}

// Close implements dialect.Conn.
func (db *Database) Close() {
	if db.conn != nil {
		db.conn.Close()
	}
	if db.side != nil {
		_ = db.side.Close()
	}
	_, _ = db.pool.Close(), db.readers.Close()
}

// Native implements dialect.Database.
func (db *Database) Native() change.Encoding { return change.Canonical }

// Instance implements dialect.Database.
func (db *Database) Instance() string { return db.instance }

// DefaultSchema implements dialect.Names.
func (db *Database) DefaultSchema() string { return "" }

// Own implements dialect.Names.
func (db *Database) Own(table string) change.Name { return change.Name{Table: ownPrefix + table} }

// Fold implements dialect.Names.
func (db *Database) Fold(name string) string { return strings.ToLower(name) }

// FoldTable implements dialect.Names.
func (db *Database) FoldTable(name string) string {
	if db.foldsTables {
		return db.Fold(name)
	}
	return name
}

// Reserved implements dialect.Names.
func (db *Database) Reserved() []string {
	return []string{"DB_ROW_ID", "DB_TRX_ID", "DB_ROLL_PTR"}
}

// Quote implements dialect.Names.
func (db *Database) Quote(parts ...string) string { return quote(parts[len(parts)-1]) }

func quote(name string) string { return my.Quote(name) }

func query(ctx context.Context, link my.Querier, sql string) ([][]string, error) {
	found, err := my.Query(ctx, link, sql)
	return texts(found), err
}

func texts(found [][]sql.NullString) [][]string {
	rows := make([][]string, len(found))
	for i, row := range found {
		for _, value := range row {
			rows[i] = append(rows[i], value.String)
		}
	}
	return rows
}

// ask runs a query outside the transaction.
func (db *Database) ask(ctx context.Context, sql string) ([][]string, error) {
	rows, err := query(ctx, db.side, sql)
	return rows, db.explain(ctx, err)
}

var placeholder = regexp.MustCompile(`\$\d`)

// Query stays out of the transaction unless that has written a table which it
// names. A read in it would hold up DDL on the table until the commit.
func (db *Database) Query(ctx context.Context, sql string, args ...string) ([][]string, error) {
	if len(args) > 0 {
		sql = placeholder.ReplaceAllStringFunc(sql, func(n string) string { return my.Literal(args[n[1]-'1']) })
	}
	for _, t := range db.written {
		if strings.Contains(sql, t.Rows) || t.Written != "" && strings.Contains(sql, t.Written) {
			if _, err := db.flush(ctx); err != nil {
				return nil, db.explain(ctx, err)
			}
			rows, err := query(ctx, db.link, sql)
			return rows, db.explain(ctx, err)
		}
	}
	return db.ask(ctx, sql)
}

// Install implements dialect.Database.
func (db *Database) Install(ctx context.Context) error {
	const flow = "flow varbinary(255) NOT NULL"
	for _, table := range []string{
		flows + " (" + flow + " PRIMARY KEY, format int NOT NULL, epoch bigint NOT NULL, owner varbinary(255) NOT NULL)",
		journalTable + " (step bigint AUTO_INCREMENT PRIMARY KEY, " + flow +
			", name blob NOT NULL, renamed blob NOT NULL, undo_sql mediumblob NOT NULL, lossy bool NOT NULL)",
		// Of two flows that reach for one table at the same moment, only one commits.
		checkpoints + " (" + flow + ", `key` varbinary(2048) NOT NULL, value longtext COLLATE utf8mb4_bin NOT NULL, PRIMARY KEY (flow, `key`), " +
			"mirrored varbinary(2048) AS (IF(`key` LIKE '" + dialect.TablePrefix + "%', `key`, NULL)) STORED, UNIQUE (mirrored))",
	} {
		_, err := db.side.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS "+table+tableOptions)
		if my.Code(err) == errDenied {
			return fault.NeedsPerson.Errorf("the destination's user may not create the checkpoint's tables\n  fix: %s", db.grant())
		}
		if err != nil {
			return my.Classify(end, err)
		}
	}
	return nil
}

func (db *Database) grant() string { return my.MirrorGrant(db.name, db.user) }

// Check implements dialect.Database.
func (db *Database) Check(ctx context.Context) ([]fault.Finding, error) {
	rows, err := db.ask(ctx, "SELECT @@read_only IN ('0', 'OFF'), @@innodb_flush_log_at_trx_commit IN (1, 3), NOT (@@log_bin AND @@binlog_format = 'STATEMENT')")
	if err != nil {
		return nil, err
	}
	var findings []fault.Finding
	for i, finding := range []fault.Finding{
		{Severity: fault.Major, Problem: "the destination is read-only", Fix: "point destination.url at a primary"},
		{
			Severity: fault.Major, Fix: "SET GLOBAL innodb_flush_log_at_trx_commit = 1",
			Problem: "the destination does not sync its commits, so a power cut could lose changes that the source has discarded",
		},
		{Severity: fault.Critical, Problem: "the destination logs statements, and so cannot write at READ COMMITTED", Fix: "SET GLOBAL binlog_format = 'ROW'"},
	} {
		if rows[0][i] != "1" {
			findings = append(findings, finding)
		}
	}
	// The server checks privileges when it prepares a statement.
	const probe = ownPrefix + "probe"
	for _, sql := range []string{
		"CREATE TABLE " + probe + " (n int)", "CREATE TEMPORARY TABLE " + probe + " (n int)", "INSERT INTO " + probe + " VALUES (1)", "DELETE FROM " + probe,
	} {
		statement, err := db.side.PrepareContext(ctx, sql)
		switch code := my.Code(err); {
		case err == nil:
			_ = statement.Close()
		case code == errDenied, code == errDatabaseDenied:
			return append(findings, fault.Finding{Severity: fault.Critical, Problem: "the destination's user may not create and write tables", Fix: db.grant()}), nil
		case code == 0:
			return nil, my.Classify(end, err)
		}
	}
	return findings, nil
}
