package mysql

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"tailrace/internal/change"
	"tailrace/internal/destination/mirror/dialect"
	"tailrace/internal/my"
)

// Where another index can refuse a row, an upsert could change the wrong one, and
// values may pass from row to row. So rows are all taken out, and then put back.

// The connection's temporary tables, which commit nothing.
const (
	aside = ownPrefix + "aside"
	given = ownPrefix + "given"
	tally = ownPrefix + "tally"
	// mark is the column that we add to them.
	mark = ownPrefix + "n"
)

// temporary queues the making of a temporary table.
func (a *application) temporary(name, definition string) {
	a.queue("DROP TEMPORARY TABLE IF EXISTS " + name)
	a.queue("CREATE TEMPORARY TABLE " + name + " " + definition)
}

// everyColumn lists the columns that the mirror does not generate, a person's own included.
func (p *plan) everyColumn() string {
	kept := slices.DeleteFunc(slices.Clone(p.Columns), func(c dialect.Column) bool { return c.Generated })
	return dialect.List(kept, func(c dialect.Column) string { return quote(c.Name) })
}

var errAltered = errors.New("it has another number of columns")

// checkColumns precedes taking rows out, which would lose the values of a column that was added since Describe.
func (a *application) checkColumns() {
	a.queue("DO (SELECT 1 FROM " + a.Rows + " LIMIT 1)") // its lock keeps the table as it is
	a.conn.add(fmt.Sprintf("SELECT COUNT(*) <> %d INTO @altered FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = %s; %s",
		len(a.Columns), appendQuoted(nil, []byte(a.Name.Table)), assert("NOT @altered")))
}

func (a *application) replace(upserts, patches []change.Row) {
	if len(upserts)+len(patches) == 0 {
		return
	}
	a.checkColumns()
	// Only the database has the absent values, and those of a person's own columns.
	kept, fresh := patches, upserts
	if a.foreign {
		kept, fresh = slices.Concat(upserts, patches), nil
	}
	a.byKey("DELETE FROM "+a.Rows, fresh)
	if len(kept) > 0 {
		found := a.changeAside(kept)
		a.putBack()
		for n, row := range kept[:len(kept)-len(patches)] {
			if !found[n] {
				fresh = append(fresh, row)
			}
		}
	}
	a.insertRows(fresh)
}

// changeAside moves rows to a table of their own and changes them there. It reports which were there.
func (a *application) changeAside(rows []change.Row) []bool {
	all := dialect.List(a.Columns, func(c dialect.Column) string { return quote(c.Name) })
	a.temporary(aside, "("+mark+" int NOT NULL DEFAULT 0, "+dialect.List(a.Columns, func(c dialect.Column) string {
		c.NotNull = false
		return definition(c)
	})+", KEY ("+dialect.List(a.key, func(c *column) string { return indexed(c.name, c.have) })+"))")
	for some := range slices.Chunk(rows, keysAtOnce) {
		// Of rows that share a key, one is kept.
		a.queue("INSERT INTO " + aside + " (" + all + ") SELECT " + all + " FROM (SELECT " + all + ", ROW_NUMBER() OVER (PARTITION BY " +
			dialect.List(a.key, func(c *column) string { return c.Exactly(c.name) }) + ") AS " + mark + " FROM " + a.Rows + " WHERE ")
		a.out = append(a.appendMatch(a.out, some...), ") AS found WHERE "+mark+" = 1"...)
	}
	a.byKey("DELETE FROM "+a.Rows, rows)
	for n, row := range rows {
		a.update(aside, mark+"="+strconv.Itoa(n+1)+",", row, row) // from 1, since 0 is the default
	}
	found := make([]bool, len(rows)+1)
	for _, n := range a.marks() {
		found[n] = true
	}
	return found[1:]
}

// marks returns the numbers of the rows that are aside.
func (a *application) marks() (numbers []int) {
	var rows [][]string
	if a.send(); a.err == nil {
		rows, a.err = query(a.ctx, a.link, "SELECT "+mark+" FROM "+aside)
	}
	for _, row := range rows {
		n, _ := strconv.Atoi(row[0])
		numbers = append(numbers, n)
	}
	return numbers
}

func (a *application) putBack() {
	insert := "INSERT INTO " + a.Rows + " (" + a.everyColumn() + ") SELECT " + a.everyColumn() + " FROM " + aside
	if a.run(insert); !a.evicts() || !a.collided() {
		return
	}
	for _, n := range a.marks() {
		a.force(func(tail string) { a.queue(insert + " WHERE " + mark + " = " + strconv.Itoa(n) + tail) })
	}
}

// evicts reports whether a copy may find stale rows in its way.
func (p *plan) evicts() bool { return p.Written != "" && p.Contested() }

// collided reports whether an index refused a row, and clears that error.
func (a *application) collided() bool {
	if my.Code(a.err) != errDuplicate {
		return false
	}
	a.err = nil
	return true
}

// forceRows inserts rows, and halves them until it has found each that collides.
func (a *application) forceRows(rows []change.Row) {
	if len(rows) == 1 {
		a.force(func(tail string) { a.values(a.insert, a.stored, rows, tail) })
		return
	}
	if a.run("SAVEPOINT forcing"); a.err != nil {
		return
	}
	a.values(a.insert, a.stored, rows, "")
	if a.send(); a.collided() {
		a.queue("ROLLBACK TO forcing; " + strictSQL)
		a.forceRows(rows[:len(rows)/2])
		a.forceRows(rows[len(rows)/2:])
	}
}

// force runs the insert of one row, and deletes the rows in its way that the copy has not written.
func (a *application) force(insert func(tail string)) {
	// Only the server knows what each index compares. An upsert that changes nothing has it name the holder.
	var notes, same []string
	for i, c := range a.key {
		notes = append(notes, fmt.Sprintf("@k%d := %s.%s", i, a.Rows, c.name))
		same = append(same, fmt.Sprintf("t.%s <=> @k%d", c.name, i))
	}
	first := a.Rows + "." + a.stored[0].name
	probe := " ON DUPLICATE KEY UPDATE " + first + " = IF(LENGTH(CONCAT_WS('', " + strings.Join(notes, ", ") + ")) > 0, " + first + ", " + first + ")"
	for a.send(); a.err == nil; {
		insert("")
		a.send()
		collision := a.err
		if !a.collided() {
			return
		}
		insert(probe)
		if a.run("DELETE t FROM "+a.Rows+" AS t WHERE "+strings.Join(same, " AND ")+" AND "+a.Unwritten(a.plan.db)) == 0 && a.err == nil {
			a.err = collision
		}
	}
}
