package mongodb

import (
	"slices"
	"testing"

	"tailrace/internal/change"
	. "tailrace/internal/destination/destinationtest" //nolint:revive // the events read as a script
	"tailrace/internal/fault"
	"tailrace/internal/mongo"
	"tailrace/internal/testenv/mongotest"
)

func TestAStartDescribesItsCollectionsTogether(t *testing.T) {
	tr := newTrial(t, Config{})
	var tables []*change.Table
	for _, name := range []string{"a", "other", "lost", "dropped"} {
		tables = append(tables, Table(name, Int("id")))
		tr.commit(Insert(tables[len(tables)-1], "1"))
	}
	tr.db.Run(`{"drop": "lost"}`)
	tr.restart()

	described := tr.mirror.(*mirror).described
	if len(described) != 3 {
		t.Errorf("the start found %v", described)
	}
	tr.wantShape(tables[0], tables[0], false)
	tr.wantShape(tables[2], tables[2], true)

	// It serves once, so a later shape sees what has happened since.
	tr.db.Run(`{"drop": "a"}`)
	tr.wantShape(tables[0], tables[0], true)

	// What the start found does not outlast a drop.
	mongotest.Must(t, tr.mirror.Remove(t.Context(), tables[3], true))
	tr.wantShape(nil, tables[3], false)
	if names, err := tr.db.ListCollectionNames(t.Context(), mongo.D("name", "dropped")); len(names) != 1 || err != nil {
		t.Errorf("the collection was not made again: %v", err)
	}
}

func TestColumnsAreToldApartByMoreThanTheirNames(t *testing.T) {
	column := func(name string, id int) change.Column {
		c := Text(name)
		c.ID = id
		return c
	}
	for name, c := range map[string]struct {
		columns        []change.Column
		keyed, keyless bool
	}{
		"unchanged":         {[]change.Column{column("a", 2), column("b", 3)}, false, false},
		"added":             {[]change.Column{column("c", 4), column("a", 2), column("b", 3)}, false, true},
		"moved":             {[]change.Column{column("b", 3), column("a", 2)}, false, true},
		"dropped and added": {[]change.Column{column("a", 2), column("b", 4)}, true, true},
		"renamed and added": {[]change.Column{column("a", 2), column("old", 3), column("b", 4)}, true, true},
		"swapped":           {[]change.Column{column("b", 2), column("a", 3)}, true, true},
	} {
		before := Table("t", Int("id"), Text("a"), Text("b"))
		after := *before
		after.Columns = slices.Concat(before.Columns[:1], c.columns)
		if got := rewrites(before, &after); got != c.keyed {
			t.Errorf("%s: a reload is %v", name, got)
		}
		before.Key, after.Key = nil, nil
		if got := rewrites(before, &after); got != c.keyless {
			t.Errorf("%s, with no key: a reload is %v", name, got)
		}
	}
}

func TestNewTablesShareAListing(t *testing.T) {
	tr := newTrial(t, Config{})
	wantEmpty := func(table *change.Table, want bool) {
		t.Helper()
		if empty, err := tr.mirror.BeginCopy(t.Context(), table, true); empty != want || err != nil {
			t.Fatalf("%s is empty: %v, %v", table.Name, empty, err)
		}
	}
	add := func(name string) *change.Table {
		table := Table(name, Int("id"))
		tr.wantShape(nil, table, false)
		return table
	}
	tr.db.Insert("there", mongo.D("_id", 1))
	var first *change.Table
	tr.wantCommands(map[string]int64{"listCollections": 1, "create": 3, "find": 0}, func() {
		for _, name := range []string{"c", "b", "a"} {
			first = add(name)
			wantEmpty(first, true)
		}
	})
	wantEmpty(add("there"), false)
	written := add("written")
	mongotest.Must(t, tr.mirror.Write(t.Context(), Batch(1, Insert(written, "1"))))
	wantEmpty(written, false)

	// A collection made since the listing is still checked.
	tr.db.Run(`{"create":"capped","capped":true,"size":4096}`)
	if _, err := tr.mirror.Shape(t.Context(), nil, Table("capped", Int("id"))); fault.ClassOf(err) != fault.NeedsPerson {
		t.Errorf("got %v", err)
	}

	// Nothing of this outlasts a commit.
	tr.Save(nil)
	mongotest.Must(t, tr.chunk(nil, Read(first, "1")))
	wantEmpty(first, false)
	tr.db.Insert("later", mongo.D("_id", 1))
	wantEmpty(add("later"), false)
}
