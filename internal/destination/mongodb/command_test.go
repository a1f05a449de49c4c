package mongodb

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	. "tailrace/internal/destination/destinationtest" //nolint:revive // the events read as a script
	"tailrace/internal/fault"
	"tailrace/internal/mongo"
	"tailrace/internal/testenv/mongoserver"
	"tailrace/internal/testenv/mongotest"
)

// inEachFraming runs a test with bulkWrite, if the server has it, and without.
func inEachFraming(t *testing.T, server *mongoserver.Server, test func(*testing.T, *trial)) {
	for name, plain := range map[string]bool{"bulk": false, "plain": true} {
		t.Run(name, func(t *testing.T) {
			tr := trialOn(t, server, Config{})
			if !plain {
				tr.needBulk()
			}
			tr.plain = plain
			tr.restart()
			test(t, tr)
		})
	}
}

func (tr *trial) needBulk() {
	if m := tr.mirror.(*mirror); m.client.Wire < bulkWire {
		tr.t.Skip("the server is too old for bulkWrite")
	} else if !m.bulk {
		tr.t.Fatal("the claim did not find bulkWrite")
	}
}

// wantCommands counts the server's commands of some names during work. No test runs beside it.
func (tr *trial) wantCommands(want map[string]int64, work func()) {
	tr.t.Helper()
	status := func() bson.Raw {
		reply, err := tr.db.RunCommand(tr.t.Context(), mongo.D("serverStatus", 1)).Raw()
		mongotest.Must(tr.t, err)
		return reply.Lookup("metrics", "commands").Document()
	}
	before := status()
	work()
	after := status()
	for name, n := range want {
		if got := intAt(after, name, "total") - intAt(before, name, "total"); got != n {
			tr.t.Errorf("%d %s commands, want %d", got, name, n)
		}
	}
}

func (tr *trial) wantDiverged(table *change.Table, events ...Event) {
	tr.t.Helper()
	tr.Send(events...)
	err := tr.Commit(tr.t.Context(), nil, true)
	if diverged, ok := errors.AsType[*destination.DivergedError](err); !ok || diverged.Table != table.Name {
		tr.t.Fatalf("got %v, want %s to have diverged", err, table.Name)
	}
	tr.restart()
}

func TestManyTablesShareACommand(t *testing.T) {
	tr := newTrial(t, Config{})
	tr.needBulk()
	var first, second []Event
	for _, name := range []string{"a", "b", "c"} {
		table := Table(name, Int("id"), Text("v"))
		first = append(first, Insert(table, "1", "x"), Insert(table, "2", "x"))
		second = append(second, Delete(table, "1"), Update(table, "2", name), Insert(table, "3", "y"))
	}
	tr.commit(first...)
	tr.wantCommands(map[string]int64{"bulkWrite": 1, "commitTransaction": 1}, func() { tr.commit(second...) })
	tr.want("b", "2 2 b, 3 3 y")

	tr.wantCommands(map[string]int64{"bulkWrite": 0}, func() { tr.commit(Inserts(Table("long", Int("id"), Text("v")), 0, bulkOps+1, 1)...) })
}

// checkFlushes holds for any deployment and either framing.
func checkFlushes(t *testing.T, tr *trial) {
	keyless, unique, other := Keyless("keyless", Int("n")), Table("unique", Int("id"), Text("name")), items()
	tr.commit(Insert(keyless, "1"), Insert(unique, "1", "a"), Insert(unique, "2", "b"), Insert(other, "1", "a", "b"))
	tr.db.Run(`{"createIndexes":"unique","indexes":[{"key":{"name":1},"name":"name","unique":true}]}`)

	// The second try repeats no write of the table before the refused one, and loses none of the table after it.
	tr.commit(Insert(keyless, "1"), Insert(keyless, "2"), Delete(keyless, "1"), Update(unique, "1", "b"), Update(unique, "2", "a"),
		Delete(other, "9"), Update(other, "1", Absent, "c"), moved(other, "1", "2"), Insert(other, "3", "d", "e"))
	tr.want("unique", "1 1 b, 2 2 a")
	tr.want("items", "2 2 a c, 3 3 d e")
	if got := tr.db.Documents("keyless"); len(got) != 2 {
		t.Fatalf("got %v", got)
	}

	tr.wantDiverged(unique, Update(other, "3", "f", "g"), Insert(unique, "3", "a"), Delete(other, "9"), Insert(keyless, "3"))
	// A keyed row that is deleted does not make up for a keyless one that is missing.
	tr.wantDiverged(keyless, Delete(unique, "1"), Delete(keyless, "7"), Delete(keyless, "2"), Delete(other, "2"))

	tr.commit(Truncate(other), Insert(other, "1", "a", "b"))
	stale := *tr
	stale.Send(Insert(other, "2", "a", "b"), Delete(other, "1"))
	tr.restart()
	if err := stale.Commit(t.Context(), nil, true); !errors.Is(err, destination.ErrFenced) {
		t.Fatalf("a stale commit gives %v", err)
	}
	tr.want("items", "1 1 a b")
}

func TestFlushes(t *testing.T) { inEachFraming(t, mongotest.Shared(t), checkFlushes) }

