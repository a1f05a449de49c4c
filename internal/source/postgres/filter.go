package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"tailrace/internal/change"
	"tailrace/internal/fault"
	"tailrace/internal/pg"
	"tailrace/internal/source"
)

// searchPathSQL yields the search path that the user's other sessions get from
// ALTER ROLE or ALTER DATABASE, or else the server's built-in one. Ours have a pinned one.
const searchPathSQL = `coalesce((
	SELECT substr(setting, length('search_path=') + 1) FROM pg_db_role_setting, unnest(setconfig) setting
	WHERE setting LIKE 'search\_path=%'
		AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
		AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
	ORDER BY setrole DESC, setdatabase DESC LIMIT 1), '"$user", public')`

// narrow has the view read only the rows of the user's condition or query.
func (v *view) narrow(ctx context.Context, t *change.Table, f *source.Filter) error {
	columns := "SELECT " + strings.Join(v.columns, ", ") + " FROM "
	all, err := v.conn.Prepare(ctx, "", columns+v.from, nil)
	if err != nil {
		return err
	}
	path := "SELECT set_config('search_path', " + searchPathSQL + " || " + pg.Literal(keySchemas(t)) + ", true)"
	if err := v.conn.Exec(ctx, path).Close(); err != nil {
		return err
	}
	query, what := f.Select, "query"
	if query == "" {
		query, what = "SELECT tableoid, "+strings.Join(v.columns, ", ")+" FROM "+v.from+" WHERE "+f.Where, "condition"
	} else {
		v.leaves = nil // the user's query does not say which partition a row is in
	}
	query = strings.TrimRight(query, "; \t\r\n")
	// The line's end closes a comment. And a query that parses alone cannot close our parenthesis.
	from := "(" + query + "\n)"
	var some *pgconn.StatementDescription
	if _, err = v.conn.Prepare(ctx, "", query, nil); err == nil {
		some, err = v.conn.Prepare(ctx, "", columns+from+" t", nil)
	}
	problem := ""
	switch {
	case err != nil && fault.ClassOf(classify(err)) == fault.Transient:
		return err
	case err != nil:
		// Not wrapped: a table that the user's text misnames is no change in this one's shape.
		problem = err.Error()
	case len(some.ParamOIDs) > 0:
		problem = "it has a parameter such as $1"
	default:
		for i, field := range some.Fields {
			if field.DataTypeOID != all.Fields[i].DataTypeOID {
				problem = fmt.Sprintf("its column %s is not of type %s", field.Name, t.Columns[i].Native)
			}
		}
	}
	if problem != "" {
		return fault.Usage.Errorf("the %s that picks rows of %s needs correcting: %s", what, t.Name, problem)
	}
	v.from = from
	return nil
}

// keyRows returns rows that hold only the keys.
func keyRows(t *change.Table, keys [][]string) []change.Row {
	rows := make([]change.Row, len(keys))
	for i, key := range keys {
		b := new(change.Batch)
		rows[i] = b.Row(t, b.AppendKey(t, key))
	}
	return rows
}

// EncodeKeys implements source.KeyEncoder.
func (s *Source) EncodeKeys(ctx context.Context, t *change.Table, keys [][]string) ([][]string, change.Encoding, error) {
	if s.encoding == change.Canonical {
		return keys, s.encoding, nil
	}
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return nil, s.encoding, classify(err)
	}
	defer conn.Release()
	var encoded [][]string
	for some := range slices.Chunk(keyRows(t, keys), maxParameters/len(t.Key)) {
		sql, params := selectKeys(t, some)
		result := conn.Conn().PgConn().ExecParams(ctx, sql, params, nil, nil, s.formats()).Read()
		if result.Err != nil {
			return nil, s.encoding, classify(result.Err)
		}
		for _, row := range result.Rows {
			encoded = append(encoded, texts(row))
		}
	}
	return encoded, s.encoding, nil
}

func texts(values [][]byte) []string {
	all := make([]string, len(values))
	for i, value := range values {
		all[i] = string(value)
	}
	return all
}
