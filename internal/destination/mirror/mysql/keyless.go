package mysql

import (
	"slices"
	"strings"

	"tailrace/internal/change"
	"tailrace/internal/destination/mirror/dialect"
)

// removeCopies deletes one row of a keyless table for each that is given.
func (a *application) removeCopies(rows []change.Row) {
	if len(rows) == 0 {
		return
	}
	compared := slices.DeleteFunc(slices.Clone(a.stored), func(c *column) bool { return rows[0].IsAbsent(c.source) })
	// Rows match by their bytes, since = is too loose for text.
	image := "UNHEX(SHA2(CONCAT_WS(',', " + dialect.List(compared, func(c *column) string {
		value := "t." + c.name
		if c.have.Kind == change.Float {
			value += " * 1e0"
		}
		return "IFNULL(LENGTH(CAST(" + value + " AS BINARY)), -1), CAST(" + value + " AS BINARY)"
	}) + "), 256))"
	a.temporary(given, "("+dialect.List(a.stored, func(c *column) string { return c.name + " " + c.Type + " NULL" })+")")
	a.values("INSERT INTO "+given+" VALUES ", a.stored, rows, "")
	a.temporary(tally, "("+ownPrefix+"image binary(32) PRIMARY KEY, "+ownPrefix+"copies int) ENGINE = InnoDB")
	a.queue("INSERT INTO " + tally + " SELECT " + image + ", COUNT(*) FROM " + given + " AS t GROUP BY 1")
	matches := a.Rows + " AS t STRAIGHT_JOIN " + tally + " ON " + ownPrefix + "image = " + image + a.narrowing(rows)
	if !a.twinned.Load() && a.removeOnly(matches, len(rows)) {
		return
	}
	a.twinned.Store(true)
	a.checkColumns()
	// The server cannot name one of several equal rows, so all go, and those to spare come back.
	columns := a.everyColumn()
	a.temporary(aside, "AS SELECT "+columns+" FROM (SELECT "+columns+", ROW_NUMBER() OVER (PARTITION BY "+ownPrefix+"image) > "+ownPrefix+"copies AS "+mark+
		" FROM "+matches+") AS found WHERE "+mark)
	gone := a.run("DELETE t FROM " + matches)
	if spared := a.run("INSERT INTO " + a.Rows + " (" + columns + ") SELECT " + columns + " FROM " + aside); gone-spared != len(rows) && a.err == nil {
		a.err = a.Missing()
	}
}

// removeOnly deletes all matches in one scan of the table. Unless those were just the rows wanted, it undoes that.
func (a *application) removeOnly(matches string, wanted int) bool {
	a.queue("SAVEPOINT removing")
	a.conn.add("DELETE FROM " + tally + " WHERE " + ownPrefix + "copies > 1; DELETE t, " + tally + " FROM " + matches + "; DELETE FROM " + tally)
	// If no image stands for two rows and none is left over, each has had a match. The count then says that it had only one.
	if counts := a.send(); a.err != nil || slices.Equal(counts[len(counts)-3:], []int64{0, 2 * int64(wanted), 0}) {
		return true
	}
	a.queue("ROLLBACK TO removing")
	return false
}

// narrowing returns a cheap condition that rules out most rows of the table, if there is one.
// It takes several columns, since any one of them may have few values.
func (p *plan) narrowing(rows []change.Row) string {
	const mostColumns = 3
	var conditions []string
	room := p.db.maxPacket / 4
	for _, c := range p.stored {
		cheap := c.codec == asNumber || c.have.base == "varchar" || c.have.base == "datetime"
		if !cheap || len(conditions) == mostColumns || slices.ContainsFunc(rows, func(row change.Row) bool { return row.Value(c.source) == nil }) {
			continue
		}
		if in := appendIn(nil, c, rows); len(in) <= room {
			conditions, room = append(conditions, string(in)), room-len(in)
		}
	}
	if conditions == nil {
		return ""
	}
	return " WHERE " + strings.Join(conditions, " AND ")
}
