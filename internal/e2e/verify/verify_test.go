package verify

import (
	"fmt"
	"strings"
	"testing"

	"tailrace/internal/e2e"
	"tailrace/internal/testenv"
)

var postgresMirrors = map[string]func(*testing.T) database{"postgres": postgresOnly, "sqlite": sqlite}

func eachMirror(t *testing.T, mirrors map[string]func(*testing.T) database, test func(t *testing.T, mirror database)) {
	t.Parallel()
	for name, open := range mirrors {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t))
		})
	}
}

const assorted = `
	CREATE TYPE mood AS ENUM ('sad', 'glad');
	CREATE TABLE kinds (id int PRIMARY KEY, b bool, n numeric, f float8, r real, s text, c char(4), raw bytea, d date, tz timetz,
		at timestamptz, span interval, u uuid, j json, jb jsonb, list int[], m mood, net inet, cash money);
	INSERT INTO kinds SELECT g, g % 2 = 0, g / 8.0, g / 7.0, g / 7.0, 'é' || g, 'ab', int4send(g), date '2026-01-01' + g, '09:30:00+05:45',
		timestamptz '2026-01-01Z' + g * interval '1.25 s', g * interval '1 day 1 s', md5(g::text)::uuid, '{"b": 1,  "a": 2.50}', '{"a": [1]}',
		ARRAY[g, NULL], 'glad', '10.0.0.1', g FROM generate_series(1, 300) g;
	INSERT INTO kinds (id) VALUES (0);
	INSERT INTO kinds (id, n, f, r, s, raw, d, tz, at) VALUES (-1, 'NaN', 'NaN', '-0', '', '', 'infinity', '24:00:00-03', '0044-03-15 12:00:00Z BC'),
		(-2, 1e-30, '-Infinity', 1e38, E'a\nb', '\x00', '-infinity', '00:00:00+00', 'infinity');
	CREATE TABLE pairs (name text, at timestamptz, yes bool, cost numeric, v int, PRIMARY KEY (name, at, yes, cost));
	INSERT INTO pairs VALUES ('a', '2026-01-01Z', true, 1.50, 1), ('A', '2026-01-01Z', true, 1.50, 2), ('', '2026-01-01Z', false, 0, 3);
	CREATE TABLE bag (x int, y text);
	ALTER TABLE bag REPLICA IDENTITY FULL;
	INSERT INTO bag VALUES (1, 'a'), (1, 'a'), (1, 'a'), (2, NULL), (3, '')`

func TestNamesAndRepairsWhatDiffers(t *testing.T) {
	eachMirror(t, postgresMirrors, func(t *testing.T, mirror database) {
		source := postgresOnly(t)
		source.exec(assorted)
		f := e2e.NewFlow(t, source.url, mirror.url)
		f.Start("verify").Expect(3, "run it first")
		f.CatchUp()
		f.Start("verify").Expect(0, "303", "matches")

		mirror.exec(`DELETE FROM kinds WHERE id = 7; INSERT INTO kinds (id) VALUES (1000);
			UPDATE kinds SET s = NULL WHERE id = -1; UPDATE kinds SET n = '1.0', f = f + 1e-15 WHERE id = 8;
			UPDATE kinds SET j = '{"b": 1, "a": 2.50}' WHERE id = 9;
			UPDATE pairs SET v = 9 WHERE name = 'A'; UPDATE pairs SET name = 'z' WHERE name = '';
			DELETE FROM bag WHERE x = 1; INSERT INTO bag VALUES (1, 'a'), (2, NULL)`)
		expectFindings(t, compare(t, f, 3),
			"kinds missing 7", "kinds extra 1000", "kinds differing -1 in s", "kinds differing 8 in n,f", "kinds differing 9 in j",
			"pairs differing A,2026-01-01 00:00:00+00,t,1.50 in v", "pairs missing ,2026-01-01 00:00:00+00,f,0", "pairs extra z,2026-01-01 00:00:00+00,f,0",
			"bag missing 1,a x2", "bag extra 2,NULL")
		f.Start("verify", "--repair").Expect(0, "differing id=8 in n, f", "Copied 5 rows of public.kinds", "Copied all of public.bag", "Repaired")
		mirror.expect(t, "SELECT count(*), sum(id) FROM kinds", "303|45147")
		mirror.expect(t, "SELECT count(*) FROM bag", "5")
	})
}

