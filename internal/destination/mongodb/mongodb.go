// Package mongodb is the mirror that keeps each table as a collection.
//
// Events wait in memory, and are written with the checkpoint in one MongoDB
// transaction. Those that do not fit are written ahead of it, as everything is on
// a standalone server, and may then be written again after a crash. That does no
// harm to an upsert, a patch or a delete by key. A table that has had any other
// write ahead of the checkpoint is marked, and is copied again. Chunks are always
// written ahead, several at once.
package mongodb

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	"tailrace/internal/fault"
	"tailrace/internal/mongo"
)

// Config describes the destination of one flow.
type Config struct {
	Flow, URL string
	// Table names the collections, from [db], [schema] and [table].
	Table string
	// ID names the column that gives _id. By default the key does.
	ID string
	// KeepDeleted leaves in place what the source deletes, truncates or drops.
	KeepDeleted bool
	// Milliseconds cuts timestamps short so that all are BSON dates.
	Milliseconds bool
}

// The most that one transaction holds.
const (
	maxBytes = 8 << 20
	maxOps   = 40_000
)

// The server's codes.
const (
	namespaceNotFound   = 26
	namespaceExists     = 48
	commandNotFound     = 59
	immutableField      = 66
	invalidOptions      = 72
	commandNotSupported = 115
	tooLargeForCache    = 388
)

type mirror struct {
	// lane is the stream's, whose fence is the checkpoint.
	*lane
	chunks   chunks
	instance string

	// records holds what is known of each source table, by its entry's key.
	records map[string]*record
	// changed holds our own entries that the next commit stores.
	changed destination.Entries
	// obsolete lists the collections of kept keys to drop after that commit.
	obsolete []string
	// layouts has a *layout for each *change.Table. Chunks read it too.
	layouts sync.Map
	// described has the flow's collections as the claim or Recall found them, each until it is asked for or changed.
	described map[string]*mongo.Collection
	// taken has the names in the database. The first new table of a commit lists them for all the others.
	taken map[string]bool

	committedAt time.Time
}

// Open connects to the destination.
func Open(ctx context.Context, config Config) (destination.Mirror, error) {
	if db, _ := mongo.Database(config.URL); db == "" {
		return nil, fault.Usage.Errorf("the destination's URL names no database: add one, as in mongodb://host/shop")
	}
	client, err := mongo.Connect(ctx, "destination", config.URL, config.Flow)
	if err != nil {
		return nil, err
	}
	shared := &link{Config: config, client: client, db: client.Database(client.DB, options.Database().SetReadPreference(readpref.Primary()))}
	m := &mirror{records: map[string]*record{}, changed: destination.Entries{}, chunks: chunks{progress: destination.Entries{}}}
	if m.instance, err = client.Instance(ctx); err == nil {
		m.lane, err = shared.newLane(config.Flow, largest)
	}
	if err != nil {
		client.Close()
		return nil, classify(err)
	}
	return m, nil
}

func classify(err error) error {
	if _, diverged := errors.AsType[*destination.DivergedError](err); diverged || errors.Is(err, destination.ErrFenced) {
		return err
	}
	return mongo.Classify("destination", err)
}

func (m *mirror) Native() change.Encoding { return change.BSON }
func (m *mirror) Instance() string        { return m.instance + m.client.DB }
func (m *mirror) KeyColumn() string       { return m.ID }

func (m *mirror) Close() {
	for l := m.lane; l != nil; l = m.chunks.take() {
		l.close()
	}
	m.client.Close()
}

func (m *mirror) Due(idle bool) bool {
	return idle || m.fills(usual) || time.Since(m.committedAt) >= time.Second
}

func (m *mirror) Check(ctx context.Context) (findings []fault.Finding, err error) {
	if m.client.Standalone() {
		findings = append(findings, fault.Finding{
			Severity: fault.Minor,
			Problem:  "the destination is a standalone server, which has no transactions: readers may see part of a commit, and a stale process may still write",
			Fix:      "make it a replica set; one member is enough",
		})
	}
	// Explaining a write takes the privileges of one, and changes nothing.
	upsert := mongo.D("q", mongo.D("_id", m.Flow), "u", bson.D{}, "upsert", true)
	err = m.db.RunCommand(ctx, mongo.D("explain", mongo.D("update", mongo.OwnPrefix, "updates", bson.A{upsert}), "verbosity", "queryPlanner")).Err()
	switch {
	case mongo.Forbidden(err):
		return append(findings, fault.Finding{
			Severity: fault.Critical,
			Problem:  "the user may not write to the destination's database",
			Fix:      fmt.Sprintf(`db.grantRolesToUser(USER, [{role: "readWrite", db: %q}])`, m.client.DB),
		}), nil
	case mongo.HasCode(err, namespaceNotFound): // a router, before the database exists
		return findings, nil
	}
	return findings, classify(err)
}
