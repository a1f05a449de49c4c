package db2

import (
	"regexp"
	"strings"
	"testing"
)

const truncate = `DELETE FROM "APP.ITEMS"`

func TestATruncateIsFoundByCounting(t *testing.T) {
	for name, c := range map[string]struct {
		before, after []int
		want          string
	}{
		"alone":            {nil, nil, ""},
		"after inserts":    {[]int{3, 4}, nil, ""},
		"before a refill":  {nil, []int{3, 4, 5}, "[3 n][4 n][5 n]"},
		"and a key reused": {[]int{3}, []int{1, 4, 5, 6}, "[1 n][4 n][5 n][6 n]"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFlow(t)
			f.catchUp()
			f.insert(c.before...)
			f.Exec(truncate)
			f.insert(c.after...)
			f.requireMirror("ITEMS", c.want)
		})
	}
}

// insert adds rows to ITEMS, and has Capture publish them.
func (f *flow) insert(ids ...int) {
	for _, id := range ids {
		f.begin().insert("ITEMS", item(id, "n")).end()
	}
	f.locked(func() { f.publish(len(f.log)) })
}

func TestARefillDuringTheCountOnlyPutsOffTheCopy(t *testing.T) {
	f := newFlow(t)
	f.catchUp()
	f.Exec(truncate)
	f.once("SELECT 1 AS ONE", 1, func() { f.insert(3, 4, 5) })
	f.catchUp()
	f.requireMirror("ITEMS", "[3 n][4 n][5 n]")
}

func TestLoggedChangesAreNoTruncate(t *testing.T) {
	f := newFlow(t)
	f.files = true
	f.catchUp()
	f.begin().write("ITEMS", item(1, "a"), nil).write("ITEMS", item(2, "b"), item(3, "b")).end()
	f.catchUp()
	// These fall between Capture's end and the count.
	f.once("SELECT 1 AS ONE", 1, func() { f.insert(4, 5) })
	f.catchUp()
	f.once("SELECT 1 AS ONE", 1, func() {
		f.begin().write("ITEMS", item(3, "b"), nil).write("ITEMS", item(4, "n"), nil).write("ITEMS", item(5, "n"), nil).end()
	})
	f.catchUp()
	if all := strings.Join(f.records(), "\n"); strings.Count(all, `"r"`) != 2 || strings.Count(all, `"d"`) != 5 {
		t.Fatalf("want the two rows of one copy, and five deletes:\n%s", all)
	}
}

func TestThePruneSetKeepsWhatTheNextCountNeeds(t *testing.T) {
	f := newFlow(t)
	f.subscribe()
	f.catchUp()
	// The next run cannot count, so the rows that it streams are in no tally.
	f.locked(func() { f.denied = regexp.MustCompile("SELECT 1 AS ONE") })
	f.insert(3)
	f.requireMirror("ITEMS", "[1 a][2 b][3 n]")
	if kept := `"ASNCDC.CDC_APP_ITEMS" WHERE IBMSNAP_COMMITSEQ > (SELECT SYNCHPOINT FROM "ASNCDC.IBMSNAP_PRUNE_SET")`; f.count(kept) != 1 {
		t.Error("Capture may prune an insert that no count has taken in")
	}
}