// Tables are swept together, and one's missing row must not cancel another's extra one.
func TestTellsApartTablesWithTheSameRows(t *testing.T) {
	eachMirror(t, postgresMirrors, func(t *testing.T, mirror database) {
		source := postgresOnly(t)
		for n := range 12 {
			source.exec(fmt.Sprintf("CREATE TABLE t%d (id int PRIMARY KEY, v int); INSERT INTO t%[1]d VALUES (1, 1), (2, 2)", n))
		}
		source.exec("DELETE FROM t1 WHERE id = 2")
		f := e2e.NewFlow(t, source.url, mirror.url)
		f.CatchUp()
		mirror.exec("DELETE FROM t0 WHERE id = 2; INSERT INTO t1 VALUES (2, 2); UPDATE t9 SET v = 0 WHERE id = 1")
		expectFindings(t, compare(t, f, 3), "t0 missing 2", "t1 extra 2", "t9 differing 1 in v")
	})
}

func TestCountsAllAndReloadsForManyRows(t *testing.T) {
	t.Parallel()
	source, mirror := postgresOnly(t), postgresOnly(t)
	// These are more suspects than are checked at a time.
	source.exec("CREATE TABLE t AS SELECT g AS id, g AS v FROM generate_series(1, 90000) g; ALTER TABLE t ADD PRIMARY KEY (id)")
	f := e2e.NewFlow(t, source.url, mirror.url)
	f.CatchUp()
	mirror.exec("DELETE FROM t WHERE id > 5000; UPDATE t SET v = 0 WHERE id <= 30")
	f.Start("verify", "--repair").Expect(0, "85,000 missing, 30 differing", "and 85,010 more", "Copied all of public.t", "Repaired")
	mirror.expect(t, "SELECT count(*) FROM t WHERE id = v", "90000")
}

// underLoad has one value changed in the mirror of a table t (id, v, note), which verify has to find, and
// nothing else. Meanwhile rows change, change back, come and go, and the flow is killed.
func underLoad(t *testing.T, source, mirror database, fill string) {
	rows, runs := 20_000, 3
	// SQLite would only repeat what PostgreSQL shows at that size.
	if testenv.Long() && !strings.HasPrefix(mirror.url, "sqlite:") {
		rows, runs = 5_000_000, 20
	}
	source.exec(fmt.Sprintf(fill, rows))
	f := e2e.NewFlow(t, source.url, mirror.url)
	f.CatchUp()
	victim := rows/2 | 1
	mirror.exec(fmt.Sprintf("UPDATE t SET note = 'x' WHERE id = %d", victim))
	running := f.Start("run")
	stop := source.hammer(t, func(n int) string {
		comes := "INSERT INTO t VALUES (-1, 0, 'back'); INSERT INTO journal VALUES (0)"
		if n%2 == 1 {
			comes = "DELETE FROM t WHERE id = -1; DELETE FROM journal WHERE n = 0"
		}
		return fmt.Sprintf(`BEGIN; UPDATE t SET v = 1 - v WHERE id = 2; UPDATE t SET v = v + 1 WHERE id IN (4, %d); %s;
			INSERT INTO journal VALUES (%d); DELETE FROM journal WHERE n = %d; COMMIT`, 6+2*(n*7919%(rows/2)), comes, n+1, n-500)
	})
	carries := func() {
		past := source.query("SELECT max(n) FROM journal")[0]
		running.Until("it streams", func() bool { return len(mirror.query("SELECT n FROM journal WHERE n > "+past+" LIMIT 1")) > 0 })
	}
	for run := range runs {
		if run%3 == 1 {
			running.Kill()
			running = f.Start("run")
		}
		carries()
		expectFindings(t, compare(t, f, 3), fmt.Sprintf("t differing %d in note", victim))
	}
	f.Start("verify", "--repair").Expect(0, "Copied 1 row", "Repaired")
	mirror.expect(t, "SELECT count(*) FROM t WHERE note = 'x'", "0")
	stop()
	running.Stop() // which shows that no verify took the flow from it
}

func TestFindsOneValueUnderLoad(t *testing.T) {
	eachMirror(t, postgresMirrors, func(t *testing.T, mirror database) {
		underLoad(t, postgresOnly(t), mirror, `CREATE TABLE t AS SELECT g AS id, 0 AS v, 'n'::text AS note FROM generate_series(1, %d) g;
			ALTER TABLE t ADD PRIMARY KEY (id); CREATE TABLE journal (n int); ALTER TABLE journal REPLICA IDENTITY FULL`)
	})
}

