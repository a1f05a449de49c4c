// Package verify tests `tailrace verify` and `tailrace cutover` on real servers.
package verify

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"tailrace/internal/e2e"
	"tailrace/internal/testenv/pgtest"
	"tailrace/internal/verify"
)

func TestMain(m *testing.M) { e2e.Main(m) }

// database is a source or a mirror, of any engine.
type database struct {
	url string
	// exec runs statements, and query returns rows with "|" between their values.
	exec  func(sql string)
	query func(sql string) []string
	// try runs a statement that may fail.
	try func(sql string) error
}

func postgres(t *testing.T) (database, *pgtest.DB) {
	db := pgtest.Database(t, pgtest.Shared(t))
	return inPostgres(t, db), db
}

func inPostgres(t *testing.T, db *pgtest.DB) database {
	conn := db.Conn()
	return database{
		url:   db.URL,
		exec:  func(sql string) { t.Helper(); db.Exec(sql) },
		query: func(sql string) []string { t.Helper(); return db.Strings(sql) },
		try:   func(sql string) error { return conn.PgConn().Exec(t.Context(), sql).Close() },
	}
}

func postgresOnly(t *testing.T) database {
	db, _ := postgres(t)
	return db
}

func sqlite(t *testing.T) database {
	path := t.TempDir() + "/mirror.db"
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(60000)&_pragma=foreign_keys(1)")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return overSQL(t, "sqlite:"+path, db)
}

func overSQL(t *testing.T, url string, db *sql.DB) database {
	must := func(statement string, err error) {
		if t.Helper(); err != nil {
			t.Fatalf("%v\nin: %s", err, statement)
		}
	}
	try := func(statement string) error {
		_, err := db.Exec(statement)
		return err
	}
	return database{url: url, try: try, exec: func(statement string) { t.Helper(); must(statement, try(statement)) },
		query: func(statement string) (lines []string) {
			t.Helper()
			rows, err := db.Query(statement)
			must(statement, err)
			defer rows.Close()
			columns, _ := rows.Columns()
			for rows.Next() {
				values, into := make([]string, len(columns)), make([]any, len(columns))
				for i := range into {
					into[i] = &values[i]
				}
				must(statement, rows.Scan(into...))
				lines = append(lines, strings.Join(values, "|"))
			}
			must(statement, rows.Err())
			return lines
		},
	}
}

func (d database) expect(t *testing.T, query string, want ...string) {
	t.Helper()
	if got := d.query(query); !slices.Equal(got, want) {
		t.Fatalf("%s\n got %q\nwant %q", query, got, want)
	}
}

// hammer runs statements round and round, until the test ends or stop is called.
func (d database) hammer(t *testing.T, next func(n int) string) (stop func()) {
	done, begun := make(chan struct{}), make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		for n := 0; ; n++ {
			err := d.try(next(n))
			if n == 0 {
				close(begun)
			}
			select {
			case <-done:
				return
			default:
			}
			if err != nil && t.Context().Err() == nil {
				t.Errorf("writing: %v", err)
				return
			}
			time.Sleep(4 * time.Millisecond) // so that the load leaves the machine some room
		}
	})
	<-begun
	stop = sync.OnceFunc(func() {
		close(done)
		writer.Wait()
	})
	t.Cleanup(stop)
	return stop
}

// cutOverRunning cuts over a flow that runs, which saves the wait for a stopped one to come back.
func cutOverRunning(f *e2e.Flow, source *pgtest.DB) {
	f.Start("run").UntilStreaming(source)
	f.Start("cutover", "--yes", "--quiet-for", "1ms").Expect(0, "ready")
}

// compare runs verify, and returns its report.
func compare(t *testing.T, f *e2e.Flow, status int) (report verify.Report) {
	t.Helper()
	out := f.Start("verify", "--json").Expect(status)
	if err := json.NewDecoder(strings.NewReader(out[max(0, strings.Index(out, "{\n")):])).Decode(&report); err != nil {
		t.Fatalf("%v in:\n%s", err, out)
	}
	return report
}

// expectFindings checks all that a report holds against its tables, in any order.
func expectFindings(t *testing.T, report verify.Report, want ...string) {
	t.Helper()
	var got []string
	for _, table := range report.Tables {
		if table.Skipped != "" {
			got = append(got, table.Label+": "+table.Skipped)
		}
		for _, d := range table.Differences {
			var key []string
			for _, field := range d.Key {
				if field.Value == nil {
					field.Value = new("NULL")
				}
				key = append(key, *field.Value)
			}
			line := fmt.Sprint(table.Label[strings.IndexByte(table.Label, '.')+1:], " ", d.Problem, " ", strings.Join(key, ","))
			if d.Columns != nil {
				line += " in " + strings.Join(d.Columns, ",")
			}
			if d.Copies > 0 {
				line += fmt.Sprint(" x", d.Copies)
			}
			if d.Unconfirmed {
				line += " ?"
			}
			got = append(got, line)
		}
	}
	slices.Sort(got)
	if want = slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		t.Fatalf("verify found\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
