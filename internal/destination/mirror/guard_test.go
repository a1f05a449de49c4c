package mirror_test

import (
	"strconv"
	"strings"
	"testing"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	dt "tailrace/internal/destination/destinationtest"
	"tailrace/internal/fault"
)

// awkward returns a table from another engine, and a date that the place cannot hold.
func (p *place) awkward() (*change.Table, string) {
	t := dt.Table("visits", dt.Int("id"), column("day", native(change.Date, "date")), dt.Text("note"))
	if p.postgres {
		t.Engine = "mysql"
	}
	return t, p.pick("2023-02-29", "infinity")
}

func (p *place) letters() string { return p.pick("_tailrace.dead_letters", "_tailrace_dead_letters") }

var servers = []maker{{"postgres", newPostgres}, {"mysql", newMySQL}}

func TestAValueThatDoesNotFitStopsTheFlow(t *testing.T) {
	each(t, servers, func(p *place) {
		table, bad := p.awkward()
		row := dt.Insert(table, "7", bad, "n")
		p.wantError(p.start(table).trySave(row), fault.NeedsPerson,
			"visits", `id = "7"`, "column day", bad, `destination.types: {"public.visits.day"`, "destination.substitutes", "dead_letter")

		p.Substitutes = map[string]string{"*.day": bad}
		p.wantError(p.claim().tryShape(table, table), fault.Usage, "destination.substitutes", bad)
		p.Substitutes = map[string]string{"*": "NULL", "visits.d*": "1970-01-01"}
		p.claim(table).save(row, dt.Insert(table, "8", "2024-02-29", "n"))
		p.want("SELECT id, day FROM visits", "7|1970-01-01", "8|2024-02-29")

		p.Types = map[string]string{"visits.day": "nosuch"}
		p.wantError(p.claim().tryShape(table, table), fault.Usage, "destination.types", "nosuch")
		p.Types = map[string]string{"public.visits.day": "text"}
		r := p.claim()
		r.shape(table, table, true)
		r.save(dt.Update(table, "7", bad, "n"))
		r.restart(table)
		p.want("SELECT day FROM visits WHERE id = 7", bad)
	})
}

func TestNULInPostgres(t *testing.T) {
	p := newPostgres(t)
	table, _ := p.awkward()
	row := dt.Insert(table, "1", "0000-00-00", "a\x00b")
	p.Substitutes = map[string]string{"visits.day": "null"}
	p.wantError(p.start(table).trySave(row), fault.NeedsPerson, "column note", "NUL")
	p.Substitutes["visits.note"] = "?"
	p.claim(table).save(row)
	p.want("SELECT * FROM visits", "1|NULL|a?b")
}

func TestDeadLetters(t *testing.T) {
	each(t, servers, func(p *place) {
		p.DeadLetter = true
		table, bad := p.awkward()
		const good = "2024-01-01"
		r := p.start(table)
		r.save(dt.Insert(table, "1", good, ""), dt.Insert(table, "2", good, ""), dt.Insert(table, "3", good, ""))
		events := []dt.Event{dt.Update(table, "1", bad, "whole"), dt.Update(table, "2", bad), dt.Insert(table, "4", good, ""), move(table, []string{"3"}, "30", bad)}

		// Letters commit with the rows, or not at all.
		r.write(events...)
		_, err := r.BeginCopy(p.Context(), table, false)
		p.must(err)
		r = r.restart(table)
		p.want("SELECT op FROM " + p.letters())

		r.save(events...)
		p.must(r.tryChunk(table, dt.Read(table, "5", bad, dt.Null), dt.Read(table, "6", good, "")))
		p.want("SELECT id FROM visits", "4", "6")
		p.want("SELECT flow, source_table, op, row_key, row_values FROM "+p.letters()+" WHERE reason LIKE 'column day%'",
			`shop|public.visits|u|{"id":"1"}|{"day":"`+bad+`","id":"1","note":"whole"}`, `shop|public.visits|u|{"id":"2"}|{"day":"`+bad+`","id":"2"}`,
			`shop|public.visits|u|{"id":"30"}|{"day":"`+bad+`","id":"30"}`, `shop|public.visits|c|{"id":"5"}|{"day":"`+bad+`","id":"5","note":null}`)
		if n := r.Mirror.(destination.DeadLetterer).DeadLetters(); n != 4 {
			p.Fatalf("%d letters are counted", n)
		}
	})
}

func TestRowsThatTheDatabaseRefusesAreFound(t *testing.T) {
	eachDialect(t, func(p *place) {
		p.DeadLetter = true
		p.exec("CREATE TABLE scores (id bigint PRIMARY KEY, n bigint, CHECK (n < 100))")
		table := dt.Table("scores", dt.Int("id"), dt.Int("n"))
		r := p.start(table)
		for _, op := range []change.Op{change.Insert, change.Update} {
			for id := range 300 {
				n := map[bool]string{true: "100", false: "1"}[id%100 == int(op)-90]
				r.write(dt.Event{Table: table, Op: op, New: []string{strconv.Itoa(id), n}})
			}
			r.save()
			p.want("SELECT count(*), sum(n) FROM scores", "297|297")
		}
		p.want("SELECT op, count(*) FROM "+p.letters()+" GROUP BY op", "c|3", "u|3")
	})
}

