package engine

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	"tailrace/internal/fault"
	"tailrace/internal/source"
)

// ownPrefix starts the keys of a destination's own entries, which describe what
// it holds now and so are never restored.
const ownPrefix = "destination/"

// readerLingers is how long a server may take to notice that a flow has stopped.
const readerLingers = 5 * time.Second

// Offset is where a flow stands in its source's log.
type Offset struct {
	// Text is the position as the source's own tools write it.
	Text     string          `json:"text"`
	Position change.Position `json:"position"`
	Seq      uint64          `json:"seq"`
}

// Move is the effect of setting or restoring an offset.
type Move struct {
	// From is zero if there was no checkpoint.
	From Offset `json:"from"`
	To   Offset `json:"to"`
	// Effect says what will be delivered again, or never.
	Effect string `json:"effect"`
}

// Export returns the checkpoint's entries, which are empty if the flow has no position.
func (f *Flow) Export(ctx context.Context) (destination.Entries, error) {
	dst, err := f.cfg.OpenDestination(ctx)
	if err != nil {
		return nil, err
	}
	defer dst.Close()
	stored, err := dst.Load(ctx)
	if err != nil {
		return nil, err
	}
	if cp, err := decodeCheckpoint(stored); err != nil || cp.stream.Position.IsZero() {
		return nil, err
	}
	maps.DeleteFunc(stored.Entries, func(key string, _ json.RawMessage) bool { return strings.HasPrefix(key, ownPrefix) })
	return stored.Entries, nil
}

// Trace follows a checkpoint's tables to the end of the log. It returns nil if there is no position to start from.
func Trace(ctx context.Context, src source.Tracer, entries destination.Entries) (map[string]change.Name, error) {
	cp, err := decodeCheckpoint(destination.Checkpoint{Entries: entries})
	if err != nil || cp.stream.Position.IsZero() {
		return nil, err
	}
	return src.Trace(ctx, source.Claim{Identity: cp.flow.Identity, Position: cp.stream.Position, Notes: cp.notes})
}

// Offset returns the checkpoint's position.
func (f *Flow) Offset(ctx context.Context) (Offset, error) {
	cp, err := f.load(ctx)
	if err != nil {
		return Offset{}, err
	}
	offset := Offset{Position: cp.stream.Position, Seq: cp.stream.Seq}
	// It can be shown without its text while the source is down.
	if src, err := f.cfg.OpenSource(ctx); err == nil {
		defer src.Close()
		backlog, _ := src.Backlog(ctx, offset.Position)
		offset.Text = backlog.Position
	}
	return offset, nil
}

// Retained returns how much log the source keeps for the flow. It needs no destination.
func (f *Flow) Retained(ctx context.Context) (int64, error) {
	src, err := f.cfg.OpenSource(ctx)
	if err != nil {
		return 0, err
	}
	defer src.Close()
	backlog, err := src.Backlog(ctx, change.Position{})
	return backlog.RetainedBytes, err
}

// SetOffset moves the checkpoint to a position, given as the source writes it or
// as the JSON of Offset.Position. Once that is found valid, it calls backUp first.
func (f *Flow) SetOffset(ctx context.Context, text string, backUp func() error) (Move, error) {
	entries, err := f.Export(ctx)
	if err != nil {
		return Move{}, err
	}
	if entries == nil {
		return Move{}, fault.Usage.Errorf("the flow has no position yet: run it first")
	}
	return f.replace(ctx, entries, backUp, func(src source.Source, cp *checkpoint) (err error) {
		from := cp.stream.Position
		if cp.stream.Position, err = parsePosition(ctx, src, text, from); err != nil {
			return err
		}
		if renoter, ok := src.(source.Renoter); ok {
			var notes map[string]json.RawMessage
			notes, err = renoter.Renote(ctx, cp.notes, from, cp.stream.Position)
			cp.saveNotes(notes)
		}
		return err
	})
}

func parsePosition(ctx context.Context, src source.Source, text string, current change.Position) (p change.Position, err error) {
	if positioner, ok := src.(source.Positioner); ok && !strings.HasPrefix(text, "{") {
		return positioner.ParsePosition(ctx, text, current)
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&p) != nil || p.IsZero() {
		return p, fault.Usage.Errorf("give the position as the JSON object that `tailrace offset show --json` prints under \"position\"")
	}
	return p, nil
}

