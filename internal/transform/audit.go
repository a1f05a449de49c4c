package transform

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	"tailrace/internal/fault"
)

// keptFor is how long an answer about the source's tables is used.
const keptFor = 10 * time.Second

// admit decides whether a shape may reach the destination, and returns its record.
func (w *wrapper) admit(ctx context.Context, plan *Plan) (record, error) {
	if err := w.audit(ctx); err != nil {
		return record{}, err
	}
	if err := w.fits(plan); err != nil {
		return record{}, err
	}
	if err := w.pastStaysHidden(ctx, plan.source); err != nil {
		return record{}, err
	}
	if err := w.sweep(ctx); err != nil {
		return record{}, err
	}
	return plan.record()
}

// audit looks once at all tables, for the mistakes that no single one shows.
func (w *wrapper) audit(ctx context.Context) error {
	if w.audited || len(w.pipeline.rules) == 0 && w.pipeline.config.Key == "" {
		return nil
	}
	tables, err := w.look(ctx)
	if err != nil {
		return err
	}
	findings := w.findings(tables)
	for _, f := range findings {
		if f.Severity != fault.Critical {
			w.pipeline.config.Log.Warn(f.Problem, "fix", f.Fix)
		}
	}
	w.audited = true
	return fault.Stop(findings)
}

// look returns the source's tables. A start may ask once for each of them, so an answer is kept for a moment.
func (w *wrapper) look(ctx context.Context) ([]*change.Table, error) {
	if time.Since(w.lookedAt) > keptFor {
		tables, err := w.catalog(ctx)
		if err != nil {
			return nil, err
		}
		w.tables, w.lookedAt = tables, time.Now()
	}
	return w.tables, nil
}

// present returns the table that has a name at the source now, or nil.
func (w *wrapper) present(ctx context.Context, name change.Name) (*change.Table, error) {
	tables, err := w.look(ctx)
	if i := slices.IndexFunc(tables, func(t *change.Table) bool { return t.Name == name }); i >= 0 {
		return tables[i], nil
	}
	return nil, err
}

func (w *wrapper) findings(tables []*change.Table) (findings []fault.Finding) {
	config := &w.pipeline.config
	if w.shaper.mirror && config.Key != "" && config.Script == nil && !config.Extra.readsStream {
		findings = append(findings, fault.Finding{
			Severity: fault.Critical,
			Problem:  "transform.key does nothing for a mirror, unless an extra column or a script reads it",
			Fix:      "remove it; destination.table names a mirror's tables",
		})
	}
	for _, t := range tables {
		if config.Shard.Of(t.Name) != config.Shard.Number {
			// A rename may bring it to this shard, unless one has just taken it from here.
			if was, known := w.byID[t.ID]; !known || was.Away {
				w.setAside(record{Table: t.Name, ID: t.ID, Hidden: w.pipeline.hidden(t)})
			}
			continue
		}
		plan, err := w.pipeline.Plan(t)
		if err == nil {
			err = w.fits(plan)
		}
		if err != nil {
			problem, fix := err.Error(), "change the transform"
			if i := strings.LastIndex(problem, ": "); i >= 0 {
				problem, fix = problem[:i], problem[i+2:]
			}
			findings = append(findings, fault.Finding{Severity: fault.Critical, Problem: problem, Fix: fix})
		}
	}
	return slices.Concat(findings, w.unmatched(tables), w.pipeline.lostSecret(&w.memory))
}

// CheckSecret fails if the key behind the hashes at a checkpoint's destination has been lost.
func (p *Pipeline) CheckSecret(entries destination.Entries) error {
	var m memory
	if err := m.recall(entries); err != nil {
		return err
	}
	return fault.Stop(p.lostSecret(&m))
}

// lostSecret finds that the key which the flow made is gone. With a new one, the
// same value would have two hashes, so only the user may choose that.
func (p *Pipeline) lostSecret(m *memory) []fault.Finding {
	path := p.config.SecretFile
	if path == "" || !slices.ContainsFunc(p.rules, func(r rule) bool { return r.mask == Hash }) {
		return nil
	}
	secret, _ := os.ReadFile(path) // one that cannot be read matches nothing
	mark := secretMark(secret)
	for _, r := range m.byKey {
		if r.Secret != "" && r.Secret != mark {
			return []fault.Finding{{
				Severity: fault.Critical,
				Problem:  fmt.Sprintf("the destination's hashes were made with a key that is not in %s", path),
				Fix:      "put that file back, or give its text as transform.hash_key; if it is lost, set a new transform.hash_key, which changes every hash",
			}}
		}
	}
	return nil
}

