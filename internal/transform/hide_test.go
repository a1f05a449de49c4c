package transform

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	dt "tailrace/internal/destination/destinationtest"
)

// The HMAC-SHA-256 of RFC 4231's second test case.
const (
	plain  = "what do ya want for nothing?"
	hashed = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
)

var users = dt.Table("users", dt.Text("email"), dt.Int("pin"), dt.Text("ssn"), dt.Text("note"))

func hiding() Config {
	return Config{
		Masks:   map[string]Mask{"public.users.email": Hash, "*.PIN": Redact, "users.no*": Null},
		Exclude: []string{"shop.public.users.ssn"},
		Secret:  secret("Jefe"),
	}
}

func TestMasks(t *testing.T) {
	expect(t, "c email="+hashed+" pin=******** note:null", "u email="+hashed+" pin:null note:null", "d email="+hashed+" note:null")(
		toFiles(t, hiding(), dt.Insert(users, plain, "1234", "s", "n"), dt.Update(users, plain, dt.Null), dt.Delete(users, plain)))
}

func TestNothingLaterSeesAHiddenValue(t *testing.T) {
	config := hiding()
	config.Extra = extras(t, "k=composite_key(fields='pin,ssn';missing=skip), q=offset.query").Extra
	b := logged(dt.Event{Table: users, Op: change.Update, New: []string{plain, "1", "s", "n"}, Old: []string{plain, "2", "s", "n"}})
	b.AttrNames, b.Events[0].Attrs = []string{"file", statement}, b.AppendValues([][]byte{[]byte("log.1"), []byte("UPDATE users SET pin = 1")})
	out, err := New(config).NewShaper().Shape(b)
	if err != nil {
		t.Fatal(err)
	}
	e := &out.Events[0]
	expect(t, "u email="+hashed+" pin=******** note:null k=******** q:null", redacted, "log.1", "")(
		append(describe(out), string(out.Old(e).Value(1)), string(out.Attr(e, "file")), string(out.Attr(e, statement))), nil)

	config.Script, config.ScriptLimit = scripted(t, "throw [event.row.pin, event.old.pin, event.row.ssn, source.query].join()").Script, 1e10
	expect(t, "!(email="+hashed+")", "throws ********,********,,:")(toMirror(config, b))
}

func TestFieldsOfDocuments(t *testing.T) {
	people := dt.Table("users", dt.Text("_id"), column("document", change.Document, "object"), column("_update", change.JSON, "object"))
	people.Deltas = true
	config := hiding()
	config.Script, config.ScriptLimit = scripted(t, "value = event.get('age').asInt() > 20").Script, 1e10
	expect(t, `u _id=1 document={"email":"`+hashed+`","age":{"$numberInt":"30"},"pin":"********","note":null} _update:null`)(toFiles(t, config,
		dt.Update(people, "1", `{"ssn":"s","email":"`+plain+`","age":{"$numberInt":"30"},"pin":{"a":1},"note":[1]}`, `{"ssn":"s"}`),
		dt.Insert(people, "2", `{"age":{"$numberInt":"3"}}`, dt.Null)))
}

func TestAFieldWithTheNameOfTheDocumentsColumn(t *testing.T) {
	people := dt.Table("users", dt.Text("_id"), column("document", change.Document, "object"), column("_update", change.JSON, "object"))
	update := dt.Update(people, "1", `{"document":"passport","age":null}`, `{"document":"passport"}`)
	expect(t, `u _id=1 document={"age":null} _update:null`)(toFiles(t, Config{Exclude: []string{"users.document"}}, update))
	expect(t, `u _id=1 document={"document":"********","age":null} _update:null`)(toFiles(t, Config{Masks: map[string]Mask{"users.doc*": Redact}}, update))
}

func TestHidingThatIsRefused(t *testing.T) {
	insert := dt.Insert(users, "a", "1", "s", "n")
	expect(t, "!part of the key")(toFiles(t, Config{Exclude: []string{"users.email"}}, insert))
	expect(t, "!part of the key")(toFiles(t, Config{Masks: map[string]Mask{"users.email": Redact}}, insert))
	expect(t, "!names users.snn")(toFiles(t, Config{Masks: map[string]Mask{"users.snn": Redact}}, insert))
	expect(t, "!names user.ssn")(toFiles(t, Config{Masks: map[string]Mask{"user.ssn": Redact}}, insert))
}

