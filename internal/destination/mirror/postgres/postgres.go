// Package postgres is the mirror's dialect for PostgreSQL 12 and later.
package postgres

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"tailrace/internal/change"
	"tailrace/internal/destination/mirror/dialect"
	"tailrace/internal/fault"
	"tailrace/internal/pg"
)

const (
	end       = "destination"
	ownSchema = "_tailrace"
	oldest    = 12
	nameBytes = 63

	lockSQL = "SELECT pg_advisory_xact_lock(hashtextextended($1, 0))"
)

// Database implements dialect.Database and dialect.Pool.
type Database struct {
	*conn
	config *pgx.ConnConfig
	// readers is nil until the first Hold.
	readers *pgxpool.Pool
	// scripts is nil until the first Script.
	scripts *pgconn.PgConn
	flow    string
	// tag is the application_name of the connections that write for the flow.
	tag string
	// epoch is empty until Claim.
	epoch string
	// idle leaves turning triggers off to the first write, which is not expected.
	idle bool

	instance string
	// pid and began tell the main connection's session. What a pooler reports at login is not its pid.
	pid, began string
	// user and database are quoted.
	user, database string
	durableSQL     string

	typesByID   map[typeID]*dataType
	typesByName map[string]*dataType
}

// Open connects, and changes nothing.
func Open(ctx context.Context, url, flow string) (dialect.Database, error) {
	config, err := pg.ParseURL(url)
	if err != nil {
		return nil, err
	}
	db := &Database{
		config: config, flow: flow, tag: fmt.Sprintf("tailrace mirror %.8x", sha256.Sum256([]byte(flow))),
		typesByID: map[typeID]*dataType{}, typesByName: map[string]*dataType{},
	}
	if db.conn, err = db.connect(ctx, &config.Config); err != nil {
		return nil, err
	}
	if version := pg.Version(db.pg); version < oldest {
		db.Close()
		return nil, fault.NeedsPerson.Errorf("the destination runs PostgreSQL %d: a mirror needs %d or later", version, oldest)
	}
	rows, err := db.Query(ctx, pg.InstanceSQL+", quote_ident(current_user), quote_ident(current_database()), current_setting('synchronous_commit'), "+
		"(SELECT backend_start FROM pg_stat_get_activity(pg_backend_pid())), pg_backend_pid()")
	if err != nil {
		db.Close()
		return nil, err
	}
	db.instance, db.user, db.database, db.began, db.pid = rows[0][0], rows[0][1], rows[0][2], rows[0][4], rows[0][5]
	// A durable commit waits for standbys as the database's own do, and for the disk in any case.
	level := rows[0][3]
	if level == "off" {
		level = "local"
	}
	db.durableSQL = "SET LOCAL synchronous_commit = " + pg.Literal(level)
	return db, nil
}

// Close implements dialect.Conn.
func (db *Database) Close() {
	if db.conn.Close(); db.readers != nil {
		db.readers.Close()
	}
	if db.scripts != nil {
		hangUp(db.scripts)
	}
}

// SetBytes implements dialect.Pool. Sets are sent without waiting.
func (db *Database) SetBytes() int { return 0 }

// Connect implements dialect.Pool.
func (db *Database) Connect(ctx context.Context) (dialect.Conn, error) {
	config := db.config.Config.Copy()
	config.RuntimeParams["application_name"] = db.tag
	c, err := db.connect(ctx, config)
	if err != nil {
		return nil, err
	}
	// A crash may have undone commits that a chunk relies on. It would have ended the main connection too.
	c.once(on(checkFailed, fault.Transient.Errorf("the destination has restarted")),
		"SELECT 1 / count(*) FROM pg_stat_get_activity($1) WHERE backend_start = $2", db.pid, db.began)
	return c, nil
}

// Native implements dialect.Database.
func (db *Database) Native() change.Encoding { return change.PostgresBinary }

// Instance implements dialect.Database.
func (db *Database) Instance() string { return db.instance }

// DefaultSchema implements dialect.Names.
func (db *Database) DefaultSchema() string { return "public" }

// Own implements dialect.Names.
func (db *Database) Own(table string) change.Name {
	return change.Name{Schema: ownSchema, Table: table}
}

// Fold cuts a name as the server does.
func (db *Database) Fold(name string) string {
	if len(name) <= nameBytes {
		return name
	}
	return strings.ToValidUTF8(name[:nameBytes], "")
}

// FoldTable implements dialect.Names.
func (db *Database) FoldTable(name string) string { return db.Fold(name) }

