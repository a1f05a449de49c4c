package flow

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"tailrace/internal/change"
	"tailrace/internal/fault"
	"tailrace/internal/pg"
	"tailrace/internal/source"
)

// wholeMarks finds the tables whose first delete would stop the flow: in
// Debezium's envelope, a soft delete needs every column that is sent.
func (c *checkup) wholeMarks(ctx context.Context, env Env, src source.Source) {
	if !c.enveloped() || !c.Transform.ExtraColumns.SoftDeletes() || c.polled() {
		return
	}
	omitter, ok := src.(source.Omitter)
	if schemes[c.Source.URL.scheme].source.family == postgresScheme.source.family {
		omitter = replicaIdentities(c.Source.URL.from(c.Dir).reveal())
	} else if !ok {
		return
	}
	omissions, err := omitter.Omissions(ctx, c.tables)
	pipeline := c.pipeline(env)
	var found []fault.Finding
	for _, o := range omissions {
		needed := slices.DeleteFunc(o.Columns, func(column string) bool {
			_, fromLog := pipeline.Shows(o.Table, column)
			return !fromLog
		})
		if len(needed) > 0 {
			found = append(found, fault.Finding{
				Severity: fault.Major,
				Problem: fmt.Sprintf("the log of a delete from %s lacks %s, which a soft delete in Debezium's envelope cannot leave out, "+
					"so the first delete or changed key would stop the flow", o.Table.Name, strings.Join(needed, ", ")),
				Fix: o.Fix + " (or take the soft delete out of transform.extra_columns)",
			})
		}
	}
	c.note("check", "source", found, err)
}

// replicaIdentities is the source.Omitter of the PostgreSQL database with this URL.
type replicaIdentities string

// partialLeavesSQL lists the tables that hold the rows of some others, and log less than a whole old row.
const partialLeavesSQL = `
	WITH RECURSIVE family(root, member) AS (
		SELECT id, id::oid FROM unnest($1::text[]) id
		UNION ALL SELECT root, inhrelid FROM family JOIN pg_inherits ON inhparent = member JOIN pg_class c ON c.oid = inhrelid AND c.relispartition)
	SELECT root, nspname::text, relname::text FROM family JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = relnamespace
	WHERE relkind = 'r' AND relreplident <> 'f' ORDER BY 2, 3`

// publishedSQL lists the generated columns that the log has from version 18 on.
const publishedSQL = `SELECT attrelid::text, attname::text FROM pg_attribute WHERE attrelid = ANY ($1::text[]::oid[]) AND attgenerated = 's'`

func (url replicaIdentities) Omissions(ctx context.Context, tables []*change.Table) (all []source.Omission, _ error) {
	fixes, published, err := url.read(ctx, tables)
	if err != nil {
		return nil, pg.Classify("source", err)
	}
	for _, t := range tables {
		outside := source.Omission{Table: t, Fix: strings.Join(fixes[t.ID], " ")}
		generated := source.Omission{Table: t, Fix: "list such a generated column in source.exclude_columns"}
		for i, c := range t.Columns {
			switch {
			case slices.Contains(t.Key, i):
			case c.Computed && !slices.Contains(published[t.ID], c.Name):
				generated.Columns = append(generated.Columns, c.Name)
			case outside.Fix != "":
				outside.Columns = append(outside.Columns, c.Name)
			}
		}
		all = append(all, outside, generated)
	}
	return all, nil
}

// read returns, by each table's ID, the statements that have its whole rows logged, and its generated columns that are.
func (url replicaIdentities) read(ctx context.Context, tables []*change.Table) (fixes, published map[string][]string, err error) {
	config, err := pg.ParseURL(string(url))
	if err != nil {
		return nil, nil, err
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, nil, err
	}
	defer conn.Close(ctx)
	var ids []string
	for _, t := range tables {
		ids = append(ids, t.ID)
	}
	fixes, published = map[string][]string{}, map[string][]string{}
	var id, schema, name string
	rows, _ := conn.Query(ctx, partialLeavesSQL, ids) // the rows have the error too
	_, err = pgx.ForEachRow(rows, []any{&id, &schema, &name}, func() error {
		fixes[id] = append(fixes[id], "ALTER TABLE "+pg.Quote(schema, name)+" REPLICA IDENTITY FULL;")
		return nil
	})
	if err == nil && pg.Version(conn.PgConn()) >= 18 {
		rows, _ = conn.Query(ctx, publishedSQL, ids)
		_, err = pgx.ForEachRow(rows, []any{&id, &name}, func() error {
			published[id] = append(published[id], name)
			return nil
		})
	}
	return fixes, published, err
}
