package mongodb

import (
	"errors"
	"strconv"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	. "tailrace/internal/destination/destinationtest" //nolint:revive // the events read as a script
	"tailrace/internal/mongo"
	"tailrace/internal/testenv/mongotest"
)

func (tr *trial) chunk(progress destination.Entries, events ...Event) error {
	return tr.mirror.(destination.ChunkWriter).WriteChunk(tr.t.Context(), events[0].Table, func(yield func(*change.Batch, error) bool) {
		yield(Batch(1, events...), nil)
	}, progress)
}

func TestChunksAreWrittenTogetherAndShedTheRest(t *testing.T) {
	tr, table := newTrial(t, Config{}), Table("t", Int("id"))
	tr.commit(Insert(table, "1"), Insert(table, "9"))
	_, err := tr.mirror.BeginCopy(t.Context(), table, true)
	mongotest.Must(t, err)
	tr.Save(nil)
	var writers sync.WaitGroup
	for n := range 4 {
		writers.Go(func() {
			id := strconv.Itoa(n)
			if err := tr.chunk(destination.Entries{"piece" + id: []byte(id)}, Read(table, id)); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	mongotest.Must(t, tr.mirror.EndCopy(t.Context(), table))
	tr.Save(destination.Entries{"piece0": nil})
	tr.want("t", "0 0, 1 1, 2 2, 3 3")
	if stored, err := tr.mirror.Load(t.Context()); err != nil || stored.Entries["piece0"] != nil || string(stored.Entries["piece3"]) != "3" {
		t.Errorf("the checkpoint has %s, %v", stored.Entries, err)
	}
}

func TestAKeylessChunkReplacesItsTable(t *testing.T) {
	tr, table := newTrial(t, Config{}), Keyless("t", Int("n"))
	tr.commit(Insert(table, "7"))
	mongotest.Must(t, tr.chunk(nil, Truncate(table), Read(table, "1"), Read(table, "1")))
	tr.commit(Insert(table, "1"))
	if got := tr.db.Documents("t"); len(got) != 3 {
		t.Errorf("got %v", got)
	}
}

func TestAClaimFencesChunks(t *testing.T) {
	tr, table := newTrial(t, Config{}), Table("t", Int("id"))
	tr.commit(Insert(table, "1"))
	mongotest.Must(t, tr.chunk(nil, Read(table, "2")))
	stale := *tr
	tr.restart(table)
	for _, lane := range []string{"an open lane", "a new lane"} {
		if err := stale.chunk(nil, Read(table, "3")); !errors.Is(err, destination.ErrFenced) {
			t.Errorf("%s: got %v", lane, err)
		}
	}
	tr.want("t", "1 1, 2 2")
}

func TestAClaimEndsTheChunkOfADeadProcess(t *testing.T) {
	tr, table := newTrial(t, Config{}), Table("t", Int("id"))
	tr.commit(Insert(table, "1"))
	dead, err := tr.mirror.(*mirror).seat(t.Context())
	mongotest.Must(t, err)
	mongotest.Must(t, dead.session.StartTransaction())
	_, err = dead.db.Collection("t").InsertOne(driver.NewSessionContext(t.Context(), dead.session), mongo.D("_id", int64(2)))
	mongotest.Must(t, err)

	tr.restart(table)
	tr.commit(Insert(table, "2"))
	tr.want("t", "1 1, 2 2")
	if n, err := dead.checkpoints().CountDocuments(t.Context(), bson.D{}); n != 1 || err != nil {
		t.Errorf("%d documents are left beside the data, %v", n, err)
	}
}

func TestASlowClaimLeavesTheSeatsOfALaterOne(t *testing.T) {
	tr, table := newTrial(t, Config{}), Table("t", Int("id"))
	slow := tr.mirror.(*mirror)
	tr.restart()
	tr.commit(Insert(table, "1"))
	mongotest.Must(t, tr.chunk(nil, Read(table, "2")))
	mongotest.Must(t, slow.clearSeats(t.Context()))
	mongotest.Must(t, tr.chunk(nil, Read(table, "3")))
	tr.want("t", "1 1, 2 2, 3 3")
}

func TestAClaimReadsAfterTheChunksThatItFences(t *testing.T) {
	tr, table := newTrial(t, Config{}), Table("t", Int("id"))
	tr.commit(Insert(table, "1"))
	mongotest.Must(t, tr.chunk(nil, Read(table, "2")))
	written := tr.mirror.(*mirror).clock.Load()
	tr.restart()
	if at := tr.mirror.(*mirror).clock.Load(); at == nil || at.Before(*written) {
		t.Errorf("the claim reads from %v, and the last chunk was written at %v", at, written)
	}
}
