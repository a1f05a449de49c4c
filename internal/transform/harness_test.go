package transform

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	dt "tailrace/internal/destination/destinationtest"
)

// committed is the time of every test's transaction.
var committed = time.Date(2026, 3, 1, 9, 30, 0, 250e6, time.UTC)

func column(name string, kind change.Kind, native string) change.Column {
	return change.Column{Name: name, Type: change.Type{Kind: kind, Native: native}}
}

func char(name string) change.Column {
	return change.Column{Name: name, Type: change.Type{Kind: change.Text, Size: 6, Padded: true, Native: "character(6)"}}
}

func extras(t testing.TB, text string) (c Config) {
	t.Helper()
	if err := c.Extra.UnmarshalText([]byte(text)); err != nil {
		t.Fatal(err)
	}
	return c
}

func scripted(t testing.TB, text string) Config {
	t.Helper()
	script, err := CompileScript(text)
	if err != nil {
		t.Fatal(err)
	}
	return Config{Script: script, ScriptLimit: time.Minute}
}

func secret(text string) func() ([]byte, error) {
	return func() ([]byte, error) { return []byte(text), nil }
}

// logged returns the events as one transaction, numbered from 100.
func logged(events ...dt.Event) *change.Batch {
	b := dt.Batch(100, events...)
	b.Txns = []change.Txn{{ID: 77, Commit: change.Offset{Lo: 4096}, Micros: committed.UnixMicro()}}
	return b
}

// describe writes each event as its letter and its row, without the absent values.
func describe(b *change.Batch) (lines []string) {
	for i := range b.Events {
		e := &b.Events[i]
		line, ref := string(e.Op), e.New
		if ref == 0 {
			ref = e.Old
		}
		for c := 0; ref != 0 && c < len(e.Table.Columns); c++ {
			if row, name := b.Row(e.Table, ref), e.Table.Columns[c].Name; row.IsNull(c) {
				line += " " + name + ":null"
			} else if !row.IsAbsent(c) {
				line += fmt.Sprintf(" %s=%s", name, row.Value(c))
			}
		}
		for flag, set := range map[string]bool{" overlaps": e.Overlaps && !e.Split, " split": e.Split} {
			if set {
				line += flag
			}
		}
		if e.Table.Route != "" {
			line += " to " + e.Table.Route
		}
		lines = append(lines, line)
	}
	return lines
}

// history is a destination that notes what it gets.
type history struct {
	destination.Destination
	entries destination.Entries
	lines   []string
	trace   Trace
}

func (h *history) Load(context.Context) (destination.Checkpoint, error) {
	return destination.Checkpoint{Entries: h.entries}, nil
}

func (h *history) Claim(ctx context.Context, _ destination.Owner) (destination.Checkpoint, error) {
	return h.Load(ctx)
}

func (h *history) Write(_ context.Context, batches ...*change.Batch) error {
	for _, b := range batches {
		h.lines = append(h.lines, describe(b)...)
	}
	return nil
}

func (h *history) Commit(_ context.Context, changed destination.Entries, _ bool) error {
	if h.entries == nil {
		h.entries = destination.Entries{}
	}
	maps.Copy(h.entries, changed)
	maps.DeleteFunc(h.entries, func(_ string, value json.RawMessage) bool { return value == nil })
	return nil
}

// run is one run of a flow whose source has the batch's tables.
func (h *history) run(t *testing.T, config Config, b *change.Batch) ([]string, error) {
	t.Helper()
	var tables []*change.Table
	for _, e := range b.Events {
		if !slices.Contains(tables, e.Table) {
			tables = append(tables, e.Table)
		}
	}
	h.lines = nil
	dst := New(config).Wrap(t.Context(), h, func(context.Context) ([]*change.Table, error) { return tables, nil }, h.trace)
	if _, err := dst.Claim(t.Context(), destination.Owner{}); err != nil {
		t.Fatal(err)
	}
	if err := dst.Write(t.Context(), b); err != nil {
		return nil, err
	}
	return h.lines, dst.Commit(t.Context(), nil, true)
}

func toFiles(t *testing.T, config Config, events ...dt.Event) ([]string, error) {
	t.Helper()
	return new(history).run(t, config, logged(events...))
}

func toMirror(config Config, b *change.Batch) ([]string, error) {
	out, err := New(config).NewShaper().Shape(b)
	if err != nil {
		return nil, err
	}
	return describe(out), nil
}

// expect checks the lines, or with a first line that starts with "!" the words of an error.
func expect(t *testing.T, want ...string) func([]string, error) {
	return func(got []string, err error) {
		t.Helper()
		if len(want) > 0 && strings.HasPrefix(want[0], "!") {
			for _, word := range want {
				if err == nil || !strings.Contains(err.Error(), strings.TrimPrefix(word, "!")) {
					t.Errorf("got %q and the error %v, want an error with %q", got, err, word)
				}
			}
		} else if err != nil || !slices.Equal(got, want) {
			t.Errorf("error %v, got\n%s\nwant\n%s", err, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
}