func TestBlamesNothingOnAFlowThatIsStoppedOrBehind(t *testing.T) {
	t.Parallel()
	source, db := postgres(t)
	mirror := postgresOnly(t)
	source.exec("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2); CREATE TABLE u (id int PRIMARY KEY)")
	f := e2e.NewFlow(t, source.url, mirror.url)
	f.CatchUp()
	source.exec("UPDATE t SET v = 5 WHERE id = 1")
	f.Start("verify").Expect(3, "1 unconfirmed", "differing id=1 in v (unconfirmed)", "the flow is stopped")

	mirror.exec("BEGIN; SELECT FROM t WHERE id = 1 FOR UPDATE")
	running := f.Start("run")
	running.UntilStreaming(db)
	f.Start("verify", "--wait", "100ms").Expect(3, "1 unconfirmed", "the flow is behind")
	mirror.exec("COMMIT")
	f.Start("verify").Expect(0)
	running.Stop()

	source.exec("ALTER TABLE t ADD w int DEFAULT 3; CREATE TABLE fresh (id int PRIMARY KEY)")
	mirror.exec("DROP TABLE u")
	expectFindings(t, compare(t, f, 3), "public.fresh: the flow has not taken it up", "public.u: the mirror's table public.u is gone",
		"public.t: the flow has yet to apply a change at the source: column w (integer) was added to public.t")
	f.Start("verify", "--repair").Expect(0, "matches")
}

func TestSaysThatATableIsStillBeingCopied(t *testing.T) {
	t.Parallel()
	source, mirror := postgresOnly(t), postgresOnly(t)
	source.exec("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 5000)")
	f := e2e.NewFlow(t, source.url, mirror.url, "snapshot.rows_per_second 5")
	running := f.Start("run")
	running.Until("it copies", func() bool { return len(mirror.query("SELECT FROM pg_tables WHERE tablename = 't'")) > 0 })
	running.Kill()
	expectFindings(t, compare(t, f, 3), "public.t: it is still being copied")
}

func TestHonoursTheFlowsSettings(t *testing.T) {
	t.Parallel()
	source, mirror := postgresOnly(t), postgresOnly(t)
	source.exec(`CREATE TABLE part (id int PRIMARY KEY, v int); INSERT INTO part SELECT g, g FROM generate_series(1, 10) g;
		CREATE TABLE own (id int PRIMARY KEY, price numeric(6, 2), share real, code varchar(3));
		INSERT INTO own VALUES (1, 1.5, 0.1, 'a'), (2, 2.25, 0.2, 'b')`)
	mirror.exec("CREATE TABLE m_own (mine int DEFAULT 1, code text, share float8, price numeric(12, 4), id bigint PRIMARY KEY)")
	f := e2e.NewFlow(t, source.url, mirror.url, "destination.table m_[table]", "destination.drift ignore", "snapshot.where {public.part: id <= 5}")
	f.CatchUp()
	source.exec("ALTER TABLE own ADD ignored int DEFAULT 4; ALTER TABLE own RENAME code TO tag; UPDATE part SET v = 0 WHERE id IN (8, 9)")
	f.CatchUp()
	expectFindings(t, compare(t, f, 0))

	// A column that rounds is just what a comparison of the values as they were sent would miss.
	mirror.exec("DELETE FROM m_part WHERE id = 2; UPDATE m_part SET v = 1 WHERE id = 9; ALTER TABLE m_own ALTER price TYPE numeric(12, 1)")
	expectFindings(t, compare(t, f, 3), "part missing 2", "part differing 9 in v", "own differing 2 in price")
}

func TestBlamesNoRowThatWasNeverToBeCopied(t *testing.T) {
	t.Parallel()
	source, mirror := postgresOnly(t), postgresOnly(t)
	source.exec("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2)")
	f := e2e.NewFlow(t, source.url, mirror.url, "snapshot.mode never")
	f.CatchUp()
	source.exec("INSERT INTO t VALUES (3, 3)")
	f.CatchUp()
	mirror.exec("UPDATE t SET v = 0")
	f.Start("verify", "--repair").Expect(0, "1 differing, never copied", "Repaired")
	mirror.expect(t, "SELECT * FROM t", "3|3")
	f.Start("cutover").Expect(0, "the rows that public.t had before the flow began")
}

