package mongodb

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	. "tailrace/internal/destination/destinationtest" //nolint:revive // the events read as a script
	"tailrace/internal/fault"
	"tailrace/internal/mongo"
	"tailrace/internal/testenv/mongoserver"
	"tailrace/internal/testenv/mongotest"
)

// No engine tries again here, and on busy cores a router can take over ten seconds to greet a client.
const patiently = "&serverSelectionTimeoutMS=120000"

func TestContract(t *testing.T) {
	runContract(t, mongotest.Shared(t))
}

func TestStandalone(t *testing.T) {
	server := mongotest.Own(t, mongoserver.Options{Standalone: true, Args: []string{"--setParameter", "enableTestCommands=1"}})
	t.Run("contract", func(t *testing.T) { runContract(t, server) })
	inEachFraming(t, server, checkFlushes)
	t.Run("without bulkWrite", func(t *testing.T) {
		checkLossOfBulk(t, server)
		runContract(t, server)
	})
}

func runContract(t *testing.T, server *mongoserver.Server) {
	Run(t, Harness{New: func(t *testing.T) Place {
		db := mongotest.Database(t, server)
		return Place{
			Open: func() (destination.Destination, error) {
				return Open(context.Background(), Config{Flow: "test", URL: db.URL + patiently})
			},
			Rows: func(table *change.Table) (rows [][]string, _ error) {
				for _, document := range db.Documents(collectionName("", table)) {
					var row []string
					for _, c := range table.Columns {
						row = append(row, textOf(document.Lookup(c.Name)))
					}
					rows = append(rows, row)
				}
				return rows, nil
			},
		}
	}})
}

func textOf(v bson.RawValue) string {
	switch v.Type {
	case 0:
		return Absent
	case bson.TypeNull:
		return Null
	case bson.TypeInt64:
		return strconv.FormatInt(v.Int64(), 10)
	}
	return v.StringValue()
}

// trial is a flow into a database of its own.
type trial struct {
	*Flow
	t      *testing.T
	db     *mongotest.DB
	config Config
	mirror destination.Mirror
	// plain has the flow do without bulkWrite.
	plain bool
}

func newTrial(t *testing.T, config Config) *trial { return trialOn(t, mongotest.Shared(t), config) }

func trialOn(t *testing.T, server *mongoserver.Server, config Config) *trial {
	tr := &trial{t: t, db: mongotest.Database(t, server), config: config}
	tr.config.Flow, tr.config.URL = "test", tr.db.URL+patiently
	tr.restart()
	return tr
}

func (tr *trial) restart(known ...*change.Table) {
	var err error
	tr.mirror, err = Open(tr.t.Context(), tr.config)
	mongotest.Must(tr.t, err)
	tr.t.Cleanup(tr.mirror.Close)
	tr.Flow = Claim(tr.t, tr.mirror, "owner", known...)
	if tr.plain {
		tr.mirror.(*mirror).bulk = false
	}
}

func (tr *trial) commit(events ...Event) {
	tr.t.Helper()
	tr.Send(events...)
	tr.Save(nil)
}

// want compares a collection's documents, each written as its values.
func (tr *trial) want(collection, want string) {
	tr.t.Helper()
	var documents []string
	for _, document := range tr.db.Documents(collection) {
		var texts []string
		for f := mongo.Walk(document); f.Next(); {
			texts = append(texts, textOf(f.Raw()))
		}
		documents = append(documents, strings.Join(texts, " "))
	}
	if got := strings.Join(documents, ", "); got != want {
		tr.t.Fatalf("%s holds %q, want %q", collection, got, want)
	}
}

func (tr *trial) wantShape(before, after *change.Table, want bool) {
	tr.t.Helper()
	if reload, err := tr.mirror.Shape(tr.t.Context(), before, after); reload != want || err != nil {
		tr.t.Fatalf("Shape asks for a reload: %v, %v", reload, err)
	}
}

