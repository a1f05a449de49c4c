package db2

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/fault"
	"tailrace/internal/source"
	"tailrace/internal/source/changetables"
)

// stream is the state of Stream, which nothing else touches.
type stream struct {
	offset change.Offset
	token  token
	// attributes is that of the claim.
	attributes bool
	// captures is as of the last poll.
	captures []*capture
	// polled is what that poll read, which unlike captures tells how far each CD table goes.
	polled []*registration
	// released is what the prune set was last told.
	released change.Offset
	width    int

	still stillness
	// probe is the signal that asks whether Capture is alive.
	probe string
}

// followed is a table whose changes the flow must not miss.
type followed struct {
	table *change.Table
	// start is where its CD table began when the flow took it up, and so is no gap.
	start change.Offset
	feed  *feed
}

// identity is the time at which the control tables were made. The name of a database may be an alias.
func (s *Source) identity(ctx context.Context) (string, error) {
	created, err := s.created(ctx, change.Name{Schema: s.cfg.Schema, Table: "IBMSNAP_REGISTER"})
	if err == nil && created == "" {
		err = findings{s.noControlTables()}.stop()
	}
	return s.cfg.Schema + "@" + created, err
}

// Attach implements source.Log. A stale run only reads, so it need not be ended.
func (s *Source) Attach(ctx context.Context, claim source.Claim) (start source.Start, err error) {
	s.followed, s.lapses = map[change.Name]*followed{}, lapses{}
	for _, t := range claim.Tables {
		if s.selects(t.Name) {
			s.followed[t.Name] = &followed{table: t}
		}
	}
	s.census.recall(claim.Tables)
	if note := claim.Notes[lapsesNote]; note != nil && json.Unmarshal(note, &s.lapses) != nil {
		return start, fault.NeedsPerson.Errorf("%w: run `tailrace reset --yes`", fault.ErrCheckpoint)
	}
	found, err := s.Check(ctx)
	if err == nil {
		err = fault.Stop(found)
	}
	if err == nil {
		start.Identity, err = s.identity(ctx)
	}
	if err != nil {
		return start, err
	}
	if claim.Identity != "" && claim.Identity != start.Identity {
		return start, source.Gap("this is another database than the flow was reading, or its control tables were made anew")
	}
	p, err := s.progress(ctx)
	switch start.Position = claim.Position; {
	case err != nil:
	case !claim.Position.IsZero():
		// Only Attach can answer a gap with a new copy, where the flow asks for that.
		s.offset, s.token = claim.Position.Offset, tokenOf(claim.Position)
		err = s.intact(ctx, s.offset, nil)
	case p.end.IsZero():
		err = s.stalled()
	default:
		start.Position = p.position()
		s.offset, s.token = p.end, tokenOf(start.Position)
	}
	if err == nil && claim.Announce != nil {
		err = claim.Announce()
	}
	s.attached, s.attributes, s.width = true, claim.Attributes, p.width
	return start, err
}

// Acknowledge implements source.Log.
func (s *Source) Acknowledge(position change.Position) { s.acknowledged.Store(&position) }

// Stream implements source.Log.
func (s *Source) Stream(ctx context.Context, sink source.Sink) error {
	defer s.showReading(ctx)()
	var shifts shifts
	err := s.loop.Run(ctx, func(ctx context.Context) (bool, error) {
		if err := s.release(ctx); err != nil {
			return false, err
		}
		return false, s.poll(ctx, func(b *change.Batch) error {
			shifts.mark(b)
			return sink(b)
		})
	})
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = s.release(last) // it only lets Capture prune sooner
	return err
}

// release lets Capture prune what is durable, and of no more use to the census.
func (s *Source) release(ctx context.Context) error {
	stored := s.acknowledged.Load()
	if s.cfg.PruneSet == "" || stored == nil {
		return nil
	}
	through := s.tallied(stored.Offset)
	if s.released.Reached(through) {
		return nil
	}
	position := changetables.Bytes(through, s.width)
	_, err := s.Pool.ExecContext(ctx, "UPDATE "+s.control("IBMSNAP_PRUNE_SET")+" SET SYNCHPOINT = ?, SYNCHTIME = CURRENT TIMESTAMP"+
		" WHERE APPLY_QUAL = ? AND SET_NAME = ? AND SYNCHPOINT < ?", position, pruneQualifier, s.cfg.PruneSet, position)
	if err == nil {
		s.released = through
	}
	return s.Classify(err)
}

