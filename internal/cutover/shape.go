package cutover

import (
	"slices"

	"tailrace/internal/change"
	"tailrace/internal/transform"
)

// underSourceRules returns a table as the mirror was sent it, less the columns that
// are masked or have another type: the source's rules for those no longer fit.
func underSourceRules(origin *change.Table, shaped *transform.Plan) *change.Table {
	t := *shaped.Table
	t.Key = nil
	t.Columns = slices.DeleteFunc(slices.Clone(t.Columns), func(c change.Column) bool {
		i := origin.Column(c.Name)
		return i < 0 || origin.Columns[i].Type != c.Type || shaped.Masks(c.Name)
	})
	return &t
}
