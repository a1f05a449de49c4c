package mongodb

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/change"
	"tailrace/internal/fault"
	"tailrace/internal/mongo"
)

const recordPrefix = "destination/table/"

// record is what the checkpoint says of one source table's collection.
type record struct {
	Source     change.Name `json:"source"`
	Collection string      `json:"collection"`
	// ID and Milliseconds are the settings that its documents were written under.
	ID           string `json:"id,omitempty"`
	Milliseconds bool   `json:"milliseconds,omitempty"`
	// Kept names the collection of the keys written since a copy that sheds began.
	Kept string `json:"kept,omitempty"`

	key string
	// suspect says that the last run ended with the table marked.
	suspect bool
	// blank says that the collection was made since the last commit, and has had no write. No chunk comes before that commit.
	blank bool
	pending
}

func recordKey(t *change.Table) string { return recordPrefix + t.Name.Key() }

func (r *record) markKey() string { return "destination/mark/" + r.Source.Key() }

func (m *mirror) save(r *record) (err error) {
	m.records[r.key] = r
	m.changed[r.key], err = json.Marshal(r)
	return err
}

func (m *mirror) forget(r *record) {
	m.stopKeeping(r)
	delete(m.records, r.key)
	m.changed[r.key] = nil
	if r.suspect {
		m.changed[r.markKey()] = nil
	}
}

// collectionName escapes what a collection's name cannot hold.
func collectionName(template string, t *change.Table) string {
	fill := strings.NewReplacer("[db]", t.Database, "[schema]", cmp.Or(t.Name.Schema, t.Database), "[table]", t.Name.Table)
	name := fill.Replace(cmp.Or(template, "[table]"))
	if rest, dotted := strings.CutPrefix(name, "."); dotted {
		name = "%2E" + rest
	}
	return strings.ReplaceAll(name, "$", "%24")
}

func (m *mirror) Shape(ctx context.Context, before, after *change.Table) (bool, error) {
	reload, err := m.shape(ctx, before, after)
	return reload && before != nil, classify(err)
}

func (m *mirror) shape(ctx context.Context, before, after *change.Table) (reload bool, err error) {
	l, err := m.newLayout(after)
	if err != nil {
		return false, err
	}
	old := m.records[recordKey(cmp.Or(before, after))]
	r := &record{Source: after.Name, Collection: collectionName(m.Table, after), ID: m.ID, Milliseconds: m.Milliseconds, key: recordKey(after)}
	if err := m.checkName(r, old); err != nil {
		return false, err
	}
	reload = old == nil || old.suspect || old.ID != r.ID || old.Milliseconds != r.Milliseconds || before != nil && rewrites(before, after)
	switch {
	case old == nil:
	case !reload && old.key == r.key && old.Collection == r.Collection && after.SameKey(cmp.Or(before, after)):
		r = old
	default:
		if err := m.flush(ctx, nil); err != nil {
			return false, err
		}
		moved := old.Collection == r.Collection
		if !moved && old.key != r.key {
			if moved, err = m.rename(ctx, old.Collection, r.Collection); err != nil {
				return false, err
			}
		}
		// Kept keys go with the record, so a copy that was under way starts over.
		reload = reload || !moved || old.Kept != ""
		m.forget(old)
	}
	var made bool
	if old == nil {
		made, err = m.provideNew(ctx, after, r.Collection)
		r.blank = made
	} else {
		made, err = m.provide(ctx, after, r.Collection, old.Collection == r.Collection)
	}
	if err != nil {
		return false, err
	}
	l.record = r
	m.layouts.Delete(before)
	m.layouts.Store(after, l)
	return reload || made, m.save(r)
}

// rewrites reports whether documents written under one shape differ from those
// of the next. A new column need not: a field that is missing reads as null.
func rewrites(before, after *change.Table) bool {
	// A name may have passed to another column, whose values the old fields do not hold.
	from := after.Ancestors(before)
	for was, c := range before.Columns {
		i := after.Column(c.Name)
		if i < 0 || from[i] != was || after.Columns[i].Type != c.Type && (c.Kind != change.Text || after.Columns[i].Kind != change.Text) {
			return true
		}
	}
	// A keyless row is found by a hash of all its values, in their order.
	return after.Keyless() && (len(before.Columns) != len(after.Columns) || !slices.IsSorted(from))
}

func (m *mirror) checkName(r, old *record) error {
	const longest = 235 // with its database, if it is to be sharded
	name := r.Collection
	if name == "" || strings.HasPrefix(name, mongo.OwnPrefix) || strings.HasPrefix(name, "system.") || len(m.client.DB)+1+len(name) > longest {
		return fault.NeedsPerson.Errorf("the collection for %s cannot be called %q: set destination.table to give it another name", r.Source, name)
	}
	for _, other := range m.records {
		if other != old && other.Collection == name {
			return fault.NeedsPerson.Errorf("%s and %s would share the collection %q: set destination.table to '[schema]_[table]'", other.Source, r.Source, name)
		}
	}
	return nil
}

