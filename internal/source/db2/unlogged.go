package db2

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"strings"
	"sync"
	"time"

	"tailrace/internal/change"
)

// A LOAD, or a partition that is attached or detached, changes rows and leaves
// the CD table as it was. A survey adds their traces to each table's Private,
// after its lineage, and Compare has the table copied again.

const (
	history = "SYSIBMADM.DB_HISTORY"
	// historyRest spares the server, which reads its whole history file for each query.
	historyRest = time.Minute
)

// traces is a table's Private, taken apart. Loaded is when its last LOAD began or ended, as yyyymmddhhmmss.
type traces struct {
	lineage, partitions, loaded string
	tally                       tally
}

func (t traces) String() string {
	counted, _ := json.Marshal(t.tally) // numbers always encode
	return t.lineage + "\x1f" + t.partitions + "\x1f" + t.loaded + "\x1f" + string(counted)
}

func tracesOf(table *change.Table) traces {
	lineage, rest, _ := strings.Cut(table.Private, "\x1f")
	partitions, rest, _ := strings.Cut(rest, "\x1f")
	loaded, counted, _ := strings.Cut(rest, "\x1f")
	t := traces{lineage: lineage, partitions: partitions, loaded: loaded}
	_ = json.Unmarshal([]byte(counted), &t.tally) // only a survey gives one
	return t
}

// unloggedSince reports whether rows may have come or gone unseen. Db2 prunes its history, so only a later LOAD counts.
func (t traces) unloggedSince(before traces) bool {
	return t.lineage != before.lineage || t.partitions != before.partitions || t.loaded > before.loaded || t.tally.Shortfalls != before.tally.Shortfalls
}

// loads is the last reading of the history.
type loads struct {
	sync.Mutex
	read time.Time
	last map[change.Name]word
}

func (s *Source) lastLoads(ctx context.Context) (map[change.Name]word, error) {
	s.loads.Lock()
	defer s.loads.Unlock()
	if time.Since(s.loads.read) < historyRest {
		return s.loads.last, nil
	}
	var schema, table, at word
	last := map[change.Name]word{}
	// A copy that is made during a LOAD may not see its rows, so its end counts again.
	query := "SELECT TABSCHEMA, TABNAME, MAX(CASE WHEN END_TIME > START_TIME THEN END_TIME ELSE START_TIME END) FROM " + history +
		" WHERE OPERATION = 'L' GROUP BY TABSCHEMA, TABNAME" + committed
	err := s.Each(ctx, nil, query, nil, []any{&schema, &table, &at}, func() error {
		last[named(schema, table)] = at
		return nil
	})
	if err == nil {
		s.loads.read, s.loads.last = time.Now(), last
	}
	return last, err
}

// addTraces adds to the Private of surveyed tables.
func (s *Source) addTraces(ctx context.Context, tables []*change.Table) error {
	loaded, err := s.lastLoads(ctx)
	if err != nil {
		return err
	}
	// The rows of a partition with one of these states cannot be seen, yet or any more.
	query := `SELECT t.TABSCHEMA, t.TABNAME, t.DATAPARTITIONNAME, t.TBSPACEID, t.PARTITIONOBJECTID FROM SYSCAT.DATAPARTITIONS t
		WHERE ` + s.registeredTables() + ` AND COALESCE(t.STATUS, ' ') NOT IN ('A', 'D', 'I', 'L')` + committed
	var schema, table, partition, space, object word
	partitions := map[change.Name]uint64{}
	err = s.Each(ctx, nil, query, nil, []any{&schema, &table, &partition, &space, &object}, func() error {
		hash := fnv.New64a()
		_, err := fmt.Fprintln(hash, partition, space, object)
		partitions[named(schema, table)] += hash.Sum64()
		return err
	})
	for _, t := range tables {
		t.Private = traces{lineage: t.Private, partitions: fmt.Sprintf("%x", partitions[t.Name]), loaded: string(loaded[t.Name])}.String()
	}
	return err
}
