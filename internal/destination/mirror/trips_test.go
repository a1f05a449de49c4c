package mirror_test

import (
	"fmt"
	"net/url"
	"sync/atomic"
	"testing"

	"tailrace/internal/change"
	dt "tailrace/internal/destination/destinationtest"
	"tailrace/internal/fault"
	"tailrace/internal/testenv/proxy"
)

// counted has the mirror connect through a proxy, and returns the count of its requests.
func (p *place) counted() *atomic.Int64 {
	address, err := url.Parse(p.URL)
	p.must(err)
	link, err := proxy.Start(address.Host)
	p.must(err)
	p.Cleanup(link.Close)
	address.Host = link.Address()
	p.URL = address.String()
	requests := new(atomic.Int64)
	link.Set(func(w *proxy.Weather) { w.BeforeRequest = func() { requests.Add(1) } })
	return requests
}

func numbered(n int) (tables []*change.Table) {
	for i := range n {
		tables = append(tables, dt.Table(fmt.Sprint("t", i), dt.Int("id"), dt.Int("v")))
	}
	return tables
}

func TestASmallTableCostsFewRoundTrips(t *testing.T) {
	each(t, servers, func(p *place) {
		const n = 30
		requests, tables := p.counted(), numbered(n)
		r := p.start(dt.Table("first", dt.Int("id")))
		requests.Store(0)
		for _, table := range tables {
			r.shape(nil, table, false)
		}
		for _, table := range tables {
			_, err := r.BeginCopy(p.Context(), table, true)
			p.must(err)
			r.write(dt.Read(table, "1", "2"))
			p.must(r.EndCopy(p.Context(), table))
		}
		r.save()
		p.want(`SELECT * FROM t29`, "1|2")
		// Each is looked for, made and read back. PostgreSQL does the last two together.
		if got := requests.Load(); got >= 4*n || !p.mysql && got >= 3*n {
			p.Errorf("%d tables took %d requests", n, got)
		}
	})
}

func TestTablesShareTheRoundTripsOfACommit(t *testing.T) {
	each(t, servers, func(p *place) {
		const n = 30
		requests, tables := p.counted(), numbered(n)
		p.exec("CREATE TABLE t1 (id bigint PRIMARY KEY, v bigint UNIQUE)")
		r := p.start(tables...)
		for _, id := range []string{"1", "2"} {
			requests.Store(0)
			for _, table := range tables {
				r.write(dt.Insert(table, id, id), dt.Update(table, "3", "0"), dt.Delete(table, "4"))
			}
			r.save()
		}
		p.want(`SELECT * FROM t1`, "1|1", "2|2", "3|0")
		if got := requests.Load(); got > 5 {
			p.Errorf("%d tables took %d requests", n, got)
		}
	})
}

func TestAnErrorInASharedRoundTripNamesItsOwnTable(t *testing.T) {
	each(t, servers, func(p *place) {
		tables := numbered(3)
		p.exec("CREATE TABLE t1 (id bigint PRIMARY KEY, v bigint UNIQUE)")
		r := p.start(tables...)
		each := func(id, v string) (events []dt.Event) {
			for _, table := range tables {
				events = append(events, dt.Insert(table, id, v))
			}
			return events
		}
		r.save(each("1", "1")...)
		p.wantDiverged(r.trySave(each("2", "1")...), tables[1], "t1")
		if p.mysql {
			r = r.restart(tables...)
			p.exec("ALTER TABLE t1 ADD mine int DEFAULT 7")
			p.wantError(r.trySave(dt.Update(tables[0], "1", "2"), dt.Update(tables[1], "1", "2"), dt.Update(tables[2], "1", "2")), fault.Transient, "t1 was altered")
		}
		p.want("SELECT * FROM t0", "1|1")
	})
}
