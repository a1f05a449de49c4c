package mysql

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/my"
	"tailrace/internal/source"
	"tailrace/internal/source/mysql/schema"
	"tailrace/internal/source/mysql/wire"
)

var _ source.Definer = (*Source)(nil)

// Writers implements source.Definer. The server does not say which tables a
// transaction has written, so one counts if its session is in one of their databases.
func (s *Source) Writers(ctx context.Context, tables []*change.Table, within time.Duration) (w source.Writers, err error) {
	if !s.seesSessions {
		return w, nil
	}
	databases := s.databases(tables)
	here := func(session my.Session) bool {
		return slices.ContainsFunc(databases, func(name string) bool { return strings.EqualFold(name, session.Database) })
	}
	err = s.use(ctx, func(c *wire.Conn) error {
		rows, err := transactions(ctx, c, "IF(trx_rows_modified > 0, trx_mysql_thread_id, NULL)")
		if err != nil {
			return err
		}
		all, err := sessions(c)
		writing := slices.Concat(rows...)
		for _, session := range all {
			if slices.Contains(writing, session.ID) && (session.Database == "" || here(session)) {
				w.Open = append(w.Open, session.String()+" has an open transaction that has written rows")
			}
			if here(session) && session.Since <= within.Round(time.Second) && !session.ReadsLog() && !session.Lists() {
				w.Recent = append(w.Recent, session.String()+" has just been busy")
			}
		}
		return err
	})
	return w, err
}

