package transform

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	"tailrace/internal/fault"
)

// The keys of the transforms' own entries in the checkpoint.
const (
	recordPrefix = "destination/transform/table/"
	matchedKey   = "destination/transform/matched"
)

// record says how the destination's rows of one table were made.
type record struct {
	Table change.Name `json:"table"`
	ID    string      `json:"id"`
	// Recipes has a fingerprint for each column that is not simply the source's,
	// and for the script under the empty name.
	Recipes map[string]string `json:"recipes"`
	// Hidden has the ID of each column that is masked or excluded.
	Hidden map[string]int `json:"hidden,omitempty"`
	// Secret is the secretMark of the key behind the table's hashes, if it has any.
	Secret string `json:"secret,omitempty"`
	// Away marks a table that the flow does not follow under this name, but may come to under another.
	Away bool `json:"away,omitempty"`
	// Seen is the day on which such a table was last known to be at the source.
	Seen time.Time `json:"seen,omitzero"`
}

func (r record) key() string {
	if r.Away {
		return recordPrefix + "away/" + r.ID // several may have had one name
	}
	return recordPrefix + r.Table.Key()
}

// hidden returns a record's Hidden, which is nil rather than empty, as when it is read back.
func (p *Pipeline) hidden(t *change.Table) map[string]int {
	ids := map[string]int{}
	for _, c := range t.Columns {
		if p.columnMask(t, c) != "" {
			ids[c.Name] = c.ID
		}
	}
	for _, rule := range p.fieldRules(t) {
		ids[rule.column] = 0
	}
	if len(ids) == 0 {
		return nil
	}
	return ids
}

func (p *Plan) record() (record, error) {
	config, t := &p.pipeline.config, p.source
	r := record{Table: t.Name, ID: t.ID, Recipes: map[string]string{}, Hidden: p.pipeline.hidden(t)}
	hashes := false
	for _, c := range t.Columns {
		if mask := p.pipeline.columnMask(t, c); mask != "" {
			r.Recipes[c.Name], hashes = string(mask), hashes || mask == Hash
		}
	}
	for _, rule := range p.pipeline.fieldRules(t) {
		hashes = hashes || rule.mask == Hash
	}
	// What an extra column is made from, besides its own text and the row.
	var setting string
	if config.Extra.zoned {
		setting += config.Zone.String()
	}
	if config.Extra.readsStream || config.Script != nil {
		setting += "\n" + string(config.Key)
	}
	var secret []byte
	if hashes {
		var err error
		if secret, err = p.pipeline.secret(); err != nil {
			return r, err
		}
		r.Secret = secretMark(secret)
	}
	for i, recipe := range p.recipes {
		switch c := p.Table.Columns[i]; {
		case i >= len(p.kept):
			r.Recipes[c.Name] = fingerprint(nil, recipe+setting)
		case p.pipeline.columnMask(t, c) == Hash, c.Kind == change.Document && recipe != "":
			r.Recipes[c.Name] = fingerprint(secret, recipe)
		case recipe != "":
			r.Recipes[c.Name] = fingerprint(nil, recipe)
		}
	}
	if config.Script != nil {
		r.Recipes[""] = fingerprint(nil, config.Script.text+setting)
	}
	return r, nil
}

func fingerprint(secret []byte, recipe string) string {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(recipe))
	return fmt.Sprintf("%.8x", mac.Sum(nil))
}

func secretMark(secret []byte) string { return fingerprint(secret, "\x00secret") }

// memory is the transforms' part of the checkpoint.
type memory struct {
	// byKey holds the records by their keys in the checkpoint.
	byKey, byID map[string]record
	// matched lists the rules that have named a real column, which may have been dropped since.
	// One that leaves the settings stays here, since it may have to be put back.
	matched []string
	unsaved destination.Entries
}

func isRecord(key string) bool { return strings.HasPrefix(key, recordPrefix) }

// mayBeShaped reports whether transforms may have made some of a destination's rows.
func mayBeShaped(ctx context.Context, dst destination.Destination) bool {
	stored, err := dst.Load(ctx)
	return err != nil || slices.ContainsFunc(slices.Collect(maps.Keys(stored.Entries)), isRecord)
}

func (m *memory) recall(entries destination.Entries) error {
	*m = memory{byKey: map[string]record{}, byID: map[string]record{}, unsaved: destination.Entries{}}
	for key, value := range entries {
		var err error
		if key == matchedKey {
			err = json.Unmarshal(value, &m.matched)
		} else if isRecord(key) {
			var r record
			err = json.Unmarshal(value, &r)
			m.byKey[key], m.byID[r.ID] = r, r
		}
		if err != nil {
			return fault.NeedsPerson.Errorf("the checkpoint's entry %q is damaged: restore the destination from a backup: %w", key, err)
		}
	}
	return nil
}

// named returns the record of the table that the flow follows under a name.
func (m *memory) named(name change.Name) (record, bool) {
	r, known := m.byKey[record{Table: name}.key()]
	return r, known
}

// remember has the next commit store a record, in place of the table's under an earlier name.
func (m *memory) remember(earlier change.Name, r record) {
	if was, _ := m.named(earlier); was.ID != r.ID {
		// Another table has taken the name, and this one may turn up under a new one.
		m.setAside(was)
	}
	if earlier != r.Table {
		m.forget(record{Table: earlier})
	}
	m.store(r)
}

// setAside keeps only what is hidden in a table, so that a rename cannot bring it back in the clear.
func (m *memory) setAside(r record) {
	if len(r.Hidden) > 0 {
		m.store(record{Table: r.Table, ID: r.ID, Hidden: r.Hidden, Away: true, Seen: today()})
	}
}

func (m *memory) store(r record) {
	if reflect.DeepEqual(m.byKey[r.key()], r) {
		return
	}
	m.forget(r)
	if renamed, ok := m.byID[r.ID]; ok {
		m.forget(renamed)
	}
	if len(r.Recipes)+len(r.Hidden) > 0 {
		m.byKey[r.key()], m.byID[r.ID] = r, r
		m.unsaved[r.key()], _ = json.Marshal(r) // texts and numbers always encode
	}
}

// forget removes the record that has the key of this one.
func (m *memory) forget(like record) {
	if r, ok := m.byKey[like.key()]; ok {
		delete(m.byKey, r.key())
		delete(m.byID, r.ID)
		m.unsaved[r.key()] = nil
	}
}

func (m *memory) addMatched(pattern string) {
	m.matched = append(m.matched, pattern)
	m.unsaved[matchedKey], _ = json.Marshal(m.matched) // texts always encode
}
