package source

import (
	"context"
	"encoding/json"

	"tailrace/internal/change"
	"tailrace/internal/fault"
)

// Positioner is a source whose position a person can write. It needs no Attach.
type Positioner interface {
	// ParsePosition reads the text of Backlog.Position, and refuses a place that
	// the log has not reached. Current is the checkpoint's position.
	ParsePosition(ctx context.Context, text string, current change.Position) (change.Position, error)
}

// Renoter is a source whose Notes hold only at their position. It needs no Attach.
type Renoter interface {
	// Renote returns the changes that make the notes of one position safe to use at another.
	Renote(ctx context.Context, notes map[string]json.RawMessage, from, to change.Position) (map[string]json.RawMessage, error)
}

// Tracer is a source that knows a table's ID only from the log, so that Tables gives others. It needs no Attach.
type Tracer interface {
	// Trace reads the log from a claim's position to its end. It returns, by ID, the
	// names that the tables of the claim's Notes have there, if they are still selected.
	Trace(ctx context.Context, claim Claim) (map[string]change.Name, error)
}

// Indexer is a source that can tell whether a column is quick to search.
type Indexer interface {
	// IndexFor returns the statement that would index the column, or "" if an index starts with it.
	IndexFor(ctx context.Context, t *change.Table, column string) (string, error)
}

// Omitter is a source whose log may leave values out of a deleted row.
type Omitter interface {
	Omissions(ctx context.Context, tables []*change.Table) ([]Omission, error)
}

// Omission is the columns, if any, that a table's deletes lack for one reason.
type Omission struct {
	Table   *change.Table
	Columns []string
	Fix     string
}

// Adviser is a source with more to say to `check` than what would stop a run.
type Adviser interface {
	Advise(ctx context.Context) ([]fault.Finding, error)
}
