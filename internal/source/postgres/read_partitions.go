package postgres

import (
	"encoding/binary"
	"strconv"

	"github.com/jackc/pgx/v5"

	"tailrace/internal/change"
	"tailrace/internal/source"
)

// leavesSQL lists a table's partitions that hold rows, and whether surveys list each: they pass over an extension's.
const leavesSQL = `WITH RECURSIVE tree(oid, listed) AS (SELECT $1::text::oid, true UNION ALL
		SELECT inhrelid, listed AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = inhrelid AND deptype = 'e')
		FROM tree JOIN pg_inherits ON inhparent = tree.oid)
	SELECT oid, listed FROM tree WHERE (SELECT relkind FROM pg_class WHERE oid = tree.oid) <> 'p'`

// confinement keeps a copy to the partitions that the table's evidence has. Any other could be detached
// before a survey had seen it, and then nothing would tell that the rows which it gave have gone.
type confinement struct {
	root  string
	known map[uint32]leafEvidence
	// leaves are the partitions in the view's snapshot, and unseen says that the evidence lacks one.
	leaves map[uint32]bool
	unseen bool
}

// confinementTo returns nil for a table that is not partitioned, and for one that is polled, which has no evidence.
func confinementTo(surveyed *change.Table) *confinement {
	if surveyed == nil {
		return nil
	}
	known := evidenceIn(surveyed).Leaves
	oid, _ := strconv.ParseUint(surveyed.ID, 10, 32)
	if _, plain := known[uint32(oid)]; plain || known == nil {
		return nil
	}
	return &confinement{root: surveyed.ID, known: known}
}

// queue lists the partitions in the round trip that opens the view.
func (c *confinement) queue(b *pgx.Batch) {
	if c == nil {
		return
	}
	c.leaves, c.unseen = map[uint32]bool{}, false
	var oid uint32
	var listed bool
	queueEach(b, leavesSQL, []any{c.root}, []any{&oid, &listed}, func() {
		_, known := c.known[oid]
		c.leaves[oid], c.unseen = true, c.unseen || listed && !known
	})
}

// confine has the view pass over rows of later partitions: ATTACH PARTITION does not wait for our lock, and a query
// goes by the newest catalog, whatever its snapshot. A condition in SQL would be planned for each pair of partitions.
func (v *view) confine(c *confinement) error {
	if c == nil {
		return nil
	} else if c.unseen {
		return source.ErrShapeChanged
	}
	v.leaves = c.leaves
	return nil
}

// admits reports whether a row with this tableoid may be read.
func (v *view) admits(tableoid []byte, encoding change.Encoding) bool {
	if encoding == change.PostgresBinary {
		return v.leaves[binary.BigEndian.Uint32(tableoid)]
	}
	oid, _ := strconv.ParseUint(string(tableoid), 10, 32)
	return v.leaves[uint32(oid)]
}
