// Package source is the contract between the engine and a database's log.
// Sources are thin: backfill, key changes, retries and checkpoints belong to
// the engine. Every error that a source returns carries its fault.Class.
package source

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/fault"
)

// Source is one connection's worth of access to a database. After a transient
// error the engine closes it and opens another. Once Attach has returned, its
// methods may be called concurrently.
type Source interface {
	Admin
	Log
	Catalog
	Reader
	Close()
}

// Admin serves the commands that do not stream. It needs no Attach.
type Admin interface {
	// Check reports every problem with the set-up, and changes nothing.
	Check(ctx context.Context) ([]fault.Finding, error)
	// Tables describes the selected tables, and changes nothing.
	Tables(ctx context.Context) ([]*change.Table, error)
	// Backlog measures the log from a position, which may be zero.
	Backlog(ctx context.Context, from change.Position) (Backlog, error)
	// Drop removes what the flow made at the source, and says what that was.
	Drop(ctx context.Context, run Run) ([]string, error)
}

// Backlog is how far a flow is behind.
type Backlog struct {
	// Position is the flow's position as the source's own tools write it.
	Position string `json:"position"`
	// Reading says whether some process is streaming for the flow now.
	Reading bool `json:"reading"`
	// LagBytes is the log written past the position.
	LagBytes int64 `json:"lag_bytes"`
	// RetainedBytes is the log that the source keeps for the flow's sake.
	RetainedBytes int64 `json:"retained_bytes"`
	// Lost says why the source can no longer serve the position, if it cannot.
	Lost string `json:"lost,omitempty"`
}

// Run tags a process's connections, so that a later run can end them.
type Run struct {
	// Flow is a random id kept in the checkpoint. Flows that share a name differ in it.
	Flow  string
	Epoch int64
	// Confirm, unless nil, fails if a later run has claimed the flow. A connection that was
	// tagged before it succeeded can do no harm: any later run ends it before doing anything.
	Confirm func() error
}

// Sink takes over a batch. It blocks while the consumer is behind.
type Sink func(*change.Batch) error

// Log is the stream of committed transactions.
type Log interface {
	// Attach ends earlier runs' connections and makes sure that the log can be
	// read from claim.Position with no gap. With no position it creates what the
	// flow needs, and starts at the log's end.
	Attach(ctx context.Context, claim Claim) (Start, error)
	// Stream sends transactions in commit order from the position that Attach
	// returned, until it fails or ctx ends. It cuts a batch inside a transaction
	// only to bound its size, and then ends a batch where that transaction ends.
	// Log that yields no events still yields empty batches with a Position. If it
	// can, it also ends a batch before and after a transaction that has Notes or
	// DDL, so that a mirror can commit what came before a change of shape.
	//
	// An event's Table is the shape as the log gives it, perhaps with no column
	// IDs; see Catalog.Resolve. Events of tables outside the flow are harmless.
	Stream(ctx context.Context, sink Sink) error
	// Acknowledge lets the source discard the log up to a durable position.
	// It does not block, and takes effect before a cancelled Stream returns.
	Acknowledge(change.Position)
}

// Claim is what the checkpoint knows of the source.
type Claim struct {
	Run
	// Identity and Position are zero on a first run and after a reset.
	Identity string
	Position change.Position
	// Tables are the catalog's descriptions as of Position.
	Tables []*change.Table
	// Notes are the source's own checkpoint entries, as of Position.
	Notes map[string]json.RawMessage
	// Attributes asks for each event's source attributes.
	Attributes bool
	// Announce, unless nil, must succeed before anything is created at the
	// source. Nil means that an earlier run announced itself, so whatever
	// exists there under the flow's name is the flow's own.
	Announce func() error
	// Native is an encoding that the source may use in place of canonical text.
	Native change.Encoding
	// Mirror is the Instance of the destination, which must not be the source.
	Mirror string
}

// Start is where and how a stream begins.
type Start struct {
	// Identity names the server and the log that Position belongs to.
	Identity string
	Position change.Position
	// Notes changes the source's own checkpoint entries.
	Notes map[string]json.RawMessage
}

// ErrGap marks an error which says that the log no longer goes on from the
// checkpoint, and that a new copy of everything would mend that.
var ErrGap = errors.New("changes are missing from the log")

// Gap returns the error for such a gap, with its remedy.
func Gap(cause string) error {
	return fault.NeedsPerson.Errorf("%w: %s%s", ErrGap, cause, gapRemedy)
}

const gapRemedy = ". The destination keeps all that it has: " +
	"run `tailrace reset --yes` with this flow, and the next run will copy the tables again"

// GapCause returns the text of a gap's error without its remedy.
func GapCause(gap error) string { return strings.TrimSuffix(gap.Error(), gapRemedy) }