func (tr *trial) wantStop(word string, events ...Event) {
	tr.t.Helper()
	err := tr.TrySend(events...)
	if err == nil {
		err = tr.Commit(tr.t.Context(), nil, true)
	}
	if fault.ClassOf(err) != fault.NeedsPerson || !strings.Contains(err.Error(), word) {
		tr.t.Fatalf("got %.300v, want a stop that says %q", err, word)
	}
	tr.restart()
}

func items() *change.Table { return Table("items", Int("id"), Text("a.b"), Text("$c")) }

func moved(t *change.Table, from string, row ...string) Event {
	return Event{Table: t, Op: change.Move, Old: []string{from}, New: row}
}

func TestPatchesAndMoves(t *testing.T) {
	tr, table := newTrial(t, Config{}), items()
	tr.commit(Insert(table, "1", "a", "b"), Insert(table, "2", "c", "d"))
	tr.commit(
		Update(table, "1", Absent, "$e"), Update(table, "9", "missing"), moved(table, "8", "7"),
		moved(table, "1", "3", "f"), Insert(table, "1", "g", "h"), Update(table, "1", "i"), moved(table, "3", "4"),
		Update(table, "2", "lost"), Update(table, "2", "j", "k"),
	)
	tr.want("items", "1 1 i h, 2 2 j k, 4 4 f $e")
}

func TestWritesAheadOfTheCheckpoint(t *testing.T) {
	tr := newTrial(t, Config{})
	keyed, keyless, moving := Table("keyed", Int("id"), Text("note")), Keyless("keyless", Int("n")), items()
	tr.commit(Truncate(keyed), Truncate(keyless), Insert(moving, "1", "a", "b"))
	big := Inserts(keyed, 0, 10, maxBytes/8)
	tr.Send(slices.Concat([]Event{Insert(keyless, "1"), moved(moving, "1", "2")}, big)...)
	if len(tr.db.Documents("keyed")) == 0 {
		t.Fatal("nothing was written ahead")
	}

	tr.restart(keyed, keyless, moving)
	tr.wantShape(keyed, keyed, false)
	tr.wantShape(keyless, keyless, true)
	tr.wantShape(moving, moving, true)
	tr.commit(big...)
	if got := len(tr.db.Documents("keyed")); got != len(big) {
		t.Fatalf("the replay leaves %d documents", got)
	}
	tr.restart()
	tr.wantShape(keyless, keyless, false)
}

func TestAReloadShedsAcrossRestarts(t *testing.T) {
	inEachFraming(t, mongotest.Shared(t), checkShedding)
}

func checkShedding(t *testing.T, tr *trial) {
	table := Table("t", Int("id"))
	tr.commit(Insert(table, "1"), Insert(table, "2"), Insert(table, "3"))
	if empty, err := tr.mirror.BeginCopy(t.Context(), table, true); empty || err != nil {
		t.Fatal(empty, err)
	}
	tr.commit(Read(table, "1"))
	tr.restart(table)
	tr.Send(Update(table, "3"), Insert(table, "4"))
	mongotest.Must(t, tr.mirror.EndCopy(t.Context(), table))
	tr.Save(nil)
	tr.want("t", "1 1, 3 3, 4 4")
	if names, err := tr.db.ListCollectionNames(t.Context(), bson.D{}); len(names) != 2 || err != nil {
		t.Fatalf("the database has %q, %v", names, err)
	}
}

func TestReadIfHeldAddsNoDocument(t *testing.T) {
	tr, table := newTrial(t, Config{}), Table("t", Int("id"), Text("v"))
	tr.commit(Insert(table, "1", "old"), Insert(table, "2", "gone"))
	_, err := tr.mirror.BeginCopy(t.Context(), table, true)
	mongotest.Must(t, err)
	held, other := Read(table, "1", "new"), Read(table, "3", "left out")
	held.IfHeld, other.IfHeld = true, true
	tr.commit(held, other)
	mongotest.Must(t, tr.mirror.EndCopy(t.Context(), table))
	tr.Save(nil)
	tr.want("t", "1 1 new")
}

