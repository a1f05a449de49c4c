package cutover

import (
	"fmt"

	"tailrace/internal/change"
	"tailrace/internal/transform"
)

// withheld describes the data of a table that the flow's own settings keep from the mirror.
func (c *Cutover) withheld(t *change.Table, shaped *transform.Plan) (left []string) {
	leave := func(format string, args ...any) { left = append(left, fmt.Sprintf(format, args...)) }
	if len(shaped.Markers) > 0 {
		leave("the deletes of %s: the mirror keeps those rows, marked as deleted", t.Name)
	}
	if c.Flow.FilterFor(t) != nil {
		leave("the rows of %s that its snapshot's filter leaves out", t.Name)
	}
	if c.Uncopied(t.Name) {
		leave("the rows that %s had before the flow began: `tailrace snapshot` copies them", t.Name)
	}
	visible := c.Pipeline.Visible(t)
	for _, column := range t.Columns {
		if visible.Column(column.Name) < 0 {
			leave("column %s of %s, which source.exclude_columns leaves out", column.Name, t.Name)
		} else if shaped.Replaces(column.Name) {
			leave("the values of column %s of %s, which a transform replaces", column.Name, t.Name)
		}
	}
	return left
}