// Reserved implements dialect.Names.
func (db *Database) Reserved() []string {
	return []string{"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
}

// Quote implements dialect.Names.
func (db *Database) Quote(parts ...string) string {
	return pg.Quote(slices.DeleteFunc(parts, func(part string) bool { return part == "" })...)
}

// Query implements dialect.Database.
func (db *Database) Query(ctx context.Context, sql string, args ...string) ([][]string, error) {
	if len(args) > 0 {
		db.often(nil, sql, args...)
	} else {
		db.once(nil, sql)
	}
	rows, err := db.sync(ctx)
	return rows, db.explain(ctx, err)
}

// Exec implements dialect.Database.
func (db *Database) Exec(ctx context.Context, sql string) error {
	db.queue(sql)
	_, err := db.sync(ctx)
	return db.explain(ctx, err)
}

// queue is Exec, but leaves any error to a later call.
func (db *Database) queue(sql string) {
	db.begin()
	db.once(rejected(sql), sql)
}

// Alter implements dialect.Database.
func (db *Database) Alter(ctx context.Context, s dialect.Step) error { return db.Exec(ctx, s.SQL) }

func rejected(sql string) blame {
	return func(cause *pgconn.PgError) error {
		switch {
		case cause.Code == "23505" && cause.SchemaName == "pg_catalog":
			return fault.Transient.Errorf("another connection created the same thing in the mirror at the same moment: %w", cause)
		case cause.Code == "42501", fault.ClassOf(pg.Classify(end, cause)) == fault.Failed:
			return dialect.Rejected(sql, detailed(cause))
		}
		return nil
	}
}

// detailed adds what the server said beside its message.
func detailed(cause *pgconn.PgError) error {
	if cause.Detail == "" {
		return cause
	}
	return fmt.Errorf("%w: %s", cause, strings.TrimSuffix(cause.Detail, "."))
}

// Install implements dialect.Database.
func (db *Database) Install(ctx context.Context) error {
	statements := dialect.InstallSQL(db)
	// CREATE SCHEMA IF NOT EXISTS would ask for the privilege even if the schema is there.
	exists, err := db.hasSchema(ctx, ownSchema)
	if err != nil {
		return err
	}
	if !exists {
		statements = append([]string{"CREATE SCHEMA IF NOT EXISTS " + ownSchema}, statements...)
	}
	denied := on("42501", fault.NeedsPerson.Errorf("the destination's user may not create the checkpoint's tables\n  fix: %s", db.installGrant(exists)))
	db.once(nil, "BEGIN")
	db.once(nil, lockSQL, ownSchema)
	for _, sql := range statements {
		db.once(denied, sql)
	}
	db.once(nil, "COMMIT")
	_, err = db.sync(ctx)
	return err
}

func (db *Database) installGrant(schemaExists bool) string {
	if schemaExists {
		return "GRANT ALL ON SCHEMA " + ownSchema + " TO " + db.user + "; GRANT ALL ON ALL TABLES IN SCHEMA " + ownSchema + " TO " + db.user
	}
	return "GRANT CREATE ON DATABASE " + db.database + " TO " + db.user
}

func (db *Database) hasSchema(ctx context.Context, name string) (bool, error) {
	rows, err := db.Query(ctx, "SELECT FROM pg_namespace WHERE nspname = $1", db.Fold(name))
	return len(rows) > 0, err
}

var errOvertaken = errors.New("the epoch has moved")

// Claim is sent in one piece, so a process that freezes cannot be left holding its lock.
func (db *Database) Claim(ctx context.Context, epoch int64, owner string) (bool, error) {
	next := strconv.FormatInt(epoch, 10)
	db.once(nil, "BEGIN")
	db.once(nil, db.durableSQL)
	db.once(nil, lockSQL, db.tag)
	db.once(on(checkFailed, errOvertaken), "SELECT 1 / (coalesce(max(epoch), 0) + 1 = $2)::int FROM "+flows+" WHERE flow = $1", db.flow, next)
	// An earlier claim's open transaction would hold up the update, for ever if its process is frozen.
	db.once(nil, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE application_name = $1 AND datname = current_database() AND pid <> pg_backend_pid() AND pg_has_role(usesysid, 'USAGE')`, db.tag)
	db.once(nil, "INSERT INTO "+flows+" VALUES ($1, $2, $3, $4) ON CONFLICT (flow) DO UPDATE SET epoch = excluded.epoch, owner = excluded.owner",
		db.flow, strconv.Itoa(dialect.Format), next, owner)
	db.once(nil, "SELECT set_config('application_name', $1, false)", db.tag)
	db.once(nil, "COMMIT")
	_, err := db.sync(ctx)
	if errors.Is(err, errOvertaken) {
		_, err = db.Query(ctx, "ROLLBACK")
		return false, err
	}
	db.epoch = next
	return err == nil, err
}

// Check implements dialect.Database.
func (db *Database) Check(ctx context.Context) ([]fault.Finding, error) {
	exists, err := db.hasSchema(ctx, ownSchema)
	if err != nil {
		return nil, err
	}
	install := "has_database_privilege(current_database(), 'CREATE')"
	if exists {
		install = "has_schema_privilege('" + ownSchema + "', 'CREATE') AND has_schema_privilege('" + ownSchema + "', 'USAGE')"
	}
	var findings []fault.Finding
	for _, check := range []struct {
		ok           string
		severity     fault.Severity
		problem, fix string
	}{
		{"NOT current_setting('transaction_read_only')::bool", fault.Critical,
			"the destination is read-only", "point destination.url at a primary, and leave default_transaction_read_only off"},
		{install, fault.Critical,
			"the destination's user may not create the checkpoint's tables", db.installGrant(exists)},
		{"has_database_privilege(current_database(), 'TEMPORARY')", fault.Critical,
			"the destination's user may not create temporary objects", "GRANT TEMPORARY ON DATABASE " + db.database + " TO " + db.user},
		{"current_setting('fsync')::bool", fault.Major,
			"fsync is off at the destination, so a power cut could lose changes that the source has discarded", "ALTER SYSTEM SET fsync = on"},
		{"current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')", fault.Major,
			"the destination's encoding cannot hold every character", "create the database with ENCODING 'UTF8'"},
	} {
		rows, err := db.Query(ctx, "SELECT WHERE "+check.ok)
		if err != nil {
			return nil, err
		}
		if len(rows) == 0 {
			findings = append(findings, fault.Finding{Severity: check.severity, Problem: check.problem, Fix: check.fix})
		}
	}
	return findings, nil
}
