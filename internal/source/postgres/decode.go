package postgres

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"tailrace/internal/change"
)

// postgresEpoch is 2000-01-01 in Unix microseconds, from which the protocol counts time.
const postgresEpoch = 946_684_800_000_000

var errMalformed = errors.New("the source sent a malformed pgoutput message")

// streamed is a relation whose rows the stream carries.
type streamed struct {
	// table has the columns that are sent, and after them the generated ones that are not.
	table *change.Table
	sent  int
	// leaves is how many relations make up the table. It is zero if unknown.
	leaves   int
	formulas *formulas
	// enums is nil if it has none, and described is what its table was made from.
	enums     *enums
	described description
}

// decoder turns pgoutput messages (protocol 1) into events. It knows nothing of connections.
type decoder struct {
	// describe returns nil for a relation whose rows are to be passed over.
	describe func(description) (*streamed, error)
	began    func(xid uint32)

	batch     *change.Batch
	relations map[uint32]*streamed
	// unfinished holds the relations in the batch whose generated columns are still to be computed.
	unfinished map[*streamed]bool

	// position is the end of the last transaction, or of whatever came after it.
	position lsn
	inTxn    bool
	txn      change.Txn
	ordinal  uint32

	// attributes has each event carry its places.
	attributes bool
	places     places
}

// cursor reads a message. Past its end it yields zeros, and sets bad.
type cursor struct {
	rest []byte
	bad  bool
}

