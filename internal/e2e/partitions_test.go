package e2e

import (
	"testing"

	"tailrace/internal/testenv/pgtest"
)

func partitioned(t *testing.T) (source, mirror *pgtest.DB) {
	t.Parallel()
	if pgtest.Shared(t).Version < 11 {
		t.Skip("a partitioned table has a primary key only from PostgreSQL 11")
	}
	source = pgtest.Database(t, pgtest.Shared(t))
	source.Exec(`CREATE TABLE visits (id int PRIMARY KEY) PARTITION BY LIST (id);
		CREATE TABLE visits_1 PARTITION OF visits FOR VALUES IN (1); INSERT INTO visits VALUES (1)`)
	return source, pgtest.Database(t, pgtest.ForMirrors(t))
}

func TestPartitionsComeAndGoWhileTheFlowIsStopped(t *testing.T) {
	source, mirror := partitioned(t)
	f := NewFlow(t, source.URL, mirror.URL)
	f.CatchUp()
	source.Script(`CREATE TABLE visits_2 PARTITION OF visits FOR VALUES IN (2);
		CREATE TABLE visits_3 PARTITION OF visits FOR VALUES IN (3);
		CREATE TABLE visits_4 (id int PRIMARY KEY);
		ALTER TABLE visits ATTACH PARTITION visits_4 FOR VALUES IN (4);
		INSERT INTO visits VALUES (2), (3), (4);
		ALTER TABLE visits DETACH PARTITION visits_2;
		DROP TABLE visits_3;
		ALTER TABLE visits DETACH PARTITION visits_4;`)
	f.CatchUp()
	RequireMirror(t, source, mirror)
}

// Tables are copied in order of name, and those on either side of visits wait for a lock.
func TestPartitionIsAttachedOnlyWhileItsTableIsCopied(t *testing.T) {
	source, mirror := partitioned(t)
	source.Exec(`CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1); CREATE TABLE z (id int PRIMARY KEY); INSERT INTO z VALUES (2);
		CREATE TABLE visits_2 (id int PRIMARY KEY); INSERT INTO visits_2 VALUES (2)`)
	source.Exec(`SELECT pg_advisory_lock(1), pg_advisory_lock(2)`)
	const gate = "'pg_advisory_xact_lock_shared(id) IS NOT NULL'"
	f := NewFlow(t, source.URL, mirror.URL, "source.exclude [visits_2]", "snapshot.workers 1", "snapshot.where {a: "+gate+", z: "+gate+"}")
	copying := f.StartCatchingUp()
	for i, change := range []string{"ATTACH PARTITION visits_2 FOR VALUES IN (2)", "DETACH PARTITION visits_2"} {
		copying.Until("a copy waits", func() bool {
			return len(source.Strings(`SELECT 1 FROM pg_locks l JOIN pg_database d ON d.oid = l.database
				WHERE locktype = 'advisory' AND NOT granted AND datname = current_database() AND objid::int = $1`, i+1)) > 0
		})
		source.Exec("ALTER TABLE visits " + change)
		source.Exec("SELECT pg_advisory_unlock($1)", i+1)
	}
	copying.Expect(0)
	if got := mirror.Strings("SELECT id FROM visits"); len(got) != 1 || got[0] != "1" {
		t.Fatalf("the mirror has the visits %v", got)
	}
}
