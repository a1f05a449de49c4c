package engine

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/fault"
	"tailrace/internal/source"
)

// The inboxes are read just before each survey, and their signals are taken in
// when that survey is adopted, so a signal knows every table that its sender did.
// The checkpoint then has the signal's orders and its ID. The next reading
// removes the signal, and only after that is the ID forgotten.
//
// An ID that Recurs could outlive its signal in a crash, and pass a new one off as
// served. So it is stored only if the removal fails, and a crash may cost a second copy.

// inboxPatience bounds how long an inbox can hold up a survey.
const inboxPatience = 10 * time.Second

// order is a copy that someone has asked for.
type order struct {
	Filter *source.Filter `json:"filter,omitempty"`
	// Sheds says that the destination may hold rows that the source has lost.
	Sheds bool `json:"sheds,omitempty"`
	// Refresh says that the rows outside Filter are read too, for a mirror to replace those that it has.
	Refresh bool `json:"refresh,omitempty"`
}

// mail is one reading of an inbox.
type mail struct {
	inbox string
	// fresh has the signals not yet served, and stuck the IDs of served ones that are still there.
	fresh []Signal
	stuck []string
	// unread and unremoved say what went wrong.
	unread, unremoved error
}

// collect reads the inboxes beside the loop, and removes the signals that have been served.
func (s *session) collect(ctx context.Context, served, unstored map[string][]string) (all []mail) {
	for _, inbox := range s.cfg.Inboxes {
		all = append(all, readInbox(ctx, inbox, slices.Concat(served[inbox.String()], unstored[inbox.String()])))
	}
	if all != nil {
		s.post(ctx, func() error { s.forgetRemoved(all); return nil })
	}
	return all
}

func readInbox(ctx context.Context, inbox Inbox, served []string) mail {
	ctx, cancel := context.WithTimeout(ctx, inboxPatience)
	defer cancel()
	signals, err := inbox.List(ctx)
	m := mail{inbox: inbox.String(), unread: err}
	served = slices.Sorted(slices.Values(served))
	for _, signal := range signals {
		if _, known := slices.BinarySearch(served, signal.ID); !known {
			m.fresh = append(m.fresh, signal)
			continue
		}
		if m.unremoved == nil {
			m.unremoved = inbox.Remove(ctx, signal.ID)
		}
		if m.unremoved != nil {
			m.stuck = append(m.stuck, signal.ID)
		}
	}
	return m
}

func (s *session) forgetRemoved(all []mail) {
	for _, m := range all {
		if m.unread != nil {
			s.warnOnce("cannot read signals", "from", m.inbox, m.unread)
			continue
		}
		if m.unremoved != nil {
			s.warnOnce("cannot remove a signal; it is served only once", "from", m.inbox, m.unremoved)
		}
		delete(s.unstored, m.inbox)
		if !slices.Equal(m.stuck, s.served[m.inbox]) {
			// The same signal may come again, so this should not wait for a commit that is due.
			s.setServed(m.inbox, m.stuck)
			s.urgent = true
		}
	}
}

// warnOnce logs a lasting problem the first time that this process meets it.
func (f *Flow) warnOnce(message, key, subject string, cause error) {
	if !f.warned[message+subject] {
		f.warned[message+subject] = true
		f.cfg.Log.Warn(message, key, subject, "error", cause)
	}
}

func hasFresh(m mail) bool { return len(m.fresh) > 0 }

// mayHaveMore reports whether another try could find signals that this one could not.
func mayHaveMore(m mail) bool { return fault.ClassOf(m.unread) == fault.Transient }

// serve takes the fresh signals into the checkpoint.
func (s *session) serve(ctx context.Context, all []mail) error {
	for _, m := range all {
		for _, signal := range m.fresh {
			if signal.Err != nil {
				s.cfg.Log.Warn("ignoring a signal", "from", m.inbox, "error", signal.Err)
			}
			for _, r := range signal.Requests {
				if err := s.request(ctx, m.inbox, r); err != nil {
					return err
				}
			}
			if signal.Recurs {
				s.unstored[m.inbox] = append(s.unstored[m.inbox], signal.ID)
			} else {
				s.setServed(m.inbox, append(s.served[m.inbox], signal.ID))
			}
		}
	}
	return nil
}

// Names reports whether a request's pattern, which may start with the database, matches the table.
func Names(pattern string, t *change.Table) bool {
	rest, qualified := strings.CutPrefix(pattern, t.Database+".")
	return source.Matches(pattern, t.Name) || qualified && source.Matches(rest, t.Name)
}

func (s *session) request(ctx context.Context, from string, r Request) error {
	tables := s.sorted()
	for _, pattern := range r.Tables {
		known := false
		for _, t := range tables {
			if !Names(pattern, t.Shape) {
				continue
			}
			if known = true; !r.Stop {
				s.enqueue(t, r)
			} else if err := s.cancel(ctx, t); err != nil {
				return err
			}
		}
		if !known {
			s.cfg.Log.Warn("a signal names a table that is unknown to the flow", "table", pattern, "from", from)
		}
	}
	return nil
}

