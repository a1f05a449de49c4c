package verify

import (
	"strings"
	"testing"

	"tailrace/internal/e2e"
	"tailrace/internal/testenv/pgtest"
)

// withUnvalidated returns a source whose column t.v holds NULLs under a NOT NULL.
func withUnvalidated(t *testing.T) (database, *pgtest.DB) {
	t.Parallel()
	if pgtest.Shared(t).Version < 18 {
		t.Skip("NOT NULL ... NOT VALID needs PostgreSQL 18")
	}
	source, db := postgres(t)
	source.exec(`CREATE TABLE t (id int PRIMARY KEY, v int UNIQUE); INSERT INTO t VALUES (1, NULL), (2, NULL), (3, 3);
		ALTER TABLE t ADD CONSTRAINT has_v NOT NULL v NOT VALID`)
	return source, db
}

const rowsOfT = "SELECT id, coalesce(v, -1) FROM t ORDER BY id"

func TestMirrorGetsNotNullOnceItIsValidated(t *testing.T) {
	source, _ := withUnvalidated(t)
	mirror := sqlite(t)
	f := e2e.NewFlow(t, source.url, mirror.url, "destination.not_null true")
	f.CatchUp()
	expectFindings(t, compare(t, f, 0))
	source.exec("UPDATE t SET v = id; ALTER TABLE t VALIDATE CONSTRAINT has_v")
	f.CatchUp()
	mirror.expect(t, rowsOfT, "1|1", "2|2", "3|3")
	mirror.expect(t, `SELECT "notnull" FROM pragma_table_info('t') WHERE name = 'v'`, "1")
}

func TestCutoverKeepsNotNullUnvalidated(t *testing.T) {
	source, db := withUnvalidated(t)
	mirror := postgresOnly(t)
	f := e2e.NewFlow(t, source.url, mirror.url)
	f.CatchUp()
	cutOverRunning(f, db)
	mirror.expect(t, rowsOfT, "1|-1", "2|-1", "3|3")
	if err := mirror.try("INSERT INTO t VALUES (4, NULL)"); err == nil || !strings.Contains(err.Error(), "has_v") {
		t.Fatalf("a new NULL gets %v", err)
	}
}

func TestEnvelopeKeepsNullsUntilNotNullIsValidated(t *testing.T) {
	source, _ := withUnvalidated(t)
	f := e2e.NewFlow(t, source.url, "stdout:", "destination.envelope debezium", "destination.debezium.schemas values")
	f.StartCatchingUp().Expect(0, `"after":{"id":1,"v":null}`, `"optional":true,"field":"v"`)
	// The new column has the stream consult the catalog, which is past the validation by then.
	source.exec("ALTER TABLE t REPLICA IDENTITY FULL, ADD w int; UPDATE t SET v = id; ALTER TABLE t VALIDATE CONSTRAINT has_v")
	f.StartCatchingUp().Expect(0, `"before":{"id":1,"v":null,"w":null}`)
	source.exec("INSERT INTO t VALUES (4, 4)")
	f.StartCatchingUp().Expect(0, `"after":{"id":4,"v":4,"w":null}`, `"optional":false,"field":"v"`)
}

func TestIndexThatMayHoldNullsIsNoKey(t *testing.T) {
	source, _ := withUnvalidated(t)
	mirror := sqlite(t)
	f := e2e.NewFlow(t, source.url, mirror.url)
	f.CatchUp()
	if err := source.try("ALTER TABLE t REPLICA IDENTITY USING INDEX t_v_key"); err != nil {
		t.Skipf("this server refuses such an identity itself: %v", err)
	}
	// The log names these two rows alike.
	source.exec("DELETE FROM t WHERE id = 1")
	f.StartCatchingUp().Expect(3, "may hold NULL", "SET NOT NULL")
	source.exec("UPDATE t SET v = 2 WHERE id = 2; ALTER TABLE t ALTER v SET NOT NULL")
	f.CatchUp()
	mirror.expect(t, rowsOfT, "2|2", "3|3")
}

func TestANewColumnKeepsItsNullsUntilItIsMadeNotNull(t *testing.T) {
	t.Parallel()
	source := postgresOnly(t)
	source.exec("CREATE TABLE t (id int PRIMARY KEY)")
	f := e2e.NewFlow(t, source.url, "stdout:", "destination.envelope debezium", "destination.debezium.schemas values")
	f.CatchUp()
	source.exec("ALTER TABLE t ADD v int")
	source.exec("INSERT INTO t VALUES (1)")
	source.exec("UPDATE t SET v = 7; ALTER TABLE t ALTER v SET NOT NULL")
	f.StartCatchingUp().Expect(0, `"after":{"id":1,"v":null}`)
	source.exec("ALTER TABLE t ADD w int; INSERT INTO t VALUES (2, 7); UPDATE t SET w = 8; ALTER TABLE t ALTER w SET NOT NULL")
	f.StartCatchingUp().Expect(0, `"after":{"id":2,"v":7,"w":null}`, `"optional":false,"field":"v"`)
	source.exec("ALTER TABLE t ADD x int DEFAULT 0; INSERT INTO t VALUES (3, 7, 8, NULL)")
	source.exec("UPDATE t SET x = 9; ALTER TABLE t ALTER x SET NOT NULL")
	f.StartCatchingUp().Expect(0, `"after":{"id":3,"v":7,"w":8,"x":null}`)
}