func TestComparesThroughTransforms(t *testing.T) {
	t.Parallel()
	source, mirror := postgresOnly(t), postgresOnly(t)
	source.exec(`CREATE TABLE users (id int PRIMARY KEY, email text, ssn text, status text);
		INSERT INTO users VALUES (1, 'a@x', 's', 'ok'), (2, 'b@x', 's', 'draft'), (3, 'c@x', 's', 'ok'), (4, 'd@x', 's', 'ok');
		CREATE TABLE logins (email text PRIMARY KEY, status text); INSERT INTO logins VALUES ('a@x', 'ok'), ('b@x', 'ok')`)
	f := e2e.NewFlow(t, source.url, mirror.url, "source.exclude_columns [public.users.ssn]",
		"transform.mask {public.users.email: hash, public.logins.email: hash}",
		`transform.extra_columns "op=cdc_op, gone=cdc_boolean_soft_delete(true)"`,
		`transform.script "value = event.get('status').asText() != 'draft';"`)
	f.CatchUp()
	source.exec("DELETE FROM users WHERE id = 3; UPDATE users SET email = 'e@x' WHERE id = 4")
	f.CatchUp()
	mirror.expect(t, "SELECT id FROM users ORDER BY id", "1", "3", "4")
	expectFindings(t, compare(t, f, 0))

	hashed := mirror.query("SELECT min(email) FROM logins")[0]
	mirror.exec(`UPDATE users SET email = 'a@x' WHERE id = 1; UPDATE users SET gone = (id = 4) WHERE id IN (3, 4);
		UPDATE logins SET status = 'x' WHERE email = '` + hashed + "'")
	expectFindings(t, compare(t, f, 3), "users differing 1 in email", "users extra 3", "users missing 4", "logins differing "+hashed+" in status")
	f.Start("verify", "--repair").Expect(0, "Repaired")
}

func TestAScriptMaySpellValuesInItsOwnWay(t *testing.T) {
	t.Parallel()
	source, mirror := postgresOnly(t), postgresOnly(t)
	source.exec(`CREATE TABLE t (id int PRIMARY KEY, said text, span interval, coarse interval(1), days interval day,
			net inet, block cidr, mac macaddr, n numeric, exact timestamp DEFAULT '2026-01-01 00:00:00.777', at timestamp(1));
		INSERT INTO t SELECT n, said FROM unnest(ARRAY['90 minutes', '1.5 days', '14 months 2 weeks', 'P1Y2M3DT4H5M6.75S', '1:2', '3600', '0 s',
			'-1 day 2 hours', '1 mon -1 days +25:00:00.5', '@ 2 Hours 30 mins ago', '250ms', '1.5 years', '1.5 mons', '-00:00:01.25']) WITH ORDINALITY u (said, n)`)
	f := e2e.NewFlow(t, source.url, mirror.url, `transform.script "const r = event.row; r.span = r.coarse = r.days = r.said; r.n = '-0.0'; `+
		`r.net = '2001:DB8:0::1/128'; r.block = '10.0.0.1'; r.mac = '08-00-2B-01-02-03'; event.put('at', event.get('exact'))"`)
	f.CatchUp()
	mirror.expect(t, "SELECT count(*) FROM t WHERE span::text = said::interval::text AND days = said::interval day", "14")
	expectFindings(t, compare(t, f, 0))
	mirror.exec("UPDATE t SET span = '91 minutes' WHERE id = 1")
	expectFindings(t, compare(t, f, 3), "t differing 1 in span")
}

func TestRepairRemovesTheHardDeletesOfAPolledSource(t *testing.T) {
	t.Parallel()
	source, mirror := postgresOnly(t), sqlite(t)
	source.exec("CREATE TABLE t (id int PRIMARY KEY, updated_at timestamptz DEFAULT now()); INSERT INTO t SELECT generate_series(1, 5)")
	f := e2e.NewFlow(t, source.url, mirror.url, "source.strategy timestamp", "source.timestamp.interval 200ms")
	f.CatchUp()
	running := f.Start("run")
	source.exec("DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (6)")
	running.Until("it polls", func() bool { return len(mirror.query("SELECT id FROM t WHERE id = 6")) > 0 })
	f.Start("verify", "--repair").Expect(0, "extra id=3\n", "Repaired")
	mirror.expect(t, "SELECT id FROM t", "1", "2", "4", "5", "6")
	running.Stop()
}

func TestRefusesWhatIsNoMirror(t *testing.T) {
	f := e2e.NewFlow(t, postgresOnly(t).url, "file:out")
	f.Start("verify").Expect(2, "no mirror")
	f.Start("cutover").Expect(2, "no mirror")
}
