// Package destination is the contract between the engine and the places that
// it writes to. Every error that a destination returns carries its fault.Class.
package destination

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"

	"tailrace/internal/change"
	"tailrace/internal/fault"
)

// Destination holds a flow's data and its checkpoint, and commits the two
// together. One goroutine calls it. After any error the engine closes it and
// opens another.
type Destination interface {
	// Check reports every problem with the set-up, and changes nothing.
	Check(ctx context.Context) ([]fault.Finding, error)
	// Load returns the last committed checkpoint, which is empty for a new
	// flow. It changes nothing, and works while another process runs the flow.
	Load(ctx context.Context) (Checkpoint, error)
	// Claim durably raises the epoch, so that no earlier claim can commit again,
	// and returns the checkpoint. It ends earlier claims' connections, finishes
	// what they committed and discards what they did not.
	Claim(ctx context.Context, owner Owner) (Checkpoint, error)
	// Write adds events to the open transaction, in order. Readers see none of
	// them before Commit. It keeps no reference to a batch, and its memory does
	// not grow with the transaction. An error may surface at a later call.
	Write(ctx context.Context, batches ...*change.Batch) error
	// Due reports whether what has been written should be committed now. The
	// engine asks between source transactions, and on a timer. Idle says that
	// no more events are waiting.
	Due(idle bool) bool
	// Commit makes the events and the changed entries visible, all or nothing.
	// Unless durable is set, a crash of the destination may undo the commit,
	// and every later one with it. It fails with ErrFenced under an old epoch.
	Commit(ctx context.Context, changed Entries, durable bool) error
	// Close discards whatever is not committed.
	Close()
}

// Entries is a set of keyed JSON values. In a commit, a nil value deletes its
// key. Keys that start with "destination/" are the destination's own.
type Entries map[string]json.RawMessage

// Checkpoint is all that a flow remembers.
type Checkpoint struct {
	Epoch   int64
	Entries Entries
}

// Owner identifies the process that makes a claim.
type Owner struct {
	ID string
	// Returning says that this process has claimed the flow before. The claim
	// then fails with ErrFenced if another has since, so that two processes do
	// not take a flow from each other for ever.
	Returning bool
}

// ErrFenced means that another process has claimed the flow.
var ErrFenced = errors.New("another process has taken over this flow")

// Mirror is a destination that holds tables rather than their history. Its
// methods act in the open transaction, in order with Write.
//
// In Write, a Read or an Insert adds a row, or replaces it if the event
// Overlaps. An Update of a whole row adds or replaces it. An Update or Move
// with absent values leaves those columns as they are, and does nothing if the
// row is missing. A Delete of a missing key does nothing. On a keyless table
// each event adds or removes exactly one row. A Read that is IfHeld replaces a
// row, which then counts as written, and does nothing if the row is missing.
//
// For an event that Cascades, the mirror also carries out the Cascades of its
// other tables, at every depth, after all earlier events and before all later
// ones. A changed key then comes as a Move, even if the row is whole.
type Mirror interface {
	Destination
	// Native returns the encoding that Write takes besides canonical text, if any.
	// The batches of one claim all have the same encoding.
	Native() change.Encoding
	// Instance identifies the running database, so that a flow into its own
	// source is refused. It is empty where no source could be the same.
	Instance() string
	// Shape makes the mirror's table fit after. It comes before any other use of
	// that shape under a claim. Before is nil for a table new to the flow, and
	// is after itself on a restart. The engine has already allowed any drift.
	// Shape reports whether the mirror now lacks values that only a new copy
	// can supply, as when it had to empty a column or make the table again. A
	// change of key abandons a copy that was begun.
	Shape(ctx context.Context, before, after *change.Table) (reload bool, err error)
	// Remove forgets a table. With drop set it drops the mirror's table too.
	Remove(ctx context.Context, t *change.Table, drop bool) error
	// BeginCopy starts a copy of a keyed table, or starts it over, and reports
	// whether the mirror's table is empty. With shed set, EndCopy deletes the
	// rows that neither chunks nor the stream have written in between, however
	// many restarts there were.
	BeginCopy(ctx context.Context, t *change.Table, shed bool) (empty bool, err error)
	// EndCopy finishes the copy.
	EndCopy(ctx context.Context, t *change.Table) error
}

// Watcher is a destination that is no mirror, and must know even the tables that have no events.
type Watcher interface {
	// Watch is called whenever Mirror.Shape would be, and may refuse the shape.
	Watch(ctx context.Context, t *change.Table) error
}

// ChunkWriter is a mirror that can write chunks beside the stream.
type ChunkWriter interface {
	// WriteChunk writes events of one table and commits them with the entries,
	// in a transaction of their own, which need not be durable. Where writing them
	// again does no harm, it may commit them in parts, and leave the entries to
	// the next Commit. It fails with ErrFenced under an old epoch. Calls run
	// concurrently with each other and with the other methods, but no uncommitted
	// change to that table exists meanwhile, and no two chunks share a key. The
	// events are Reads, after a Truncate if the table is copied whole, as a keyless
	// one is. A key may come again in a later batch, after a Read that is IfHeld.
	// A transform may turn a Read into a Delete of its key. A batch is valid until
	// the next is drawn.
	WriteChunk(ctx context.Context, t *change.Table, batches iter.Seq2[*change.Batch, error], progress Entries) error
}

// OutdatedError is Shape's refusal of a shape that the source has since left behind.
// It has changed nothing. The engine drops the table's events, and copies it again.
type OutdatedError struct{ Err error }

func (e *OutdatedError) Error() string { return e.Err.Error() }
func (e *OutdatedError) Unwrap() error { return e.Err }

// DivergedError means that events do not fit the rows of a mirror's table: a
// unique index refused one, or a keyless row was not there to delete. The
// engine heals that by copying the table again, and stops if the copy fails too.
type DivergedError struct {
	Table change.Name
	// Err names the cause, and the remedy in case a new copy is none.
	Err error
	// Blameless says that no row is at fault, so that even a copy under way may be begun anew.
	Blameless bool
}

func (e *DivergedError) Error() string { return fmt.Sprintf("the mirror of %s: %v", e.Table, e.Err) }
func (e *DivergedError) Unwrap() error { return e.Err }
