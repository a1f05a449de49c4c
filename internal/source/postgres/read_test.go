package postgres

import (
	"errors"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/source"
	"tailrace/internal/testenv"
	"tailrace/internal/testenv/pgtest"
	"tailrace/internal/testenv/proxy"
)

// reader opens a source, and returns its first table.
func reader(t *testing.T, address string) (*Source, *change.Table) {
	s, err := Open(t.Context(), Config{Flow: "reader", URL: address})
	testenv.Must(t, err)
	t.Cleanup(s.Close)
	tables, err := s.Tables(t.Context())
	testenv.Must(t, err)
	return s, tables[0]
}

func countRows(t *testing.T, s *Source, table *change.Table, r source.Range) (n int, err error) {
	_, err = s.Read(t.Context(), table, r, func(b *change.Batch) error {
		n += len(b.Events)
		return nil
	})
	return n, err
}

const tenRows = `CREATE TABLE t (id int PRIMARY KEY, other int); INSERT INTO t SELECT n, 100 + n FROM generate_series(1, 10) n;`

func TestSplitGoesByTheKeyWhateverItIsCalledNow(t *testing.T) {
	db := pgtest.Database(t, pgtest.Shared(t))
	db.Exec(tenRows)
	s, table := reader(t, db.URL)
	for _, c := range []struct {
		change string
		want   source.Cursor
		err    error
	}{
		{`SELECT`, `["5"]`, nil},
		{`ALTER TABLE t RENAME id TO was`, `["5"]`, nil},
		{`ALTER TABLE t RENAME other TO id`, `["5"]`, nil},
		{`ALTER TABLE t ALTER was TYPE bigint`, "", source.ErrShapeChanged},
		{`DROP TABLE t`, "", source.ErrShapeChanged},
		{tenRows, "", source.ErrShapeChanged},
	} {
		db.Exec(c.change)
		if got, err := s.Split(t.Context(), table, `["2"]`, 3); got != c.want || !errors.Is(err, c.err) {
			t.Errorf("after %s the split gives %s, %v", c.change, got, err)
		}
	}
}

func TestSplitOfPartitions(t *testing.T) {
	db := pgtest.Database(t, pgtest.Shared(t))
	if db.Strings(`SELECT current_setting('server_version_num')::int < 110000`)[0] == "t" {
		t.Skip("such a server gives them no primary key")
	}
	db.Exec(`CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE u PARTITION OF t DEFAULT; INSERT INTO t VALUES (1), (2)`)
	s, table := reader(t, db.URL)
	if got, err := s.Split(t.Context(), table, "", 1); got != `["1"]` {
		t.Errorf("the split gives %s, %v", got, err)
	}
}

// A snapshot from before the rewrite would find the table empty.
func TestReadThatWaitsForARewriteSeesItsRows(t *testing.T) {
	db := pgtest.Database(t, pgtest.Shared(t))
	db.Exec(tenRows)
	s, table := reader(t, db.URL)
	rewriter := db.Conn()
	_, err := rewriter.Exec(t.Context(), `BEGIN; ALTER TABLE t ADD luck float DEFAULT random()`)
	testenv.Must(t, err)
	var rows int
	done := make(chan error, 1)
	go func() {
		var err error
		rows, err = countRows(t, s, table, source.Range{})
		done <- err
	}()
	for len(done) == 0 && len(db.Strings(`SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`)) == 0 {
		time.Sleep(5 * time.Millisecond)
	}
	_, err = rewriter.Exec(t.Context(), `COMMIT`)
	testenv.Must(t, err)
	if err := <-done; err != nil || rows != 10 {
		t.Errorf("the read gives %d rows, %v", rows, err)
	}
}

