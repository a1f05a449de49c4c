package mongodb

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/destination"
	"tailrace/internal/fault"
	"tailrace/internal/mongo"
)

// tooLarge holds the codes for a document past the limit.
var tooLarge = []int{10334, 17419, 17420}

// refusal is the server's objection to a document of a table.
type refusal struct {
	*record
	error
}

// flush writes what waits, with the entries of a commit or else ahead of it.
//
// It first trusts that inserts are new and that the rest can be replaced in
// place. If the server objects, it removes each key and inserts its document
// afresh. That copes with a replay, with values that trade places under a unique
// index, with a shard key, and with field names that a replacement cannot have.
func (m *lane) flush(ctx context.Context, entries destination.Entries) error {
	m.mark()
	attempt := func(afresh bool) error {
		return m.fenced(ctx, m.marks, entries, func(ctx context.Context) error {
			for _, r := range m.touched {
				if err := m.writeTable(ctx, r, afresh); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := attempt(false)
	if _, refused := errors.AsType[refusal](err); refused && !m.client.Standalone() {
		err = attempt(true)
	}
	if err != nil {
		return explain(err)
	}
	m.reset()
	return nil
}

// writeTable makes the second try itself on a standalone server, where nothing
// is rolled back. What cannot be repeated gets only that one.
func (m *lane) writeTable(ctx context.Context, r *record, afresh bool) error {
	alone := m.client.Standalone()
	err := writer{m, r, afresh || alone && r.once}.write(ctx)
	if alone && !r.once && isRefusal(err) {
		err = writer{m, r, true}.write(ctx)
	}
	if isRefusal(err) {
		return refusal{r, err}
	}
	return err
}

func isRefusal(err error) bool {
	failure, ok := errors.AsType[driver.WriteException](err)
	return ok && len(failure.WriteErrors) > 0 && fault.ClassOf(classify(err)) == fault.Failed
}

func explain(err error) error {
	r, refused := errors.AsType[refusal](err)
	switch {
	case refused && driver.IsDuplicateKeyError(r.error):
		return &destination.DivergedError{Table: r.Source, Err: fmt.Errorf("a unique index of the collection %q refuses a document: drop the index, or make it non-unique: %w", r.Collection, r.error)}
	case refused && mongo.HasCode(r.error, tooLarge...):
		return fault.NeedsPerson.Errorf("a document of %s has grown too large for MongoDB: leave the large column out with source.exclude_columns: %w", r.Source, r.error)
	case refused:
		return fault.NeedsPerson.Errorf("the collection %q refuses a document of %s: remove the validator or index that objects, or add the table to source.exclude: %w", r.Collection, r.Source, r.error)
	case mongo.HasCode(err, tooLargeForCache):
		return fault.NeedsPerson.Errorf("the destination's cache is too small for one transaction: raise storage.wiredTiger.engineConfig.cacheSizeGB: %w", err)
	}
	return err
}

// writer sends one collection's ops.
type writer struct {
	*lane
	*record
	afresh bool
}

func (w writer) write(ctx context.Context) error {
	for ops := w.ops; len(ops) > 0; {
		n := slices.IndexFunc(ops, func(o op) bool { return o.verb == move })
		if n < 0 {
			return w.writeRun(ctx, ops)
		}
		if err := w.writeRun(ctx, ops[:n]); err != nil {
			return err
		}
		if err := w.move(ctx, ops[n]); err != nil {
			return err
		}
		ops = ops[n+1:]
	}
	return nil
}

// writeRun sends ops with no move among them. What is left of one _id's is in
// the order of the steps here, and keyless rows come before their removals.
func (w writer) writeRun(ctx context.Context, ops []op) error {
	removed, inserted, updated := []verb{remove}, []verb{insert, insertTwin}, []verb{put, patch, replace}
	if w.afresh {
		removed, inserted, updated = []verb{remove, insert, put}, []verb{insert, insertTwin, put}, []verb{patch, replace}
	}
	steps := []step{
		{"delete", "deletes", w.Collection, removed, appendDelete},
		{"insert", "documents", w.Collection, inserted, func(dst, document []byte, _ verb) []byte { return append(dst, document...) }},
		{"update", "updates", w.Collection, updated, appendUpdate},
		{"delete", "deletes", w.Collection, []verb{removeTwin}, appendDelete},
	}
	if w.Kept != "" {
		steps = append(steps, step{"update", "updates", w.Kept, []verb{insert, put, replace}, appendKeep})
	}
	for _, s := range steps {
		if err := w.send(ctx, s, ops); err != nil {
			return err
		}
	}
	return nil
}

// step is a command, and the statement that it has for each op of some verbs.
type step struct {
	command, list, collection string
	verbs                     []verb
	statement                 func(dst, document []byte, v verb) []byte
}

// send runs a step as few commands, each within the size of a document.
func (w writer) send(ctx context.Context, s step, ops []op) error {
	for len(ops) > 0 {
		start, command := bsoncore.AppendDocumentStart(w.command[:0])
		list, command := bsoncore.AppendArrayElementStart(bsoncore.AppendStringElement(command, s.command, s.collection), s.list)
		count, zeroTime := 0, false
		for ; len(ops) > 0; ops = ops[1:] {
			if !slices.Contains(s.verbs, ops[0].verb) {
				continue
			}
			document := w.document(ops[0].start)
			if count > 0 && len(command)+len(document) > maxBytes {
				break
			}
			command = append(strconv.AppendInt(append(command, byte(bson.TypeEmbeddedDocument)), int64(count), 10), 0)
			command, count = s.statement(command, document, ops[0].verb), count+1
			zeroTime = zeroTime || s.command != "delete" && hasZeroTime(document)
		}
		if count == 0 {
			break
		}
		if command = mongo.EndDocument(command, list); zeroTime {
			// Only when needed, since the first releases of 6.0 and 7.0 do not know it.
			command = bsoncore.AppendBooleanElement(command, "bypassEmptyTsReplacement", true)
		}
		w.command = mongo.EndDocument(command, start)
		reply, err := w.db.RunCommand(ctx, bson.Raw(w.command)).Raw()
		if err != nil {
			return err
		}
		if n, _ := reply.Lookup("n").AsInt64OK(); s.verbs[0] == removeTwin && int(n) < count {
			return &destination.DivergedError{Table: w.Source, Err: errors.New("a row to delete is not there: let nothing else write to its collection")}
		}
	}
	return nil
}

// hasZeroTime looks for a Timestamp(0, 0), which the server would take for "now".
func hasZeroTime(document []byte) bool {
	for f := mongo.Walk(document); f.Next(); {
		if f.Type == bson.TypeTimestamp && f.Uint64() == 0 {
			return true
		}
	}
	return false
}

// appendQuery starts a statement with its filter, which never reads an _id as an operator or a pattern.
func appendQuery(dst, document []byte, v verb) (int32, []byte) {
	start, dst := bsoncore.AppendDocumentStart(dst)
	query, dst := bsoncore.AppendDocumentElementStart(dst, "q")
	id := idOf(document)
	if v != removeTwin && isLiteral(id) {
		// Only in this form does the server go straight to the index, without planning a query.
		return start, mongo.EndDocument(id.AppendField(dst, "_id"), query)
	}
	condition, dst := bsoncore.AppendDocumentElementStart(dst, "_id")
	if v == removeTwin {
		dst = id.AppendField(id.AppendField(dst, "$gte"), "$lte")
		copy(dst[len(dst)-twinSerial:], bytes.Repeat([]byte{0xff}, twinSerial))
	} else {
		dst = id.AppendField(dst, "$eq")
	}
	return start, mongo.EndDocument(mongo.EndDocument(dst, condition), query)
}

// isLiteral reports whether a filter takes the value for itself.
func isLiteral(id mongo.Value) bool {
	if id.Type != bson.TypeEmbeddedDocument {
		return id.Type != bson.TypeRegex
	}
	first := mongo.Walk(id.Data)
	return !first.Next() || !bytes.HasPrefix(first.Name, []byte("$"))
}

func appendDelete(dst, document []byte, v verb) []byte {
	start, dst := appendQuery(dst, document, v)
	return mongo.EndDocument(bsoncore.AppendInt32Element(dst, "limit", 1), start)
}

func appendUpdate(dst, document []byte, v verb) []byte {
	start, dst := appendQuery(dst, document, v)
	if v == put || v == replace {
		return mongo.EndDocument(bsoncore.AppendBooleanElement(bsoncore.AppendDocumentElement(dst, "u", document), "upsert", v == put), start)
	}
	stages, dst := bsoncore.AppendArrayElementStart(dst, "u")
	return mongo.EndDocument(mongo.EndDocument(appendMerge(bsoncore.AppendHeader(dst, bsoncore.TypeEmbeddedDocument, "0"), document), stages), start)
}

// appendMerge appends the stage that lays fields over a document. Unlike $set it takes any name.
func appendMerge(dst, fields []byte) []byte {
	stage, dst := bsoncore.AppendDocumentStart(dst)
	merge, dst := bsoncore.AppendDocumentElementStart(dst, "$replaceWith")
	list, dst := bsoncore.AppendArrayElementStart(dst, "$mergeObjects")
	literal, dst := bsoncore.AppendDocumentElementStart(bsoncore.AppendStringElement(dst, "0", "$$ROOT"), "1")
	dst = bsoncore.AppendDocumentElement(dst, "$literal", fields)
	for _, start := range [...]int32{literal, list, merge, stage} {
		dst = mongo.EndDocument(dst, start)
	}
	return dst
}

func appendKeep(dst, document []byte, v verb) []byte {
	start, dst := appendQuery(dst, document, v)
	key, dst := bsoncore.AppendDocumentElementStart(dst, "u")
	dst = mongo.EndDocument(idOf(document).AppendField(dst, "_id"), key)
	return mongo.EndDocument(bsoncore.AppendBooleanElement(dst, "upsert", true), start)
}

// move has the server make the document that the new _id gets, since an _id cannot be changed in place.
func (w writer) move(ctx context.Context, o op) error {
	fields := w.document(o.start)
	old := o.start + len(fields)
	cursor, err := w.db.Collection(w.Collection).Aggregate(ctx, bson.A{
		mongo.D("$match", mongo.D("_id", mongo.D("$eq", idOf(w.document(old)).Raw()))), bson.Raw(appendMerge(nil, fields)),
	})
	if err != nil {
		return err
	}
	defer cursor.Close(ctx)
	if !cursor.Next(ctx) {
		return cursor.Err()
	}
	end := len(w.bytes)
	w.bytes = append(w.bytes, cursor.Current...)
	defer func() { w.bytes = w.bytes[:end] }()
	return w.writeRun(ctx, []op{{verb: remove, start: old}, {verb: put, start: end}})
}
