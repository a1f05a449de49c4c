package mysql

import (
	"io"
	"strconv"
	"strings"
	"sync/atomic"

	gosql "github.com/go-sql-driver/mysql"

	"tailrace/internal/change"
	"tailrace/internal/my"
)

// loadSQL returns the part of LOAD DATA that follows the file's name.
func (p *plan) loadSQL() string {
	var fields, sets []string
	charset := "binary"
	for i, c := range p.stored {
		if !c.have.takesRawText() {
			charset = "utf8mb4"
		}
		field := "@v" + strconv.Itoa(i)
		switch c.codec {
		case asBytes, asGeometry:
			sets = append(sets, c.name+" = UNHEX("+field+")")
		case asBits:
			sets = append(sets, c.name+" = CAST("+field+" AS UNSIGNED)")
		default:
			field = c.name
		}
		fields = append(fields, field)
	}
	sql := " INTO TABLE " + p.Rows + " CHARACTER SET " + charset + " (" + strings.Join(fields, ", ") + ")"
	if sets != nil {
		sql += " SET " + strings.Join(sets, ", ")
	}
	return sql
}

// takesRawText reports whether UTF-8 means the same to the type when it is sent as
// bytes, which the server checks but need not decode. That saves it a sixth of its work.
func (t dataType) takesRawText() bool {
	switch t.Kind {
	case change.Text:
		return t.charset() == "utf8mb4"
	case change.JSON, change.UUID, change.Other:
		return false
	default:
		return true
	}
}

// feed encodes rows as the server asks for them, so that the two work at once.
type feed struct {
	*plan
	rows []change.Row
	// left are the rows that it cannot carry.
	left []change.Row
	buf  []byte
	read int
}

func (f *feed) Read(dst []byte) (int, error) {
	if f.read == len(f.buf) {
		for f.buf, f.read = f.buf[:0], 0; len(f.rows) > 0 && len(f.buf) < 4*len(dst); f.rows = f.rows[1:] {
			f.add(f.rows[0])
		}
		if len(f.buf) == 0 {
			return 0, io.EOF
		}
	}
	n := copy(dst, f.buf[f.read:])
	f.read += n
	return n, nil
}

func (f *feed) add(row change.Row) {
	if !f.loadable(row) {
		f.left = append(f.left, row)
		return
	}
	for _, c := range f.stored {
		if v := row.Value(c.source); v == nil {
			f.buf = append(f.buf, `\N`+"\t"...)
		} else {
			f.buf = append(c.appendField(f.buf, v), '\t')
		}
	}
	f.buf[len(f.buf)-1] = '\n'
}

// feeds numbers the readers, which the driver finds by name.
var feeds atomic.Int64

// loadData inserts rows through LOAD DATA LOCAL, and returns those that are still
// to be inserted. That statement skips or mends a bad row with only a warning, so
// after any it is undone, and INSERT gets to say what is wrong.
func (a *application) loadData(rows []change.Row) []change.Row {
	if a.err != nil {
		return nil
	}
	f, name := &feed{plan: a.plan, rows: rows}, "tailrace-"+strconv.FormatInt(feeds.Add(1), 10)
	gosql.RegisterReaderHandler(name, func() io.Reader { return f })
	defer gosql.DeregisterReaderHandler(name)
	a.conn.add("SAVEPOINT loading; LOAD DATA LOCAL INFILE 'Reader::" + name + "'" + a.load + "; SELECT 1 INTO @warned FROM DUAL WHERE @@warning_count > 0")
	counts := a.send()
	switch code := my.Code(a.err); {
	case code == 1148, code == 3948, code == 4166: // it has been turned off
		a.err, a.loadRows = nil, 0
		return rows
	case a.err != nil:
		return nil
	}
	if loaded, warned := int(counts[len(counts)-2]), counts[len(counts)-1] > 0; warned || loaded+len(f.left) != len(rows) {
		a.queue("ROLLBACK TO loading")
		return rows
	}
	return f.left
}
