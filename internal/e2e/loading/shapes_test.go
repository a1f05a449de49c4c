package loading

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tailrace/internal/e2e"
)

func TestShardedCapture(t *testing.T) {
	t.Parallel()
	eachRelay(t, func(t *testing.T, r *relay) {
		as := func(shard, pins string) {
			r.capture.Configure(r.source.URL, r.via, "source.shard "+shard, "source.shard_tables "+pins)
		}
		both := func(pins string, do func()) {
			for _, shard := range []string{"1/2", "2/2"} {
				as(shard, pins)
				do()
			}
		}
		const before, after = "{a: 1, b: 2, c: 2, d: 1}", "{c: 1, b: 2}"
		capture := func() { r.capture.CatchUp() }
		if r.own != nil {
			r.own = []string{"source.load.flows [" + r.capture.Name + "-shard*]"}
			r.configure()
		}
		for _, sql := range []string{shop, "UPDATE a SET note = 'y'; DELETE FROM b; ALTER TABLE a RENAME TO c"} {
			r.source.Script(sql)
			both(before, capture)
			r.requireLoaded()
		}

		// The changes of a table that moves are in two flows, whose order is not known.
		both(before, func() { r.capture.Start("drop", "--yes").Expect(0) })
		both(after, capture)
		r.load.StartCatchingUp().Expect(3, "have changes of public.c", "shards have changed")
		e2e.RequireMirror(t, r.source, r.mirror)
		both(after, func() { r.capture.Start("drop", "--yes").Expect(0) })
	})
}

func TestAttachedPartitionIsNoDrop(t *testing.T) {
	t.Parallel()
	r := newRelay(t, "")
	r.change(shop + "; CREATE TABLE whole (id int PRIMARY KEY, note text) PARTITION BY RANGE (id)")
	r.requireLoaded()
	r.change("ALTER TABLE whole ATTACH PARTITION a FOR VALUES FROM (0) TO (100)")
	r.requireLoaded()
}

// A load flow into files writes each change once, and what it writes can be loaded in turn.
func TestLoadIntoFiles(t *testing.T) {
	t.Parallel()
	eachRelay(t, func(t *testing.T, r *relay) {
		dir := filepath.Join(t.TempDir(), "again")
		middle := r.loader("file:" + dir)
		r.load = e2e.NewFlow(t, "file:"+dir, r.mirror.URL)
		for _, sql := range []string{
			shop + "; CREATE TABLE bag (n int); ALTER TABLE bag REPLICA IDENTITY FULL; INSERT INTO bag VALUES (1), (1)",
			"UPDATE a SET id = -id WHERE id < 4; TRUNCATE b; INSERT INTO bag VALUES (1); ALTER TABLE a ADD n int; ALTER TABLE b RENAME TO c; INSERT INTO c VALUES (5)",
		} {
			r.change(sql)
			middle.CatchUp()
			middle.CatchUp()
			r.requireLoaded()
		}
		if records := e2e.ReadChanges(t, dir)[e2e.CDCKey(r.source, "bag")]; len(records) != 3 {
			t.Errorf("three rows came as %v", records)
		}
	})
}

// A commit's list cannot name a file outside the folder, to be read or deleted.
func TestNamesStayInTheFolder(t *testing.T) {
	t.Parallel()
	r := newRelay(t, "")
	r.change(shop)
	r.configure("source.load.delete true")
	dir, file := strings.TrimPrefix(r.via, "file:"), r.files("*-a_cdc*")[0]
	outside := filepath.Join(dir, "..", filepath.Base(file))
	must(t, os.Rename(file, outside))
	commits, _ := filepath.Glob(filepath.Join(dir, ".tailrace-*", "commits", "*.commit.json"))
	for _, path := range commits {
		text, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(text), filepath.Base(file), "../"+filepath.Base(file))), 0o600))
	}
	r.load.StartCatchingUp().Expect(3, "commit.json is damaged")
	_, err := os.Stat(outside)
	must(t, err)
}

func TestSoftDeleteInAnEnvelopeInventsNoValue(t *testing.T) {
	t.Parallel()
	r := newRelay(t, "", "destination.envelope debezium", "transform.extra_columns gone=cdc_boolean_soft_delete")
	r.change("CREATE TABLE o (id int PRIMARY KEY, qty int NOT NULL); ALTER TABLE o REPLICA IDENTITY FULL; INSERT INTO o VALUES (1, 3), (2, 4)")
	r.change("DELETE FROM o WHERE id = 1")
	const foreseen = "major: the log of a delete from public.o lacks qty"
	if said := r.capture.Start("check").Expect(0); strings.Contains(said, foreseen) {
		t.Errorf("check finds fault with a table that logs whole rows:\n%s", said)
	}
	r.source.Script("ALTER TABLE o REPLICA IDENTITY DEFAULT; DELETE FROM o")
	r.capture.Start("check").Expect(0, foreseen, `ALTER TABLE "public"."o" REPLICA IDENTITY FULL;`)
	r.capture.StartCatchingUp().Expect(3, "id=2", "the column qty", "REPLICA IDENTITY FULL")
	r.load.CatchUp()
	if got := strings.Join(r.mirror.Strings("SELECT o::text FROM o ORDER BY id"), ""); got != "(1,3,t)(2,4,)" {
		t.Errorf("the mirror has %s", got)
	}
}