func TestRoundTrips(t *testing.T) {
	db := pgtest.Database(t, pgtest.Shared(t))
	db.Exec(tenRows + `CREATE TABLE u (id int) PARTITION BY LIST (id); CREATE TABLE u1 PARTITION OF u FOR VALUES IN (1)`)
	address, err := url.Parse(db.URL)
	testenv.Must(t, err)
	link, err := proxy.Start(address.Host)
	testenv.Must(t, err)
	t.Cleanup(link.Close)
	var requests atomic.Int64
	link.Set(func(w *proxy.Weather) { w.BeforeRequest = func() { requests.Add(1) } })
	address.Host = link.Address()
	s, table := reader(t, address.String())
	all, err := s.readCatalog(t.Context(), 0)
	testenv.Must(t, err)
	parts := s.describe(all.roots[1])
	parts.Private = s.evidenceOf(all.roots[1], &publication{}).encode()
	for _, c := range []struct {
		name string
		want int64
		call func() (any, error)
	}{
		{"a split", 1, func() (any, error) { return s.Split(t.Context(), table, `["2"]`, 3) }},
		{"a read", 2, func() (any, error) { return countRows(t, s, table, source.Range{After: `["2"]`}) }},
		{"a read of partitions", 2, func() (any, error) { return countRows(t, s, parts, source.Range{Surveyed: parts}) }},
		{"the catalog", 3, func() (any, error) { return s.Tables(t.Context()) }},
	} {
		// The first call prepares a statement, and one after a long pause begins with a ping.
		least := int64(100)
		for range 4 {
			requests.Store(0)
			_, err := c.call()
			testenv.Must(t, err)
			least = min(least, requests.Load())
		}
		if least != c.want {
			t.Errorf("%s takes %d round trips, want %d", c.name, least, c.want)
		}
	}
}

// No range holds a row whose key is NULL.
func TestKeyUnderAnUnvalidatedNotNullIsNotSplit(t *testing.T) {
	server := pgtest.Shared(t)
	if server.Version < 18 {
		t.Skip("NOT NULL ... NOT VALID needs PostgreSQL 18")
	}
	db := pgtest.Database(t, server)
	db.Exec(`CREATE TABLE t (id int UNIQUE); INSERT INTO t VALUES (1), (2), (NULL); ALTER TABLE t ADD NOT NULL id NOT VALID`)
	s, _ := reader(t, db.URL)
	s.cfg.Selection.Keys = map[string][]string{"t": {"id"}}
	for _, want := range []source.Cursor{"", `["1"]`} {
		tables, err := s.Tables(t.Context())
		testenv.Must(t, err)
		if got, err := s.Split(t.Context(), tables[0], "", 1); got != want || err != nil {
			t.Errorf("the split gives %q, %v, want %q", got, err, want)
		}
		db.Exec(`DELETE FROM t WHERE id IS NULL; ALTER TABLE t ALTER id SET NOT NULL`)
	}
}

func TestCopyTakesNoRowsFromAPartitionThatNoSurveyHasSeen(t *testing.T) {
	server := pgtest.Shared(t)
	if server.Version < 12 {
		t.Skip("such a server has ATTACH PARTITION wait for a read")
	}
	db := pgtest.Database(t, server)
	db.Exec(`CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
		CREATE TABLE t2 (id int PRIMARY KEY); INSERT INTO t1 VALUES (1); INSERT INTO t2 VALUES (2)`)
	address, err := url.Parse(db.URL)
	testenv.Must(t, err)
	link, err := proxy.Start(address.Host)
	testenv.Must(t, err)
	t.Cleanup(link.Close)
	address.Host = link.Address()
	s, table := reader(t, address.String())
	c, err := s.readCatalog(t.Context(), 0)
	testenv.Must(t, err)
	table.Private = s.evidenceOf(c.roots[0], &publication{}).encode()

	for _, filter := range []*source.Filter{nil, {Where: "t.id > 0"}, {Keys: [][]string{{"1"}, {"2"}}}} {
		// The partition comes once the read has its snapshot.
		link.Set(func(w *proxy.Weather) {
			w.BeforeRequest = func() {
				db.Exec(`DO $$ BEGIN
					IF EXISTS (SELECT FROM pg_locks WHERE relation = 't'::regclass AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
						AND NOT (SELECT relispartition FROM pg_class WHERE oid = 't2'::regclass)
					THEN ALTER TABLE t ATTACH PARTITION t2 FOR VALUES IN (2); END IF; END $$`)
			}
		})
		all := source.Range{Filter: filter, Surveyed: table}
		if rows, err := countRows(t, s, table, all); rows != 1 || err != nil {
			t.Errorf("with the filter %v the read gives %d rows, %v", filter, rows, err)
		}
		link.Set(func(w *proxy.Weather) { w.BeforeRequest = nil })
		if _, err := countRows(t, s, table, all); !errors.Is(err, source.ErrShapeChanged) {
			t.Errorf("with the filter %v the next read gives %v", filter, err)
		}
		db.Exec(`ALTER TABLE t DETACH PARTITION t2`)
	}
}
