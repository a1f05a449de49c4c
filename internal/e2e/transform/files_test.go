package transform_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"tailrace/internal/e2e"
)

func TestExtraColumnsInFiles(t *testing.T) {
	p := newPair(t, "files", `CREATE TABLE lines (code char(5), n int, note varchar(9), PRIMARY KEY (code, n));
		INSERT INTO lines VALUES ('ab', 1, 'kept ')`,
		"transform.key '[schema]-[table]'", "destination.values.timezone '+05:30'",
		extra(`_1=cdc_string_transform(types='char';ops='trim'), id=composite_key(), op=cdc_op, key=cdc_key, seq=cdc_event_seq,
			at=cdc_timestamp(yyyy-MM-dd HH:mm:ss.SSS), is_deleted=cdc_boolean_soft_delete(true), region=us-east, snapshot, txId`))
	p.CatchUp()
	began := time.Now().Truncate(time.Millisecond)
	p.after(`INSERT INTO lines VALUES ('cd', 2, NULL); UPDATE lines SET note = 'new' WHERE n = 2; DELETE FROM lines WHERE n = 1`)
	p.wrote("public-lines", "id op key is_deleted region snapshot note",
		`r "ab-1" "c" "public-lines" false "us-east" true "kept "`,
		`c "cd-2" "c" "public-lines" false "us-east" false null`,
		`u "cd-2" "u" "public-lines" false "us-east" false "new"`,
		`u "ab-1" "u" "public-lines" true "us-east" false`)
	for _, r := range e2e.ReadChanges(t, filepath.Join(p.Dir, "out"))["public-lines"][1:] {
		at, err := time.Parse(`"2006-01-02 15:04:05.000"-07:00`, string(r.Row["at"])+"+05:30")
		if err != nil || at.Before(began) || at.After(time.Now()) || string(r.Row["seq"]) != strconv.FormatUint(r.Seq, 10) || string(r.Row["txId"]) == "null" {
			t.Errorf("record %d has %s (%v)", r.Seq, r.Row, err)
		}
	}
}

