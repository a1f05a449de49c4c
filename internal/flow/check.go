package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	"tailrace/internal/engine"
	"tailrace/internal/fault"
	"tailrace/internal/source"
)

// checkup gathers findings. What cannot be checked is a finding too.
type checkup struct {
	*Flow
	findings []fault.Finding
	// tables are the source's, and fit says that the destination has found no fault with them.
	tables []*change.Table
	fit    bool
}

// Check tries both ends, and returns every finding, the gravest first. It changes nothing.
func (f *Flow) Check(ctx context.Context, env Env) []fault.Finding {
	c, config := checkup{Flow: f, findings: f.conflicts()}, f.config(env)
	src, err := config.OpenSource(ctx)
	if c.note("open", "source", nil, err) {
		defer src.Close()
		found, err := src.Check(ctx)
		if adviser, ok := src.(source.Adviser); c.note("check", "source", found, err) && ok {
			found, err = adviser.Advise(ctx)
			c.note("check", "source", found, err)
		}
	} else {
		src = nil
	}
	dst, err := config.OpenDestination(ctx)
	if c.note("open", "destination", nil, err) {
		defer dst.Close()
		if found, err := dst.Check(ctx); c.note("check", "destination", found, err) && src != nil {
			c.pairing(ctx, src, dst)
			c.wholeMarks(ctx, env, src)
			if c.checkpoint(ctx, env) {
				c.sample(ctx, src, dst)
			} else {
				c.putOffCopies()
			}
		}
	}
	order := []fault.Severity{fault.Critical, fault.Major, fault.Minor}
	slices.SortStableFunc(c.findings, func(a, b fault.Finding) int {
		return slices.Index(order, a.Severity) - slices.Index(order, b.Severity)
	})
	return c.findings
}

// conflicts finds the settings that ask for opposite things.
func (f *Flow) conflicts() []fault.Finding {
	found := f.deleteConflicts()
	if conflicts := schemes[f.Source.URL.scheme].source.conflicts; conflicts != nil {
		found = append(found, conflicts(f)...)
	}
	return found
}

func (f *Flow) deleteConflicts() []fault.Finding {
	if !isMongo(f.Destination.URL) || !f.Destination.MongoDB.Deletes || !f.Transform.ExtraColumns.SoftDeletes() {
		return nil
	}
	found := fault.Finding{
		Severity: fault.Minor,
		Problem:  "soft deletes turn each delete into an update, so destination.mongodb.deletes removes no document",
		Fix:      "to have documents removed, take the soft delete out of transform.extra_columns",
	}
	if f.asksDeletes {
		found.Severity, found.Fix = fault.Critical, found.Fix+"; to have them marked, remove destination.mongodb.deletes"
	}
	return []fault.Finding{found}
}

// note adds what one step found, and reports whether it could be done.
func (c *checkup) note(verb, end string, found []fault.Finding, err error) bool {
	if c.findings = append(c.findings, found...); err == nil {
		return true
	}
	url, fix := c.Source.URL, fmt.Sprintf("remove the cause above, or correct the %s's URL", end)
	if end == "destination" {
		url = c.Destination.URL
	}
	if fault.ClassOf(err) == fault.Transient {
		fix = fmt.Sprintf("start the server and open the way to it, or correct the host and port in the %s's URL", end)
	} else if errors.Is(err, fault.ErrCheckpoint) {
		fix = "run `tailrace offset restore` with this flow, if it has a backup"
	}
	c.critical(fmt.Sprintf("cannot %s the %s %s: %v", verb, end, url, err), fix)
	return false
}

func (c *checkup) critical(problem, fix string) {
	c.findings = append(c.findings, fault.Finding{Severity: fault.Critical, Problem: problem, Fix: fix})
}

// pairing checks that this destination can take this source's tables.
func (c *checkup) pairing(ctx context.Context, src source.Source, dst destination.Destination) {
	mirror, isMirror := dst.(destination.Mirror)
	if db, ok := src.(source.Polled); ok && isMirror && mirror.Instance() != "" {
		if activity, _ := db.Activity(ctx); activity.Instance == mirror.Instance() {
			c.critical("the source and the destination are the same database", "point destination.url at another")
			return
		}
	}
	// The source's own check has reported any failure to list them.
	var err error
	if c.tables, err = src.Tables(ctx); err != nil {
		return
	}
	if fitter, ok := dst.(destination.Fitter); ok {
		found, err := fitter.Fit(ctx, c.tables)
		c.fit = c.note("check", "destination", found, err) && fault.Stop(found) == nil
	}
}

// sampleFor is how long the search for odd values may go on to another table.
const sampleFor = 10 * time.Second

// sample looks in each table's first rows for values that would stop its copy.
func (c *checkup) sample(ctx context.Context, src source.Source, dst destination.Destination) {
	sampler, samples := src.(source.Sampler)
	fitter, fits := dst.(destination.ValueFitter)
	// What a mask or a script leaves of a value is not known here.
	if !samples || !fits || !c.fit || c.hides() || c.Transform.script != nil {
		return
	}
	deadline := time.Now().Add(sampleFor)
	for _, t := range c.tables {
		if time.Now().After(deadline) {
			return
		}
		// The source's own check has reported a table that cannot be read.
		if odd, err := sampler.OddValues(ctx, t); err == nil && len(odd) > 0 {
			found, err := fitter.FitValues(ctx, t, odd)
			c.note("check", "destination", found, err)
		}
	}
}

// putOffCopies is for a flow that has no copy ahead of it, and can run without what one needs.
func (c *checkup) putOffCopies() {
	for i := range c.findings {
		if f := &c.findings[i]; f.OfCopies && f.Severity == fault.Critical {
			f.Severity, f.Problem = fault.Major, f.Problem+"; no copy is due now, but a later one would stop the flow"
		}
	}
}

func (c *checkup) copyIsDue(status Status) bool {
	switch mode := c.snapshotMode(); {
	case mode == engine.Always, status.Lost != "":
		return true
	case len(status.Tables) == 0:
		return mode != engine.Never
	}
	known := map[string]bool{}
	for _, t := range status.Tables {
		if known[t.Table] = true; !t.Done {
			return true
		}
	}
	return c.Snapshot.NewTables && slices.ContainsFunc(c.tables, func(t *change.Table) bool { return !known[t.Name.String()] })
}

// checkpoint checks that the flow can go on from where it is, and reports whether it may start with a copy.
func (c *checkup) checkpoint(ctx context.Context, env Env) (copies bool) {
	status, err := c.Runner(env).Status(ctx)
	if !c.note("read the checkpoint in", "destination", nil, err) {
		return true
	}
	if refuse := c.config(env).RefuseLeftovers; refuse != nil && status.State == engine.New && status.Seq == 0 {
		c.note("use", "destination", nil, refuse(ctx))
	}
	if status.Lost != "" && c.snapshotMode() != engine.WhenNeeded {
		c.critical(status.Lost, "run `tailrace reset --yes` with this flow, or set snapshot.mode to when_needed")
	}
	if status.CutOver {
		c.critical("the flow was cut over, so the mirror is an application's now", "retire the flow, or run `tailrace cutover --undo --yes` with it")
	}
	for _, drift := range status.Drift {
		c.critical("a schema change blocks the mirror: "+drift.What, "run `tailrace drift accept` with this flow")
	}
	return c.copyIsDue(status)
}