func TestOverwrite(t *testing.T) {
	tr, table := newTrial(t, Config{}), Table("t", Int("id"), Text("gone"))
	tr.commit(Insert(table, "1", Null), Insert(table, "2", Null), Insert(table, "3", "before"))
	_, err := tr.mirror.BeginCopy(t.Context(), table, true)
	tr.Send(Update(table, "1", Null))
	mongotest.Must(t, errors.Join(err,
		tr.mirror.(destination.Overwriter).Overwrite(t.Context(), table, destination.Overwrite{
			Values: map[string][]byte{"gone": []byte("now")}, Unless: []string{"gone"}, Unwritten: true,
		}),
		tr.mirror.EndCopy(t.Context(), table)))
	tr.Save(nil)
	tr.want("t", "1 1 "+Null+", 2 2 now, 3 3 before")
}

func TestRenamesAndDrops(t *testing.T) {
	tr, table := newTrial(t, Config{}), Table("old", Int("id"))
	renamed := Table("new", Int("id"))
	tr.Send(Insert(table, "1"))
	tr.wantShape(table, renamed, false)
	tr.want("new", "1 1")

	// The rename was not committed, so it comes again.
	tr.restart()
	tr.wantShape(nil, table, false)
	tr.wantShape(table, renamed, true)
	tr.wantShape(renamed, Table("new", Text("id")), true)
	mongotest.Must(t, tr.mirror.Remove(t.Context(), renamed, true))
	tr.want("new", "")
}

func TestIDFromAColumnWithDeletesOff(t *testing.T) {
	tr, table := newTrial(t, Config{ID: "name", KeepDeleted: true}), Table("t", Int("id"), Text("name"))
	tr.commit(Insert(table, "1", "a"), Insert(table, "2", "b"))
	tr.commit(Delete(table, "1", "a"), Truncate(table), Event{Table: table, Op: change.Update, Old: []string{"2", "b"}, New: []string{"2", "c"}})
	tr.want("t", "a 1 a, c 2 c")
	tr.wantStop("no value in name", Insert(table, "3", Null))
	tr.wantStop("has no column name", Insert(items(), "1", "a", "b"))
}

func TestUniqueIndex(t *testing.T) {
	tr, table := newTrial(t, Config{}), Table("t", Int("id"), Text("name"))
	tr.commit(Insert(table, "1", "a"), Insert(table, "2", "b"))
	tr.db.Run(`{"createIndexes":"t","indexes":[{"key":{"name":1},"name":"name","unique":true}]}`)
	tr.commit(Update(table, "1", "x"), Update(table, "2", "a"), Update(table, "1", "b"))
	tr.want("t", "1 1 b, 2 2 a")
	tr.Send(Insert(table, "3", "a"))
	if err := tr.Commit(t.Context(), nil, true); !errors.As(err, new(*destination.DivergedError)) {
		t.Fatalf("got %v", err)
	}
}

func TestStops(t *testing.T) {
	tr := newTrial(t, Config{})
	tr.wantStop("source.exclude_columns", Insert(items(), "1", strings.Repeat("x", maxDocument), ""))
	tr.wantStop("destination.mongodb.id", Insert(Table("t", Int("id"), Text("_id")), "1", "a"))
	child, twin := Table("child", Int("id")), items()
	child.Cascades, twin.Name.Schema = []change.Cascade{{OnDelete: change.Follow}}, "other"
	tr.wantStop("foreign key", Insert(child, "1"))
	tr.wantStop("would share", Truncate(items()), Truncate(twin))
	tr.db.Run(`{"create":"capped","capped":true,"size":4096}`, `{"create":"strict","validator":{"id":2}}`, `{"create":"sv","collation":{"locale":"sv"}}`)
	for name, word := range map[string]string{"capped": "capped", "strict": "validator", "sv": "collation", "_tailrace": "cannot be called"} {
		tr.wantStop(word, Insert(Table(name, Int("id")), "1"))
	}
}

