package ibmi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	files "tailrace/internal/destination/file"
	"tailrace/internal/engine"
	"tailrace/internal/fault"
	"tailrace/internal/source"
	"tailrace/internal/transform"
)

// trial is a flow from a stand-in to files, under the real engine. It starts with one journaled table.
type trial struct {
	*system
	j     *fakeJournal
	items *fakeFile
	cfg   Config
	extra string
	// wrap, unless nil, stands between the source and the engine.
	wrap func(*Source) source.Source
	dir  string
	// seen is the last sequence number that has been looked at.
	seen uint64
}

func newTrial(t *testing.T) *trial {
	t.Parallel()
	tr := &trial{system: newSystem(t), dir: t.TempDir()}
	tr.do(func() {
		tr.j = tr.journal("QSQJRN")
		tr.items = tr.create(fakeFile{name: "items", columns: pairColumns(20), key: []string{"id"}, journal: tr.j})
	})
	// Windows of two numbers part most pairs and cycles.
	tr.cfg = tr.config()
	tr.cfg.Batch = 2
	return tr
}

// started returns a trial whose flow has copied the given rows of items.
func started(t *testing.T, ids ...string) *trial {
	tr := newTrial(t)
	tr.do(func() {
		for _, id := range ids {
			direct.insert(tr.items, id, "old")
		}
	})
	tr.catchUp()
	return tr
}

func (tr *trial) flow(untilCaughtUp bool) *engine.Flow {
	var shaping transform.Config
	must(0, shaping.Extra.UnmarshalText([]byte(tr.extra)))
	pipeline, open := transform.New(shaping), Opener(tr.cfg)
	return engine.NewFlow(engine.Config{
		Selection: tr.cfg.Selection, UntilCaughtUp: untilCaughtUp, Attributes: pipeline.Attributes(), ChunkRows: 2, Workers: 2, SpillDir: tr.cfg.SpillDir,
		OpenSource: func(ctx context.Context) (source.Source, error) {
			src, err := open(ctx)
			if err == nil && tr.wrap != nil {
				src = tr.wrap(src.(*Source))
			}
			return src, err
		},
		OpenDestination: func(ctx context.Context) (destination.Destination, error) {
			dst, err := files.Open(ctx, files.Config{Flow: "trial", Dir: tr.dir, Roll: files.Roll{Age: 10 * time.Millisecond}})
			if err != nil {
				return nil, err
			}
			return pipeline.Wrap(ctx, dst, func(context.Context) ([]*change.Table, error) { return nil, nil }, nil), nil
		},
	})
}

func (tr *trial) run() error {
	ctx, cancel := context.WithTimeout(tr.t.Context(), time.Minute)
	defer cancel()
	return errors.Join(tr.flow(true).Run(ctx), ctx.Err())
}

// stream runs the flow until the result is called.
func (tr *trial) stream() (stop func()) {
	ctx, cancel := context.WithCancel(tr.t.Context())
	ended := make(chan error, 1)
	go func() { ended <- tr.flow(false).Run(ctx) }()
	return func() {
		tr.t.Helper()
		cancel()
		if err := <-ended; err != nil {
			tr.t.Fatal(err)
		}
	}
}

// records returns those that are new, each as its operation and its values. The rows of a copy are sorted.
func (tr *trial) records() (records []string, last uint64) {
	bySeq := map[uint64]string{}
	for _, name := range must(filepath.Glob(filepath.Join(tr.dir, "[^_.]*.jsonl"))) {
		for line := range bytes.Lines(must(os.ReadFile(name))) {
			decoder := json.NewDecoder(bytes.NewReader(line))
			decoder.UseNumber()
			var values []string
			for must(decoder.Token()); decoder.More(); {
				must(decoder.Token())
				values = append(values, strings.Replace(fmt.Sprint(must(decoder.Token())), "<nil>", null, 1))
			}
			n := len(values) - 2
			if seq := uint64(must(json.Number(values[n+1]).Int64())); seq > tr.seen {
				bySeq[seq] = strings.TrimSuffix(values[n]+"|"+strings.Join(values[:n], "|"), "|")
			}
		}
	}
	last = tr.seen
	copied := 0
	for _, last = range slices.Sorted(maps.Keys(bySeq)) {
		if records = append(records, bySeq[last]); bySeq[last][0] != 'r' {
			copied = len(records)
		}
		slices.Sort(records[copied:])
	}
	return records, last
}

func (tr *trial) catchUp() (records []string) {
	tr.t.Helper()
	if err := tr.run(); err != nil {
		tr.t.Fatal(err)
	}
	records, tr.seen = tr.records()
	return records
}

// expect runs the flow, as a new process would, and requires just those records.
func (tr *trial) expect(want ...string) {
	tr.t.Helper()
	if got := tr.catchUp(); !slices.Equal(got, want) {
		tr.t.Fatalf("got  %q\nwant %q", got, want)
	}
}

// await requires those records of a flow that is running.
func (tr *trial) await(want ...string) {
	tr.t.Helper()
	var got []string
	var last uint64
	tr.until(func() bool { got, last = tr.records(); return len(got) >= len(want) })
	if tr.seen = last; !slices.Equal(got, want) {
		tr.t.Fatalf("got  %q\nwant %q", got, want)
	}
}

func (tr *trial) until(done func() bool) {
	tr.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			tr.t.Fatal("waited in vain")
		}
	}
}

// stops requires that the flow needs a person, and says those words.
func (tr *trial) stops(words ...string) {
	tr.t.Helper()
	err := tr.run()
	if fault.ClassOf(err) != fault.NeedsPerson || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(err.Error(), w) }) {
		tr.t.Fatalf("got %v, want a stop with %q", err, words)
	}
}

func (tr *trial) open() *Source {
	src := must(Opener(tr.cfg)(tr.t.Context()))
	tr.t.Cleanup(src.Close)
	return src.(*Source)
}