func TestARenameDoesNotUnhideAColumn(t *testing.T) {
	var files history
	run := func(pattern string, table *change.Table) ([]string, error) {
		return files.run(t, Config{Masks: map[string]Mask{pattern: Redact}}, logged(dt.Insert(table, "a", "1", "s", "n")))
	}
	renamed, moved, dropped := *users, *users, *users
	renamed.Columns = slices.Clone(users.Columns)
	renamed.Columns[2].Name, moved.Name.Table, dropped.Columns = "tax_id", "people", users.Columns[:2]

	expect(t, "c email=a pin=1 ssn=******** note=n")(run("users.ssn", users))
	expect(t, "!public.users.ssn is now public.users.tax_id")(run("users.ssn", &renamed))
	expect(t, "!public.users.ssn is now public.people.ssn")(run("users.ssn", &moved))
	expect(t, "c email=a pin=1")(run("users.ssn", &dropped))
	expect(t, "c email=a pin=1 tax_id=******** note=n")(run("users.tax_id", &renamed))
}

func TestATableThatIsSwappedOutStaysHidden(t *testing.T) {
	var files history
	run := func(table *change.Table) ([]string, error) {
		return files.run(t, Config{Masks: map[string]Mask{"users.ssn": Redact}}, logged(dt.Insert(table, "a", "1", "s", "n")))
	}
	fresh, retired := *users, *users
	fresh.ID, retired.Name.Table = "another", "users_old"
	for _, table := range []*change.Table{users, &fresh, &fresh} {
		expect(t, "c email=a pin=1 ssn=******** note=n")(run(table))
	}
	expect(t, "!public.users.ssn is now public.users_old.ssn")(run(&retired))
}

func TestTablesThatWereSwappedOutAreForgottenOnceLongGone(t *testing.T) {
	var files history
	config := Config{Masks: map[string]Mask{"users.ssn": Redact}}
	files.trace = func(context.Context, destination.Entries) (map[string]change.Name, error) {
		return map[string]change.Name{"traced": users.Name}, nil
	}
	swap := func(id string) (away []string) {
		fresh := *users
		fresh.ID = id
		expect(t, "c email=a pin=1 ssn=******** note=n")(files.run(t, config, logged(dt.Insert(&fresh, "a", "1", "s", "n"))))
		for _, key := range slices.Sorted(maps.Keys(files.entries)) {
			if id, ok := strings.CutPrefix(key, recordPrefix+"away/"); ok {
				away = append(away, id)
			}
		}
		return away
	}
	swap("dropped")
	swap("traced")
	expect(t, "dropped", "traced")(swap("recent"), nil)
	for key, value := range files.entries {
		files.entries[key] = regexp.MustCompile(`"seen":"\d{4}-\d\d-\d\d`).ReplaceAll(value, []byte(`"seen":"2020-01-01`))
	}
	expect(t, "recent", "traced")(swap("newer"), nil)
	expect(t, "newer", "recent", "traced")(swap("newest"), nil)
}

func TestALostKeyIsNotReplacedUnasked(t *testing.T) {
	var files history
	insert := logged(dt.Insert(users, plain))
	made, path := hiding(), filepath.Join(t.TempDir(), "hash.key")
	made.SecretFile = path
	keep := func(key string) {
		if made.Secret = secret(key); os.WriteFile(path, []byte(key), 0o600) != nil {
			t.Fatal("cannot write", path)
		}
	}
	keep("Jefe")
	for range 2 {
		expect(t, "c email="+hashed+" note:null")(files.run(t, made, insert))
	}
	expect(t)(nil, New(made).CheckSecret(files.entries))

	keep("another")
	expect(t, "!"+path, "transform.hash_key")(files.run(t, made, insert))
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	expect(t, "!"+path)(files.run(t, made, insert))
	expect(t, "!"+path)(nil, New(made).CheckSecret(files.entries))

	made.SecretFile = ""
	if lines, err := files.run(t, made, insert); err != nil || strings.Contains(lines[0], hashed) {
		t.Errorf("with a key of the user's, got %q and the error %v", lines, err)
	}
}

