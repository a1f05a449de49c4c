package engine_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// clause is a rule of the backfill that the destination cannot be right without.
type clause struct {
	name string
	// seeds are known to show the harm. If none does any more, all are searched.
	seeds     []uint64
	variation string
	// patches take the clause out of the engine. One that binds a stand-in has none.
	patches []patch
}

// patch replaces the one occurrence of old in a file. In new, § stands for old,
// and OUT is true while the clause is left out.
type patch struct{ file, old, new string }

// The clauses that bind the source or the mirror.
const (
	seesSent          = "a read sees the transactions that the stream has sent"
	seesInProgress    = "a read sees the transaction that the stream is in"
	seesEarlierRuns   = "a read sees the transactions from before this run"
	recordsStreamKeys = "a reload spares the rows that the stream wrote"
)

const (
	noteKey     = "s.scratch = b.Row(t.Shape, ref).AppendKey("
	anyChunk    = "slices.ContainsFunc(s.chunks, func(ch *chunk) bool { return ch.copy == c && ch.stage == "
	lookupFence = "s.stream.Lookups = s.stream.Lookups.Max(l.view.Fence)"
)

var clauses = []clause{
	{name: seesSent, seeds: []uint64{10, 119}},
	{name: seesInProgress, seeds: []uint64{68, 259}},
	{name: seesEarlierRuns, seeds: []uint64{99}},
	{name: "old keys are noted", seeds: []uint64{76}, patches: []patch{
		{"backfill.go", noteKey, "if OUT && ref == e.Old { continue }; §"},
	}},
	{name: "new keys are noted", seeds: []uint64{200, 304}, patches: []patch{
		{"backfill.go", noteKey, "if OUT && ref == e.New { continue }; §"},
	}},
	{name: "keys are noted from before the read", seeds: []uint64{107, 185, 222}, patches: []patch{
		{"backfill.go", noteKey, "if OUT && !" + anyChunk + "ready }) { c.fresh = false; continue }; §"},
	}},
	{name: "keys are noted until the chunk is handed over", seeds: []uint64{114}, patches: []patch{
		{"backfill.go", noteKey, "if OUT && !" + anyChunk + "reading }) { c.fresh = false; continue }; §"},
	}},
	{name: "a chunk is handed over at or past its fence", seeds: []uint64{76, 134}, patches: []patch{
		{"chunk_write.go", "s.stream.Position.Reached(ch.fence)", "(OUT || §)"},
	}},
	{name: "a truncate touches every key", seeds: []uint64{883, 498}, patches: []patch{
		{"backfill.go", "e.Op == change.Truncate", "!OUT && §"},
	}},
	{name: "later changes wait for a chunk to commit", seeds: []uint64{1531, 6542}, patches: []patch{
		{"backfill.go", "c.live > 0", "!OUT && §"},
	}},
	{name: "progress is committed with the rows that it covers", seeds: []uint64{392}, patches: []patch{
		{"chunk_write.go", "err := ch.each(func(batches ...*change.Batch) error { return s.write(", `
			if OUT && !ch.whole {
				ch.table.ahead[ch.First] = ch.piece
				s.save(ch.table)
				if err := s.commit(ctx, true); err != nil { return err }
			}
			§`},
	}},
	{name: "key moves are completed until the stream passes the lookups", seeds: []uint64{369, 38}, patches: []patch{
		{"complete.go", "!s.stream.Position.Reached(s.stream.Lookups)", "!OUT && §"},
	}},
	{name: "the fence of lookups is in the checkpoint", seeds: []uint64{2280}, patches: []patch{
		{"checkpoint.go", "for name, t := range cp.tables {", "if OUT { cp.stream.Lookups = change.Offset{} }; §"},
	}},
	{name: "a lookup that finds nothing has a fence too", seeds: []uint64{1217}, patches: []patch{
		{"complete.go", "defer found.Release()", "§; l.hit = true"},
		{"complete.go", "view source.View", "§; hit bool"},
		{"complete.go", lookupFence, "if l.hit || !OUT { § }"},
	}},
	{name: "tangled tables are read from one view", variation: "cascades", seeds: []uint64{185}, patches: []patch{
		{"whole.go", "if t.Tangled {", "if t.Tangled && !OUT {"},
	}},
	{name: "a cascade has its child's chunks read again", variation: "cascades past waiting chunks", seeds: []uint64{515, 593, 1315}, patches: []patch{
		{"links.go", "if err := s.discardChunks(end);", "if OUT { if err := s.awaitWrites(end); err != nil { return err }; continue }; §"},
	}},
	{name: "a cascade cannot pass through a table that is being copied", variation: "cascading deletes", seeds: []uint64{182}, patches: []patch{
		{"links.go", "len(onward) > 0", "!OUT && §"},
	}},
	{name: "a copy waits for a column that dropped events had", variation: "cascades", seeds: []uint64{4042, 5470}, patches: []patch{
		{"backfill.go", "s.outgrown(t)", "!OUT && §"},
	}},
	{name: "a new link reloads its group", variation: "cascades", seeds: []uint64{53}, patches: []patch{
		{"tables.go", "len(shape.Cascades)+len(before.Cascades) > 0", "!OUT && §"},
	}},
	{name: "a key that cascades is moved", variation: "cascades", seeds: []uint64{9}, patches: []patch{
		{"route.go", "e.Cascades || !whole", "!OUT && §"},
	}},
	{name: "a copy is in the checkpoint before its rows are delivered", variation: "at least once", seeds: []uint64{7}, patches: []patch{
		{"survey.go", "|| s.began", "§ && !OUT"},
	}},
	{name: recordsStreamKeys, seeds: []uint64{7, 8, 10}},
	{name: "a reload waits for a fence taken after the survey", seeds: []uint64{24, 53}, patches: []patch{
		{"survey.go", "!s.stream.Position.Reached(survey.fence)", "!OUT && §"},
		// Only the reload comes early: the run still goes on to the end of the log.
		{"survey.go", "s.settled = !s.wanted", "§ && (!OUT || s.stream.Position.Reached(survey.fence))"},
	}},
	{name: "a reload discards the table's progress", seeds: []uint64{1620, 5416}, patches: []patch{
		{"backfill.go", "plan.Whole, plan.First, plan.Filter = t.indivisible(), t.First, s.filterOf(t)", `§
			if OUT && t.Copy != nil && !plan.Sheds { plan.Next, plan.After = t.Copy.Next, t.Copy.After }`},
	}},
	{name: "a reload discards the table's chunks", seeds: []uint64{12095, 9463, 12585}, patches: []patch{
		// The chunks in flight join the new copy, beside its own. Each still loses the keys noted for it.
		{"backfill.go", "plan copyEntry, estimate int64) error {", `§
			var spared []*chunk
			s.chunks = slices.DeleteFunc(s.chunks, func(ch *chunk) bool {
				spare := OUT && ch.table == t && ch.stage != writing && ch.bounded && !ch.stale && ch.First >= 0 && !ch.whole
				if spare {
					ch.copy.live--
					ch.notedBefore, spared = ch.copy.noted, append(spared, ch)
				}
				return spare
			})`},
		{"backfill.go", `s.cfg.Log.Debug("copying",`, `
			for _, ch := range spared {
				ch.copy, ch.First, t.copy.fresh = t.copy, -1, false
				t.copy.live++
				s.chunks = append(s.chunks, ch)
			}
			§`},
		{"chunk.go", "written chan error", "§; notedBefore map[string]struct{}"},
		{"chunk_write.go", "len(c.noted) > 0", "§ || ch.notedBefore != nil"},
		{"chunk_write.go", "return noted", "_, before := ch.notedBefore[string(key)]; § || before"},
		{"backfill.go", "c.attempt == nil && !unfinished(t)", "§ && (!OUT || t.copy.live == 0)"},
		{"chunk_write.go", "t.ahead[ch.First] = ch.piece", "if OUT && ch.First < 0 { s.finishing = true; return }; §"},
		{"chunk_write.go", "progress[ch.table.pieceKey(ch.piece)] = ch.piece", "if ch.First >= 0 { § }"},
		{"chunk.go", "case !ch.bounded:", "case ch.First < 0: s.finishing = true\n§"},
	}},
}

