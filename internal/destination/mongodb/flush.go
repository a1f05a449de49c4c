package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"

	"tailrace/internal/destination"
	"tailrace/internal/fault"
	"tailrace/internal/mongo"
)

// bulkOps is the most ops for each table that go in a bulkWrite. That costs the
// server a tenth more for each, which outweighs the few round trips of a long run.
const bulkOps = 1000

// tooLarge holds the codes for a document past the limit.
var tooLarge = []int{10334, 17419, 17420}

// refusal is the server's objection to a document of a table.
type refusal struct {
	*record
	error
}

func (r refusal) Unwrap() error { return r.error }

// flush writes what waits, with the entries of a commit or else ahead of it.
//
// It first trusts that inserts are new and that the rest can be replaced in
// place. If the server objects, it removes each key and inserts its document
// afresh. That copes with a replay, with values that trade places under a unique
// index, with a shard key, and with field names that a replacement cannot have.
func (m *lane) flush(ctx context.Context, entries destination.Entries) error {
	m.mark()
	m.command.bulk, m.command.loneUpdates = m.bulk && m.count <= bulkOps*len(m.touched), false
	attempt := func(afresh bool) error {
		return m.fenced(ctx, m.marks, entries, func(ctx context.Context) error {
			if m.client.Standalone() {
				return m.writeAlone(ctx)
			}
			return m.writeTables(ctx, m.touched, func(*record) bool { return afresh })
		})
	}
	err := attempt(false)
	if _, refused := errors.AsType[refusal](err); refused && !m.client.Standalone() || m.changesShard(err) {
		err = attempt(true)
	}
	if m.changesShard(err) {
		// A patch has no whole document to insert afresh.
		m.command.bulk, m.command.loneUpdates = false, true
		err = attempt(true)
	}
	if err != nil {
		return explain(err)
	}
	m.reset()
	return nil
}

// changesShard reports a router's objection to an update that takes a document to another shard and shares its command.
func (m *lane) changesShard(err error) bool {
	return m.client.Sharded && mongo.HasCode(err, invalidOptions)
}

func (m *lane) writeTables(ctx context.Context, tables []*record, afresh func(*record) bool) error {
	for _, r := range tables {
		if err := (writer{m, r, afresh(r)}).write(ctx); err != nil {
			return err
		}
	}
	return m.command.send(ctx)
}

// writeAlone is for a standalone server, where nothing is rolled back. The second try is
// only the refused table's, and the rest follow it. What cannot be repeated gets only that one.
func (m *lane) writeAlone(ctx context.Context) error {
	var again *record
	afresh := func(r *record) bool { return r.once || r == again }
	for tables := m.touched; ; tables = tables[slices.Index(tables, again):] {
		err := m.writeTables(ctx, tables, afresh)
		r, refused := errors.AsType[refusal](err)
		if !refused || afresh(r.record) {
			return err
		}
		again = r.record
	}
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
		{target{deleting, w.Collection, w.record, false}, removed, appendFilter},
		{target{inserting, w.Collection, w.record, false}, inserted, appendInsert},
		{target{updating, w.Collection, w.record, false}, updated, appendUpdate},
		{target{deleting, w.Collection, w.record, true}, []verb{removeTwin}, appendFilter},
	}
	if w.Kept != "" {
		steps = append(steps, step{target{updating, w.Kept, w.record, false}, []verb{insert, put, replace}, appendKeep})
	}
	for _, s := range steps {
		for _, o := range ops {
			if !slices.Contains(s.verbs, o.verb) {
				continue
			}
			if err := w.command.add(ctx, s.target, w.document(o.start), o.verb, s.statement); err != nil {
				return err
			}
		}
	}
	return nil
}

// step has a statement for each op of some verbs.
type step struct {
	target
	verbs     []verb
	statement statement
}

// move has the server make the document that the new _id gets, since an _id cannot be changed in place.
func (w writer) move(ctx context.Context, o op) error {
	if err := w.command.send(ctx); err != nil {
		return err
	}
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
