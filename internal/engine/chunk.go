package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"tailrace/internal/change"
	"tailrace/internal/fault"
	"tailrace/internal/source"
)

// A table's first chunk is small and alone: it tells how much a row weighs.
const (
	firstChunkRows = 512
	minChunkRows   = 8
	maxChunkRows   = 100_000
)

type chunkStage int

const (
	reading chunkStage = iota
	ready              // waiting for the stream to reach the fence
	writing            // with a ChunkWriter
	over
)

// chunk is a piece of a table on its way to the destination.
type chunk struct {
	piece
	table *table
	copy  *backfill
	shape *change.Table
	stage chunkStage
	// bounded says that piece has its upper bound, and whole that the chunk belongs to an attempt.
	bounded, whole bool
	// stale marks a chunk whose read is of no use any more.
	stale  bool
	cancel context.CancelFunc
	rows   *spool
	// gone, in a copy of single keys, deletes those that the source lacks.
	gone  *change.Batch
	fence change.Offset
	// seq is the first of the sequence numbers set aside for a ChunkWriter.
	seq uint64
	// written gives the result of WriteChunk.
	written chan error
}

func (s *session) count(stage chunkStage) (n int) {
	for _, ch := range s.chunks {
		if ch.stage == stage {
			n++
		}
	}
	return n
}

// startReads fills the free slots with chunks of the first tables that have any to read.
func (s *session) startReads(ctx context.Context) {
	for _, t := range s.copying {
		for {
			if len(s.chunks) >= s.cfg.chunkSlots() || s.count(reading) >= s.cfg.Workers {
				return
			}
			chunks := s.nextRead(t)
			if chunks == nil {
				break
			}
			s.startRead(ctx, chunks)
		}
	}
}

func (s *session) mayRead(t *table) bool {
	c := t.copy
	return !c.paused && c.refused == nil && t.Damage == source.Intact && s.stream.Position.Reached(c.resumeAt)
}

// nextRead returns the chunks that the table's next read fills, or nil if there
// is none for now. Only linked tables are read several at a time.
func (s *session) nextRead(t *table) []*chunk {
	c := t.copy
	switch {
	case !s.mayRead(t):
		return nil
	case t.Copy.Whole:
		return s.beginAttempt(t)
	case c.rows == 0 && c.live > 0, len(c.todo) == 0 && (c.tail == nil || c.splitting):
		return nil
	}
	ch := &chunk{table: t, copy: c, shape: t.Shape}
	if len(c.todo) > 0 {
		ch.piece, ch.bounded, c.todo = c.todo[0], true, c.todo[1:]
	} else {
		ch.piece, c.splitting = *c.tail, true
	}
	if f := t.Copy.Filter; f != nil && f.Keys != nil {
		ch.bound("")
	}
	return []*chunk{ch}
}

func (s *session) startRead(ctx context.Context, chunks []*chunk) {
	readCtx, cancel := context.WithCancel(ctx)
	for _, ch := range chunks {
		ch.cancel, ch.rows = cancel, s.newSpool()
		ch.rows.limit /= int64(len(chunks))
		ch.copy.live++
		s.chunks = append(s.chunks, ch)
	}
	ch := chunks[0]
	keys, bounded, refresh := ch.Range, ch.bounded, ch.table.Copy.Refresh
	keys.Filter, keys.Surveyed = ch.table.Copy.Filter, ch.table.Surveyed
	rows := s.pace.chunkRows(cmp.Or(ch.copy.rows, firstChunkRows), s.cfg.Workers)
	read := func() (_ source.View, err error) {
		switch {
		case len(chunks) > 1 || ch.whole && !ch.shape.Keyless():
			return s.readTogether(readCtx, chunks)
		case keys.Filter != nil && keys.Filter.Keys != nil:
			return s.readKeys(readCtx, ch, source.Range{Filter: keys.Filter, Surveyed: keys.Surveyed})
		case !bounded:
			through, err := s.boundary(readCtx, ch.shape, keys.After, rows)
			if keys.Through = through; err != nil {
				return source.View{}, err
			}
			s.post(ctx, func() error { ch.bound(through); return nil })
		}
		for _, bound := range [...]*source.Cursor{&keys.After, &keys.Through} {
			if *bound, err = s.cfg.OpenCursor(ch.shape, *bound); err != nil {
				return source.View{}, err
			}
		}
		if refresh {
			if err := s.readHeld(readCtx, ch, keys); err != nil {
				return source.View{}, err
			}
		}
		return s.src.Read(readCtx, ch.shape, keys, s.copySink(readCtx, ch.rows.put))
	}
	s.spawn(ctx, func() func() error {
		defer cancel()
		view, readErr := read()
		return func() error {
			for _, ch := range chunks {
				if err := s.endRead(ch, view, readErr); err != nil {
					return err
				}
			}
			return nil
		}
	})
}