// leaveOutEnv names the clause that a patched build of these tests leaves out.
const leaveOutEnv = "TAILRACE_TEST_LEAVE_OUT"

// TestEveryClauseIsNeeded shows that the simulation can fail, and that the engine has no rule to spare.
func TestEveryClauseIsNeeded(t *testing.T) {
	var patched string
	leftOut := os.Getenv(leaveOutEnv)
	if leftOut == "" {
		patched = buildPatched(t)
	}
	for _, c := range clauses {
		switch leftOut {
		case c.name:
			searchForHarm(t, c)
		case "":
			t.Run(c.name, func(t *testing.T) {
				cmd := exec.CommandContext(t.Context(), patched, "-test.run=^TestEveryClauseIsNeeded$")
				cmd.Env = append(os.Environ(), leaveOutEnv+"="+c.name)
				out, err := cmd.CombinedOutput()
				harm, _, _ := strings.Cut(string(out), "\n")
				if err != nil || !strings.HasPrefix(harm, "seed ") {
					t.Fatalf("%v\n%s", err, out)
				}
				t.Log(harm)
			})
		}
	}
}

// searchForHarm prints a seed that ends with wrong data for want of the clause.
// Broken promises, heals and hangs do not count, nor do rows that are wrong only for a while.
func searchForHarm(t *testing.T, c clause) {
	const seeds = 100_000
	dir := t.TempDir()
	run := func(seed uint64, without string) *sim {
		sc := varied(seed, c.variation)
		sc.config.SpillDir, sc.without = dir, without
		t.Setenv(leaveOutEnv, without)
		return simulate(t, sc)
	}
	for try := range uint64(seeds) {
		seed := try
		if known := uint64(len(c.seeds)); try < 5*known {
			seed = c.seeds[try%known]
		}
		if harm := run(seed, c.name).problems[wrongEnd]; harm != "" {
			if control := run(seed, "").problems; len(control) > 0 {
				t.Fatalf("seed %d fails with the clause too: %v", seed, control)
			}
			fmt.Printf("seed %d: %s\n", seed, harm)
			return
		}
	}
	t.Fatalf("%d seeds were none the worse", seeds)
}

