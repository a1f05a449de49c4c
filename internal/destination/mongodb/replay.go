package mongodb

import (
	"encoding/json"
	"strconv"

	"tailrace/internal/destination"
)

const replayKey = "destination/replay"

// replay tells which of the stream's inserts an earlier claim may have written ahead of the checkpoint.
// A sharded collection would not refuse such an _id if its document has since gone to another shard.
type replay struct {
	// seen counts the inserts of keyed rows since the last commit, and the first owed of them may have been written.
	seen, owed int
}

func (r *replay) recall(stored destination.Entries) error {
	if stored[replayKey] == nil {
		return nil
	}
	return json.Unmarshal(stored[replayKey], &r.owed)
}

// next counts an insert, and reports whether it may have been written.
func (r *replay) next() bool {
	r.seen++
	return r.seen <= r.owed
}

// ahead notes the inserts that are about to be written.
func (r *replay) ahead(marks destination.Entries) {
	if r.seen > r.owed {
		marks[replayKey] = strconv.AppendInt(nil, int64(r.seen), 10)
	}
}

// commit notes what is still owed, since a replay may commit sooner than the first run did.
func (r *replay) commit(changed destination.Entries) {
	if r.owed > r.seen {
		changed[replayKey] = strconv.AppendInt(nil, int64(r.owed-r.seen), 10)
	} else if r.owed > 0 {
		changed[replayKey] = nil
	}
	*r = replay{owed: max(r.owed-r.seen, 0)}
}
