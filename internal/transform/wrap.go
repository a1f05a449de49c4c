package transform

import (
	"context"
	"maps"
	"slices"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	"tailrace/internal/fault"
)

// writeWidth is how many batches go to the destination in one call, which may encode them in parallel.
const writeWidth = 8

// Catalog describes the source's tables as they are now, in all shards.
type Catalog func(context.Context) ([]*change.Table, error)

// Wrap puts the pipeline in front of a destination. The result is a Mirror or a
// ChunkWriter exactly if dst is. An empty pipeline returns a mirror itself, unless it still
// holds what earlier transforms made. In front of any other, it only watches what they hid. Trace may be nil.
func (p *Pipeline) Wrap(ctx context.Context, dst destination.Destination, catalog Catalog, trace Trace) destination.Destination {
	mirror, isMirror := dst.(destination.Mirror)
	if p.Empty() && isMirror && !mayBeShaped(ctx, dst) {
		return dst
	}
	w := &wrapper{Destination: dst, pipeline: p, catalog: catalog, trace: trace, shaper: Shaper{pipeline: p, mirror: isMirror}}
	if !isMirror {
		return w
	}
	if rekeyed, ok := dst.(destination.Rekeyed); ok {
		w.shaper.keyColumn = rekeyed.KeyColumn()
	}
	m := &mirrorWrapper{wrapper: w, mirror: mirror}
	if writer, ok := dst.(destination.ChunkWriter); ok {
		return &chunkWrapper{mirrorWrapper: m, writer: writer}
	}
	return m
}

// Unwrap returns the destination behind any transforms.
func Unwrap(dst destination.Destination) destination.Destination {
	if w, ok := dst.(interface {
		Unwrap() destination.Destination
	}); ok {
		return w.Unwrap()
	}
	return dst
}

type wrapper struct {
	destination.Destination
	pipeline *Pipeline
	catalog  Catalog
	trace    Trace
	// tables is what the catalog gave at lookedAt.
	tables   []*change.Table
	lookedAt time.Time
	// traced is what the Trace gave at tracedAt, and committed the checkpoint that it starts from.
	traced            map[string]change.Name
	tracedAt, sweptOn time.Time
	committed         destination.Entries
	memory
	// audited says that this claim has compared the settings with the catalog.
	audited bool
	streams streams

	shaper Shaper
	shaped [writeWidth]change.Batch
}

func (w *wrapper) Unwrap() destination.Destination { return w.Destination }

func (w *wrapper) onlyWatches() bool { return w.pipeline.Empty() && !w.shaper.mirror }

func (w *wrapper) Check(ctx context.Context) ([]fault.Finding, error) {
	findings, err := w.Destination.Check(ctx)
	if err != nil || w.onlyWatches() {
		return findings, err
	}
	// An end that cannot be read has a finding of its own.
	tables, sourceErr := w.catalog(ctx)
	if stored, loadErr := w.Load(ctx); sourceErr == nil && loadErr == nil {
		err = w.recall(stored.Entries)
		findings = append(findings, w.findings(tables)...)
	}
	return findings, err
}

// Fit asks about the shaped tables. Check reports those that cannot be shaped.
func (w *wrapper) Fit(ctx context.Context, tables []*change.Table) ([]fault.Finding, error) {
	fitter, ok := w.Destination.(destination.Fitter)
	if !ok {
		return nil, nil
	}
	var shaped []*change.Table
	for _, t := range tables {
		if plan, err := w.pipeline.Plan(t); err == nil {
			shaped = append(shaped, plan.Table)
		}
	}
	return fitter.Fit(ctx, shaped)
}

func (w *wrapper) Claim(ctx context.Context, owner destination.Owner) (destination.Checkpoint, error) {
	stored, err := w.Destination.Claim(ctx, owner)
	if err != nil {
		return stored, err
	}
	w.committed = destination.Entries{}
	maps.Copy(w.committed, stored.Entries)
	return stored, w.recall(stored.Entries)
}

// Watch notes what is hidden in a table, which may be renamed before it has a row to write.
func (w *wrapper) Watch(ctx context.Context, t *change.Table) error {
	// One that cannot be shaped stops the flow at its first row.
	if plan, err := w.pipeline.Plan(t); err == nil {
		return w.accept(ctx, plan)
	}
	return nil
}

func (w *wrapper) accept(ctx context.Context, plan *Plan) error {
	now, err := w.admit(ctx, plan)
	if err == nil {
		w.remember(plan.source.Name, now)
	}
	return err
}

func (w *wrapper) Write(ctx context.Context, batches ...*change.Batch) error {
	if w.onlyWatches() {
		return w.Destination.Write(ctx, batches...)
	}
	w.shaper.admit = func(plan *Plan) error { return w.accept(ctx, plan) }
	for group := range slices.Chunk(batches, writeWidth) {
		var shaped [writeWidth]*change.Batch
		for i, b := range group {
			shaped[i] = &w.shaped[i]
			if err := w.shaper.shape(shaped[i], b); err != nil {
				return err
			}
		}
		if err := w.Destination.Write(ctx, shaped[:len(group)]...); err != nil {
			return err
		}
	}
	return nil
}

func (w *wrapper) Commit(ctx context.Context, changed destination.Entries, durable bool) error {
	if len(w.unsaved) > 0 {
		maps.Copy(w.unsaved, changed)
		changed, w.unsaved = w.unsaved, destination.Entries{}
	}
	for key, value := range changed {
		if value == nil {
			delete(w.committed, key)
		} else if w.committed != nil {
			w.committed[key] = value
		}
	}
	return w.Destination.Commit(ctx, changed, durable)
}