// buildPatched compiles these tests over an engine in which any one clause can be left out.
func buildPatched(t *testing.T) string {
	files := map[string]string{
		"leftout.go": fmt.Sprintf("package engine\nimport \"os\"\nfunc leftOut(name string) bool { return os.Getenv(%q) == name }", leaveOutEnv),
	}
	for _, c := range clauses {
		for _, p := range c.patches {
			original, err := os.ReadFile(p.file)
			must(t, err)
			if files[p.file] == "" {
				files[p.file] = string(original)
			}
			if strings.Count(string(original), p.old) != 1 || strings.Count(files[p.file], p.old) != 1 {
				t.Fatalf("%s: %s must hold %q exactly once", c.name, p.file, p.old)
			}
			patched := strings.NewReplacer("§", p.old, "OUT", fmt.Sprintf("leftOut(%q)", c.name)).Replace(p.new)
			files[p.file] = strings.Replace(files[p.file], p.old, patched, 1)
		}
	}
	dir, replace := t.TempDir(), map[string]string{}
	for name, text := range files {
		replace[name] = filepath.Join(dir, name)
		must(t, os.WriteFile(replace[name], []byte(text), 0o600))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	must(t, err)
	overlayFile, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "patched.exe")
	must(t, os.WriteFile(overlayFile, overlay, 0o600))
	if out, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", overlayFile, "-o", binary).CombinedOutput(); err != nil {
		t.Fatalf("building the patched engine: %v\n%s", err, out)
	}
	return binary
}