// Restore replaces the checkpoint with exported entries, after calling backUp.
func (f *Flow) Restore(ctx context.Context, entries destination.Entries, backUp func() error) (Move, error) {
	return f.replace(ctx, entries, backUp, func(source.Source, *checkpoint) error { return nil })
}

// replace makes the entries the checkpoint, if the source can go on from there.
func (f *Flow) replace(ctx context.Context, entries destination.Entries, backUp func() error, amend func(source.Source, *checkpoint) error) (Move, error) {
	next, err := decodeCheckpoint(destination.Checkpoint{Entries: entries})
	if err != nil {
		return Move{}, err
	}
	for key, value := range entries {
		next.changed[key] = value
	}
	// This comes before what the source may object. The claim below looks again.
	if present, err := f.load(ctx); err == nil && present.flow.CutOver {
		return Move{}, ErrCutOver
	}
	src, err := f.cfg.OpenSource(ctx)
	if err != nil {
		return Move{}, err
	}
	defer src.Close()
	if err := amend(src, next); err != nil {
		return Move{}, err
	}
	backlog, err := src.Backlog(ctx, next.stream.Position)
	for began := time.Now(); err == nil && backlog.Reading && time.Since(began) < readerLingers; {
		pause(ctx, tick)
		backlog, err = src.Backlog(ctx, next.stream.Position)
	}
	switch {
	case err != nil:
		return Move{}, err
	case backlog.Reading:
		return Move{}, errRunning
	case backlog.Lost != "":
		return Move{}, fault.NeedsPerson.Errorf("nothing was changed, because the source no longer has the position %s: %s", backlog.Position, backlog.Lost)
	}
	// A flow that is retrying, or polls, does not show at the source.
	defer f.begin(refuse, "")()
	for err = f.takeLease(ctx); errors.Is(err, errStandBy); err = f.takeLease(ctx) {
		if err := f.standBy(ctx); err != nil {
			return Move{}, err
		}
	}
	if err != nil {
		return Move{}, err
	}
	move := Move{To: Offset{Text: backlog.Position, Position: next.stream.Position}}
	// A damaged checkpoint is why backups exist.
	if move.From, err = f.Offset(ctx); err != nil && !errors.Is(err, fault.ErrCheckpoint) {
		return Move{}, err
	}
	if !move.From.Position.IsZero() {
		if err := backUp(); err != nil {
			return Move{}, err
		}
	}
	dst, err := f.cfg.OpenDestination(ctx)
	if err != nil {
		return Move{}, err
	}
	defer dst.Close()
	stored, err := f.claimIn(ctx, dst)
	if err != nil {
		return Move{}, err
	}
	for key := range stored.Entries {
		if _, kept := next.changed[key]; !kept && !strings.HasPrefix(key, ownPrefix) {
			next.changed[key] = nil
		}
	}
	// A run that the source could not tell of may have used more numbers, until this claim stopped it.
	if present, err := decodeCheckpoint(stored); err == nil {
		if move.From.Seq = present.stream.Seq; present.flow.CutOver {
			return Move{}, ErrCutOver
		}
	}
	_, mirror := dst.(destination.Mirror)
	move.Effect = next.arriveFrom(move.From, mirror)
	move.To.Seq = next.stream.Seq
	return move, next.commit(ctx, dst, true)
}

// arriveFrom makes the checkpoint safe to use in place of another, and says what follows.
func (cp *checkpoint) arriveFrom(from Offset, mirror bool) (effect string) {
	lost := from.Position.IsZero()
	if cp.stream.Seq = max(cp.stream.Seq, from.Seq); lost {
		// The last number used is lost too. No flow writes an event every microsecond for ever.
		cp.stream.Seq = max(cp.stream.Seq, uint64(time.Now().UnixMicro()))
	}
	switch {
	case !lost && from.Position.Offset == cp.stream.Position.Offset:
		return "The position is unchanged."
	case !lost && cp.stream.Position.Reached(from.Position.Offset) && mirror:
		return "The changes in between will never be applied. Run `tailrace verify --repair` to mend the mirror."
	case !lost && cp.stream.Position.Reached(from.Position.Offset):
		return "The changes in between will never be delivered. `tailrace snapshot` copies a table again."
	case !mirror:
		return "Every change since that position will be delivered again, with new sequence numbers."
	}
	for _, t := range cp.sorted() {
		t.Damage, t.Skip = source.Thinned, true
		cp.save(t)
	}
	return "The mirror is ahead of that position, so its tables will be copied again. It keeps serving its rows meanwhile."
}
