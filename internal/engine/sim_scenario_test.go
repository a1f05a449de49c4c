package engine_test

import (
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/engine"
	"tailrace/internal/source"
)

// scenario is what a seed decides before anything runs. Each seed leaves most
// hazards out, since one that forces a new copy would hide the harm of another.
// A field that gives odds is n for one in n, and zero for never.
type scenario struct {
	seed   uint64
	kind   kind
	config engine.Config
	// stale has a mirror start with rows of its own.
	stale bool
	// linked gives tables foreign keys whose actions the log omits, and onlyDeletes has none of them act on an update.
	linked, onlyDeletes bool
	// signals is the odds of a signal after a transaction, and readOnly keeps them from being removed.
	signals  int
	readOnly bool
	// eager has a history deliver what it is given at once, whether or not that is ever committed.
	eager bool
	// tampered says that the test itself has made the two ends differ.
	tampered bool
	// without names a clause that the stand-ins leave out.
	without string

	tables, txns int
	// keys is how many values a key's column takes.
	keys int32
	// pace is the mean time between transactions.
	pace time.Duration
	// The odds of a table's sort, and of a commit that reads see late.
	keyless, deferred, computed, late int
	// calm is the odds of one of upheavals in a transaction, until there have been maxUpheavals.
	calm, maxUpheavals int
	upheavals          []string

	batchEvents int
	// A terse source leaves out all that it may: computed columns, Txn.Before, and damage in Resolve.
	terse bool
	// The odds of an urgent batch, and of a busy destination being due.
	urgent, patience int
	// delays holds the mean time that each sort of operation takes.
	delays map[string]time.Duration

	// luck is the odds of one of mishaps at a step, and resets those of a reset after a process ends.
	luck, resets int
	mishaps      []string
	// lingers has the destination come right under a process that never heard of catching up.
	lingers bool
}

func newScenario(seed uint64) scenario {
	const ms = time.Millisecond
	d := newDice(seed, 0)
	some := func(names []string) []string {
		odds := pick(d, 0, 8, 4, 2)
		return slices.DeleteFunc(names, func(string) bool { return !d.oneIn(odds) })
	}
	s := scenario{
		seed: seed,
		kind: pick(d, parallelMirror, parallelMirror, orderedMirror, history),
		config: engine.Config{
			Workers:   pick(d, 1, 2, 4),
			ChunkRows: pick(d, 0, 1, 3, 3, 8),
			Memory:    pick(d, 0, 0, 0, 1<<10, 4<<10, 32<<10),
			Drift:     pick(d, engine.Evolve, engine.Evolve, engine.Block),
		},
		stale:  d.oneIn(3),
		tables: pick(d, 1, 1, 2, 3), txns: pick(d, 15, 40, 80), keys: pick[int32](d, 5, 12, 24), pace: pick(d, 3*ms, 20*ms, 100*ms),
		keyless: pick(d, 0, 0, 2), deferred: pick(d, 0, 0, 2), computed: pick(d, 0, 0, 3), late: pick(d, 0, 2, 6),
		calm: pick(d, 4, 10, 25), maxUpheavals: pick(d, 1, 2, 4, 100), upheavals: some(slices.Sorted(maps.Keys(upheavals))),
		batchEvents: pick(d, 2, 8, 50), terse: d.oneIn(2), urgent: pick(d, 0, 10), patience: pick(d, 1, 4, 20),
		delays: map[string]time.Duration{},
		luck:   pick(d, 30, 100, 400), resets: pick(d, 0, 0, 0, 6), lingers: d.oneIn(2),
	}
	s.mishaps = slices.DeleteFunc(slices.Clone(mishaps), func(string) bool { return d.oneIn(2) })
	for _, op := range []string{"connect", "write", "commit", "survey", "resolve", "split", "lookup"} {
		s.delays[op] = pick(d, ms/10, ms, 10*ms)
	}
	for _, op := range []string{"stream", "read", "chunk"} {
		s.delays[op] = pick(d, ms/10, 3*ms, 20*ms, 100*ms)
	}
	if d.oneIn(2) {
		// Most harm needs something to happen in the middle of a copy, so here copies last about as long as the workload.
		s.config.ChunkRows, s.config.Workers, s.txns, s.calm, s.keyless = pick(d, 2, 4), pick(d, 1, 2), pick(d, 10, 25), 5, 0
		s.pace, s.keys, s.maxUpheavals = 30*ms, pick[int32](d, 12, 24), pick(d, 1, 2, 3)
		s.delays["read"], s.delays["stream"] = pick(d, 20*ms, 60*ms), pick(d, ms, 20*ms, 60*ms)
		s.upheavals = pick(d, nil, []string{"truncate"}, []string{"rewrite", "empty a partition"}, s.upheavals)
	}
	return s
}

