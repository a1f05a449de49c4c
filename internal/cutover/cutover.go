// Package cutover finishes a migration. Once the source's writes have stopped and
// the mirror is proven equal, the mirror gets the indexes, constraints, defaults
// and counters that a flow leaves out, so that an application can move to it.
package cutover

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"tailrace/internal/destination"
	"tailrace/internal/engine"
	"tailrace/internal/fault"
	"tailrace/internal/source"
	"tailrace/internal/verify"
)

// Cutover is the cut-over of one flow. Definer and Finisher are the Verifier's two ends.
type Cutover struct {
	*verify.Verifier
	Definer  source.Definer
	Finisher destination.Finisher
	// Quiet is how long the source must go without a write.
	Quiet time.Duration
}

// Outcome is how far a cut-over came.
type Outcome struct {
	// Verified is nil if the comparison was not reached, and Plan if that failed.
	Verified *verify.Report    `json:"verified,omitempty"`
	Plan     *destination.Plan `json:"plan,omitempty"`
	// Failed lists the steps that the mirror refused. The others were carried out.
	Failed []Failure `json:"failed,omitempty"`
}

// Failure is a step that the mirror refused.
type Failure struct {
	destination.Step
	Error string `json:"error"`
}

// Plan works out what the mirror still needs, and changes nothing.
func (c *Cutover) Plan(ctx context.Context) (*destination.Plan, error) {
	if err := c.Recall(ctx); err != nil {
		return nil, err
	}
	schema, err := c.Definer.Define(ctx, c.Shapes())
	if err != nil {
		return nil, err
	}
	for i := range schema.Tables {
		d := &schema.Tables[i]
		shaped, err := c.Pipeline.Plan(d.Table)
		if err != nil {
			return nil, err
		}
		schema.Left = append(schema.Left, c.withheld(d.Table, shaped)...)
		d.Table = underSourceRules(d.Table, shaped)
	}
	if c.Pipeline.Scripted() {
		schema.Left = append(schema.Left, "the rows that the flow's script skips, and the values that it replaces")
	}
	return c.Finisher.Plan(ctx, schema)
}

// Run carries the cut-over out. After any failure it can be run again.
func (c *Cutover) Run(ctx context.Context) (outcome Outcome, err error) {
	if err := c.Recall(ctx); err != nil {
		return outcome, err
	}
	if c.CutOver() {
		return c.runAgain(ctx)
	}
	if err := c.confirmQuiet(ctx); err != nil {
		return outcome, err
	}
	// Until here a refusal leaves the running flow alone. From here on no other process may write the mirror.
	c.Flow.Halt = "cutover"
	if err := c.TakeOver(ctx); err != nil {
		return outcome, err
	}
	written := c.Written()
	if outcome.Verified, err = c.Compare(ctx); err != nil {
		return outcome, err
	}
	if err := c.requireQuiet(ctx, written, 0); err != nil {
		return outcome, err
	}
	if outcome.Verified.Total().SetAside > 0 {
		return outcome, fault.NeedsPerson.Errorf("the mirror lacks rows that became dead letters: mend them at the source, or the mirror's types and then run `tailrace snapshot`, and cut over again")
	}
	if !outcome.Verified.Matches() {
		return outcome, fault.NeedsPerson.Errorf("the mirror does not match the source, and was left as it is: run `tailrace verify --repair`, and cut over again")
	}
	if err := c.finish(ctx, &outcome); err != nil {
		return outcome, err
	}
	if err := c.requireQuiet(ctx, written, 0); err != nil {
		return outcome, err
	}
	return outcome, engine.NewFlow(c.Flow).HandOver(ctx)
}

// runAgain adds what an earlier cut-over had to leave. It writes no row, since the application may have begun.
func (c *Cutover) runAgain(ctx context.Context) (outcome Outcome, err error) {
	if outcome.Verified, err = c.Compare(ctx); err != nil {
		return outcome, err
	}
	if !outcome.Verified.Matches() {
		return outcome, fault.NeedsPerson.Errorf("one side has been written since the flow was cut over, and the mirror was left as it is. " +
			"If that was the mirror, `tailrace cutover` without --yes prints what is left to run there. " +
			"If it was only the source, run `tailrace cutover --undo --yes`, and cut over again")
	}
	err = c.finish(ctx, &outcome)
	return outcome, err
}

// finish plans the steps and carries them out.
func (c *Cutover) finish(ctx context.Context, outcome *Outcome) (err error) {
	if outcome.Plan, err = c.Plan(ctx); err != nil {
		return err
	}
	for _, step := range outcome.Plan.Steps {
		c.Flow.Log.Info(step.What)
		// One step that fails seldom stands in the way of the rest.
		if err := c.Finisher.Apply(ctx, step); fault.ClassOf(err) == fault.Transient || ctx.Err() != nil {
			outcome.Plan = nil
			return fmt.Errorf("cannot %s; the cut-over can be run again: %w", step.What, err)
		} else if err != nil {
			outcome.Failed = append(outcome.Failed, Failure{step, err.Error()})
		}
	}
	if len(outcome.Failed) > 0 {
		return fault.NeedsPerson.Errorf("the mirror refused some steps: remove the causes above, and cut over again")
	}
	return nil
}

// confirmQuiet drains the flow, and makes sure that no write follows for a while.
func (c *Cutover) confirmQuiet(ctx context.Context) error {
	if err := c.CatchUp(ctx); err != nil {
		return err
	}
	written := c.Written()
	c.Flow.Log.Info("making sure that writes have stopped", "for", c.Quiet.String())
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(c.Quiet):
	}
	return c.requireQuiet(ctx, written, c.Quiet)
}

// requireQuiet fails if a transaction is writing, or the flow finds more events than written.
// Writers are looked for first, so that one which commits in between shows in the log.
func (c *Cutover) requireQuiet(ctx context.Context, written uint64, within time.Duration) error {
	writers, err := c.Definer.Writers(ctx, c.Shapes(), within+time.Second)
	if err != nil {
		return err
	}
	if err := c.CatchUp(ctx); err != nil {
		return err
	}
	culprits := writers.Open
	if more := c.Written() - written; more > 0 {
		culprits = slices.Concat([]string{fmt.Sprintf("changes keep coming: %d since the flow was drained", more)}, culprits, writers.Recent)
	}
	if len(culprits) == 0 {
		return nil
	}
	return fault.NeedsPerson.Errorf("the source is still being written:\n  %s\nStop what writes to it, and cut over again", strings.Join(culprits, "\n  "))
}
