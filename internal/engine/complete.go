package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"tailrace/internal/change"
	"tailrace/internal/source"
)

// maxWindow is the most rows that one lookup asks for.
const maxWindow = 8192

var errTooBig = errors.New("the rows looked up do not fit in memory")

// mustComplete reports whether a row's absent values have to be read from the
// source. A mirror can usually leave them as they are.
func (s *session) mustComplete(t *table, op change.Op, row change.Row, moved bool) bool {
	// A delta says all that files and queues asked for, but a copy needs the whole row.
	if t.Shape.Deltas && s.mirror == nil && t.copy == nil && !s.cfg.WholeRows {
		return false
	}
	// A new row has no values to leave as they are.
	if op == change.Insert {
		return true
	}
	// A copy drops the keys that the stream has carried, so it must carry whole rows.
	if s.mirror == nil || t.copy != nil || s.cfg.WholeRows {
		return true
	}
	// Nor has a row that the mirror was never given.
	if (t.Partial || t.Uncopied) && t.group == nil && !s.cfg.Relayed {
		return true
	}
	// A lookup runs ahead of the stream. It may have found nothing, or another
	// row under that key, and a move would carry that mistake to a new key.
	// So may one that this batch has yet to make. Linked tables are never looked up.
	if moved && t.group == nil && (len(s.wanting) > 0 || !s.stream.Position.Reached(s.stream.Lookups)) {
		return true
	}
	// Only an insert can replace a row that the source has lost without saying so.
	if moved && t.Damage != source.Intact {
		return true
	}
	for i := range row.Spans {
		if row.IsAbsent(i) && t.Shape.Columns[i].Computed {
			return true
		}
	}
	return false
}

// writeCompleted writes a batch, once the events that wanting indexes have been
// completed. It goes a window at a time, since small events may stand for huge rows.
func (s *session) writeCompleted(ctx context.Context, b *change.Batch, wanting []int) error {
	written := 0
	for len(wanting) > 0 {
		s.window = max(s.window, 1)
		n := min(s.window, len(wanting))
		end := len(b.Events)
		if n < len(wanting) {
			end = wanting[n]
		}
		part := change.NewBatch(b.Encoding)
		err := s.complete(ctx, part, b, written, end, wanting[:n])
		if errors.Is(err, errTooBig) {
			s.window = n / 4
			continue
		}
		if err == nil {
			err = s.write(ctx, part)
		}
		if err != nil {
			return err
		}
		if n == s.window && len(part.Buf) < s.cfg.chunkBytes()/4 {
			s.window = min(4*s.window, maxWindow)
		}
		part.Release()
		written, wanting = end, wanting[n:]
	}
	return nil
}

// complete copies b's events from start to end into part, and fills in the wanting ones.
func (s *session) complete(ctx context.Context, part, b *change.Batch, start, end int, wanting []int) error {
	for _, e := range b.Events[start:end] {
		part.AppendEvent(b, e)
	}
	var lookups []*lookup
	byShape := map[*change.Table]*lookup{}
	for _, i := range wanting {
		e := &part.Events[i-start]
		if byShape[e.Table] == nil {
			byShape[e.Table] = &lookup{shape: e.Table, waiting: map[string][]change.Row{}}
			lookups = append(lookups, byShape[e.Table])
		}
		byShape[e.Table].add(part.New(e))
	}
	if err := s.lookUp(ctx, part, lookups, len(wanting) > 1); err != nil {
		return err
	}
	if s.mirror != nil {
		// The row is gone at the source, as later events will say. A mirror cannot add half of it.
		part.Events = slices.DeleteFunc(part.Events, func(e change.Event) bool {
			return e.Op == change.Insert && !part.New(&e).Whole()
		})
	}
	return nil
}

// lookup is one table's rows that wait for their absent values.
type lookup struct {
	shape   *change.Table
	keys    []change.Row
	waiting map[string][]change.Row
	key     []byte

	view source.View
	err  error
}

func (l *lookup) add(row change.Row) {
	l.key = row.AppendKey(l.key[:0], l.shape.Key)
	if l.waiting[string(l.key)] == nil {
		l.keys = append(l.keys, row)
	}
	l.waiting[string(l.key)] = append(l.waiting[string(l.key)], row)
}

// lookUp fills absent values from the source's rows. The stream waits, so several tables are read at once.
func (s *session) lookUp(ctx context.Context, part *change.Batch, lookups []*lookup, bounded bool) error {
	limit := len(part.Buf) + s.cfg.chunkBytes()
	var filling sync.Mutex
	take := func(l *lookup, found *change.Batch) error {
		defer found.Release()
		filling.Lock()
		defer filling.Unlock()
		if err := s.refuseHuge(found); err != nil {
			return err
		}
		for i := range found.Events {
			row := found.New(&found.Events[i])
			l.key = row.AppendKey(l.key[:0], l.shape.Key)
			fill(part, l.waiting[string(l.key)], row)
		}
		if bounded && len(part.Buf) > limit {
			return errTooBig
		}
		return nil
	}
	var reads errgroup.Group
	var failed atomic.Bool
	reads.SetLimit(s.cfg.Workers)
	for _, l := range lookups {
		if failed.Load() {
			break
		}
		reads.Go(func() error {
			return guard(func() error {
				l.view, l.err = s.src.Lookup(ctx, l.shape, l.keys, func(found *change.Batch) error { return take(l, found) })
				if l.err == nil || errors.Is(l.err, source.ErrShapeChanged) {
					return nil
				}
				failed.Store(true)
				return l.err
			})
		})
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	for _, l := range lookups {
		if l.err != nil {
			s.damage(s.byID[l.shape.ID], source.Altered)
		} else if s.mirror != nil {
			s.stream.Lookups = s.stream.Lookups.Max(l.view.Fence)
		}
	}
	return nil
}

// fill gives the rows their absent values from found. They share one copy of each.
func fill(part *change.Batch, rows []change.Row, found change.Row) {
	for i := range found.Spans {
		stored := change.Absent
		for _, row := range rows {
			if !row.IsAbsent(i) {
				continue
			}
			if stored == change.Absent {
				stored = part.Store(found.Value(i))
			}
			row.Spans[i] = stored
		}
	}
}