// variations add a hazard each to a seed's scenario.
var variations = map[string]func(*scenario, dice){
	"":                  func(*scenario, dice) {},
	"cascades":          addCascades,
	"cascading deletes": addCascadingDeletes,
	// Chunks queue for one slow writer. Transactions are few, so that a parent may be copied before its first delete.
	"cascades past waiting chunks": func(s *scenario, d dice) {
		addCascadingDeletes(s, d)
		s.kind, s.config.Workers, s.config.ChunkRows, s.config.Memory = parallelMirror, 1, 2, 0
		s.tables, s.keys, s.keyless, s.txns, s.upheavals, s.signals = 2, 12, 0, 2, nil, 0
		s.pace, s.delays["chunk"], s.delays["read"], s.delays["stream"] = 500*time.Millisecond, 100*time.Millisecond, time.Millisecond, time.Millisecond
	},
	"signals": func(s *scenario, d dice) {
		s.signals, s.readOnly, s.pace = pick(d, 3, 10), d.oneIn(4), pick(d, s.pace, 300*time.Millisecond)
		s.config.Mode, s.config.RowsPerSecond = pick(d, engine.Initial, engine.Always), pick(d, 0, 0, 20)
		s.delays["signal"] = time.Millisecond
		// The source cannot read a cursor that is left sealed.
		s.config.SealCursor = func(_ *change.Table, c source.Cursor) (source.Cursor, error) {
			return source.Cursor(hex.EncodeToString([]byte(c))), nil
		}
		s.config.OpenCursor = func(_ *change.Table, c source.Cursor) (source.Cursor, error) {
			plain, err := hex.DecodeString(string(c))
			return source.Cursor(plain), err
		}
	},
	"at least once": func(s *scenario, d dice) {
		// Nothing can fence a stale process there, nor undo a change to a keyless table that came twice.
		s.kind, s.eager, s.keyless, s.resets, s.patience = history, true, 0, 0, 20
		s.mishaps, s.upheavals = []string{"error", "kill", "stop"}, pick(d, nil, []string{"truncate", "create a table", "detach"})
	},
}

func addCascades(s *scenario, d dice) {
	s.linked, s.kind, s.tables = true, pick(d, parallelMirror, orderedMirror), pick(d, 1, 2, 3, 4)
	// A foreign key's locks would order the commits that are seen late, and its columns would not change.
	s.late, s.deferred, s.computed, s.signals = 0, 0, pick(d, 0, 0, 0, 3), pick(d, 0, 0, 10)
	s.upheavals = pick(d, nil, []string{"link"}, []string{"link", "truncate", "rewrite", "detach", "empty a partition", "add a column", "create a table"})
}

// addCascadingDeletes leaves updates out, since most that cascade would have the tables copied whole.
func addCascadingDeletes(s *scenario, d dice) {
	addCascades(s, d)
	s.onlyDeletes, s.computed, s.tables = true, 0, pick(d, 2, 3, 4)
}

func varied(seed uint64, variation string) scenario {
	s := newScenario(seed)
	variations[variation](&s, newDice(seed, 3))
	return s
}
