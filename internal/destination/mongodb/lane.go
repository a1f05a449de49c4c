package mongodb

import (
	"context"
	"maps"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"tailrace/internal/destination"
	"tailrace/internal/fault"
	"tailrace/internal/mongo"
)

// link is what the lanes of one claim share.
type link struct {
	Config
	client *mongo.Client
	db     *driver.Database
	epoch  int64
	// bulk says that the server takes bulkWrite.
	bulk bool
	// twins numbers the keyless rows of this epoch.
	twins atomic.Uint64
	// clock is the time of the latest commit. Across shards, that returns before other sessions can see it.
	clock atomic.Pointer[bson.Timestamp]
}

func (c *link) advance(to *bson.Timestamp) {
	for to != nil {
		if at := c.clock.Load(); at != nil && !at.Before(*to) || c.clock.CompareAndSwap(at, new(*to)) {
			return
		}
	}
}

// read runs reads that see every lane's last transaction.
func (c *link) read(ctx context.Context, read func(context.Context) error) error {
	_, err := c.client.After(ctx, c.clock.Load(), read)
	return err
}

// lane writes one transaction at a time: the stream's, or a chunk's.
type lane struct {
	*link
	session *driver.Session
	// fence is the _id of the document that each transaction writes first, and that a later claim changes.
	fence any
	// marks names the tables whose writes since the last commit cannot be repeated.
	marks destination.Entries
	// room is how much may wait in the buffer.
	room    room
	command command
	replay  replay
	buffer
}

func (c *link) newLane(fence any, r room) (*lane, error) {
	session, err := c.client.StartSession()
	return &lane{link: c, session: session, fence: fence, marks: destination.Entries{}, room: r, command: command{link: c}}, err
}

func (m *lane) close() {
	ctx, cancel := mongo.Briefly()
	defer cancel()
	m.session.EndSession(ctx)
}

// fenceUpdate returns an upsert that changes the entries of the lane's fence. It writes even if there
// are none, so that a transaction and a claim conflict. After another claim it matches nothing, and
// its insert then fails by changing _id, which stops the statements that follow it in a command.
func (m *lane) fenceUpdate(entries destination.Entries) (filter, update bson.D) {
	set, unset := bson.D{}, bson.D{}
	for key, value := range entries {
		if field := "entries." + escapeKey(key); value == nil {
			unset = append(unset, bson.E{Key: field, Value: 1})
		} else {
			set = append(set, bson.E{Key: field, Value: string(value)})
		}
	}
	return mongo.D("_id", m.fence, "epoch", m.epoch),
		mongo.D("$set", set, "$unset", unset, "$inc", mongo.D("writes", int64(1)), "$setOnInsert", mongo.D("_id", false))
}

func explainFence(err error) error {
	switch {
	case mongo.HasCode(err, tooLarge...):
		return fault.NeedsPerson.Errorf("the checkpoint has outgrown one document: share the tables between several flows: %w", err)
	case mongo.HasCode(err, immutableField):
		return destination.ErrFenced
	}
	return err
}

// store changes the fence by itself, and durably.
func (m *lane) store(ctx context.Context, entries destination.Entries) error {
	filter, update := m.fenceUpdate(entries)
	_, err := m.checkpoints().UpdateOne(ctx, filter, update, options.UpdateOne().SetUpsert(true))
	return explainFence(err)
}

// addFence makes a change to the fence the first statement of a transaction.
func (m *lane) addFence(ctx context.Context, entries destination.Entries) error {
	filter, update := m.fenceUpdate(entries)
	both, err := bson.Marshal(mongo.D("filter", filter, "update", update))
	if err != nil {
		return err
	}
	return m.command.add(ctx, target{action: updating, collection: mongo.OwnPrefix}, both, patch, appendFence)
}

// fenced runs writes in one transaction with changes to the fence, so that they
// fail after another claim. A standalone server just gets first, the writes and last in turn.
// Write must end by sending the lane's command.
func (m *lane) fenced(ctx context.Context, first, last destination.Entries, write func(context.Context) error) error {
	if m.client.Standalone() {
		err := m.store(ctx, first)
		if err == nil {
			err = write(ctx)
		}
		if err == nil && len(last) > 0 {
			err = m.store(ctx, last)
		}
		return err
	}
	if at := m.clock.Load(); at != nil {
		if err := m.session.AdvanceOperationTime(at); err != nil {
			return err
		}
	}
	if err := m.session.StartTransaction(options.Transaction().SetReadPreference(readpref.Primary())); err != nil {
		return err
	}
	ctx = driver.NewSessionContext(ctx, m.session)
	entries := destination.Entries{}
	maps.Copy(entries, first)
	maps.Copy(entries, last)
	err := m.addFence(ctx, entries)
	if err == nil {
		err = write(ctx)
	}
	if err != nil {
		_ = m.session.AbortTransaction(ctx)
		return err
	}
	defer func() { m.advance(m.session.OperationTime()) }()
	return m.session.CommitTransaction(ctx)
}