func TestAScriptSkipsChangesAndRoutes(t *testing.T) {
	p := newPair(t, "files", `CREATE TABLE orders (id bigint PRIMARY KEY, total numeric, status text);
		INSERT INTO orders VALUES (9007199254740993, 0.10000000000000000001, 'new'), (2, 1, 'draft')`, "transform.script_file shape.js")
	write := func(text string) {
		if err := os.WriteFile(filepath.Join(p.Dir, "shape.js"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const body = `var status = event.get('status').asText();
if (status == 'bad') throw new Error('a bad order');
event.put('status', status.toUpperCase());
value = new com.toolsverse.util.TypedKeyValue(!status.equals('draft'), status == 'odd' ? '../up' : 'abc');`
	write(body)
	p.CatchUp()
	p.source.Exec(`INSERT INTO orders VALUES (3, 1.50, 'odd'), (4, 1, 'bad')`)
	p.StartCatchingUp().Expect(3, "line 2", "a bad order", "id=4")
	write(strings.Replace(body, "'bad'", "'worse'", 1))
	p.CatchUp()
	p.wrote("abc", "id total status", `r 9007199254740993 0.10000000000000000001 "NEW"`, `c 4 1 "BAD"`)
	if changes := e2e.ReadChanges(t, filepath.Join(p.Dir, "out")); len(changes) != 2 {
		t.Errorf("the folder has the keys of %v, want abc and a safe form of ../up", changes)
	}
}

func TestHiddenValuesReachNoFileOrLog(t *testing.T) {
	p := newPair(t, "files", `CREATE TABLE users (id int PRIMARY KEY, email text, pin bigint, card text, ssn text);
		ALTER TABLE users REPLICA IDENTITY FULL;
		INSERT INTO users VALUES (1, 'SECRET@a', 7770007770007, 'SECRET', 'SECRET')`,
		"transform.mask {public.users.email: hash, users.pin: redact, '*.card': null}", "source.exclude_columns [public.users.ssn]")
	said := p.CatchUp()
	p.source.Exec(`INSERT INTO users SELECT 2, email, pin, card, ssn FROM users; DELETE FROM users WHERE id = 1`)
	said += p.CatchUp()
	p.wrote(e2e.CDCKey(p.source, "users"), "id pin card ssn", `r 1 "********" null`, `c 2 "********" null`, `d 1 "********" null`)
	records := e2e.ReadChanges(t, filepath.Join(p.Dir, "out"))[e2e.CDCKey(p.source, "users")]
	if first, second := string(records[0].Row["email"]), string(records[1].Row["email"]); len(first) != 66 || first != second {
		t.Errorf("two runs hash one address as %s and %s", first, second)
	}
	p.source.Exec(`ALTER TABLE users RENAME ssn TO tax_id; UPDATE users SET id = 3`)
	said += p.StartCatchingUp().Expect(3, "public.users.tax_id", "in the clear")
	if all := said + p.everything(); strings.Contains(all, "SECRET") || strings.Contains(all, "7770007770007") {
		t.Errorf("a hidden value is in\n%s", all)
	}
}

func TestMistakesAreRefused(t *testing.T) {
	p := newPair(t, "files", `CREATE SCHEMA sales; CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE sales.t (id int PRIMARY KEY);
		INSERT INTO t VALUES (1)`)
	for setting, words := range map[string]string{
		extra("deleted_at=cdc_boolean_soft_delete(yyy-MM-dd HH:mm:ss.SSS)"): "cdc_timestamp_soft_delete",
		script("var a;\nif ("):            "its line 2",
		"transform.script_file none.js":   "cannot be read",
		"transform.script_file /dev/null": "has no statement",
		script("// to do"):                "has no statement",
		"transform.script_timeout 1s":     "without a script",
		"transform.mask {email: hash}":    "a table and a column",
		"transform.mask {t.a: blur}":      "hash, redact or null",
		"transform.key '[tabel]'":         "[collection]",
	} {
		p.set(setting)
		p.StartCatchingUp().Expect(2, ", line ", words)
	}
	for setting, words := range map[string]string{
		"transform.key '[table]'":          "both public.t and sales.t",
		"transform.mask {t.emial: redact}": "t.emial",
		"source.exclude_columns [t.id]":    "part of the key",
	} {
		p.set(setting)
		p.Start("check").Expect(3, words)
		p.StartCatchingUp().Expect(3, words)
	}
	if changes := e2e.ReadChanges(t, filepath.Join(p.Dir, "out")); len(changes) > 0 {
		t.Errorf("a refused flow wrote %v", changes)
	}
}

// A copy's progress is a key, and lies at the destination while the copy is stopped.
func TestAMaskedKeyIsNotInTheCheckpoint(t *testing.T) {
	p := newPair(t, "files", `CREATE TABLE users (email text PRIMARY KEY, n int);
		INSERT INTO users SELECT 'SECRET' || lpad(g::text, 5, '0'), g FROM generate_series(1, 30000) g`)
	const masked = "transform.mask {users.email: hash}"
	p.set(masked, "snapshot.rows_per_second 300", "destination.roll.rows 100")
	running := p.Start("run")
	key, out := e2e.CDCKey(p.source, "users"), filepath.Join(p.Dir, "out")
	running.Until("a chunk is written", func() bool { return len(e2e.ReadChanges(t, out)[key]) > 0 })
	running.Stop()
	if all := p.everything(); strings.Contains(all, "SECRET") || !strings.Contains(all, "sealed:") {
		t.Fatal("the checkpoint holds a clear key, or none at all")
	}
	p.set(masked)
	p.CatchUp()
	if records := e2e.ReadChanges(t, out)[key]; len(records) != 30000 || len(e2e.Replay(t, records, [][]string{{"email"}})) != 30000 {
		t.Errorf("the copy has %d records, want 30000 different ones", len(records))
	}
}

func TestFilesStartAfreshUnderOtherKeys(t *testing.T) {
	p := newPair(t, "file", `CREATE TABLE tags (name text PRIMARY KEY, note text); INSERT INTO tags VALUES ('a', 'n')`)
	p.CatchUp()
	for _, masks := range []string{"{tags.name: hash}", "{tags.name: hash, tags.note: redact}"} {
		p.set(hashKey, "transform.mask "+masks)
		p.CatchUp()
	}
	p.set()
	p.CatchUp()
	p.wrote(e2e.CDCKey(p.source, "tags"), "name", `r "a"`, "t", `r "`+hashOf("a")+`"`, "t", `r "a"`)
}

func TestCheckForeseesSoftDeletesThatAnEnvelopeCannotHold(t *testing.T) {
	p := newPair(t, "file", `CREATE TABLE bare (id int PRIMARY KEY, hidden text); INSERT INTO bare VALUES (1, 'a');
		CREATE TABLE parts (id int PRIMARY KEY, n int) PARTITION BY RANGE (id); ALTER TABLE parts REPLICA IDENTITY FULL;
		CREATE TABLE low PARTITION OF parts DEFAULT; INSERT INTO parts VALUES (1, 1)`,
		"destination.envelope debezium", extra("gone=cdc_boolean_soft_delete"), "source.exclude_columns [bare.hidden]")
	const remedy = `ALTER TABLE "public"."low" REPLICA IDENTITY FULL;`
	p.Start("check").Expect(0, "public.parts lacks n", remedy)
	p.source.Exec(remedy)
	unlogged, status := "STORED", 0
	if p.source.Strings(`SELECT current_setting('server_version_num')::int >= 180000`)[0] == "t" {
		unlogged, status = "VIRTUAL", 3 // which a full identity may not cover
		p.source.Exec(`ALTER TABLE parts ADD logged int GENERATED ALWAYS AS (2 * n) STORED`)
	}
	if said := p.Start("check").Expect(0); strings.Contains(said, "soft delete") {
		t.Errorf("check finds fault with deletes that have all that is sent:\n%s", said)
	}
	p.CatchUp()
	p.after(`DELETE FROM bare; DELETE FROM parts`)

	p.source.Exec(`ALTER TABLE parts ADD twice int GENERATED ALWAYS AS (2 * n) ` + unlogged)
	p.Start("check").Expect(status, "public.parts lacks twice", "source.exclude_columns")
}
