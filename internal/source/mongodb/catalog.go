package mongodb

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"tailrace/internal/change"
	"tailrace/internal/fault"
	"tailrace/internal/mongo"
	"tailrace/internal/source"
)

// columns are those of every collection; the last only if updates are described. The
// document is Computed so that the engine looks it up when an update lacks it,
// which it does in bulk and the server would do one event at a time.
var columns = []change.Column{
	{Name: "_id", ID: 1, Type: change.Type{Kind: change.Text, Native: "_id"}, NotNull: true},
	{Name: "document", ID: 2, Type: change.Type{Kind: change.Document, Native: "object"}, Computed: true},
	{Name: "_update", ID: 3, Type: change.Type{Kind: change.JSON, Native: "object"}},
}

func (s *mongoSource) name(db, collection string) change.Name {
	if s.Deployment {
		return change.Name{Schema: db, Table: collection}
	}
	return change.Name{Table: collection}
}

func (s *mongoSource) captures(db, collection string) bool {
	return !strings.HasPrefix(collection, mongo.OwnPrefix) && !strings.HasPrefix(collection, "system.") && s.Selection.Has(s.name(db, collection))
}

func (s *mongoSource) table(db, collection string, uuid []byte) *change.Table {
	t := &change.Table{
		Engine: mongo.Engine, Database: db, Name: s.name(db, collection), ID: hex.EncodeToString(uuid),
		Columns: columns[:2:2], Key: []int{0}, Deltas: s.Deltas,
	}
	if s.describes() {
		t.Columns = columns
	}
	return t
}

// isScratch reports whether the server made the collection for an operation under
// way, such as $out, and will rename it. A flow that followed it would see it dropped.
func isScratch(name string) bool {
	return strings.HasPrefix(name, "tmp.agg_out.") || strings.HasPrefix(name, "tmp.mr.") ||
		strings.HasPrefix(name, "tmp") && (strings.HasSuffix(name, ".renameCollection") || strings.Contains(name, ".convertToCapped"))
}

// catalog is what the selection finds.
type catalog struct {
	tables   []*change.Table
	findings []fault.Finding
	// imageless names the tables that keep no pre- and post-images.
	imageless []*change.Table
}

func (s *mongoSource) readCatalog(ctx context.Context) (c catalog, err error) {
	databases := []string{s.client.DB}
	if s.Deployment {
		filter := mongo.D("name", mongo.D("$nin", bson.A{"admin", "config", "local"}))
		if databases, err = s.client.ListDatabaseNames(ctx, filter, options.ListDatabases().SetAuthorizedDatabases(true)); err != nil {
			return c, err
		}
	}
	for _, db := range databases {
		found, err := s.client.Collections(ctx, db, bson.D{})
		if err != nil {
			return c, err
		}
		for _, entry := range found {
			switch {
			case !s.captures(db, entry.Name), isScratch(entry.Name):
			case entry.Type != "collection":
				c.findings = append(c.findings, s.eventless(s.name(db, entry.Name), entry.Type))
			default:
				t := s.table(db, entry.Name, entry.Info.UUID.Data)
				if t.Private, err = entry.Collation(); err != nil {
					return c, err
				}
				if c.tables = append(c.tables, t); !entry.Options.Images.Enabled {
					c.imageless = append(c.imageless, t)
				}
			}
		}
	}
	slices.SortFunc(c.tables, func(a, b *change.Table) int { return strings.Compare(a.Name.Key(), b.Name.Key()) })
	return c, nil
}

// eventless refuses a time series, whose data would be left out, and a view that the flow names.
func (s *mongoSource) eventless(name change.Name, kind string) fault.Finding {
	f := fault.Finding{
		Severity: fault.Critical,
		Problem:  fmt.Sprintf("%s is a time-series collection, whose writes make no change events", name),
		Fix:      fmt.Sprintf("add %s to source.exclude", source.Pattern(name)),
	}
	if kind == "view" {
		f.Problem = fmt.Sprintf("%s is a view, which has no change events and cannot be captured", name)
		if !slices.ContainsFunc(s.Selection.Named(), func(p string) bool { return source.Matches(p, name) }) {
			f.Severity = fault.Minor
		}
	}
	return f
}

func (s *mongoSource) Tables(ctx context.Context) ([]*change.Table, error) {
	c, err := s.readCatalog(ctx)
	return c.tables, classify(err)
}

func (s *mongoSource) Survey(ctx context.Context) (source.Survey, error) {
	c, err := s.readCatalog(ctx)
	if err != nil {
		return source.Survey{}, classify(err)
	}
	survey := source.Survey{Tables: c.tables, Rows: map[string]int64{}}
	// Counts are only for a copy's progress, so they wait until the survey turns out to matter.
	survey.Fence = func(ctx context.Context) (change.Offset, error) {
		now, err := s.now(ctx)
		if err == nil {
			err = s.estimate(ctx, c.tables, survey.Rows)
		}
		return s.fence(now), classify(err)
	}
	return survey, fault.Stop(c.findings)
}

// estimate counts each collection's documents, by its ID. That takes a command for each, so several run at once.
func (s *mongoSource) estimate(ctx context.Context, tables []*change.Table, into map[string]int64) error {
	const atOnce = 8
	counts := make([]int64, len(tables))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i, t := range tables {
		group.Go(func() (err error) {
			counts[i], err = s.collection(t).EstimatedDocumentCount(ctx)
			return err
		})
	}
	err := group.Wait()
	for i, t := range tables {
		into[t.ID] = counts[i]
	}
	return err
}

// Compare finds nothing: whatever changes documents without events changes the UUID, or is Unlogged.
func (s *mongoSource) Compare(_, _ *change.Table) source.Damage { return source.Intact }

// Resolve goes by the log, whose shapes change only with the Config.
func (s *mongoSource) Resolve(_ context.Context, logged, current, _ *change.Table) (source.Resolution, error) {
	shape := *current
	shape.Columns, shape.Deltas = logged.Columns, logged.Deltas
	return source.Resolution{Shape: &shape}, nil
}