// Catalog follows the shapes of tables.
type Catalog interface {
	// Survey describes the selected tables as they are now, and makes sure that
	// the log carries their changes from now on. It sees the transactions that a
	// Reader does.
	Survey(ctx context.Context) (Survey, error)
	// Compare tells whether rows changed without events between two surveys of one table.
	Compare(before, after *change.Table) Damage
	// Resolve works out the table's shape at the point where the log described it
	// as logged. Current is its shape until then, and surveyed the last survey
	// that the stream has passed.
	Resolve(ctx context.Context, logged, current, surveyed *change.Table) (Resolution, error)
}

// Resolution is what a description in the log means for a table.
type Resolution struct {
	// Shape is the table from here on. The engine matches logged columns to it by name.
	Shape  *change.Table
	Damage Damage
	// Private, unless empty, replaces that of the last survey, for the next Compare.
	Private string
}

// Survey is one reading of the catalog.
type Survey struct {
	Tables []*change.Table
	// Merged holds the IDs of tables that have become part of one of Tables, as
	// a partition does. Their rows live on, so their going is no drop.
	Merged map[string]bool
	// Elsewhere names, by ID, the tables that the flow's other shards capture. A
	// source that leaves it out has a rename across shards taken for a drop.
	Elsewhere map[string]change.Name
	// Rows estimates the size of each table, by ID.
	Rows map[string]int64
	// Waited is how long the survey stood by for the stream, which costs the source nothing.
	Waited time.Duration
	// Fence returns an offset past everything that the survey saw, which the
	// stream will soon reach. It may write to the log, so it is called on demand.
	// It returns ErrShapeChanged if the survey is too old to be adopted there.
	Fence func(ctx context.Context) (change.Offset, error)
}

// Damage is what may have happened to a table's rows without events. A later
// constant includes the earlier ones.
type Damage int

// The degrees of damage.
const (
	Intact  Damage = iota
	Altered        // rows may have changed or appeared
	Thinned        // rows may also have vanished
	// Unreadable also has the table's events skipped until a survey gives its shape.
	Unreadable
)

// Cursor is a key as the source writes it. The engine only tests cursors for
// equality. The empty cursor is an open end.
type Cursor string

// Range is the keys above After, up to and including Through.
type Range struct {
	After   Cursor `json:"after,omitempty"`
	Through Cursor `json:"through,omitempty"`
	// Filter, unless nil, narrows a Read to part of the table.
	Filter *Filter `json:"-"`
	// Surveyed, unless nil, is the last survey of the table that the stream has passed. A Read
	// that would bring rows whose going Compare could not tell from it returns ErrShapeChanged.
	Surveyed *change.Table `json:"-"`
}

// Filter picks rows in one of three ways.
type Filter struct {
	// Where is the user's condition, and Select the user's query, which yields all
	// of the table's columns. Both are in the source's language.
	Where  string `json:"where,omitempty"`
	Select string `json:"select,omitempty"`
	// Keys lists keys, each as the canonical text of its columns.
	Keys [][]string `json:"keys,omitempty"`
}

// Reader reads rows as Read events, in the encoding and with the bytes that
// Stream uses. Every read sees every transaction that Stream had begun to send
// when it was called, and all those before the position where Stream started.
// Without Attach it reads what is committed, in canonical text, and fences mean nothing.
type Reader interface {
	// Split returns the key that lies the given number of rows above after, or
	// the empty cursor if the table ends sooner.
	Split(ctx context.Context, t *change.Table, after Cursor, rows int) (Cursor, error)
	// Read sends the rows of a range, in any order, from one view. The stream
	// will soon reach the view's fence.
	Read(ctx context.Context, t *change.Table, r Range, sink Sink) (View, error)
	// Lookup sends the rows that have the keys of the given rows. The view's
	// fence may be slow to arrive.
	Lookup(ctx context.Context, t *change.Table, keys []change.Row, sink Sink) (View, error)
}

// GroupReader is a Reader whose tables may have Cascades.
type GroupReader interface {
	// ReadTogether sends all rows of the tables from one view, which has Saw.
	// No batch mixes tables.
	ReadTogether(ctx context.Context, tables []*change.Table, sink Sink) (View, error)
}

// KeyEncoder is a Reader that may use Claim.Native.
type KeyEncoder interface {
	// EncodeKeys turns keys from canonical text into the bytes that Stream uses.
	EncodeKeys(ctx context.Context, t *change.Table, keys [][]string) ([][]string, change.Encoding, error)
}

// View says which transactions a read saw.
type View struct {
	// Fence is at or past the end of every transaction that the read saw.
	Fence change.Offset
	// Saw tells exactly whether the read saw a transaction. A source that cannot
	// tell leaves it nil, and cannot copy keyless tables.
	Saw func(*change.Txn) bool
}

// ErrShapeChanged is what a Reader returns when the table has gone, no
// longer has the columns asked for, or needs another survey.
var ErrShapeChanged = errors.New("the table's shape has changed")
