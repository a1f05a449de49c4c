package mysql

import (
	"fmt"
	"slices"
	"strings"

	"tailrace/internal/change"
	"tailrace/internal/source"
	"tailrace/internal/source/mysql/schema"
	"tailrace/internal/source/mysql/wire"
)

// tablesSQL lists the tables of the databases, whatever their storage engine.
const tablesSQL = `SELECT table_schema, table_name FROM information_schema.tables
	WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') AND table_schema IN (%s) ORDER BY 1, 2`

// leftSQL lists what the databases have besides tables, as far as the user may see it.
const leftSQL = `SELECT CONCAT(LOWER(table_type), ' ', table_name) FROM information_schema.tables WHERE table_type IN ('VIEW', 'SEQUENCE') AND table_schema IN (%[1]s)
	UNION SELECT CONCAT('trigger ', trigger_name, ' on ', event_object_table) FROM information_schema.triggers WHERE trigger_schema IN (%[1]s)
	UNION SELECT CONCAT(LOWER(routine_type), ' ', routine_name) FROM information_schema.routines WHERE routine_schema IN (%[1]s)
	UNION SELECT CONCAT('event ', event_name) FROM information_schema.events WHERE event_schema IN (%[1]s)`

// left describes what a cut-over of the tables leaves in their databases, data first.
func (s *Source) left(c *wire.Conn, tables []*change.Table) (left []string, err error) {
	carried, databases := map[change.Name]bool{}, s.databasesSQL(tables)
	for _, t := range tables {
		carried[t.Name] = true
	}
	all, err := c.Query(fmt.Sprintf(tablesSQL, databases))
	if err != nil {
		return nil, err
	}
	for _, row := range all {
		listed := s.dialect.Fold(schema.Name{Database: row[0], Table: row[1]})
		if name := s.name(listed); !carried[name] && !s.cfg.Selection.Elsewhere(name) && !strings.HasPrefix(name.Table, "_tailrace") {
			left = append(left, source.LeftTable(name, s.selects(listed)))
		}
	}
	rest, err := c.Query(fmt.Sprintf(leftSQL, databases))
	return append(append(left, slices.Concat(rest...)...), "accounts and their grants, and any table, trigger, routine or event that this user may not see"), err
}