func TestTwoKeysThatTheMirrorTakesForOne(t *testing.T) {
	eachDialect(t, func(p *place) {
		p.exec(p.pick("CREATE EXTENSION citext; CREATE TABLE logins (name citext PRIMARY KEY, n bigint)",
			"CREATE TABLE logins (name text COLLATE NOCASE PRIMARY KEY, n bigint)",
			"CREATE TABLE logins (name varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, n bigint)") + "; INSERT INTO logins VALUES ('ASH', 0)")
		table := dt.Table("logins", column("name", varchar(9)), dt.Int("n"))
		r := p.start(table)
		// A stale row is no clash.
		r.beginCopy(table, false)
		p.must(r.tryChunk(table, reread(table, "ash", "1")))
		r.endCopy(table)
		r.save(dt.Delete(table, "Ash"), dt.Update(table, "aSH"))
		p.wantDiverged(r.trySave(dt.Insert(table, "ash", "2")), table)
		for _, e := range []dt.Event{dt.Insert(table, "Ash", "2"), dt.Update(table, "Ash", "2")} {
			r = r.restart(table)
			p.wantError(r.trySave(e), fault.NeedsPerson, "logins", "column name", `name = "Ash"`, "dead_letter")
		}
		p.DeadLetter = true
		r.restart(table).save(dt.Update(table, "Ash", "2"), dt.Insert(table, "elm", "3"))
		p.want("SELECT * FROM logins", "ash|1", "elm|3")
		p.want("SELECT row_key FROM "+p.letters(), `{"name":"Ash"}`)
	})
}

func TestNotNullIsCarried(t *testing.T) {
	eachDialect(t, func(p *place) {
		required := func(t *change.Table, i int, on bool) *change.Table {
			return altered(t, func(t *change.Table) { t.Columns[i].NotNull = on })
		}
		want := func(columns ...string) {
			p.Helper()
			catalog := "SELECT column_name FROM information_schema.columns WHERE table_name = 'items' AND is_nullable = 'NO' AND column_name <> 'id'"
			p.want(p.pick(catalog, `SELECT name FROM pragma_table_info('items') WHERE "notnull" AND name <> 'id'`, catalog+" AND table_schema = DATABASE()"), columns...)
		}
		v1 := required(items(), 1, true)
		r := p.start(v1)
		r.save(dt.Insert(v1, "1", "a", "b"))
		want()

		p.NotNull = true
		r = r.restart(v1)
		r.save()
		want("a")
		v2 := required(plus(required(required(v1, 1, false), 2, true), dt.Int("c")), 3, true)
		r.shape(v1, v2, false)
		r.save()
		want("b")
		r.save(dt.Insert(v2, "2", "a", dt.Null, "3"))
		want()
	})
}

func TestKeylessDeletesMayLackValues(t *testing.T) {
	eachDialect(t, func(p *place) {
		table := dt.Keyless("taps", dt.Int("n"), dt.Text("stamp"))
		r := p.start(table)
		r.save(dt.Insert(table, "1", "a"), dt.Insert(table, "2", "b"), dt.Delete(table, "2"), dt.Insert(table, "3", "c"), dt.Insert(table, "3", "d"))
		r.save(dt.Delete(table, "1"), dt.Insert(table, "4", "e"), dt.Delete(table, "4"), dt.Insert(table, "4", "f"))
		p.want("SELECT * FROM taps", "3|c", "3|d", "4|f")
	})
}

func TestASpareTwinDoesNotHideAMissingRow(t *testing.T) {
	eachDialect(t, func(p *place) {
		table := dt.Keyless("taps", dt.Int("n"))
		r := p.start(table)
		r.save(dt.Insert(table, "1"), dt.Insert(table, "1"), dt.Insert(table, "3"))
		p.wantDiverged(r.trySave(dt.Delete(table, "1"), dt.Delete(table, "2")), table, "taps")
		r = r.restart(table)
		r.save(dt.Delete(table, "1"), dt.Delete(table, "3"))
		p.want("SELECT * FROM taps", "1")
	})
}

func TestFitForeseesWhatShapeWouldRefuse(t *testing.T) {
	each(t, servers, func(p *place) {
		p.Flow = "other"
		p.withItems()
		p.Flow = "shop"
		p.exec("CREATE TABLE narrow (id smallint PRIMARY KEY)")
		visits, _ := p.awkward()
		p.Table = "[table]"
		plain := dt.Table("plain", dt.Int("id"))
		findings, err := p.open().(destination.Fitter).Fit(p.Context(),
			[]*change.Table{items(), dt.Table("narrow", dt.Int("id")), plain, called(plain, "twin", "plain"), minus(visits, 2)})
		p.must(err)
		words := []string{"flows other and shop", "column id", "would share", "visits.day"}
		if len(findings) != len(words) {
			p.Fatalf("the findings are %v", findings)
		}
		for i, f := range findings {
			if !strings.Contains(f.Problem, words[i]) || f.Fix == "" || (f.Severity == fault.Critical) != (i < 3) {
				p.Fatalf("finding %d is %v", i, f)
			}
		}
		p.exec("CREATE TABLE plain (free int)")
	})
}