func TestAwkwardDocuments(t *testing.T) {
	inEachFraming(t, mongotest.Shared(t), func(t *testing.T, tr *trial) {
		small, large := Table("small", Int("id")), Table("large", Int("id"), Text("v"))
		const overhead = 38
		tr.commit(Insert(small, "1"), Insert(large, "1", strings.Repeat("x", maxDocument-overhead)))
		tr.commit(Insert(small, "2"), Update(large, "1", strings.Repeat("y", maxDocument-overhead)))
		if got := tr.db.Documents("large"); len(got) != 1 || len(got[0]) != maxDocument || got[0].Lookup("v").StringValue()[0] != 'y' {
			t.Fatal("the largest document is not there")
		}
		tr.want("small", "1 1, 2 2")

		m := tr.mirror.(*mirror)
		var want []bson.Raw
		for id, v := range []verb{insert, put} {
			want = append(want, bson.Raw(bsoncore.NewDocumentBuilder().AppendInt64("_id", int64(id)).AppendTimestamp("at", 0, 0).Build()))
			m.bytes = append(m.bytes, want[id]...)
			mongotest.Must(t, m.add(m.records[recordKey(small)], v, len(m.bytes)-len(want[id])))
		}
		tr.Save(nil)
		if got := tr.db.Documents("small")[:2]; fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("zero timestamps became %v", got)
		}
	})
}

// checkLossOfBulk leaves the server without bulkWrite, though its wire version says otherwise.
func checkLossOfBulk(t *testing.T, server *mongoserver.Server) {
	tr, table := trialOn(t, server, Config{}), Table("t", Int("id"))
	tr.needBulk()
	tr.Send(Insert(table, "1"))
	tr.db.Admin(`{"configureFailPoint":"failCommand","mode":"alwaysOn","data":{"failCommands":["bulkWrite"],"errorCode":115}}`)
	if err := tr.Commit(t.Context(), nil, true); fault.ClassOf(err) != fault.Transient {
		t.Fatalf("got %v", err)
	}
	tr.restart()
	tr.commit(Insert(table, "1"))
	tr.want("t", "1 1")
}

func checkReplayAcrossShards(t *testing.T, tr *trial, table *change.Table) {
	tr.commit(Truncate(table))
	for _, id := range []string{"1", "2"} {
		for _, e := range []Event{Insert(table, id, "1", "first"), Update(table, id, "99", "moved")} {
			tr.Send(e)
			mongotest.Must(t, tr.mirror.(*mirror).flush(t.Context(), nil))
		}
	}
	// The replay commits part of what was written ahead, and is itself cut short.
	for _, id := range []string{"1", "2"} {
		tr.restart(table)
		tr.commit(Insert(table, id, "1", "again"))
	}
	tr.awaitShards("keyed")
	tr.want("keyed", "1 1 1 again, 2 2 1 again")
	tr.commit(Insert(table, "3", "1", "new"))
	if stored, err := tr.mirror.Load(t.Context()); err != nil || stored.Entries[replayKey] != nil {
		t.Errorf("the checkpoint still owes %s inserts, %v", stored.Entries[replayKey], err)
	}
}

// awaitShards waits until every shard shows the last commit to other sessions.
func (tr *trial) awaitShards(collections ...string) {
	m := tr.mirror.(*mirror)
	for _, name := range collections {
		mongotest.Must(tr.t, m.read(tr.t.Context(), func(ctx context.Context) error {
			_, err := m.db.Collection(name).CountDocuments(ctx, mongo.D("absent", nil))
			return err
		}))
	}
}

func TestShardedCollections(t *testing.T) {
	server := mongotest.Own(t, mongoserver.Options{Shards: 2})
	inEachFraming(t, server, func(t *testing.T, tr *trial) {
		keyed, keyless := Table("keyed", Int("id"), Int("zone"), Text("v")), Keyless("keyless", Int("zone"))
		tr.commit(Truncate(keyed), Truncate(keyless))
		for _, name := range []string{"keyed", "keyless"} {
			tr.db.Admin(`{"shardCollection":"$DB.`+name+`","key":{"zone":1}}`, `{"split":"$DB.`+name+`","middle":{"zone":50}}`,
				`{"moveChunk":"$DB.`+name+`","find":{"zone":50},"to":"shard1"}`, `{"moveChunk":"$DB.`+name+`","find":{"zone":0},"to":"shard0"}`)
		}
		for i := range 4 {
			zone := strconv.Itoa(i * 30)
			tr.Send(Insert(keyed, strconv.Itoa(i), zone, "a"), Insert(keyless, zone))
		}
		tr.Save(nil)
		tr.commit(Update(keyed, "0", "0", "b"), Update(keyed, "3", Absent, "c"), Update(keyed, "4", "70", "d"), Delete(keyless, "0"), Delete(keyless, "90"))
		tr.awaitShards("keyed", "keyless")
		tr.want("keyed", "0 0 0 b, 1 1 30 a, 2 2 60 a, 3 3 90 c, 4 4 70 d")

		// Whole rows and then patches take documents to the other shard.
		tr.commit(Insert(keyless, "1"), Update(keyed, "1", "98", "e"), Update(keyed, "2", "1", "f"), Delete(keyed, "4"))
		tr.commit(Update(keyed, "0", "99"), Update(keyed, "3", "2"), Delete(keyless, "60"))
		tr.awaitShards("keyed", "keyless")
		tr.want("keyed", "0 0 99 b, 1 1 98 e, 2 2 1 f, 3 3 2 c")
		if got := tr.db.Documents("keyless"); len(got) != 2 {
			t.Fatalf("got %v", got)
		}
		tr.wantDiverged(keyless, Delete(keyed, "0"), Delete(keyless, "77"))
		checkReplayAcrossShards(t, tr, keyed)
	})
	t.Run("unsharded", func(t *testing.T) { inEachFraming(t, server, checkFlushes) })
}
