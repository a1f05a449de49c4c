package operations

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"tailrace/internal/e2e"
	"tailrace/internal/testenv/pgtest"
)

func glob(t *testing.T, parts ...string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(parts...))
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ids lists the ids in the change files, in order.
func ids(t *testing.T, f *e2e.Flow, db *pgtest.DB) (all string) {
	for _, r := range e2e.ReadChanges(t, filepath.Join(f.Dir, "out"))[e2e.CDCKey(db, "items")] {
		all += string(r.Row["id"])
	}
	return all
}

func TestCheckpointDeletedOrCorrupt(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(t *testing.T, f *e2e.Flow, own string){
		"deleted": func(*testing.T, *e2e.Flow, string) {},
		"corrupt": func(t *testing.T, f *e2e.Flow, own string) {
			must(t, filepath.WalkDir(own, func(path string, entry os.DirEntry, err error) error {
				if err == nil && !entry.IsDir() {
					err = os.WriteFile(path, []byte("\x00\x00torn"), 0o600)
				}
				return err
			}))
			f.StartCatchingUp().Expect(3, own, "The newest backup is "+f.Name+"_")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, _ := shop(t)
			f := e2e.NewFlow(t, source.URL, "file:out")
			f.CatchUp()
			saved := strings.TrimSpace(f.Start("offset backup").Expect(0))
			if !regexp.MustCompile(`/` + f.Name + `_\d{14}\.zip$`).MatchString(saved) {
				t.Fatalf("the backup is %s", saved)
			}
			source.Exec(`INSERT INTO items VALUES (3)`)
			own := filepath.Join(f.Dir, "out", ".tailrace-"+f.Name)
			harm(t, f, own)
			must(t, os.RemoveAll(own))
			f.StartCatchingUp().Expect(3, "The newest backup is "+filepath.Base(saved), "offset restore")
			f.Start("offset restore").Expect(0, "will be delivered again")
			f.CatchUp()
			if got := ids(t, f, source); got != "123" {
				t.Fatalf("the files hold %s", got)
			}
		})
	}
}

func TestMirrorLosesItsCheckpoint(t *testing.T) {
	t.Parallel()
	source, mirror := shop(t)
	f := e2e.NewFlow(t, source.URL, mirror.URL)
	f.CatchUp()
	saved := strings.TrimSpace(f.Start("offset backup").Expect(0))
	mirror.Exec(`UPDATE _tailrace.checkpoints SET value = '[]' WHERE key = 'stream'`)
	source.Exec(`DELETE FROM items WHERE id = 1`)
	f.StartCatchingUp().Expect(3, "damaged", filepath.Base(saved))
	f.Start("offset restore", saved).Expect(0, "copied again")
	f.CatchUp()
	e2e.RequireMirror(t, source, mirror)

	f.Start("offset restore", filepath.Base(saved)).Expect(3, "the source no longer has the position")
	write(t, saved, "not an archive")
	f.Start("offset restore", saved).Expect(2, "not a whole backup")
}

func TestStorageThatIsAwayLosesNothing(t *testing.T) {
	t.Parallel()
	source, _ := shop(t)
	f := e2e.NewFlow(t, source.URL, "file:out")
	f.CatchUp()
	source.Exec(`INSERT INTO items VALUES (3)`)
	// An unmounted volume looks like an empty folder.
	out := filepath.Join(f.Dir, "out")
	must(t, os.Rename(out, out+".away"))
	f.StartCatchingUp().Expect(3, "no checkpoint", "has no backup")
	must(t, os.RemoveAll(out))
	must(t, os.Rename(out+".away", out))
	f.CatchUp()
	if got := ids(t, f, source); got != "123" {
		t.Fatalf("the files hold %s", got)
	}
}

func TestSkippingAChangeThatCannotBeApplied(t *testing.T) {
	t.Parallel()
	source, mirror := shop(t)
	mirror.Exec(`CREATE TABLE items (id int PRIMARY KEY, name text, size int CHECK (size > 0))`)
	f := e2e.NewFlow(t, source.URL, mirror.URL)
	f.Start("offset set", "0/1").Expect(2, "no position yet")
	f.CatchUp()
	running := f.Start("run")
	running.UntilStreaming(source)
	f.Start("offset set", source.Strings(`SELECT pg_current_wal_flush_lsn()`)[0]).Expect(3, "running")
	source.Exec(`INSERT INTO items VALUES (3, 'bad', -1)`)
	past := source.Strings(`SELECT pg_current_wal_flush_lsn()`)[0]
	source.Exec(`INSERT INTO items VALUES (4, 'good', 1)`)
	running.Expect(3, "items_size_check")

	f.Start("offset set").Expect(2, "POSITION")
	f.Start("offset set", "yesterday").Expect(2, "LSN")
	f.Start("offset set", "FF/0").Expect(2, "past")
	f.Start("offset set", "0/1").Expect(3, "no longer has")
	if backups := glob(t, f.Dir, ".tailrace", f.Name, "backups", "*"); backups != nil {
		t.Fatalf("a refused move made %v", backups)
	}
	f.Start("offset set", past).Expect(0, "will never be applied", "The checkpoint that it had is in")
	f.Start("offset show").Expect(0, past)
	f.CatchUp()
	if got := mirror.Strings(`SELECT id FROM items ORDER BY 1`); !slices.Equal(got, []string{"1", "2", "4"}) {
		t.Fatalf("the mirror has %v", got)
	}
}

