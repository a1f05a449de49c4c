package db2

import (
	"context"
	"fmt"
	"sync"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/source"
	"tailrace/internal/source/changetables"
)

// A TRUNCATE leaves nothing in the CD table, and no documented trace in the catalog. So a
// census keeps a floor under each table's rows: what it last counted, plus the inserts and less
// the deletes since. A table with fewer has lost rows unseen, however far it was filled again.

const (
	// spareRows is how far a count goes past the floor, and so how many deletes it takes to hide a TRUNCATE.
	spareRows = 10_000
	// maxFloor bounds the cost of a count.
	maxFloor = 1_000_000
	// censusRest is the least time between two. Slow ones take at most one part in censusShare.
	censusRest  = time.Minute
	censusShare = 50
)

// tally says that a table had at least Floor rows after the commit At.
type tally struct {
	Floor int64         `json:"floor"`
	At    change.Offset `json:"at"`
	// Shortfalls counts the times that it was found with fewer.
	Shortfalls int `json:"shortfalls,omitempty"`
}

// flux sums up a run of commits, by the rows that each added or removed on balance.
type flux struct{ added, removed int64 }

func (f flux) apply(rows int64) int64 { return min(max(rows+f.added-f.removed, 0), maxFloor) }

// judge takes in a count that may have seen any of the commits in during, which follow At and end at fence.
func (t tally) judge(rows int64, during flux, fence change.Offset) tally {
	proven := rows - during.added
	short := rows < t.Floor-during.removed
	if short {
		t.Shortfalls++
	}
	// A floor that is neither proven nor refuted is kept: the inserts may be hiding a shortfall.
	if short || proven >= t.Floor {
		t.Floor = min(max(proven, 0), spareRows)
	}
	t.Floor, t.At = during.apply(t.Floor), fence
	return t
}

// census holds the newest tallies, which reach the checkpoint in each table's Private.
type census struct {
	// due is Survey's alone.
	due time.Time

	mu      sync.Mutex
	tallies map[string]tally
}

// tallyKey differs once the CD table may have missed changes, which voids a tally.
func tallyKey(t *change.Table) string { return t.ID + "\x1f" + tracesOf(t).lineage }

func (c *census) of(t *change.Table) (tally, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	found, known := c.tallies[tallyKey(t)]
	return found, known
}

func (c *census) set(tallies map[string]tally) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tallies = tallies
}

func (c *census) recall(tables []*change.Table) {
	tallies := map[string]tally{}
	for _, t := range tables {
		if stored := tracesOf(t).tally; !stored.At.IsZero() {
			tallies[tallyKey(t)] = stored
		}
	}
	c.set(tallies)
}

// count is a table's rows, beside its tally as of Capture's end just before.
type count struct {
	*capture
	tally
	found int64
}

// takeCensus counts the surveyed tables, if that is due. If it has to wait for Capture, the survey gets that fence.
func (s *Source) takeCensus(ctx context.Context, captures []*capture, survey *source.Survey) error {
	began, due := time.Now(), time.Now().After(s.census.due)
	p, err := s.progress(ctx)
	if err != nil {
		return err
	}
	tallies := map[string]tally{}
	var counts []count
	for _, c := range captures {
		// A table with no key could not be copied again.
		if !c.exists() || !c.active() || c.table.Keyless() {
			continue
		}
		last, known := s.census.of(c.table)
		if !known || !p.end.Reached(last.At) {
			last.Floor, last.At = 0, p.end
		}
		if tallies[tallyKey(c.table)] = last; known && !due {
			continue
		}
		n, changed, err := s.count(ctx, c, last, p)
		if s.counted(ctx, c, err) && changed {
			counts = append(counts, n)
		}
	}
	if due {
		s.census.due = time.Now().Add(max(censusRest, censusShare*time.Since(began)))
	}
	if len(counts) > 0 {
		began = time.Now()
		fence, err := s.Mark(ctx)
		if err != nil {
			return err
		}
		for _, n := range counts {
			if during, err := s.flux(ctx, n.capture, p.end, fence, p.width); s.counted(ctx, n.capture, err) {
				tallies[tallyKey(n.table)] = n.judge(n.found, during, fence)
			}
		}
		survey.Waited, survey.Fence = time.Since(began), func(context.Context) (change.Offset, error) { return fence, nil }
	}
	s.census.set(tallies)
	return ctx.Err()
}

// counted lets a table that is locked or being loaded keep its tally for the next census.
func (s *Source) counted(ctx context.Context, c *capture, err error) bool {
	if err != nil && ctx.Err() == nil {
		s.cfg.Log.Warn("the table could not be counted, so a TRUNCATE would be found later", "table", c.name.String(), "error", err)
	}
	return err == nil
}

// count also reports whether the last tally needs to change.
func (s *Source) count(ctx context.Context, c *capture, last tally, p progress) (n count, changed bool, err error) {
	since, err := s.flux(ctx, c, last.At, p.end, p.width)
	if err != nil {
		return n, false, err
	}
	n = count{capture: c, tally: last}
	n.Floor = since.apply(last.Floor)
	// As many inserts again may come during the count.
	limit := n.Floor + min(since.added, maxFloor) + spareRows
	err = s.Row(ctx, fmt.Sprintf("SELECT COUNT(*) FROM (SELECT 1 AS ONE FROM %s FETCH FIRST %d ROWS ONLY) t%s", s.Name(c.name), limit, committed), nil, &n.found)
	return n, since != flux{} || !last.At.Reached(c.newest) || min(n.found, spareRows) != last.Floor, err
}

// flux reads the commits above one offset, up to another.
func (s *Source) flux(ctx context.Context, c *capture, above, through change.Offset, width int) (f flux, err error) {
	if above == through {
		return f, nil
	}
	query := `SELECT COALESCE(SUM(CASE WHEN NET > 0 THEN NET END), 0), COALESCE(SUM(CASE WHEN NET < 0 THEN -NET END), 0)
		FROM (SELECT SUM(CASE IBMSNAP_OPERATION WHEN 'I' THEN 1 WHEN 'D' THEN -1 ELSE 0 END) AS NET FROM ` + s.Name(c.cd) + `
			WHERE IBMSNAP_COMMITSEQ > ? AND IBMSNAP_COMMITSEQ <= ? GROUP BY IBMSNAP_COMMITSEQ) t` + committed
	err = s.Row(ctx, query, []any{changetables.Bytes(above, width), changetables.Bytes(through, width)}, &f.added, &f.removed)
	return f, err
}

// tallied lowers an offset until no change up to it is still to be taken into a tally.
func (s *Source) tallied(through change.Offset) change.Offset {
	for _, r := range s.polled {
		if f := s.followed[r.name]; f != nil {
			if t, known := s.census.of(f.table); known && !t.At.Reached(r.newest) && through.Reached(t.At) {
				through = t.At
			}
		}
	}
	return through
}
