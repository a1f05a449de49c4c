package mongodb

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/change"
	"tailrace/internal/fault"
	"tailrace/internal/mongo"
)

// maxDocument is the server's limit.
const maxDocument = 16 << 20

type verb byte

const (
	superseded verb = iota
	insert          // a document that should be new
	put             // a document that may replace one
	patch           // some fields of a document
	replace         // a document that only replaces one
	remove
	// The rest cannot be repeated.
	move       // a patch that also changes _id; the old one's document follows it in the buffer
	insertTwin // a keyless row
	removeTwin // any one of the keyless rows with a hash
)

// op is one write. Its document starts with _id.
type op struct {
	verb  verb
	start int
	// earlier is one more than the index of the last op with this _id.
	earlier int
}

// pending is the writes that wait for one collection.
type pending struct {
	ops []op
	// latest finds the last op of an _id since the last move, as op.earlier does.
	// It is nil while there are only inserts, which need no finding.
	latest map[string]int
	// once says that some op cannot be repeated.
	once bool
}

// buffer is all the writes that wait.
type buffer struct {
	bytes   []byte
	count   int
	touched []*record
	keys    mongo.Keys
	// scratch holds a key, and parsed a document that came as JSON.
	scratch, parsed []byte
}

// room is an amount of writes.
type room struct{ bytes, ops int }

// A transaction is due at the usual size, and past the largest events are written ahead of their commit.
var (
	usual   = room{maxBytes / 4, maxOps / 4}
	largest = room{maxBytes, maxOps}
)

func (b *buffer) fills(r room) bool { return len(b.bytes) >= r.bytes || b.count >= r.ops }

func (b *buffer) document(start int) []byte {
	size, _, _ := bsoncore.ReadLength(b.bytes[start:])
	return b.bytes[start:][:size]
}

func idOf(document []byte) mongo.Value {
	f := mongo.Walk(document)
	f.Next()
	return f.Value
}

// add queues a write of the document at start, and lets it supersede what it can.
// Removals stay, since an _id that comes back may be of another type or case.
func (b *buffer) add(r *record, v verb, start int) error {
	if len(r.ops) == 0 {
		b.touched = append(b.touched, r)
	}
	b.count, r.blank = b.count+1, false
	r.ops, r.once = append(r.ops, op{verb: v, start: start}), r.once || v >= move
	switch {
	case v == move:
		r.latest = map[string]int{}
		return nil
	case v > move, v == insert && r.latest == nil:
		return nil
	case r.latest == nil:
		r.latest = make(map[string]int, len(r.ops))
		for i := range len(r.ops) - 1 {
			if err := b.link(r, i); err != nil {
				return err
			}
		}
	}
	return b.link(r, len(r.ops)-1)
}

func (b *buffer) link(r *record, i int) (err error) {
	o := &r.ops[i]
	if b.scratch, err = b.keys.Append(b.scratch[:0], idOf(b.document(o.start))); err != nil {
		return err
	}
	o.earlier, r.latest[string(b.scratch)] = r.latest[string(b.scratch)], i+1
	if o.verb == patch || o.verb == replace {
		return nil
	}
	for ; o.earlier > 0; o.earlier = r.ops[o.earlier-1].earlier {
		old := &r.ops[o.earlier-1]
		if o.verb == put && (old.verb == insert || old.verb == remove) {
			o.verb = insert
		}
		if old.verb == remove {
			break
		}
		old.verb = superseded
	}
	return nil
}

func (m *mirror) Write(ctx context.Context, batches ...*change.Batch) error {
	for _, b := range batches {
		for i := range b.Events {
			e := &b.Events[i]
			l, err := m.layoutOf(e.Table)
			if err == nil {
				err = m.write(ctx, l, b, e)
			}
			if err != nil {
				return classify(err)
			}
		}
	}
	return nil
}

func (m *lane) write(ctx context.Context, l *layout, b *change.Batch, e *change.Event) error {
	if err := m.take(ctx, l, b, e); err != nil {
		return err
	}
	return m.makeRoom(ctx)
}

func (m *lane) makeRoom(ctx context.Context) error {
	if !m.fills(m.room) {
		return nil
	}
	return m.flush(ctx, nil)
}

func (m *lane) take(ctx context.Context, l *layout, b *change.Batch, e *change.Event) error {
	r := l.record
	switch {
	case m.KeepDeleted && (e.Op == change.Truncate || e.Op == change.Delete && !e.Split):
		return nil
	case e.Op == change.Truncate:
		if l.twins {
			m.marks[r.markKey()] = marked
		}
		return m.sweep(ctx, r, remove, nil)
	case e.Op == change.Delete:
		start, err := m.encodeID(l, b.Old(e))
		if err != nil {
			return err
		}
		if l.twins {
			return m.add(r, removeTwin, start)
		}
		return m.add(r, remove, start)
	}
	row := b.New(e)
	start, err := m.encode(l, row, b.Encoding)
	if err != nil {
		return err
	}
	if size := len(m.bytes) - start; size > maxDocument {
		return fault.NeedsPerson.Errorf("a row of %s makes a document of %d bytes, and MongoDB takes at most %d (its _id is %.100s): "+
			"leave the large column out with source.exclude_columns, or the table with source.exclude", r.Source, size, maxDocument, idOf(m.bytes[start:]).Raw())
	}
	replayed := e.Op == change.Insert && !l.twins && m.client.Sharded && m.replay.next()
	v := put
	switch {
	case l.twins:
		v = insertTwin
	case e.IfHeld:
		v = replace
	case !row.Whole():
		v = patch
	case e.Op != change.Update && e.Op != change.Move && !e.Overlaps && !replayed:
		v = insert
	}
	// An _id from a column outside the key may change in a plain update.
	if e.Old != 0 && !l.twins && (e.Op == change.Move || l.hasID(b.Old(e))) && !row.SameValues(b.Old(e), l.id) {
		old, err := m.encodeID(l, b.Old(e))
		if err == nil && v == patch {
			v = move
		} else if err == nil {
			err = m.add(r, remove, old)
		}
		if err != nil {
			return err
		}
	}
	return m.add(r, v, start)
}

var marked = []byte("true")

// mark notes the tables whose waiting writes cannot be repeated, and how many inserts a replay would have.
func (m *lane) mark() {
	m.replay.ahead(m.marks)
	for _, r := range m.touched {
		if r.once {
			m.marks[r.markKey()] = marked
		}
	}
}

func (b *buffer) reset() {
	for _, r := range b.touched {
		r.pending = pending{}
	}
	b.bytes, b.touched, b.count = b.bytes[:0], b.touched[:0], 0
}