// poll sends all that Capture has published.
func (s *Source) poll(ctx context.Context, sink source.Sink) error {
	p, registrations, err := s.standing(ctx)
	if err != nil {
		return err
	}
	if err := s.refresh(ctx, registrations, sink); err != nil {
		return err
	}
	s.polled = registrations
	if err := s.gap(s.offset, p, registrations); err != nil {
		return err
	}
	if err := s.watch(ctx, p); err != nil {
		return err
	}
	// A Capture that is far behind the log is no idle source.
	pass := changetables.Pass{From: s.offset, Through: p.end, Rows: s.cfg.Batch, Idle: p.at.IsZero() || p.now.Sub(p.at) <= 2*s.patience(p)}
	if s.attributes {
		pass.AttrNames = attrNames
	}
	read := map[change.Name]word{}
	for _, r := range registrations {
		if f := s.followed[r.name]; f != nil && f.feed != nil && p.end != s.offset && r.cdCreated != "" && r.mayHave(s.offset) {
			pass.Feeds, read[r.name] = append(pass.Feeds, s.feedOf(f.feed, s.offset, p)), r.cdCreated
		}
	}
	pass.Intact = func(ctx context.Context, above change.Offset) error {
		if len(read) == 0 {
			return nil
		}
		return s.intact(ctx, above, read)
	}
	// The stream's token moves only as positions are sent, so that it speaks for all that is unsent.
	pass.Token = func(offset change.Offset, micros int64) string {
		at := time.UnixMicro(micros).UTC().Add(p.east)
		if offset == p.end {
			at = later(at, p.at)
		}
		return token{At: later(s.token.At, at), First: p.first}.String()
	}
	s.width = p.width
	err = pass.Run(ctx, func(b *change.Batch) error {
		if !b.Position.IsZero() {
			s.offset, s.token = b.Position.Offset, tokenOf(b.Position)
		}
		dateUndated(b, p)
		return sink(b)
	})
	if err != nil && fault.ClassOf(err) == fault.Failed && ctx.Err() == nil {
		return s.explain(ctx, err)
	}
	s.widen()
	return err
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// dateUndated gives Capture's time to the commits whose own has been pruned.
func dateUndated(b *change.Batch, p progress) {
	for i := range b.Txns {
		if b.Txns[i].Micros == 0 {
			b.Txns[i].Micros = tokenOf(p.position()).At.Add(-p.east).UnixMicro()
		}
	}
}

// explain looks for the DDL that made a query of a CD table fail.
func (s *Source) explain(ctx context.Context, failure error) error {
	if now, err := s.registrations(ctx); err == nil && !s.knows(now) {
		return fault.Transient.Errorf("a registration changed while its CD table was read: %w", failure)
	}
	return failure
}

func (s *Source) knows(registrations []*registration) bool {
	return s.captures != nil && slices.EqualFunc(s.captures, registrations, func(c *capture, r *registration) bool { return c.setup == r.setup })
}

// refresh follows the tables that are registered now. A survey's fence comes after
// its reading, so the poll that reaches that fence knows all that the survey did.
func (s *Source) refresh(ctx context.Context, registrations []*registration, sink source.Sink) error {
	if s.knows(registrations) {
		return nil
	}
	captures, err := s.match(ctx, registrations)
	if err != nil {
		return err
	}
	lapsed, err := s.lapsed(ctx, captures)
	if err != nil {
		return err
	}
	if len(lapsed) > 0 {
		return s.stopFor(ctx, lapsed, sink)
	}
	all := map[change.Name]*followed{}
	for _, c := range captures {
		known := s.followed[c.name]
		if c.table == nil || c.exists() && (!c.active() || len(s.unfit(c)) > 0) {
			continue
		}
		f := &followed{table: c.table, start: c.oldest, feed: s.newFeed(c, nil)}
		if known != nil && known.table.ID == c.table.ID && tracesOf(known.table).lineage == c.table.Private {
			f.start, f.feed = known.start, s.newFeed(c, known.table)
		}
		all[c.name] = f
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.followed, s.captures = all, captures
	return nil
}

// widen takes in the columns that the CD tables have gained, once the rows from before that are sent.
func (s *Source) widen() {
	for _, c := range s.captures {
		if f := s.followed[c.name]; f != nil && len(f.feed.table.Columns) < len(c.logged) {
			f.feed = s.newFeed(c, nil)
		}
	}
}

// intact fails if changes above an offset may have gone. Read gives the CD tables that were just read, each with its time of creation.
func (s *Source) intact(ctx context.Context, above change.Offset, read map[change.Name]word) error {
	p, registrations, err := s.standing(ctx)
	if err != nil {
		return err
	}
	for name, created := range read {
		if !slices.ContainsFunc(registrations, func(r *registration) bool { return r.name == name && r.cdCreated == created }) {
			return fault.Transient.Errorf("the CD table of %s was replaced while it was read", name)
		}
	}
	return s.gap(above, p, registrations)
}

func (s *Source) gap(above change.Offset, p progress, registrations []*registration) error {
	// A table of a new lineage is copied again, whatever its CD table lacks.
	registrations = slices.DeleteFunc(slices.Clone(registrations), func(r *registration) bool {
		f := s.followed[r.name]
		return f == nil || tracesOf(f.table).lineage != s.lapses.lineage(r.setup)
	})
	if cause := lost(above, s.token, p, registrations, func(r *registration) change.Offset { return s.followed[r.name].start }); cause != "" {
		return source.Gap(cause)
	}
	return nil
}
