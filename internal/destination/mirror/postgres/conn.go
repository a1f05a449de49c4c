package postgres

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"tailrace/internal/destination"
	"tailrace/internal/destination/mirror/dialect"
	"tailrace/internal/fault"
	"tailrace/internal/pg"
)

const (
	flows       = ownSchema + "." + dialect.Flows
	checkpoints = ownSchema + "." + dialect.Checkpoints

	// A statement that checks something divides by zero when it finds it false.
	// The server then skips the rest of the pipeline, so nobody need wait for the answer.
	checkFailed = "22012"

	fenceSQL = "SELECT 1 / count(*) FROM (SELECT FROM " + flows + " WHERE flow = $1 AND epoch = $2 FOR SHARE) AS held"
	putSQL   = "INSERT INTO " + checkpoints + " VALUES ($1, $2, $3) ON CONFLICT (key, flow) DO UPDATE SET value = excluded.value"
	unputSQL = "DELETE FROM " + checkpoints + " WHERE flow = $1 AND key = $2"

	// plannerSQL pins the plan, or frees it: rows are found one by one through the
	// key's index. Left alone, the planner hashes or scans a whole table for a set.
	plannerSQL = `SELECT set_config(name, $1, false)
		FROM unnest('{enable_hashjoin,enable_mergejoin,enable_seqscan,enable_bitmapscan,enable_material}'::text[]) AS name`

	// compressionSQL has large values compressed with lz4 where the server has that, and neither its
	// settings nor the column choose a method. The built-in default, pglz, is several times slower.
	compressionSQL = `SELECT set_config(name, 'lz4', false) FROM pg_settings
		WHERE name = 'default_toast_compression' AND source = 'default' AND 'lz4' = ANY (enumvals)`
)

// conn is one connection, and implements dialect.Conn.
type conn struct {
	wire
	db *Database

	// open says that a transaction has begun, and deferred lists its tables whose unique indexes wait for its end.
	open     bool
	deferred []*plan
	// schemaFound is the last schema that the transaction has found or made.
	schemaFound string
	// quiet says that triggers and foreign keys are off.
	quiet bool
	// copying is the table of the open COPY, if there is one.
	copying writer
	// The temporary objects of this connection.
	rowTypes map[string]rowType
	hasFit   bool
}

func (db *Database) connect(ctx context.Context, config *pgconn.Config) (*conn, error) {
	config = config.Copy()
	later := db.conn != nil
	if later {
		config.AfterConnect = nil // the pins go with the first statement
	}
	raw, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, pg.Classify(end, err)
	}
	c := &conn{wire: wire{pg: raw, prepared: map[statementKey]string{}}, db: db, rowTypes: map[string]rowType{}}
	if later {
		for _, sql := range pg.Pins(raw) {
			c.once(nil, sql)
		}
	}
	// Notices would fill the socket while nobody reads it.
	c.once(nil, "SET client_min_messages = error")
	c.once(nil, plannerSQL, "off")
	c.once(nil, compressionSQL)
	return c, nil
}

// on returns a blame that knows one code.
func on(code string, err error) blame {
	return func(cause *pgconn.PgError) error {
		if cause.Code == code {
			return err
		}
		return nil
	}
}

var (
	fenced = on(checkFailed, destination.ErrFenced)
	raced  = on("23505", dialect.ErrTableTaken)
)

func (c *conn) begin() {
	if !c.open {
		c.open = true
		c.often(nil, "BEGIN")
		c.often(fenced, fenceSQL, c.db.flow, c.db.epoch)
	}
}

// Commit is one round trip, together with whatever is still queued.
func (c *conn) Commit(ctx context.Context, changed destination.Entries, durable bool) error {
	if c.pg.TxStatus() == 'E' {
		return errors.New("the mirror's transaction has failed already")
	}
	c.begin()
	for key, value := range changed {
		if value == nil {
			c.often(nil, unputSQL, c.db.flow, key)
		} else {
			c.often(raced, putSQL, c.db.flow, key, string(value))
		}
		if err := c.pace(ctx); err != nil {
			return c.explain(ctx, err)
		}
	}
	// The fence's row lock is in the log, so even an empty commit flushes all before it.
	if durable {
		c.often(nil, c.db.durableSQL)
	} else {
		c.often(nil, "SET LOCAL synchronous_commit = off")
	}
	var late blame
	if len(c.deferred) > 0 {
		late = c.blameDeferred
	}
	c.often(late, "COMMIT")
	_, err := c.sync(ctx)
	c.open, c.deferred, c.schemaFound = false, nil, ""
	return c.explain(ctx, err)
}

func (c *conn) blameDeferred(cause *pgconn.PgError) error {
	for _, p := range c.deferred {
		if p.Name.Schema == cause.SchemaName && p.Name.Table == cause.TableName {
			return p.blame(cause)
		}
	}
	return c.deferred[0].blame(cause) // a partition
}

// explain turns a lost connection into ErrFenced if a later claim ended it.
func (c *conn) explain(ctx context.Context, err error) error {
	if err == nil || c.db.epoch == "" || fault.ClassOf(err) != fault.Transient {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	probe, failure := c.db.connect(ctx, &c.db.config.Config)
	if failure != nil {
		return err
	}
	defer probe.Close()
	probe.once(nil, lockSQL, c.db.tag)
	probe.once(nil, "SELECT FROM "+flows+" WHERE flow = $1 AND epoch > $2", c.db.flow, c.db.epoch)
	if later, _ := probe.sync(ctx); len(later) > 0 {
		return destination.ErrFenced
	}
	return err
}

// silence turns off the triggers and foreign keys that a table would set off.
// The source has run its own already, and sets do not keep the order of rows.
func (c *conn) silence(l *dialect.Layout) {
	if c.quiet || !l.Triggers {
		return
	}
	c.quiet = true
	grant := "GRANT SET ON PARAMETER session_replication_role TO " + c.db.user
	if pg.Version(c.pg) < 15 {
		grant = "ALTER ROLE " + c.db.user + " SUPERUSER (from PostgreSQL 15 on, GRANT SET ON PARAMETER session_replication_role is enough)"
	}
	c.once(on("42501", fault.NeedsPerson.Errorf(
		"the mirror's table %s has triggers or foreign keys, and the destination's user may not turn them off\n  fix: %s", l.Name, grant)),
		"SET session_replication_role = replica")
}

// rowType is a temporary composite type. An array of it carries a set's rows in
// one argument, which costs no table, no vacuum and no round trip.
type rowType struct {
	name string
	oid  int
}

func (c *conn) rowType(ctx context.Context, fields string) (rowType, error) {
	if t, ok := c.rowTypes[fields]; ok {
		return t, nil
	}
	name := "pg_temp.row_" + strconv.Itoa(len(c.rowTypes))
	c.once(nil, fmt.Sprintf("CREATE TYPE %s AS (%s)", name, fields))
	id, err := c.typeOf(ctx, nil, "SELECT NULL::"+name)
	c.rowTypes[fields] = rowType{name, int(id.oid)}
	return c.rowTypes[fields], err
}

func (c *conn) Close() { hangUp(c.pg) }

func hangUp(raw *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = raw.Close(ctx) // the server rolls back however the connection ends
}
