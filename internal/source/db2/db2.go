// Package db2 reads Db2 for Linux, UNIX and Windows. IBM's Capture program
// follows the log and writes each registered table's committed changes to a CD
// table, some seconds late. This source polls those tables through ODBC.
package db2

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"sync"
	"sync/atomic"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/fault"
	"tailrace/internal/source"
	"tailrace/internal/source/sqldb"
)

// Config is what the flow file says.
type Config struct {
	sqldb.Config
	// Flow is the flow's name.
	Flow string
	// Schema holds Capture's control tables.
	Schema string
	// PruneSet, unless empty, names the row of IBMSNAP_PRUNE_SET that the flow advances.
	PruneSet string
	// Polled says that the flow goes by timestamps, and has no use for Capture.
	Polled bool
	// NoCopy says that the flow starts without a copy, so that its tables need no keys.
	NoCopy bool

	// stall, unless zero, replaces how long Capture may stand still.
	stall time.Duration
}

// Source implements source.Source and source.Polled.
type Source struct {
	*sqldb.DB
	cfg      Config
	database string
	// versioned says that Capture lists the tables that it has begun to read.
	versioned bool
	loop      *sqldb.Loop
	attached  bool
	// acknowledged is the last durable position.
	acknowledged atomic.Pointer[change.Position]

	loads  loads
	census census

	// mu guards what Survey shares with the stream. Only the stream changes it.
	mu       sync.Mutex
	followed map[change.Name]*followed
	lapses   lapses

	stream
}

const (
	// committed reads what has been committed, and waits for no lock.
	committed = " FOR READ ONLY WITH CS"
	// settled also waits for the outcome of each write that it meets. So it sees a transaction
	// that is in the log but has yet to release its locks, and one that began before Capture did.
	settled = committed + " WAIT FOR OUTCOME"
)

// Open connects to the database of the URL.
func Open(ctx context.Context, cfg Config) (*Source, error) {
	connector, database, err := parseURL(cfg.URL)
	if err != nil {
		return nil, err
	}
	return open(ctx, cfg, database, connector)
}

func open(ctx context.Context, cfg Config, database string, connector driver.Connector) (*Source, error) {
	cfg.Config, cfg.Schema = cfg.WithDefaults(), cmp.Or(cfg.Schema, "ASNCDC")
	s := &Source{cfg: cfg, database: database}
	s.DB = sqldb.New(sql.OpenDB(connector), sqldb.Dialect{
		Select: selectColumn, Append: appendValue, Value: bindValue, Time: timeConstant, Tables: s.Tables, View: s.view,
	})
	s.loop = s.Loop(cfg.Config)
	created, err := s.created(ctx, change.Name{Schema: cfg.Schema, Table: "IBMQREP_TABVERSION"})
	if err != nil {
		s.Close()
		return nil, err
	}
	s.versioned = created != ""
	return s, nil
}

// control names one of Capture's own tables.
func (s *Source) control(table string) string { return s.Quote(s.cfg.Schema, table) }

// never is a fence that no stream reaches.
var never = change.Offset{Hi: 1<<64 - 1, Lo: 1<<64 - 1}

// view reads rows that are ahead of the CD tables, so its fence has to wait for Capture.
func (s *Source) view(ctx context.Context, t *change.Table, purpose sqldb.Purpose, read func(sqldb.Scope) error) (view source.View, err error) {
	if !s.attached || purpose == sqldb.ForSplit {
		return view, read(sqldb.Scope{Querier: s.Pool, Suffix: committed})
	}
	if t.Keyless() {
		return view, fault.Stop([]fault.Finding{keyless(t.Name)})
	}
	if err := read(sqldb.Scope{Querier: s.Pool, Suffix: settled}); err != nil {
		return view, err
	}
	if purpose == sqldb.ForLookup {
		// The stream stands still during a lookup. Only Computed columns are looked up,
		// and they always are, so nothing is gained by a fence that it could pass.
		return source.View{Fence: never}, nil
	}
	view.Fence, err = s.Mark(ctx)
	return view, err
}

// Drop implements source.Admin. The flow makes nothing at the source.
func (s *Source) Drop(context.Context, source.Run) ([]string, error) { return nil, nil }
