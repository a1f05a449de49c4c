package verify

import (
	"fmt"
	"net/url"
	"sync/atomic"
	"testing"

	"tailrace/internal/e2e"
	"tailrace/internal/testenv"
	"tailrace/internal/testenv/proxy"
)

// counted returns a URL that leads to the database through a proxy, and the count of the requests that pass.
func counted(t *testing.T, db database) (string, *atomic.Int64) {
	address, err := url.Parse(db.url)
	testenv.Must(t, err)
	link, err := proxy.Start(address.Host)
	testenv.Must(t, err)
	t.Cleanup(link.Close)
	requests := new(atomic.Int64)
	link.Set(func(w *proxy.Weather) { w.BeforeRequest = func() { requests.Add(1) } })
	address.Host = link.Address()
	return address.String(), requests
}

func TestCutoverTakesNoRoundTripOrConnectionPerTable(t *testing.T) {
	t.Parallel()
	const tables = 25
	source, db := postgres(t)
	mirror := postgresOnly(t)
	for n := range tables {
		source.exec(fmt.Sprintf("CREATE TABLE t%d (id serial PRIMARY KEY, v int DEFAULT %[1]d); SELECT setval('t%[1]d_id_seq', 100 + %[1]d)", n))
	}
	from, toSource := counted(t, source)
	to, toMirror := counted(t, mirror)
	f := e2e.NewFlow(t, from, to)
	f.CatchUp()
	toSource.Store(0)
	toMirror.Store(0)
	f.Start("cutover").Expect(0)
	if toSource.Load() >= tables || toMirror.Load() >= tables {
		t.Errorf("the plan takes %d requests to the source and %d to the mirror", toSource.Load(), toMirror.Load())
	}

	mirror.exec(`CREATE TABLE sessions (pid int);
		CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.sessions VALUES (pg_backend_pid()); END';
		CREATE EVENT TRIGGER note ON ddl_command_end WHEN TAG IN ('CREATE SEQUENCE') EXECUTE PROCEDURE note()`)
	cutOverRunning(f, db)
	mirror.expect(t, "SELECT count(*), count(DISTINCT pid) FROM sessions", fmt.Sprint(tables, "|1"))
	mirror.expect(t, "INSERT INTO t17 DEFAULT VALUES RETURNING id, v", "118|17")
}