// unmatched finds the rules that name a column which has never been there: a
// slip of the pen would let the real one through.
func (w *wrapper) unmatched(tables []*change.Table) (findings []fault.Finding) {
	for _, r := range w.pipeline.rules {
		if strings.Contains(r.pattern, "*") || slices.Contains(w.matched, r.pattern) {
			continue
		}
		if slices.ContainsFunc(tables, r.matchesIn) {
			w.addMatched(r.pattern)
			continue
		}
		// A column may well be excluded before it is added.
		severity := fault.Critical
		if r.mask == excluded {
			severity = fault.Major
		}
		findings = append(findings, fault.Finding{
			Severity: severity,
			Problem:  fmt.Sprintf("%s names %s, and no table of the flow has such a column", r.setting(), r.pattern),
			Fix:      "correct the name, or remove it",
		})
	}
	return findings
}

func (w *wrapper) fits(plan *Plan) error {
	if err := w.staysHidden(plan.source); err != nil {
		return err
	}
	if err := w.pipeline.hiddenAsInParents(plan.source); err != nil {
		return err
	}
	if w.shaper.mirror {
		return plan.fitsMirror()
	}
	if !w.pipeline.config.Key.varies() {
		return nil
	}
	if w.streams == nil {
		w.streams = streams{}
	}
	return w.streams.claim(plan)
}

// staysHidden refuses a rename that takes a column out from under its rule.
func (w *wrapper) staysHidden(t *change.Table) error {
	was := w.byID[t.ID]
	old := &change.Table{Database: t.Database, Name: was.Table}
	for name, id := range was.Hidden {
		now := name
		if i := slices.IndexFunc(t.Columns, func(c change.Column) bool { return id != 0 && c.ID == id }); i >= 0 {
			now = t.Columns[i].Name
		} else if !mayHave(t, name) {
			continue
		}
		if w.pipeline.maskOf(old, name) != "" && w.pipeline.maskOf(t, now) == "" {
			return fault.NeedsPerson.Errorf("the hidden column %s.%s is now %s.%s, and would be written in the clear: "+
				"add the new name to transform.mask or source.exclude_columns, and keep the old one until the flow has caught up", was.Table, name, t.Name, now)
		}
	}
	return nil
}

// pastStaysHidden refuses a shape from before a hidden column was renamed or dropped, if its rule
// has gone too. Who removes the rule for a name that the source no longer has does not mean to show anything.
func (w *wrapper) pastStaysHidden(ctx context.Context, t *change.Table) error {
	was := w.byID[t.ID]
	for name := range was.Hidden {
		if was.Table != t.Name || !mayHave(t, name) || w.pipeline.maskOf(t, name) != "" {
			continue
		}
		now, err := w.find(ctx, t.ID, t.Name)
		if err != nil {
			return err
		}
		if !w.stillHas(now, t, name) {
			return fault.NeedsPerson.Errorf("the hidden column %s.%s has been renamed or dropped, and its changes from before that would be written in the clear: "+
				"put that name back in transform.mask or source.exclude_columns until the flow has caught up", t.Name, name)
		}
	}
	return nil
}

// stillHas reports whether a table as it is now, if at all, has a shape's column under the same names, rather
// than another in its place. A hidden column that the shape lacks may be that one under a new name.
func (w *wrapper) stillHas(now, t *change.Table, column string) bool {
	if now == nil || now.Name != t.Name || !mayHave(now, column) {
		return false
	}
	for hidden := range w.pipeline.hidden(now) {
		if !mayHave(t, hidden) {
			return false
		}
	}
	return true
}

// mayHave reports whether a table has a column, or documents that can have such a field.
func mayHave(t *change.Table, name string) bool { return t.Column(name) >= 0 || document(t) >= 0 }

// streams holds the table that has each CDC key from the template.
type streams map[string]*change.Table

func (s streams) claim(plan *Plan) error {
	t := plan.source
	if other := s[plan.stream]; other != nil && other.ID != t.ID && other.Name != t.Name {
		return fault.NeedsPerson.Errorf("transform.key gives both %s and %s the CDC key %s: "+
			"tell them apart with [schema] and [table], or use no token at all if every table is to share one key", other.Name, t.Name, plan.stream)
	}
	s[plan.stream] = t
	return nil
}