// enqueue has a table copied once the copies before it are done.
func (s *session) enqueue(t *table, r Request) {
	name := t.name().String()
	o := order{Filter: s.filterOf(t)}
	switch {
	case t.bound() && r.Where != "":
		s.cfg.Log.Warn("ignoring a request: a table with no key, or linked by cascades, cannot be copied in part", "table", name)
		return
	case t.bound():
		s.damage(t, source.Thinned)
		for _, m := range t.members() {
			m.First = false
		}
		return
	case slices.ContainsFunc(r.Keys, func(key []string) bool { return len(key) != len(t.Shape.Key) }):
		s.cfg.Log.Warn("ignoring a request whose keys do not fit the table", "table", name)
		return
	case r.Keys != nil:
		o.Filter = &source.Filter{Keys: r.Keys}
	case r.Where != "":
		o.Filter = &source.Filter{Where: r.Where}
	}
	o.Refresh = r.Mend && r.Keys == nil && o.Filter != nil && s.mirror != nil
	o.Sheds = o.Refresh || o.Filter == nil && (s.mirror != nil || !r.Incremental)
	if !slices.ContainsFunc(t.Orders, func(waiting order) bool { return reflect.DeepEqual(waiting, o) }) {
		t.Orders = append(t.Orders, o)
		s.save(t)
	}
	s.cfg.Log.Info("a copy was asked for", "table", name)
}

// filterOf returns the part of a table that the flow's settings have copied, or nil for all of it.
func (s *session) filterOf(t *table) *source.Filter {
	filter := s.cfg.FilterFor(t.Shape)
	if filter != nil && t.group != nil {
		s.warnOnce("ignoring a filter", "table", t.name().String(), errors.New("a table linked by cascades cannot be copied in part"))
		return nil
	}
	return filter
}

// reviewFilters starts a copy that is owed over if its filter has been edited, and reports the filters that fit no table.
func (s *session) reviewFilters() {
	tables := s.sorted()
	for _, t := range tables {
		switch c := t.Copy; {
		case c == nil, c.Optional, t.Damage != source.Intact, reflect.DeepEqual(c.Filter, s.filterOf(t)):
		case c.First:
			s.oweFirstCopy(t)
		case c.Filter != nil:
			s.damage(t, source.Altered)
		}
	}
	for pattern := range s.cfg.Filters {
		if s.surveys > 0 && !slices.ContainsFunc(tables, func(t *table) bool { return Names(pattern, t.Shape) }) {
			s.warnOnce("ignoring a filter", "table", pattern, errors.New("the flow has no such table"))
		}
	}
}

// cancel forgets the copies of a table that were asked for.
func (s *session) cancel(ctx context.Context, t *table) error {
	if t.Orders != nil {
		t.Orders = nil
		s.save(t)
	}
	if t.Copy == nil {
		return nil
	}
	if !t.Copy.Optional || t.Damage != source.Intact {
		s.cfg.Log.Warn("a copy goes on, since the destination would be wrong without it", "table", t.name().String())
		return nil
	}
	s.cfg.Log.Info("stopped a copy", "table", t.name().String())
	return s.stopCopy(ctx, t)
}

// stopCopy ends an optional copy where it is, and sheds nothing.
func (s *session) stopCopy(ctx context.Context, t *table) error {
	if err := s.abandonCopy(t); err != nil {
		return err
	}
	s.meter.setTable(t.progress())
	if s.mirror == nil {
		return nil
	}
	s.written = true
	if _, err := s.mirror.BeginCopy(ctx, t.Shape, false); err != nil {
		return err
	}
	return s.mirror.EndCopy(ctx, t.Shape)
}

// readKeys fills the one chunk of a copy of single keys. Those that the source lacks go to ch.gone.
func (s *session) readKeys(ctx context.Context, ch *chunk, keys source.Range) (source.View, error) {
	gone, err := s.deletions(ctx, ch.shape, keys.Filter.Keys)
	if err != nil {
		return source.View{}, err
	}
	found := map[string]bool{}
	view, err := s.src.Read(ctx, ch.shape, keys, func(b *change.Batch) error {
		if err := s.refuseHuge(b); err != nil {
			return err
		}
		for i := range b.Events {
			found[string(b.New(&b.Events[i]).AppendKey(nil, ch.shape.Key))] = true
		}
		return ch.rows.put(b)
	})
	gone.Events = slices.DeleteFunc(gone.Events, func(e change.Event) bool {
		return found[string(gone.Old(&e).AppendKey(nil, ch.shape.Key))]
	})
	ch.gone = gone
	return view, err
}

// deletions returns a Delete for each key, in the stream's encoding.
func (s *session) deletions(ctx context.Context, shape *change.Table, keys [][]string) (*change.Batch, error) {
	b := &change.Batch{}
	if encoder, ok := s.src.(source.KeyEncoder); ok {
		var err error
		if keys, b.Encoding, err = encoder.EncodeKeys(ctx, shape, keys); err != nil {
			return nil, err
		}
	}
	for _, key := range keys {
		b.Events = append(b.Events, change.Event{Table: shape, Op: change.Delete, Old: b.AppendKey(shape, key)})
	}
	return b, nil
}
