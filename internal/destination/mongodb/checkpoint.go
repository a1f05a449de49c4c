package mongodb

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"tailrace/internal/destination"
	"tailrace/internal/mongo"
)

// stored is a flow's checkpoint. It is one document, which even a standalone server changes atomically.
type stored struct {
	Epoch int64
	Owner string
	// Session is the owner's, so that the next owner can end its transaction.
	Session bson.Raw
	// Entries holds JSON under escaped keys.
	Entries map[string]string
}

var escapeKey = strings.NewReplacer("%", "%25", ".", "%2E", "$", "%24", "\x00", "%00").Replace

func (s *stored) checkpoint() (destination.Checkpoint, error) {
	entries := destination.Entries{}
	for escaped, value := range s.Entries {
		key, err := url.PathUnescape(escaped)
		if err != nil {
			return destination.Checkpoint{}, err
		}
		entries[key] = json.RawMessage(value)
	}
	return destination.Checkpoint{Epoch: s.Epoch, Entries: entries}, nil
}

func (c *link) checkpoints() *driver.Collection { return c.db.Collection(mongo.OwnPrefix) }

func (m *mirror) load(ctx context.Context) (s stored, err error) {
	if err = m.checkpoints().FindOne(ctx, mongo.D("_id", m.Flow)).Decode(&s); errors.Is(err, driver.ErrNoDocuments) {
		return s, nil
	}
	return s, err
}

func (m *mirror) Load(ctx context.Context) (destination.Checkpoint, error) {
	s, err := m.load(ctx)
	if err != nil {
		return destination.Checkpoint{}, classify(err)
	}
	return s.checkpoint()
}

func (m *mirror) Claim(ctx context.Context, owner destination.Owner) (destination.Checkpoint, error) {
	var s stored
	at, err := m.client.After(ctx, nil, func(ctx context.Context) (err error) {
		if s, err = m.claim(ctx, owner); err != nil {
			return err
		}
		m.epoch = s.Epoch
		return m.clearSeats(ctx)
	})
	if err != nil {
		return destination.Checkpoint{}, classify(err)
	}
	// The last transactions of earlier claims may not show on every shard yet.
	m.advance(at)
	checkpoint, err := s.checkpoint()
	if err != nil {
		return checkpoint, err
	}
	m.committedAt = time.Now()
	if err := errors.Join(m.recall(checkpoint), m.replay.recall(checkpoint.Entries)); err != nil {
		return checkpoint, err
	}
	if m.bulk, err = m.offersBulk(ctx); err != nil {
		return checkpoint, classify(err)
	}
	if err := m.dropOrphans(ctx); err != nil {
		return checkpoint, classify(err)
	}
	return checkpoint, classify(m.describeAll(ctx))
}

func (m *mirror) claim(ctx context.Context, owner destination.Owner) (stored, error) {
	last, err := m.load(ctx)
	filter := mongo.D("_id", m.Flow)
	switch {
	case err != nil:
		return last, err
	case owner.Returning && last.Owner != "" && last.Owner != owner.ID:
		return last, destination.ErrFenced
	case owner.Returning:
		filter = append(filter, mongo.D("owner", owner.ID)...)
	}
	if err := m.endSessions(ctx, last); err != nil {
		return last, err
	}
	var s stored
	err = m.checkpoints().FindOneAndUpdate(ctx, filter,
		mongo.D("$inc", mongo.D("epoch", int64(1)), "$set", mongo.D("owner", owner.ID, "session", m.session.ID())),
		options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(&s)
	if owner.Returning && driver.IsDuplicateKeyError(err) {
		return s, destination.ErrFenced
	}
	return s, err
}

// endSessions keeps a dead process's transactions from holding their documents until they expire.
func (m *mirror) endSessions(ctx context.Context, holders ...stored) error {
	var sessions []bson.Raw
	for _, h := range holders {
		if h.Session != nil {
			sessions = append(sessions, h.Session)
		}
	}
	if sessions == nil {
		return nil // an empty list would end every session of the user
	}
	if err := m.db.RunCommand(ctx, mongo.D("killSessions", sessions)).Err(); !mongo.Forbidden(err) {
		return err
	}
	return nil
}

// Commit is always durable: a commit that an election undid could be followed by one that it did not.
func (m *mirror) Commit(ctx context.Context, changed destination.Entries, _ bool) error {
	m.mark()
	for key := range m.marks {
		m.changed[key] = nil
	}
	m.replay.commit(m.changed)
	maps.Copy(m.changed, m.chunks.takeProgress())
	maps.Copy(m.changed, changed)
	if err := m.flush(ctx, m.changed); err != nil {
		return classify(err)
	}
	clear(m.changed)
	clear(m.marks)
	m.forgetListing()
	m.committedAt = time.Now()
	for _, name := range m.obsolete {
		if err := m.db.Collection(name).Drop(ctx); err != nil {
			return classify(err)
		}
	}
	m.obsolete = nil
	return nil
}
