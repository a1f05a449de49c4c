package main

import (
	"crypto/md5" //nolint:gosec // only to make up values
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// A shape is a kind of table, which any source can hold. Every one has the column v, which updates change.
type shape struct {
	name, about string
	columns     []column
	// key is how many of the first columns are the key.
	key int
	// rows are shared among the tables, of which there is one by default.
	rows, tables int
	// indexed columns have an index on the mirror.
	indexed []string
	// distant puts the source and the destination behind slow links.
	distant bool
}

// A column has a type in PostgreSQL's words, and for the row n an int, a string or a time.
type column struct {
	name, sqlType string
	value         func(n int) any
}

// marker is what an update sets v to, in the rows where it is 0. No other value has this text in it.
const marker = -987654321

// stampColumn is the one that a flow polls by.
const stampColumn = "at"

var (
	epoch = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

	numberKey = column{"id", "bigint", func(n int) any { return n }}
	updated   = column{"v", "int", func(n int) any { return n % 4 }}
)

// plainAfter returns a key's columns and then the usual ones.
func plainAfter(key ...column) []column {
	return append(key, updated,
		column{stampColumn, "timestamptz", func(n int) any { return epoch.Add(time.Duration(n) * 1500 * time.Millisecond) }},
		column{"note", "varchar(200)", func(n int) any { return noise(n, 128) }})
}

const plainRows = 200_000

var shapes = []*shape{
	{name: "plain", about: "a number for a key, 160 bytes", rows: plainRows, key: 1, columns: plainAfter(numberKey)},
	{name: "uuid", about: "a uuid for a key", rows: plainRows, key: 1, columns: plainAfter(column{"id", "uuid", func(n int) any {
		h := noise(-n, 32)
		return h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:]
	}})},
	{name: "text", about: "text for a key", rows: plainRows, key: 1,
		columns: plainAfter(column{"id", "varchar(60)", func(n int) any { return fmt.Sprintf("customer%d@example.com", n) }})},
	{name: "composite", about: "a key of three columns", rows: plainRows, key: 3, columns: plainAfter(
		column{"tenant", "int", func(n int) any { return n % 7 }},
		column{"day", "date", func(n int) any { return epoch.AddDate(0, 0, n%365).Format(time.DateOnly) }}, numberKey)},
	{name: "keyless", about: "no key", rows: plainRows, columns: plainAfter(numberKey)},
	{name: "indexed", about: "two more indexes on the mirror", rows: plainRows, key: 1, columns: plainAfter(numberKey), indexed: []string{stampColumn, "note"}},
	{name: "distant", about: "round trips of 20 ms to both ends", rows: plainRows, key: 1, columns: plainAfter(numberKey), distant: true},
	{name: "narrow", about: "3 columns", rows: plainRows, key: 1, columns: []column{numberKey, updated, {"w", "int", func(n int) any { return n % 1000 }}}},
	{name: "wide", about: "300 columns", rows: 16_000, key: 1, columns: wideColumns()},
	{name: "large", about: "values of 1 MB", rows: 32, key: 1, columns: []column{numberKey, updated, {"body", "text", func(n int) any { return noise(n, 1<<20) }}}},
	{name: "ten", about: "ten rows", rows: 10, key: 1, columns: plainAfter(numberKey)},
	{name: "many", about: "2,000 tables", rows: plainRows, tables: 2000, key: 1, columns: plainAfter(numberKey)},
	{name: "scattered", about: "200 tables over that link", rows: plainRows, tables: 200, key: 1, columns: plainAfter(numberKey), distant: true},
}

func wideColumns() []column {
	all := []column{numberKey, updated}
	for i := 1; len(all) < 300; i++ {
		all = append(all, column{fmt.Sprint("a", i), "int", func(n int) any { return n + i }},
			column{fmt.Sprint("b", i), "varchar(12)", func(n int) any { return "text " + strconv.Itoa(n%i) }})
	}
	return all
}

// noise returns hex digits that follow from the seed. Their number is a multiple of 32.
func noise(seed, digits int) string {
	text := make([]byte, 0, digits)
	for sum := md5.Sum([]byte(strconv.Itoa(seed))); len(text) < digits; sum = md5.Sum(sum[:]) { //nolint:gosec // as above
		text = hex.AppendEncode(text, sum[:])
	}
	return string(text)
}

func (s *shape) tableNames() []string {
	names := []string{"t"}
	for i := 1; i < s.tables; i++ {
		names = append(names, fmt.Sprint("t", i))
	}
	return names
}

func (s *shape) has(name string) bool {
	return slices.ContainsFunc(s.columns, func(c column) bool { return c.name == name })
}

// rowBytes is the length of the values of the row n, as text.
func (s *shape) rowBytes(n int) (bytes int) {
	for _, c := range s.columns {
		bytes += len(appendText(nil, c.value(n)))
	}
	return bytes
}

func appendText(to []byte, value any) []byte {
	switch v := value.(type) {
	case int:
		return strconv.AppendInt(to, int64(v), 10)
	case time.Time:
		return v.AppendFormat(to, "2006-01-02 15:04:05.000")
	}
	return append(to, value.(string)...)
}
