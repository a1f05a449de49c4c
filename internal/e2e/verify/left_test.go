package verify

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"tailrace/internal/cutover"
	"tailrace/internal/e2e"
)

// expectLeft checks all that a cut-over would not carry over, in any order.
func expectLeft(t *testing.T, f *e2e.Flow, want ...string) {
	t.Helper()
	out := f.Start("cutover", "--json").Expect(0)
	var outcome cutover.Outcome
	if err := json.NewDecoder(strings.NewReader(out[max(0, strings.Index(out, "{\n")):])).Decode(&outcome); err != nil {
		t.Fatalf("%v in:\n%s", err, out)
	}
	got := slices.Sorted(slices.Values(outcome.Plan.Left))
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Fatalf("the cut-over leaves\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestCutoverNamesTheDataThatStaysInPostgres(t *testing.T) {
	t.Parallel()
	source := postgresOnly(t)
	source.exec(`CREATE TABLE files (id int PRIMARY KEY, body oid, secret text, owner text, email text, token varchar(64), code text);
		INSERT INTO files VALUES (1, lo_from_bytea(0, 'a'), 's'), (2, lo_from_bytea(0, 'b'), 's');
		CREATE UNLOGGED TABLE carts (id int PRIMARY KEY);
		CREATE TABLE logs (id int) PARTITION BY LIST (id); CREATE TABLE logs_1 PARTITION OF logs FOR VALUES IN (1);
		CREATE SCHEMA reports; CREATE MATERIALIZED VIEW reports.totals AS SELECT count(*) FROM files;
		CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing; CREATE FOREIGN TABLE reports.rates (n int) SERVER nowhere;
		CREATE EXTENSION citext; CREATE TABLE jobs (id int PRIMARY KEY); ALTER EXTENSION citext ADD TABLE jobs;
		CREATE TEMPORARY TABLE scratch (id int)`)
	f := e2e.NewFlow(t, source.url, sqlite(t).url, "source.exclude [logs]", "source.exclude_columns [files.secret]",
		"transform.mask {files.owner: redact, files.email: hash, files.token: hash}", "destination.drift ignore",
		"transform.extra_columns x=cdc_string_transform(fields='code';ops='upper')")
	f.CatchUp()
	source.exec("ALTER TABLE files ADD size int; CREATE TABLE late (id int PRIMARY KEY)")
	f.CatchUp()
	expectLeft(t, f, "2 large objects",
		"table public.carts, which is unlogged",
		"table public.logs, which the flow does not select",
		"table public.late, which the flow has not taken up",
		"table public.jobs, which belongs to extension citext",
		"materialized view reports.totals", "foreign table reports.rates",
		"column secret of public.files, which source.exclude_columns leaves out",
		"the values of column owner of public.files, which a transform replaces",
		"the values of column email of public.files, which a transform replaces",
		"the values of column token of public.files, which a transform replaces",
		"the values of column code of public.files, which a transform replaces",
		"column size of public.files, which the mirror lacks")
}

func TestCutoverPutsNoRuleOnAMaskedColumnThatKeepsItsType(t *testing.T) {
	t.Parallel()
	source, db := postgres(t)
	source.exec(`CREATE TABLE users (id int PRIMARY KEY, email varchar(64) CHECK (email LIKE '%@%'), nick text UNIQUE, age int NOT NULL);
		INSERT INTO users VALUES (1, 'a@x', 'a', 1), (2, 'b@x', 'b', 2)`)
	f := e2e.NewFlow(t, source.url, postgresOnly(t).url, "transform.mask {users.email: hash, users.nick: redact, users.age: 'null'}")
	f.CatchUp()
	cutOverRunning(f, db)
}

func TestCutoverNamesTheDataThatStaysInMySQL(t *testing.T) {
	t.Parallel()
	source, mirror := mysql(t), sqlite(t)
	source.exec(`CREATE TABLE old (id int PRIMARY KEY) ENGINE MyISAM; CREATE TABLE hot (id int PRIMARY KEY) ENGINE MEMORY;
		CREATE TABLE logs (id int PRIMARY KEY); INSERT INTO old VALUES (1); INSERT INTO hot VALUES (2)`)
	f := e2e.NewFlow(t, source.url, mirror.url, "source.exclude [logs]", "transform.script return event.row.id > 0")
	f.CatchUp()
	mirror.expect(t, "SELECT old.id, hot.id FROM old, hot", "1|2")
	want := []string{
		"table logs, which the flow does not select", "the rows that the flow's script skips, and the values that it replaces",
		"accounts and their grants, and any table, trigger, routine or event that this user may not see",
	}
	if strings.Contains(source.query("SELECT version()")[0], "MariaDB") {
		source.exec("CREATE SEQUENCE tickets")
		want = append(want, "sequence tickets")
	}
	expectLeft(t, f, want...)
}