// readHeld starts a chunk with every row of its range, for the mirror to replace
// those that it has. The fence of the read that follows covers this one too.
func (s *session) readHeld(ctx context.Context, ch *chunk, keys source.Range) error {
	keys.Filter = nil
	_, err := s.src.Read(ctx, ch.shape, keys, s.copySink(ctx, func(b *change.Batch) error {
		for i := range b.Events {
			b.Events[i].IfHeld = true
		}
		return ch.rows.put(b)
	}))
	return err
}

// boundary is the source's Split, with sealed cursors.
func (s *session) boundary(ctx context.Context, shape *change.Table, after source.Cursor, rows int) (source.Cursor, error) {
	after, err := s.cfg.OpenCursor(shape, after)
	if err != nil {
		return "", err
	}
	through, err := s.src.Split(ctx, shape, after, rows)
	if err != nil {
		return "", err
	}
	return s.cfg.SealCursor(shape, through)
}

// bound gives the chunk its upper bound, which lets the next one start.
func (ch *chunk) bound(through source.Cursor) {
	ch.Last, ch.Through, ch.bounded = ch.First, through, true
	ch.copy.tail, ch.copy.splitting = ch.following(), false
}

func (s *session) endRead(ch *chunk, view source.View, err error) error {
	c, entry := ch.copy, ch.table.Copy
	ch.stage = ready
	switch {
	case ch.stale:
		s.discard(ch)
	case errors.Is(err, source.ErrShapeChanged):
		c.paused, s.wanted = true, true
		if ch.whole {
			return s.discardChunks(ch.table)
		}
		s.discard(ch)
	case err != nil && fault.ClassOf(err) != fault.Transient && !errors.Is(err, context.Canceled) && entry.Optional && entry.Filter != nil:
		c.refused, s.finishing = err, true
		s.discard(ch)
	case err != nil && fault.ClassOf(err) == fault.Failed && entry.Filter != nil:
		return fault.Usage.Errorf("cannot copy %s by its snapshot.where or snapshot.select: %w", ch.table.name(), err)
	case err != nil:
		return err
	case ch.whole && view.Saw == nil:
		return fault.NeedsPerson.Errorf("%s has no key, and this source cannot copy such a table exactly: name its key columns in source.keys", ch.table.name())
	default:
		ch.fence, ch.Rows = view.Fence, ch.rows.count
		if ch.whole {
			c.attempt.view = view
		} else if s.cfg.ChunkRows == 0 {
			fit := int64(s.cfg.chunkBytes()) * 4 / 5 * (ch.Rows + 1) / (ch.rows.bytes + 1)
			c.rows = int(min(max(fit, minChunkRows), maxChunkRows))
		}
	}
	return nil
}

// discard has a chunk that is not being written read again.
func (s *session) discard(ch *chunk) {
	switch {
	case ch.stage == reading:
		ch.stale = true
		ch.cancel()
		return
	case !ch.bounded:
		ch.copy.splitting = false
	case !ch.whole:
		ch.copy.todo = append(ch.copy.todo, ch.piece)
	}
	s.retire(ch)
}

func (s *session) retire(ch *chunk) {
	ch.stage = over
	ch.rows.close()
	ch.copy.live--
	s.chunks = slices.DeleteFunc(s.chunks, func(o *chunk) bool { return o == ch })
}
