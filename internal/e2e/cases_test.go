package e2e

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"tailrace/internal/testenv"
	"tailrace/internal/testenv/pgtest"
)

// A case is an SQL file. Its `-- @setup` section runs before the flow first
// starts, and each `-- @change` section while it is stopped; after each the flow
// catches up. `-- expect: same` wants the mirror equal to the source every time,
// and `-- expect: stops WORD` wants the last run to exit 3 and say WORD.
type sqlCase struct {
	sections []string
	stops    string
}

var (
	sectionMark = regexp.MustCompile(`(?m)^-- @(setup|change)$`)
	expectation = regexp.MustCompile(`(?m)^-- expect: (?:same|stops (\S+))$`)
)

// needs gives the oldest major version that can run each case's own SQL.
var needs = map[string]int{
	"add_column_default": 13, "big_transaction_savepoints": 13, "extreme_values": 14, "generated_columns": 12, "toast_unchanged": 14,
	"partition_moves": 11, "partition_upkeep": 11, "replica_identity_variants": 11, "snapshot_awkward_keys": 15,
	"partition_reused_keys": 11, "partition_keyless": 11, "generated_from_large": 12, "virtual_column": 18,
	"partition_reattached": 11, "partition_unlogged": 13, "partition_names_swapped": 11,
}

// A share is the cases that a test plays, by their place in the folder. The long run plays them all.
type share func(i int) bool

func everyCase(int) bool   { return true }
func evenCases(i int) bool { return i%2 == 0 }
func oddCases(i int) bool  { return i%2 == 1 }

func forEachCase(t *testing.T, plays share, run func(t *testing.T, c sqlCase, source *pgtest.DB)) {
	paths, err := filepath.Glob("testdata/postgres/*.sql")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	for i, path := range paths {
		if !plays(i) && !testenv.Long() {
			continue
		}
		name := strings.TrimSuffix(filepath.Base(path), ".sql")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := pgtest.Shared(t)
			if server.Version < needs[name] {
				t.Skipf("its SQL needs PostgreSQL %d", needs[name])
			}
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			c := sqlCase{sections: sectionMark.Split(string(text), -1)[1:], stops: expectation.FindStringSubmatch(string(text))[1]}
			source := pgtest.Database(t, server)
			if os.Getenv("TAILRACE_TEST_POSTGRES") != "" && strings.Contains(string(text), "-x-icu") && len(source.Strings("SELECT 1 FROM pg_collation WHERE collname = 'und-x-icu'")) == 0 {
				t.Skip("this build of PostgreSQL lacks ICU")
			}
			run(t, c, source)
		})
	}
}

// play runs a case into a mirror. A change that stops it is then accepted.
func (c sqlCase) play(source *pgtest.DB, f *Flow, check func()) {
	for i, section := range c.sections {
		source.Script(section)
		if i == len(c.sections)-1 && c.stops != "" {
			f.StartCatchingUp().Expect(3, c.stops)
			f.StartCatchingUp().Expect(3, c.stops)
			if shown := f.Start("drift show"); shown.Status() == 1 || !strings.Contains(shown.Output(), c.stops) {
				f.t.Fatalf("drift show did not name %s:\n%s", c.stops, shown.Output())
			}
			f.Start("drift accept").Expect(0, c.stops)
		}
		f.CatchUp()
		check()
	}
}

func TestCasesIntoPostgres(t *testing.T) {
	t.Parallel()
	forEachCase(t, everyCase, func(t *testing.T, c sqlCase, source *pgtest.DB) {
		mirror := pgtest.Database(t, pgtest.ForMirrors(t))
		c.play(source, NewFlow(t, source.URL, mirror.URL), func() { RequireMirror(t, source, mirror) })
	})
}

// One column whose type has no portable binary form puts the whole flow into text.
func TestCasesIntoPostgresAsText(t *testing.T) {
	t.Parallel()
	forEachCase(t, evenCases, func(t *testing.T, c sqlCase, source *pgtest.DB) {
		source.Exec(`CREATE TABLE in_text (id int PRIMARY KEY, shape polygon)`)
		mirror := pgtest.Database(t, pgtest.ForMirrors(t))
		c.play(source, NewFlow(t, source.URL, mirror.URL), func() { RequireMirror(t, source, mirror) })
	})
}

