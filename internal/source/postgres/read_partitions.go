package postgres

import (
	"context"
	"strconv"
	"strings"

	"tailrace/internal/change"
	"tailrace/internal/source"
)

// leavesSQL lists a table's partitions that hold rows, and whether surveys list each: they pass over an extension's.
const leavesSQL = `WITH RECURSIVE tree(oid, listed) AS (SELECT $1::oid, true UNION ALL
		SELECT inhrelid, listed AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = inhrelid AND deptype = 'e')
		FROM tree JOIN pg_inherits ON inhparent = tree.oid)
	SELECT oid, listed FROM tree WHERE (SELECT relkind FROM pg_class WHERE oid = tree.oid) <> 'p'`

// confine keeps a copy to the partitions that the table's evidence has. Any other could be detached
// before a survey had seen it, and then nothing would tell that the rows which it gave have gone.
func (v *view) confine(ctx context.Context, surveyed *change.Table) error {
	if !v.partitioned || surveyed == nil {
		return nil
	}
	known := evidenceIn(surveyed).Leaves
	if known == nil { // a table that is polled has no evidence
		return nil
	}
	result := v.conn.ExecParams(ctx, leavesSQL, [][]byte{[]byte(surveyed.ID)}, nil, nil, nil).Read()
	if result.Err != nil {
		return result.Err
	}
	leaves := make([]string, len(result.Rows))
	for i, row := range result.Rows {
		leaves[i] = string(row[0])
		oid, _ := strconv.ParseUint(leaves[i], 10, 32)
		if _, ok := known[uint32(oid)]; !ok && string(row[1]) == "t" {
			return source.ErrShapeChanged
		}
	}
	// ATTACH PARTITION does not wait for our lock, and a query goes by the newest catalog, whatever its snapshot.
	v.confined = " AND t.tableoid = ANY ('{" + strings.Join(leaves, ",") + "}'::pg_catalog.oid[])"
	return nil
}