func (c *cursor) take(n int) []byte {
	if n > len(c.rest) {
		c.rest, c.bad = nil, true
		return make([]byte, n)
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}

func (c *cursor) byte() byte     { return c.take(1)[0] }
func (c *cursor) uint16() uint16 { return binary.BigEndian.Uint16(c.take(2)) }
func (c *cursor) uint32() uint32 { return binary.BigEndian.Uint32(c.take(4)) }
func (c *cursor) uint64() uint64 { return binary.BigEndian.Uint64(c.take(8)) }

func (c *cursor) string() string {
	text, rest, found := bytes.Cut(c.rest, []byte{0})
	c.rest, c.bad = rest, c.bad || !found
	return string(text)
}

// decode adds one message to the batch.
func (d *decoder) decode(message []byte) (err error) {
	c := cursor{rest: message}
	switch kind := c.byte(); {
	case kind == 'B' && !d.inTxn:
		commit, micros, xid := lsn(c.uint64()), int64(c.uint64()), c.uint32()
		// The commit record starts where the last one may have ended, so its first byte marks it.
		d.txn = change.Txn{ID: uint64(xid), Commit: (commit + 1).offset(), Micros: micros + postgresEpoch, Before: d.position.position()}
		d.inTxn, d.ordinal = true, 0
		d.began(xid)
	case kind == 'Y' || kind == 'O' || kind == 'M':
		// Types come from the catalog, and origins and messages change no row.
	case !d.inTxn:
		return fmt.Errorf("%w: %q outside a transaction", errMalformed, kind)
	case kind == 'C':
		c.take(1 + 8)
		d.places.lastCommit = lsn(c.uint64())
		d.position, d.inTxn = max(d.position, d.places.lastCommit), false
	case kind == 'R':
		err = d.relation(&c)
	case kind == 'I' || kind == 'U' || kind == 'D':
		err = d.row(kind, &c)
	case kind == 'T':
		err = d.truncate(&c)
	default:
		return fmt.Errorf("%w: unknown type %q", errMalformed, kind)
	}
	if c.bad {
		return errMalformed
	}
	return err
}

func (d *decoder) relation(c *cursor) (err error) {
	r := description{OID: c.uint32(), Xid: uint32(d.txn.ID)}
	// A table is known by its id, and takes its name from the catalog.
	_, _ = c.string(), c.string()
	r.Full = c.byte() == 'f'
	for n := c.uint16(); n > 0 && !c.bad; n-- {
		r.Columns = append(r.Columns, describedColumn{Identity: c.byte()&1 != 0, Name: c.string(), Type: typeRef{c.uint32(), int32(c.uint32())}})
	}
	if !c.bad {
		d.relations[r.OID], err = d.describe(r)
	}
	return err
}

func (d *decoder) find(oid uint32) (*streamed, error) {
	r, known := d.relations[oid]
	if !known {
		return nil, fmt.Errorf("%w: relation %d was never described", errMalformed, oid)
	}
	return r, nil
}

// row copies the message into the batch whole, and points the values into it.
func (d *decoder) row(kind byte, c *cursor) error {
	r, err := d.find(c.uint32())
	if r == nil {
		d.ordinal++
		return err
	}
	b := d.batch
	at := len(b.Buf)
	b.Buf = append(b.Buf, c.rest...)
	e, keyOnly := change.Event{Table: r.table}, false
	for at < len(b.Buf) {
		ref := b.StartRow()
		switch b.Buf[at] {
		case 'N':
			e.New = ref
			at = d.tuple(r, at+1, change.Null)
		case 'O':
			e.Old = ref
			at = d.tuple(r, at+1, change.Null)
		case 'K':
			// Outside the key, NULL stands for a column that is not sent.
			e.Old, keyOnly = ref, true
			at = d.tuple(r, at+1, change.Absent)
		default:
			at = -1
		}
		if at < 0 {
			return errMalformed
		}
	}
	switch {
	case kind == 'I' && e.New != 0 && e.Old == 0:
		e.Op = change.Insert
	case kind == 'U' && e.New != 0:
		e.Op = change.Update
	case kind == 'D' && e.Old != 0 && e.New == 0:
		e.Op = change.Delete
	default:
		return errMalformed
	}
	if keyOnly && !r.identifies(b.Old(&e)) {
		d.add(change.Event{Table: r.table, Op: change.Unlogged})
		return nil
	}
	if r.enums != nil && e.New != 0 {
		if err := d.tellLabels(r, e.New); err != nil {
			return err
		}
	}
	if r.formulas != nil {
		d.unfinished[r] = true
	}
	d.add(e)
	return nil
}

// identifies reports whether an old key names one row. It does not if it has a NULL: see nullableIdentity.
func (r *streamed) identifies(key change.Row) bool {
	for i, c := range r.described.Columns {
		if c.Identity && i < r.sent && key.IsAbsent(i) {
			return false
		}
	}
	return true
}

// tuple adds the spans of the tuple at that offset of the buffer, and returns where it ends, or -1.
func (d *decoder) tuple(r *streamed, at int, null change.Span) int {
	buf, spans := d.batch.Buf, d.batch.Spans
	if at+2 > len(buf) || int(binary.BigEndian.Uint16(buf[at:])) != r.sent {
		return -1
	}
	at += 2
	for range r.sent {
		if at >= len(buf) {
			return -1
		}
		switch buf[at] {
		case 't', 'b':
			if at+5 > len(buf) {
				return -1
			}
			n := int(binary.BigEndian.Uint32(buf[at+1:]))
			if n > len(buf)-at-5 {
				return -1
			}
			spans = append(spans, change.Span{Off: uint32(at + 5), Len: int32(n)})
			at += 5 + n
		case 'n':
			spans, at = append(spans, null), at+1
		case 'u':
			spans, at = append(spans, change.Absent), at+1
		default:
			return -1
		}
	}
	for range len(r.table.Columns) - r.sent {
		spans = append(spans, change.Absent)
	}
	d.batch.Spans = spans
	return at
}

// truncate empties each table whose relations are all named. If only some
// partitions are, rows have gone and the log does not say which.
func (d *decoder) truncate(c *cursor) error {
	n := c.uint32()
	c.byte()
	var tables []*streamed
	named := map[string]int{}
	for ; n > 0 && !c.bad; n-- {
		r, err := d.find(c.uint32())
		if err != nil {
			return err
		}
		if r == nil {
			continue
		}
		if named[r.table.ID]++; named[r.table.ID] == 1 {
			tables = append(tables, r)
		}
	}
	for _, r := range tables {
		e := change.Event{Table: r.table, Op: change.Unlogged}
		if named[r.table.ID] == r.leaves {
			e.Op = change.Truncate
		}
		d.add(e)
	}
	return nil
}

func (d *decoder) add(e change.Event) {
	if d.attributes {
		e.Attrs = d.places.appendTo(d.batch)
	}
	b := d.batch
	if n := len(b.Txns); n == 0 || b.Txns[n-1].Commit != d.txn.Commit {
		b.Txns = append(b.Txns, d.txn)
	}
	e.Txn, e.Ordinal = int32(len(b.Txns)-1), d.ordinal
	b.Events = append(b.Events, e)
	d.ordinal++
}