// rename reports whether the documents came along. If the new name is taken,
// as after a crash just here, the old collection goes and the new one is reloaded.
func (m *mirror) rename(ctx context.Context, from, to string) (bool, error) {
	if err := m.store(ctx, nil); err != nil {
		return false, err
	}
	delete(m.described, from)
	delete(m.described, to)
	m.occupy(to)
	prefix := m.client.DB + "."
	err := m.client.Database("admin").RunCommand(ctx, mongo.D("renameCollection", prefix+from, "to", prefix+to)).Err()
	if mongo.HasCode(err, namespaceExists, namespaceNotFound) {
		return false, m.drop(ctx, from)
	}
	return true, err
}

// drop drops a table's collection, unless what is deleted is to be kept.
func (m *mirror) drop(ctx context.Context, name string) error {
	if m.KeepDeleted {
		return nil
	}
	if err := m.flush(ctx, nil); err != nil {
		return err
	}
	delete(m.described, name)
	return m.db.Collection(name).Drop(ctx)
}

// collationOf returns the collation that a MongoDB source has noted for its collection.
func collationOf(t *change.Table) string {
	if t.Engine != mongo.Engine {
		return ""
	}
	return t.Private
}

// describeAll spares a start one round trip for each of the flow's tables.
func (m *mirror) describeAll(ctx context.Context) error {
	m.described = map[string]*mongo.Collection{}
	if len(m.records) < 2 {
		return nil
	}
	var names []string
	for _, r := range m.records {
		names = append(names, r.Collection)
	}
	found, err := m.client.Collections(ctx, m.client.DB, mongo.D("name", mongo.D("$in", names)))
	for i, c := range found {
		m.described[c.Name] = &found[i]
	}
	return err
}

func (m *mirror) describe(ctx context.Context, name string) (*mongo.Collection, error) {
	if found := m.described[name]; found != nil {
		delete(m.described, name)
		return found, nil
	}
	return m.client.Describe(ctx, m.client.DB, name)
}

// provideNew is provide for a table that is new to the flow, as hundreds may be at once.
func (m *mirror) provideNew(ctx context.Context, t *change.Table, name string) (made bool, err error) {
	if m.taken == nil {
		names, err := m.db.ListCollectionNames(ctx, bson.D{})
		if err != nil {
			return false, err
		}
		m.taken = make(map[string]bool, len(names))
		for _, found := range names {
			m.taken[found] = true
		}
	}
	if !m.taken[name] {
		if err := m.create(ctx, name, collationOf(t)); !mongo.HasCode(err, namespaceExists) {
			return true, err
		}
	}
	return m.provide(ctx, t, name, false)
}

// forgetListing is for a commit, after which any time may pass and chunks may be written.
func (m *mirror) forgetListing() {
	if m.taken == nil {
		return
	}
	m.taken = nil
	for _, r := range m.records {
		r.blank = false
	}
}

// occupy notes a name that is about to have a collection.
func (m *mirror) occupy(name string) {
	if m.taken != nil {
		m.taken[name] = true
	}
}

// provide makes sure of a collection that takes the same keys for equal as the
// source does, and reports whether it had to make it. Ours says that the flow has been filling it.
func (m *mirror) provide(ctx context.Context, t *change.Table, name string, ours bool) (made bool, err error) {
	wanted := collationOf(t)
	found, err := m.describe(ctx, name)
	if err != nil {
		return false, err
	}
	if found != nil {
		if found.Type != "collection" || found.Options.Capped {
			return false, fault.NeedsPerson.Errorf("%s cannot be mirrored in %q, which is capped, a view or a time series: drop that, or set destination.table", t.Name, name)
		}
		collation, err := found.Collation()
		if err != nil || collation == wanted {
			return false, err
		}
		if !ours || m.KeepDeleted {
			return false, fault.NeedsPerson.Errorf("the collection %q does not have the collation of %s, so it would confuse its keys: drop it, or set destination.table", name, t.Name)
		}
		if err := m.drop(ctx, name); err != nil {
			return false, err
		}
	}
	return true, m.create(ctx, name, wanted)
}

func (m *mirror) create(ctx context.Context, name, collation string) error {
	m.occupy(name)
	command := mongo.D("create", name, "writeConcern", mongo.D("w", "majority"))
	if collation != "" {
		var document bson.D
		if err := bson.UnmarshalExtJSON([]byte(collation), false, &document); err != nil {
			return err
		}
		command = append(command, bson.E{Key: "collation", Value: document})
	}
	return m.db.RunCommand(ctx, command).Err()
}

func (m *mirror) Remove(ctx context.Context, t *change.Table, drop bool) error {
	r := m.records[recordKey(t)]
	if r == nil {
		return nil
	}
	if drop {
		if err := m.drop(ctx, r.Collection); err != nil {
			return classify(err)
		}
	}
	m.forget(r)
	m.layouts.Delete(t)
	return nil
}
