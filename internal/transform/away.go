package transform

import (
	"context"
	"slices"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/destination"
)

// awayFor is how long a table that is set aside stays on record without being seen. No
// catalog of the flow's tells one that was dropped from one under a name outside the flow.
const awayFor = 30 * 24 * time.Hour

// Trace returns the names that a checkpoint's tables have at the source now, by ID, as far as the
// Catalog gives them other IDs. It returns nil if only their names can be gone by.
type Trace func(context.Context, destination.Entries) (map[string]change.Name, error)

// today is coarse, so that a record is not stored anew at each start.
func today() time.Time { return time.Now().UTC().Truncate(24 * time.Hour) }

// traces may read much of the log, so an answer is kept for a moment.
func (w *wrapper) traces(ctx context.Context) (map[string]change.Name, error) {
	if w.trace != nil && time.Since(w.tracedAt) > keptFor {
		names, err := w.trace(ctx, w.committed)
		if err != nil {
			return nil, err
		}
		w.traced, w.tracedAt = names, time.Now()
	}
	return w.traced, nil
}

// find returns the source's table that has an ID, or nil. Name is the last that it was known by.
func (w *wrapper) find(ctx context.Context, id string, name change.Name) (*change.Table, error) {
	tables, err := w.look(ctx)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(tables, func(t *change.Table) bool { return t.ID == id }); i >= 0 {
		return tables[i], nil
	}
	names, err := w.traces(ctx)
	if err != nil {
		return nil, err
	}
	if names != nil {
		name = names[id]
	}
	return w.present(ctx, name)
}

// sweep forgets the tables that were set aside long ago and have not turned up.
func (w *wrapper) sweep(ctx context.Context) error {
	if w.sweptOn.Equal(today()) {
		return nil
	}
	for _, r := range w.byKey {
		if !r.Away || time.Since(r.Seen) < awayFor {
			continue
		}
		if t, err := w.find(ctx, r.ID, change.Name{}); err != nil {
			return err
		} else if t == nil {
			w.forget(r)
		} else {
			w.setAside(r)
		}
	}
	w.sweptOn = today()
	return nil
}
