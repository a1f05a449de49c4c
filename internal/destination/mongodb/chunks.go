package mongodb

import (
	"context"
	"crypto/rand"
	"iter"
	"maps"
	"sync"

	driver "go.mongodb.org/mongo-driver/v2/mongo"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	"tailrace/internal/mongo"
)

// Transactions that write one document cannot run together, so a chunk's lane is not fenced by the
// checkpoint but by a seat: a document of its own, which the next claim deletes.

// chunks is the lanes that write beside the stream.
type chunks struct {
	mu   sync.Mutex
	idle []*lane
	// progress is that of the chunks written since the last commit, which stores it.
	// A crash before then has them written again, as one in the middle of a chunk does.
	progress destination.Entries
}

var _ destination.ChunkWriter = (*mirror)(nil)

func (m *mirror) WriteChunk(ctx context.Context, t *change.Table, batches iter.Seq2[*change.Batch, error], progress destination.Entries) error {
	shared, err := m.layoutOf(t)
	if err != nil {
		return err
	}
	// The record holds the writes that wait, so each lane has its own.
	l := *shared
	l.record = &record{Source: l.Source, Collection: l.Collection, Kept: l.Kept}
	lane := m.chunks.take()
	if lane == nil {
		if lane, err = m.seat(ctx); err != nil {
			return classify(err)
		}
	}
	if err := lane.writeChunk(ctx, &l, batches); err != nil {
		lane.close()
		return err
	}
	m.chunks.finish(lane, progress)
	return nil
}

func (m *lane) writeChunk(ctx context.Context, l *layout, batches iter.Seq2[*change.Batch, error]) error {
	// No mark is needed: a keyless copy that is cut short starts over with a truncate.
	defer clear(m.marks)
	for b, err := range batches {
		if err != nil {
			return err
		}
		for i := range b.Events {
			if err := m.write(ctx, l, b, &b.Events[i]); err != nil {
				return classify(err)
			}
		}
	}
	if m.count == 0 {
		return nil
	}
	return classify(m.flush(ctx, nil))
}

// seat opens a lane. It takes the seat and then looks at the epoch, whereas
// a claim raises the epoch and then looks for seats, so one of them sees the other.
func (m *mirror) seat(ctx context.Context) (*lane, error) {
	l, err := m.newLane(mongo.D("seat", rand.Text()), usual)
	if err != nil {
		return nil, err
	}
	ctx = driver.NewSessionContext(ctx, l.session)
	_, err = m.checkpoints().InsertOne(ctx, mongo.D("_id", l.fence, "flow", m.Flow, "epoch", m.epoch, "session", l.session.ID()))
	var held int64
	if err == nil {
		held, err = m.checkpoints().CountDocuments(ctx, mongo.D("_id", m.Flow, "epoch", m.epoch))
	}
	if err == nil && held == 0 {
		err = destination.ErrFenced
	}
	if err != nil {
		l.close()
	}
	return l, err
}

// clearSeats fences the chunks of earlier claims.
func (m *mirror) clearSeats(ctx context.Context) error {
	var seats []stored
	// Yet another claim may have come since ours.
	ours := mongo.D("flow", m.Flow, "epoch", mongo.D("$lt", m.epoch))
	cursor, err := m.checkpoints().Find(ctx, ours)
	if err == nil {
		err = cursor.All(ctx, &seats)
	}
	if err == nil {
		err = m.endSessions(ctx, seats...)
	}
	if err == nil && len(seats) > 0 {
		_, err = m.checkpoints().DeleteMany(ctx, ours)
	}
	return err
}

func (c *chunks) take() (l *lane) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := len(c.idle) - 1; n >= 0 {
		l, c.idle = c.idle[n], c.idle[:n]
	}
	return l
}

func (c *chunks) finish(l *lane, progress destination.Entries) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = append(c.idle, l)
	maps.Copy(c.progress, progress)
}

func (c *chunks) takeProgress() (progress destination.Entries) {
	c.mu.Lock()
	defer c.mu.Unlock()
	progress, c.progress = c.progress, destination.Entries{}
	return progress
}
