package mongodb

import (
	"context"
	"crypto/rand"
	"errors"
	"regexp"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	"tailrace/internal/mongo"
)

// A copy that sheds keeps the keys written meanwhile in a collection of its own.
// Each start makes a new one, which counts only once a checkpoint names it.

func (m *mirror) keptPrefix() string { return mongo.OwnPrefix + ".kept." + escapeKey(m.Flow) + "." }

func (m *mirror) stopKeeping(r *record) {
	if r.Kept != "" {
		m.obsolete, r.Kept = append(m.obsolete, r.Kept), ""
	}
}

// dropOrphans drops the kept keys that no checkpoint names.
func (m *mirror) dropOrphans(ctx context.Context) error {
	names, err := m.db.ListCollectionNames(ctx, mongo.D("name", bson.Regex{Pattern: "^" + regexp.QuoteMeta(m.keptPrefix())}))
	for _, r := range m.records {
		names = slices.DeleteFunc(names, func(name string) bool { return name == r.Kept })
	}
	for _, name := range names {
		err = errors.Join(err, m.db.Collection(name).Drop(ctx))
	}
	return err
}

func (m *mirror) BeginCopy(ctx context.Context, t *change.Table, shed bool) (empty bool, err error) {
	r := m.records[recordKey(t)]
	if len(r.ops) > 0 {
		if err := m.flush(ctx, nil); err != nil {
			return false, classify(err)
		}
	}
	m.stopKeeping(r)
	if r.blank {
		return true, m.save(r)
	}
	err = m.read(ctx, func(ctx context.Context) error {
		return m.db.Collection(r.Collection).FindOne(ctx, bson.D{}, options.FindOne().SetProjection(mongo.D("_id", 1))).Err()
	})
	if empty = errors.Is(err, driver.ErrNoDocuments); err == nil && shed {
		r.Kept = m.keptPrefix() + rand.Text()[:12]
		err = m.create(ctx, r.Kept, collationOf(t))
	}
	if err != nil && !empty {
		return false, classify(err)
	}
	return empty, m.save(r)
}

// unwritten returns the stages that pass the documents whose keys are not kept.
func unwritten(r *record) []bson.D {
	return []bson.D{
		mongo.D("$project", mongo.D("_id", 1)),
		mongo.D("$lookup", mongo.D("from", r.Kept, "localField", "_id", "foreignField", "_id", "as", "kept")),
		mongo.D("$match", mongo.D("kept", mongo.D("$size", 0))),
	}
}

func (m *mirror) EndCopy(ctx context.Context, t *change.Table) error {
	r := m.records[recordKey(t)]
	if r.Kept != "" && !m.KeepDeleted {
		if err := m.sweep(ctx, r, remove, nil, unwritten(r)...); err != nil {
			return classify(err)
		}
	}
	m.stopKeeping(r)
	return m.save(r)
}

func (m *mirror) Overwrite(ctx context.Context, t *change.Table, o destination.Overwrite) error {
	r := m.records[recordKey(t)]
	var stages []bson.D
	for _, name := range o.Unless {
		field := mongo.D("$getField", mongo.D("$literal", name))
		stages = append(stages, mongo.D("$match", mongo.D("$expr", mongo.D("$not", bson.A{field}))))
	}
	if o.Unwritten {
		if r.Kept == "" {
			return nil
		}
		stages = append(stages, unwritten(r)...)
	}
	var fields []byte
	for i := range t.Columns {
		if value, set := o.Values[t.Columns[i].Name]; set {
			fields = appendColumn(fields, t.Columns[i].Name, &t.Columns[i].Type, value, m.Milliseconds)
		}
	}
	if err := m.sweep(ctx, r, patch, fields, stages...); err != nil {
		return classify(err)
	}
	if o.Unwritten {
		m.stopKeeping(r)
	}
	return m.save(r)
}

// sweep removes the documents that pass the stages, or patches them with fields.
// That goes through the buffer, so that no transaction outgrows the server's limits.
func (m *lane) sweep(ctx context.Context, r *record, v verb, fields []byte, stages ...bson.D) error {
	if err := m.flush(ctx, nil); err != nil {
		return err
	}
	return m.read(ctx, func(ctx context.Context) error {
		byID := mongo.D("_id", 1)
		cursor, err := m.db.Collection(r.Collection).Aggregate(ctx, append(stages, mongo.D("$project", byID)),
			options.Aggregate().SetHint(byID).SetBatchSize(maxOps))
		if err != nil {
			return err
		}
		defer cursor.Close(ctx)
		for cursor.Next(ctx) {
			start, buf := bsoncore.AppendDocumentStart(m.bytes)
			m.bytes = mongo.EndDocument(append(idOf(cursor.Current).AppendField(buf, "_id"), fields...), start)
			if err := m.add(r, v, int(start)); err != nil {
				return err
			}
			if err := m.makeRoom(ctx); err != nil {
				return err
			}
		}
		return cursor.Err()
	})
}