func TestWhatAMirrorRefuses(t *testing.T) {
	child := dt.Table("child", dt.Int("id"), dt.Text("owner"))
	child.Cascades = []change.Cascade{{Parent: users.Name, Columns: []string{"owner"}, ParentColumns: []string{"email"}, OnUpdate: change.Follow}}
	fits := func(config Config, table *change.Table) error {
		plan, err := New(config).Plan(table)
		if err != nil {
			t.Fatal(err)
		}
		return plan.fitsMirror()
	}
	soft := extras(t, "gone=cdc_boolean_soft_delete")
	expect(t, "!source.keys")(nil, fits(soft, dt.Keyless("log", dt.Int("n"))))
	expect(t, "!under soft deletes")(nil, fits(soft, child))
	expect(t, "!mask both with hash")(nil, fits(hiding(), child))
	expect(t, "!mask both with hash")(nil, fits(Config{Exclude: []string{"child.owner"}}, child))
	expect(t, "!composite_key made from owner")(nil, fits(extras(t, "k=composite_key(fields='owner')"), child))
	expect(t)(nil, fits(Config{Masks: map[string]Mask{"users.email": Hash, "child.owner": Hash}}, child))
}

func TestKeyTemplates(t *testing.T) {
	other, schemaless := *items, *items
	other.ID, other.Name.Schema, schemaless.Name.Schema = "other", "sales", ""
	both := []dt.Event{dt.Insert(items, "1"), dt.Insert(&other, "2")}
	const usual = "[db]_[schema]-[table]_cdc_stream"
	expect(t, "c id=1 to "+items.Stream(), "c id=2 to shop_sales-items_cdc_stream")(toFiles(t, Config{Key: usual}, both...))
	expect(t, "c id=1 to shop-items_cdc_stream")(toFiles(t, Config{Key: usual}, dt.Insert(&schemaless, "1")))
	expect(t, "c id=1 to all", "c id=2 to all")(toFiles(t, Config{Key: "all"}, both...))
	expect(t, "!both public.items and sales.items the CDC key items")(toFiles(t, Config{Key: "[collection]"}, both...))
	expect(t, "!the CDC key shop")(toFiles(t, Config{Key: "[db]"}, both...))
	expect(t, "![tabel]")(nil, new(Template).UnmarshalText([]byte("[db]-[tabel]")))
}

func TestAWrapperIsWhatItWraps(t *testing.T) {
	var files destination.Destination = new(history)
	wrapped := New(hiding()).Wrap(t.Context(), files, nil, nil)
	if _, mirror := wrapped.(destination.Mirror); mirror || Unwrap(wrapped) != files {
		t.Error("the wrapper is not what it wraps")
	}
}

func TestCursorsOfAMaskedKeyAreSealed(t *testing.T) {
	p := New(hiding())
	sealed, err := p.SealCursor(users, "ann@example.com")
	again, _ := p.SealCursor(users, "ann@example.com")
	if err != nil || sealed != again || strings.Contains(string(sealed), "example") {
		t.Fatalf("sealed as %q and as %q: %v", sealed, again, err)
	}
	opened, err := New(Config{Secret: secret("Jefe")}).OpenCursor(users, sealed)
	unmasked, _ := p.SealCursor(items, "7")
	expect(t, "ann@example.com", "7")([]string{string(opened), string(unmasked)}, err)
	_, err = New(Config{Secret: secret("another")}).OpenCursor(users, sealed)
	expect(t, "!key has changed")(nil, err)
}

func TestWhatAScriptHidesShowsNowhereElse(t *testing.T) {
	config := scripted(t, "event.row.pin = null; event.row.ssn = null; event.row.email = event.row.email; event.row.note = source.query.length")
	b := logged(dt.Event{Table: users, Op: change.Update, New: []string{plain, dt.Null, dt.Absent, "n"}, Old: []string{plain, "1234", "s", "n"}})
	b.AttrNames, b.Events[0].Attrs = []string{statement}, b.AppendValues([][]byte{[]byte("UPDATE users SET pin = NULL WHERE pin = 1234")})
	out, err := (&Shaper{pipeline: New(config)}).Shape(b)
	if err != nil {
		t.Fatal(err)
	}
	e := &out.Events[0]
	shown := append(describe(out), string(out.Attr(e, statement)))
	e.New = 0
	expect(t, "u email="+plain+" pin:null note=44", "", "u email="+plain)(append(shown, describe(out)...), nil)
}
