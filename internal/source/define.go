package source

import (
	"context"
	"regexp"
	"strings"
	"time"

	"tailrace/internal/change"
)

// Definer serves `tailrace cutover`. It needs no Attach, and changes nothing.
type Definer interface {
	// Define reads the indexes, constraints, defaults and counters of the tables.
	// Its Left also names all else at the source that holds data, unless another shard carries it.
	Define(ctx context.Context, tables []*change.Table) (*change.Schema, error)
	// Writers describes the sessions that write, as far as the user may see them.
	Writers(ctx context.Context, tables []*change.Table, within time.Duration) (Writers, error)
}

// Writers is who writes to a source.
type Writers struct {
	// Open have written, and have yet to commit.
	Open []string
	// Recent have been busy within the time given, and may have written.
	Recent []string
}

// LeftTable describes, for a Schema's Left, an ordinary table that the flow does not carry.
func LeftTable(name change.Name, selected bool) string {
	if selected {
		return "table " + name.String() + ", which the flow has not taken up"
	}
	return "table " + name.String() + ", which the flow does not select"
}

var (
	conjunction = regexp.MustCompile(`(?i) AND `)
	// The parentheses that a server adds mean nothing in a list of comparisons joined by AND.
	bound = regexp.MustCompile("^\\(*[`\"]?(\\w+)[`\"]? (<|<=|=|<>|>=|>) [(']*(-?\\d+(?:\\.\\d+)?)[')]*(?:::(?:smallint|integer|bigint|numeric)\\)*)*$")
)

// Bounds reads a check's condition as a server prints it, and returns nil unless
// it only compares exact numbers with constants, which every engine does alike.
func Bounds(t *change.Table, condition string) (bounds []change.Bound) {
	for _, part := range conjunction.Split(strings.TrimSpace(condition), -1) {
		m := bound.FindStringSubmatch(part)
		if m == nil {
			return nil
		}
		i := t.Column(m[1])
		// A cast to an integer would round.
		if i < 0 || t.Columns[i].Kind != change.Int && t.Columns[i].Kind != change.Decimal || strings.Contains(m[3], ".") && strings.Contains(part[len(m[1]):], "int") {
			return nil
		}
		bounds = append(bounds, change.Bound{Column: m[1], Operator: m[2], Number: m[3]})
	}
	return bounds
}