func TestCasesWhileRunning(t *testing.T) {
	t.Parallel()
	forEachCase(t, oddCases, func(t *testing.T, c sqlCase, source *pgtest.DB) {
		mirror := pgtest.Database(t, pgtest.ForMirrors(t))
		source.Script(c.sections[0])
		f := NewFlow(t, source.URL, mirror.URL)
		f.CatchUp()
		running := f.Start("run")
		running.UntilStreaming(source)
		for _, section := range c.sections[1:] {
			source.Script(section)
		}
		if c.stops != "" {
			running.Expect(3, c.stops)
			return
		}
		running.UntilMirrored(source, mirror)
		running.Stop()
		f.CatchUp()
		RequireMirror(t, source, mirror)
	})
}

// What the stream leaves in SQLite must be what a new copy puts there.
func TestCasesIntoSQLite(t *testing.T) {
	t.Parallel()
	forEachCase(t, evenCases, func(t *testing.T, c sqlCase, source *pgtest.DB) {
		f := NewFlow(t, source.URL, "sqlite:mirror.db")
		if strings.HasSuffix(t.Name(), "odd_identifiers") {
			source.Script(c.sections[0])
			f.StartCatchingUp().Expect(3, "public.Order", "public.order", "destination.table")
			return
		}
		c.play(source, f, func() {})
		fresh := NewFlow(t, source.URL, "sqlite:mirror.db")
		fresh.CatchUp()
		want := SQLiteContents(t, filepath.Join(fresh.Dir, "mirror.db"))
		RequireSame(t, want, SQLiteContents(t, filepath.Join(f.Dir, "mirror.db")))
		requireRowCount(t, source, want, 1)
	})
}

// requireRowCount checks the total of rows, where each table has that many texts that are no row.
func requireRowCount(t *testing.T, source *pgtest.DB, got Contents, extra int) {
	t.Helper()
	missing := 0
	for _, rows := range PostgresContents(source) {
		missing += len(rows) - 1
	}
	for _, rows := range got {
		missing -= len(rows) - extra
	}
	if missing != 0 {
		t.Fatalf("the destination has %d rows fewer than the source", missing)
	}
}

// Replaying the change files must give what a new copy writes.
func TestCasesIntoFiles(t *testing.T) {
	t.Parallel()
	forEachCase(t, everyCase, func(t *testing.T, c sqlCase, source *pgtest.DB) {
		f := NewFlow(t, source.URL, "file:out")
		keys := map[string][][]string{}
		for _, section := range c.sections {
			source.Script(section)
			noteKeys(source, keys, "indisreplident")
			f.CatchUp()
		}
		noteKeys(source, keys, "indisprimary")
		fresh := NewFlow(t, source.URL, "file:out")
		fresh.CatchUp()
		want, got, changes := Contents{}, Contents{}, ReadChanges(t, filepath.Join(f.Dir, "out"))
		for name, records := range ReadChanges(t, filepath.Join(fresh.Dir, "out")) {
			// Files keep what a column held before it was dropped.
			for _, r := range changes[name] {
				maps.DeleteFunc(r.Row, func(column string, _ json.RawMessage) bool { return records[0].Row[column] == nil })
			}
			columns := strings.Join(slices.Sorted(maps.Keys(records[0].Row)), "\n")
			want[name], got[name] = Replay(t, records, nil), Replay(t, changes[name], keys[columns])
		}
		RequireSame(t, want, got)
		requireRowCount(t, source, want, 0)
	})
}

// noteKeys adds the indexes that meet a condition, by their table's columns,
// since odd names are escaped in the names of files.
func noteKeys(source *pgtest.DB, keys map[string][][]string, condition string) {
	for _, line := range source.Strings(`
		SELECT string_agg(attname, E'\n' ORDER BY attname::text COLLATE "C"),
			string_agg(attname, E'\n') FILTER (WHERE attnum = ANY ((indkey::int2[])[0:` + keyCount(source) + ` - 1]))
		FROM pg_index JOIN pg_class c ON c.oid = indrelid JOIN pg_attribute ON attrelid = indrelid AND attnum > 0 AND NOT attisdropped
		WHERE ` + condition + ` AND relnamespace = 'public'::regnamespace AND NOT relispartition
		GROUP BY indexrelid`) {
		columns, key, _ := strings.Cut(line, "|")
		if key := strings.Split(key, "\n"); !slices.ContainsFunc(keys[columns], func(k []string) bool { return slices.Equal(k, key) }) {
			keys[columns] = append(keys[columns], key)
		}
	}
}

func keyCount(source *pgtest.DB) string {
	if version, _ := strconv.Atoi(source.Strings("SHOW server_version_num")[0]); version < 110000 {
		return "indnatts"
	}
	return "indnkeyatts"
}