func TestValues(t *testing.T) {
	wide := strings.Repeat("1234567", 5)
	for _, c := range []struct {
		change.Type
		text, want string
	}{
		{change.Type{Kind: change.Bool}, "t", `true`},
		{change.Type{Kind: change.Int, Size: 32}, "-5", `-5`},
		{change.Type{Kind: change.Int, Size: 64}, "5", `{"$numberLong":"5"}`},
		{change.Type{Kind: change.Int, Size: 65}, "18446744073709551615", `{"$numberDecimal":"18446744073709551615"}`},
		{change.Type{Kind: change.Decimal}, "-12.50", `{"$numberDecimal":"-12.50"}`},
		{change.Type{Kind: change.Decimal}, "0." + wide[1:], `{"$numberDecimal":"0.` + wide[1:] + `"}`},
		{change.Type{Kind: change.Decimal}, "0." + wide, `"0.` + wide + `"`},
		{change.Type{Kind: change.Decimal}, "-Infinity", `{"$numberDecimal":"-Infinity"}`},
		{change.Type{Kind: change.Float}, "1.5e+300", `1.5e300`},
		{change.Type{Kind: change.Bytes}, `\x00ff`, `{"$binary":{"base64":"AP8=","subType":"00"}}`},
		{change.Type{Kind: change.UUID}, "00010203-0405-0607-0809-0a0b0c0d0e0f", `{"$uuid":"00010203-0405-0607-0809-0a0b0c0d0e0f"}`},
		{change.Type{Kind: change.Date}, "1969-12-31", `{"$date":"1969-12-31T00:00:00Z"}`},
		{change.Type{Kind: change.Date}, "0044-03-15 BC", `"0044-03-15 BC"`},
		{change.Type{Kind: change.Timestamp, Scale: 3}, "2026-03-01 09:30:00.25", `{"$date":"2026-03-01T09:30:00.250Z"}`},
		{change.Type{Kind: change.TimestampTZ, Scale: 6}, "2026-03-01 09:30:00.25+00", `"2026-03-01T09:30:00.250000Z"`},
		{change.Type{Kind: change.Timestamp}, "2026-03-01 09:30:00.000001", `"2026-03-01T09:30:00.000001"`},
		{change.Type{Kind: change.TimestampTZ, Scale: 6}, "infinity", `"infinity"`},
		{change.Type{Kind: change.JSON}, ` {"a": [1, 0.10, 3000000000, null], "b\n": {}, "c": 0.1000000000000000000001}`,
			`{"a":[1,0.1,3000000000,null],"b\n":{},"c":{"$numberDecimal":"0.1000000000000000000001"}}`},
		{change.Type{Kind: change.JSON}, `{"\u0000":1}`, `"{\"\\u0000\":1}"`},
		{change.Type{Kind: change.Array, Elem: change.Int, Size: 32}, `{{1,NULL},{2,3}}`, `[[1,null],[2,3]]`},
		{change.Type{Kind: change.Array, Elem: change.Text}, `{"a \"b\"","NULL","",c}`, `["a \"b\"","NULL","","c"]`},
		{change.Type{Kind: change.Array, Elem: change.Int}, `[0:1]={1,2}`, `"[0:1]={1,2}"`},
	} {
		if got, want := documentOf(&c.Type, c.text), mongotest.JSON(t, `{"v":`+c.want+`}`); !slices.Equal(got, want) {
			t.Errorf("the %s %s gives %s, want %s", c.Kind, c.text, got, want)
		}
	}
}

func documentOf(t *change.Type, text string) bson.Raw {
	return mongo.EndDocument(appendColumn(make([]byte, 4), "v", t, []byte(text), false), 0)
}

func FuzzNestedValuesGiveBSON(f *testing.F) {
	f.Add(`{"a":[1,"b\"",{}]}`)
	f.Add(`{{1,NULL},{"a\\",b}}`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, kind := range []change.Kind{change.JSON, change.Array} {
			if _, err := mongo.AppendJSON(nil, documentOf(&change.Type{Kind: kind, Elem: change.Decimal}, text)); err != nil {
				t.Fatalf("as %s: %v", kind, err)
			}
		}
	})
}