func (s *Source) databases(tables []*change.Table) []string {
	names := []string{s.home()}
	for _, t := range tables {
		if name := s.nameOf(t).Database; !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func (s *Source) databasesSQL(tables []*change.Table) string {
	names := s.databases(tables)
	for i, name := range names {
		names[i] = plain(name)
	}
	return strings.Join(names, ", ")
}

// Define implements source.Definer. It goes by SHOW CREATE TABLE, which needs
// no more than SELECT and has the counter as it is now.
func (s *Source) Define(ctx context.Context, tables []*change.Table) (*change.Schema, error) {
	out := &change.Schema{Engine: "mysql"}
	return out, s.use(ctx, func(c *wire.Conn) error {
		for _, t := range tables {
			row, err := c.Row("SHOW CREATE TABLE " + quote(s.nameOf(t)))
			if err != nil {
				return err
			}
			d := definer{Definition: change.Definition{Table: t}, schema: out, parent: func(n schema.Name) change.Name {
				n.Database = cmp.Or(n.Database, s.nameOf(t).Database)
				return s.name(s.dialect.Fold(n))
			}}
			d.read(row[1])
			out.Tables = append(out.Tables, d.Definition)
		}
		left, err := s.left(c, tables)
		out.Left = append(out.Left, left...)
		return err
	})
}

// definer reads one CREATE TABLE as the server prints it, with a line for each column, index and constraint.
type definer struct {
	change.Definition
	schema *change.Schema
	parent func(schema.Name) change.Name
	// next is the table's AUTO_INCREMENT.
	next string
}

// The patterns match a line in which all that is quoted has been blanked out.
const (
	quotedName = "`_*`"
	nameList   = quotedName + `(?:, ?` + quotedName + `)*`
)

var (
	quotedText   = regexp.MustCompile("`(?:[^`]|``)*`" + `|'(?:[^'\\]|''|\\.)*'`)
	anyName      = regexp.MustCompile(quotedName)
	counterValue = regexp.MustCompile(`\n\).* AUTO_INCREMENT=(\d+)`)
	defaultValue = regexp.MustCompile(` DEFAULT (.*?)( ON UPDATE [^ ]+)?(?: /\*.*| COMMENT .*| INVISIBLE.*| CHECK .*)?$`)
	indexLine    = regexp.MustCompile(`^(PRIMARY |UNIQUE |FULLTEXT |SPATIAL |VECTOR |)KEY (` + quotedName + ` |)(\(.*)$`)
	plainParts   = regexp.MustCompile(`^\(` + quotedName + `( DESC)?(,` + quotedName + `( DESC)?)*\)( USING \w+)?( COMMENT .*)?$`)
	checkLine    = regexp.MustCompile(`^CONSTRAINT (` + quotedName + `) (CHECK .*)$`)
	foreignLine  = regexp.MustCompile(`^CONSTRAINT (` + quotedName + `) FOREIGN KEY \((` + nameList + `)\) REFERENCES ([^ ]+) \((` + nameList + `)\)` +
		`(?: ON DELETE ([A-Z ]+?))?(?: ON UPDATE ([A-Z ]+))?$`)
	present      = regexp.MustCompile(`(?i)^(current_timestamp|now)(\(\d?\))?$`)
	computed     = regexp.MustCompile(`^\((?:_utf8mb[34])?(.+)\)$`)
	bitsValue    = regexp.MustCompile(`^b'([01]+)'$`)
	prefixLength = regexp.MustCompile(`\(\d+\)`)
	numeral      = regexp.MustCompile(`^-?[0-9.]+$`)
)

// piece is part of a statement, beside a copy of the same length without what is quoted.
type piece struct{ text, blanked string }

func (p piece) slice(from, to int) piece {
	if from < 0 {
		return piece{}
	}
	return piece{p.text[from:to], p.blanked[from:to]}
}

// match returns a pattern's groups, or nil.
func (p piece) match(pattern *regexp.Regexp) (groups []piece) {
	for at := range slices.Chunk(pattern.FindStringSubmatchIndex(p.blanked), 2) {
		groups = append(groups, p.slice(at[0], at[1]))
	}
	return groups
}

// names returns the quoted names in it.
func (p piece) names() (names []string) {
	for _, at := range anyName.FindAllStringIndex(p.blanked, -1) {
		names = append(names, strings.ReplaceAll(p.text[at[0]+1:at[1]-1], "``", "`"))
	}
	return names
}

func (d *definer) leave(format string, args ...any) {
	d.schema.Left = append(d.schema.Left, fmt.Sprintf(format, args...)+" of "+d.Table.Name.String())
}

func (d *definer) read(statement string) {
	all := piece{statement, quotedText.ReplaceAllStringFunc(statement, func(q string) string { return q[:1] + strings.Repeat("_", len(q)-2) + q[:1] })}
	d.next = "1"
	if m := all.match(counterValue); m != nil {
		d.next = m[1].text
	}
	if strings.Contains(all.blanked, "PARTITION BY") {
		d.leave("partitioning")
	}
	start := 0
	for line := range strings.SplitSeq(all.blanked, "\n") {
		if strings.HasPrefix(line, ")") {
			break
		}
		if strings.HasPrefix(line, "  ") {
			d.line(all.slice(start+2, start+len(strings.TrimSuffix(line, ","))))
		}
		start += len(line) + 1
	}
}

func (d *definer) line(line piece) {
	if m := line.match(indexLine); m != nil {
		d.index(strings.TrimSpace(m[1].text), m[2], m[3])
	} else if m := line.match(foreignLine); m != nil {
		parent := append([]string{""}, m[3].names()...)
		d.ForeignKeys = append(d.ForeignKeys, change.ForeignKey{
			Name: m[1].names()[0], Columns: m[2].names(), ParentColumns: m[4].names(),
			Parent:   d.parent(schema.Name{Database: parent[len(parent)-2], Table: parent[len(parent)-1]}),
			OnDelete: cmp.Or(m[5].text, "NO ACTION"), OnUpdate: cmp.Or(m[6].text, "NO ACTION"),
		})
	} else if m := line.match(checkLine); m != nil {
		d.Checks = append(d.Checks, change.Check{
			Name: m[1].names()[0], Expression: change.Expression{SQL: m[2].text, Columns: m[2].names()},
			Bounds: source.Bounds(d.Table, strings.TrimPrefix(m[2].text, "CHECK ")),
		})
	} else if strings.HasPrefix(line.blanked, "`") {
		d.column(line)
	} else {
		d.leave("%s", line.text)
	}
}

// indexable is how many characters, of four bytes each, an entry of every engine's index can hold.
const indexable = 600

// index gives an Expression with no name after KEY.
func (d *definer) index(kind string, name, parts piece) {
	if kind == "PRIMARY" {
		kind = "UNIQUE"
	}
	x := change.Index{
		Name: append(name.names(), "PRIMARY")[0], Unique: kind == "UNIQUE",
		Expression: change.Expression{SQL: strings.TrimSpace(kind + " KEY " + parts.text), Columns: parts.names()},
	}
	// Where it only speeds queries up, an index of short columns does the work of one of their prefixes.
	shape, characters := parts.blanked, 0
	for _, name := range x.Columns {
		if i := d.Table.Column(name); i >= 0 && (d.Table.Columns[i].Kind == change.Text || d.Table.Columns[i].Kind == change.Bytes) {
			characters += cmp.Or(d.Table.Columns[i].Size, indexable+1)
			if t, _ := schema.ParseType(d.Table.Columns[i].Native); t.Labels == nil && strings.HasSuffix(t.Collation, "_ci") {
				x.Caseless = append(x.Caseless, name)
			}
		}
	}
	if kind == "" && characters <= indexable {
		shape = prefixLength.ReplaceAllString(shape, "")
	}
	if (kind == "" || x.Unique) && plainParts.MatchString(shape) {
		for i, part := range strings.Split(shape, ",") {
			x.Parts = append(x.Parts, change.IndexPart{Column: x.Columns[i], Descending: strings.Contains(part, " DESC")})
		}
	}
	d.Indexes = append(d.Indexes, x)
}

func (d *definer) column(line piece) {
	c := change.ColumnDefinition{Name: line.names()[0]}
	i := d.Table.Column(c.Name)
	if i < 0 {
		return
	}
	if strings.Contains(line.blanked, " GENERATED ALWAYS AS ") {
		d.leave("the expression that generates column %s", c.Name)
		return
	}
	if strings.Contains(line.blanked, " CHECK (") {
		d.leave("the check on column %s", c.Name)
	}
	c.NotNull, c.OnUpdate = d.Table.Columns[i].NotNull, strings.Contains(line.blanked, " ON UPDATE ")
	if t, _ := schema.ParseType(d.Table.Columns[i].Native); t.Base == "enum" {
		// The server writes a question mark for a character of four bytes.
		if strings.Contains(strings.Join(t.Labels, ""), "?") {
			d.leave("the list of labels of column %s", c.Name)
		} else {
			c.Labels = t.Labels
		}
	}
	if strings.Contains(line.blanked, " AUTO_INCREMENT") {
		c.Identity, c.Counter = "BY DEFAULT", &change.Sequence{Next: d.next, Step: 1}
	}
	if m := line.match(defaultValue); m != nil && (m[1].text != "NULL" || m[2].text != "") {
		c.Default = &change.Default{Expression: change.Expression{SQL: m[1].text + m[2].text, Columns: m[1].names()}}
		translate(c.Default, m[1], d.Table.Columns[i].Kind)
	}
	d.Columns = append(d.Columns, c)
}

var unescape = strings.NewReplacer(`''`, `'`, `\\`, `\`, `\'`, `'`, `\n`, "\n", `\r`, "\r")

// translate tells other engines what a default means, if that is plain.
func translate(d *change.Default, value piece, kind change.Kind) {
	if m := value.match(computed); m != nil {
		value = m[1]
	}
	text, textual := value.text, kind == change.Text || kind == change.JSON
	switch bits := bitsValue.FindStringSubmatch(text); {
	case text == "NULL":
		d.Meaning = change.NoValue
	case present.MatchString(text), text == "curdate()" && kind == change.Date:
		d.Meaning = change.Now
	case text == "uuid()" && (kind == change.Text || kind == change.UUID):
		d.Meaning = change.RandomUUID
	case text == "json_object()" && textual:
		d.Constant = new("{}")
	case text == "json_array()" && textual:
		d.Constant = new("[]")
	case bits != nil && kind == change.Int:
		n, _ := strconv.ParseUint(bits[1], 2, 64) // a BIT has no more
		d.Constant = new(strconv.FormatUint(n, 10))
	case strings.ReplaceAll(value.blanked, "_", "") == "''" && value.blanked[0] == '\'' && !strings.Contains(text, `\0`):
		d.Constant = constant(unescape.Replace(text[1:len(text)-1]), kind)
	case numeral.MatchString(text):
		d.Constant = constant(text, kind)
	}
}

// constant returns a default in canonical text, or nil. It may be a date that only MySQL has.
func constant(text string, kind change.Kind) *string {
	switch kind {
	case change.Int, change.Decimal, change.Float, change.Text, change.JSON, change.Date, change.Timestamp, change.Interval:
		return &text
	case change.TimestampTZ:
		return new(text + "+00")
	case change.Bytes:
		if text == "" {
			return new(`\x`)
		}
	default:
	}
	return nil
}
