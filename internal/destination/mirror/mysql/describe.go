package mysql

import (
	"context"
	"strings"

	"tailrace/internal/change"
	"tailrace/internal/destination/mirror/dialect"
	"tailrace/internal/fault"
	"tailrace/internal/my"
)

// Describe implements dialect.Tables, in one round trip for any number of tables.
func (db *Database) Describe(ctx context.Context, names ...change.Name) ([]*dialect.Layout, error) {
	layouts := make([]*dialect.Layout, len(names))
	if len(names) == 0 {
		return layouts, nil
	}
	listed := dialect.List(names, func(n change.Name) string { return string(appendQuoted(nil, []byte(n.Table))) })
	read := func(view, schema, table, selected, order string) string {
		return "SELECT " + table + ", " + selected + " FROM information_schema." + view + " WHERE " + schema + " = DATABASE() AND " + table + " IN (" + listed + ")" + order
	}
	// These views are slow, so they are skipped if there is no such table, as at each first copy.
	found, err := db.byTable(ctx, assert("EXISTS ("+read("tables", "table_schema", "table_name", "1", "")+")"),
		read("tables", "table_schema", "table_name", "table_type, engine", ""),
		read("triggers", "event_object_schema", "event_object_table", "1", ""),
		read("columns", "table_schema", "table_name", "column_name, column_type, collation_name, is_nullable, extra", " ORDER BY ordinal_position"),
		read("statistics", "table_schema", "table_name", "non_unique, index_name, column_name, sub_part, index_type",
			" ORDER BY index_name != 'PRIMARY', non_unique, index_name, seq_in_index"))
	if my.Code(err) == errAsserted {
		return layouts, nil
	} else if err != nil {
		return nil, db.explain(ctx, err)
	}
	tables, triggers, columns, parts := found[0], found[1], found[2], found[3]
	for i, name := range names {
		folded := db.FoldTable(name.Table)
		l := &dialect.Layout{Name: name, Rows: quote(name.Table), Triggers: triggers[folded] != nil, Damaged: db.lost[name.Table] != nil, Indexes: indexes(parts[folded])}
		switch found := tables[folded]; {
		case found == nil:
			continue
		case found[0][0] != "BASE TABLE":
			return nil, fault.NeedsPerson.Errorf("%s in the mirror is not a plain table: drop or rename it, or set destination.table", name)
		case found[0][1] != "InnoDB":
			return nil, fault.NeedsPerson.Errorf("the mirror's table %s cannot commit together with the checkpoint\n  fix: ALTER TABLE %s ENGINE = InnoDB", name, l.Rows)
		}
		for _, c := range columns[folded] {
			extra := strings.ToLower(c[4])
			l.Columns = append(l.Columns, dialect.Column{
				Name: c[0], Type: spell(c[1], c[2]), Equals: "=", NotNull: c[3] == "NO", Verbatim: c[2] != "",
				Generated: strings.Contains(extra, " generated"), Restless: strings.Contains(extra, "on update"),
			})
		}
		layouts[i] = l
	}
	return layouts, nil
}

// byTable returns the rows of each statement that has any columns, by the folded name of their table, which is their first value.
func (db *Database) byTable(ctx context.Context, queries ...string) ([]map[string][][]string, error) {
	results, err := my.QueryAll(ctx, db.side, strings.Join(queries, "; "))
	all := make([]map[string][][]string, len(results))
	for i, rows := range results {
		all[i] = map[string][][]string{}
		for _, row := range texts(rows) {
			name := db.FoldTable(row[0])
			all[i][name] = append(all[i][name], row[1:])
		}
	}
	return all, err
}

// indexes puts one table's indexes together from their parts.
func indexes(parts [][]string) (all []dialect.Index) {
	const nonUnique, name, column, prefix, method = 0, 1, 2, 3, 4
	for len(parts) > 0 {
		x := dialect.Index{Name: parts[0][name], Primary: parts[0][name] == "PRIMARY", Unique: parts[0][nonUnique] == "0"}
		plain, whole := parts[0][method] == "BTREE", true
		for ; len(parts) > 0 && parts[0][name] == x.Name; parts = parts[1:] {
			x.Columns = append(x.Columns, parts[0][column])
			plain, whole = plain && parts[0][column] != "", whole && parts[0][prefix] == ""
		}
		if plain && !whole && x.Unique {
			// It finds rows by its columns, but refuses more than their equals.
			all = append(all, dialect.Index{Columns: x.Columns})
		}
		if !plain || !whole && x.Unique {
			x.Columns = nil
		}
		all = append(all, x)
	}
	return all
}
