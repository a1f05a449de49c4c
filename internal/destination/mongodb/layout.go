package mongodb

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/change"
	"tailrace/internal/fault"
	"tailrace/internal/mongo"
)

// A keyless row's _id is a hash of its values and then a serial number, so that
// the _id index finds one of its twins to delete.
const twinHash, twinSerial = 16, 16

// layout is how the rows of one shape become documents.
type layout struct {
	*record
	table *change.Table
	// id indexes the columns that give _id. If none does, rows may be twins.
	id    []int
	twins bool
	// native says that the _id is the text of a MongoDB source's own, which no mask has rewritten.
	native bool
	// document indexes the column whose fields are the row, or is -1.
	document int
}

func (m *mirror) newLayout(t *change.Table) (*layout, error) {
	l := &layout{table: t, id: t.Key}
	l.document = slices.IndexFunc(t.Columns, func(c change.Column) bool { return c.Kind == change.Document })
	if m.ID != "" {
		l.id = []int{t.Column(m.ID)}
	}
	own := t.Column("_id")
	l.twins, l.native = len(l.id) == 0, t.Engine == mongo.Engine && own >= 0 && slices.Equal(l.id, []int{own}) && t.Columns[own].Native == "_id"
	unlogged := slices.IndexFunc(t.Cascades, func(c change.Cascade) bool {
		return c.OnUpdate != "" || c.OnDelete != "" && !m.KeepDeleted
	})
	stop := fault.NeedsPerson.Errorf
	switch {
	case slices.Contains(l.id, -1):
		return nil, stop("%s has no column %s to give its _id: add one with transform.extra_columns, or change destination.mongodb.id", t.Name, m.ID)
	case own >= 0 && !slices.Equal(l.id, []int{own}):
		return nil, stop("%s has a column called _id that does not give its documents' _id: set destination.mongodb.id to _id, or add it to source.exclude_columns", t.Name)
	case l.twins && m.KeepDeleted:
		return nil, stop("%s has no key, so without deletes each copy would add its rows again: name its key columns in source.keys", t.Name)
	case unlogged >= 0:
		return nil, stop("a foreign key to %s changes the rows of %s without events, and MongoDB cannot follow that: "+
			"add the table to source.exclude, take the action off the foreign key, or use a SQL mirror", t.Cascades[unlogged].Parent, t.Name)
	}
	return l, nil
}

func (m *mirror) layoutOf(t *change.Table) (*layout, error) {
	if l, known := m.layouts.Load(t); known {
		return l.(*layout), nil
	}
	return nil, fmt.Errorf("the destination was given rows of %s before its shape", t.Name)
}

func (l *layout) hasID(row change.Row) bool { return !slices.ContainsFunc(l.id, row.IsAbsent) }

// encodeID adds a document of just the row's _id, and returns its start.
func (m *lane) encodeID(l *layout, row change.Row) (int, error) {
	start, buf := bsoncore.AppendDocumentStart(m.bytes)
	buf, err := m.appendID(buf, l, row)
	m.bytes = mongo.EndDocument(buf, start)
	return int(start), err
}

func (m *lane) appendID(dst []byte, l *layout, row change.Row) ([]byte, error) {
	switch {
	case l.twins:
		m.scratch = row.AppendKey(m.scratch[:0], nil)
		id := sha256.Sum256(m.scratch)
		clear(id[twinHash:])
		return bsoncore.AppendBinaryElement(dst, "_id", 0, id[:twinHash+twinSerial]), nil
	case !l.hasID(row), m.ID != "" && row.IsNull(l.id[0]):
		return dst, fault.NeedsPerson.Errorf("a change to %s has no value in %s, which gives its _id: "+
			"make that column from the key, or have the source log whole rows", l.table.Name, l.table.Columns[l.id[0]].Name)
	case l.native:
		id, err := mongo.ParseKey(row.Value(l.id[0]))
		return id.AppendField(dst, "_id"), err
	}
	// An _id cannot be an array, and must keep every digit of a time.
	if c := &l.table.Columns[l.id[0]]; len(l.id) == 1 && c.Kind != change.Array && c.Kind != change.JSON {
		return appendColumn(dst, "_id", &c.Type, row.Value(l.id[0]), false), nil
	}
	start, dst := bsoncore.AppendDocumentElementStart(dst, "_id")
	for _, i := range l.id {
		c := &l.table.Columns[i]
		dst = appendColumn(dst, c.Name, &c.Type, row.Value(i), false)
	}
	return mongo.EndDocument(dst, start), nil
}

// encode adds a document of the row's _id and of the values that are not absent, and returns its start.
func (m *lane) encode(l *layout, row change.Row, encoding change.Encoding) (int, error) {
	var source []byte
	if l.document >= 0 {
		source = row.Value(l.document)
	}
	if source != nil && encoding != change.BSON {
		var ok bool
		if m.parsed, ok = parseDocument(m.parsed[:0], source); !ok {
			return 0, fmt.Errorf("a document of %s is not extended JSON", l.table.Name)
		}
		source = m.parsed
	}
	var err error
	start, buf := bsoncore.AppendDocumentStart(m.bytes)
	// The text of an _id does not say which type of number it is, but the document does.
	if id := mongo.Field(source, "_id"); l.native && id.Type != 0 {
		buf = id.AppendField(buf, "_id")
	} else if buf, err = m.appendID(buf, l, row); err != nil {
		return 0, err
	}
	if l.twins {
		binary.BigEndian.PutUint64(buf[len(buf)-twinSerial:], uint64(m.epoch))
		binary.BigEndian.PutUint64(buf[len(buf)-twinSerial/2:], m.twins.Add(1))
	}
	for i := range l.table.Columns {
		switch c := &l.table.Columns[i]; {
		case i == l.document:
			buf = l.appendFields(buf, source)
		case c.Name != "_id" && !row.IsAbsent(i):
			buf = appendColumn(buf, c.Name, &c.Type, row.Value(i), m.Milliseconds)
		}
	}
	m.bytes = mongo.EndDocument(buf, start)
	return int(start), nil
}

// appendFields appends a document's fields, but for those that a column stands for.
func (l *layout) appendFields(dst, document []byte) []byte {
	for f := mongo.Walk(document); f.Next(); {
		shadowed := string(f.Name) == "_id"
		for i := range l.table.Columns {
			shadowed = shadowed || i != l.document && l.table.Columns[i].Name == string(f.Name)
		}
		if !shadowed {
			dst = append(append(append(append(dst, byte(f.Type)), f.Name...), 0), f.Data...)
		}
	}
	return dst
}