func TestPeriodicBackupsAreKeptForATime(t *testing.T) {
	t.Parallel()
	source, _ := shop(t)
	settings := []string{"backup.url file:saved", "backup.keep 1h", "backup.timestamp_format yyyy/MM", "backup.every 200ms"}
	f := e2e.NewFlow(t, source.URL, "file:out", settings...)
	f.CatchUp()
	old := strings.TrimSpace(f.Start("offset backup").Expect(0))
	foreign := filepath.Join(f.Dir, "saved", f.Name+"_notes.zip")
	write(t, foreign, "someone else's")
	for _, path := range []string{old, foreign} {
		must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-2*time.Hour)))
	}
	running := f.Start("run")
	running.Until("there are new backups, and no old one", func() bool {
		info, err := os.Stat(old)
		return len(glob(t, f.Dir, "saved", f.Name+"_2*.zip")) >= 2 && (err != nil || time.Since(info.ModTime()) < time.Hour)
	})
	running.Stop()
	if _, err := os.Stat(foreign); err != nil {
		t.Fatalf("a file that is no backup was deleted: %v", err)
	}
}

func TestPeriodicBackupsGoByTheNewest(t *testing.T) {
	t.Parallel()
	source, _ := shop(t)
	f := e2e.NewFlow(t, source.URL, "file:out", "backup.url file:saved", "backup.every 1h")
	run := func(want int) {
		t.Helper()
		f.CatchUp()
		if saved := glob(t, f.Dir, "saved", "*.zip"); len(saved) != want {
			t.Fatalf("want %d backups, got %q", want, saved)
		}
	}
	run(1)
	run(1)
	old := glob(t, f.Dir, "saved", "*.zip")[0]
	must(t, os.Chtimes(old, time.Time{}, time.Now().Add(-2*time.Hour)))
	run(2)
	run(2)
}

func TestAutoStop(t *testing.T) {
	t.Parallel()
	for setting, reason := range map[string]string{"stop.idle 300ms": "stop.idle", "stop.empty_polls 1": "stop.empty_polls"} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			source, mirror := shop(t)
			// The copy takes far longer than the flow may idle.
			source.Exec(`INSERT INTO items SELECT generate_series(3, 300)`)
			e2e.NewFlow(t, source.URL, mirror.URL, setting, "snapshot.rows_per_second 100").Start("run").Expect(0, reason)
			e2e.RequireMirror(t, source, mirror)
		})
	}
	t.Run("stop.after", func(t *testing.T) {
		t.Parallel()
		source, _ := shop(t)
		e2e.NewFlow(t, source.URL, "file:out", "stop.after 1s", "source.heartbeat.interval 50ms", `source.heartbeat.query "UPDATE items SET size = 1"`).
			Start("run").Expect(0, "stop.after")
	})
}

func TestCheckReportsEverythingAtOnce(t *testing.T) {
	t.Parallel()
	source, mirror := shop(t)
	f := e2e.NewFlow(t, source.URL, mirror.URL)
	f.CatchUp()
	source.Script(`SELECT pg_create_logical_replication_slot('left_behind', 'pgoutput'); CREATE TABLE keyless (n int);
		SELECT pg_drop_replication_slot('` + f.Slot() + `')`)
	f.Start("check").Expect(3, "critical: public.keyless has no primary key", "was dropped", "pg_drop_replication_slot('left_behind')")
	e2e.NewFlow(t, source.URL, source.URL, "source.tables [items]").Start("check").Expect(3, "the same database")

	source.Exec(`ALTER TABLE items ADD updated_at timestamptz`)
	e2e.NewFlow(t, source.URL, "file:out", "source.tables [items]", "source.strategy timestamp").
		Start("check").Expect(0, `major: the column updated_at of public.items has no index`, "CREATE INDEX CONCURRENTLY")
}

func TestTheNewestBackupIsKnownAfterACopy(t *testing.T) {
	t.Parallel()
	source, _ := shop(t)
	f := e2e.NewFlow(t, source.URL, "file:out")
	f.CatchUp()
	old := strings.TrimSpace(f.Start("offset backup").Expect(0))
	source.Exec(`INSERT INTO items VALUES (3, 'three')`)
	f.CatchUp()
	f.Start("offset backup").Expect(0)
	// A copy to another machine gives files the times of the copying.
	must(t, os.Chtimes(old, time.Time{}, time.Now().Add(time.Minute)))
	f.Start("offset restore").Expect(0, "unchanged")
}
