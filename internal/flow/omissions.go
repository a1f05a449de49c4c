package flow

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"tailrace/internal/fault"
	"tailrace/internal/source"
)

// wholeMarks finds the tables whose first delete would stop the flow: in
// Debezium's envelope, a soft delete needs every column that is sent.
func (c *checkup) wholeMarks(ctx context.Context, env Env, src source.Source) {
	omitter, ok := src.(source.Omitter)
	if !ok || !c.enveloped() || !c.Transform.ExtraColumns.SoftDeletes() || c.polled() {
		return
	}
	omissions, err := omitter.Omissions(ctx, c.tables)
	pipeline := c.pipeline(env)
	var found []fault.Finding
	for _, o := range omissions {
		needed := slices.DeleteFunc(o.Columns, func(column string) bool {
			_, fromLog := pipeline.Shows(o.Table, column)
			return !fromLog
		})
		if len(needed) > 0 {
			found = append(found, fault.Finding{
				Severity: fault.Major,
				Problem: fmt.Sprintf("the log of a delete from %s lacks %s, which a soft delete in Debezium's envelope cannot leave out, "+
					"so the first delete or changed key would stop the flow", o.Table.Name, strings.Join(needed, ", ")),
				Fix: o.Fix + " (or take the soft delete out of transform.extra_columns)",
			})
		}
	}
	c.note("check", "source", found, err)
}
