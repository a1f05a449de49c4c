// Package my is the MySQL and MariaDB plumbing that the source and the mirror
// share: URLs, connections with pinned settings, quoting, and the classing of errors.
package my

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/hex"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"tailrace/internal/fault"
	"tailrace/internal/silence"
)

// pinned overrides the server's defaults, so that values have their canonical
// text at both ends and long work is not cut short.
var pinned = map[string]string{
	"time_zone":             "'+00:00'",
	"sql_mode":              "'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION'",
	"character_set_client":  "utf8mb4",
	"character_set_results": "utf8mb4",
	"collation_connection":  "utf8mb4_general_ci",
	"autocommit":            "1",
	"sql_select_limit":      "18446744073709551615",
	"sql_big_selects":       "1",
	"sql_safe_updates":      "0",
	"sql_auto_is_null":      "0",
	"sql_quote_show_create": "1",
	"wait_timeout":          "2147483",
	"net_read_timeout":      "86400",
	"net_write_timeout":     "86400",
}

var parameters = []string{"ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket"}

// NamesFile reports whether a URL's parameter holds a path.
func NamesFile(key string) bool { return key != "ssl-mode" && slices.Contains(parameters, key) }

// ParseURL reads a mysql:// or mariadb:// URL. The config's Params are the
// pinned session settings, as SQL, and are the caller's to add to.
func ParseURL(text string) (*mysql.Config, error) {
	u, err := url.Parse(text)
	if err != nil || strings.Contains(u.Host, ",") {
		return nil, fault.Usage.Errorf("the MySQL URL is not valid: write mysql://user:password@host:port/database, with special characters in the password as %%XX")
	}
	config := mysql.NewConfig()
	if config.DBName = strings.TrimPrefix(u.Path, "/"); config.DBName == "" {
		return nil, fault.Usage.Errorf("the MySQL URL names no database: write mysql://user:password@host:port/database")
	}
	query := u.Query()
	for key := range query {
		if !slices.Contains(parameters, key) {
			return nil, fault.Usage.Errorf("the MySQL URL has the unknown parameter %s: it takes %s", key, strings.Join(parameters, ", "))
		}
	}
	host := cmp.Or(u.Hostname(), "localhost")
	config.Net, config.Addr = "tcp", net.JoinHostPort(host, cmp.Or(u.Port(), "3306"))
	if socket := query.Get("socket"); socket != "" {
		config.Net, config.Addr = "unix", socket
	}
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	config.Timeout = 10 * time.Second
	config.Params = maps.Clone(pinned)
	config.ConnectionAttributes = "program_name:tailrace"
	config.MaxAllowedPacket = 0 // ask the server
	config.Logger = &mysql.NopLogger{}
	if err := secure(config, host, query); err != nil {
		return nil, fault.Usage.Errorf("the MySQL URL is not valid: %w", err)
	}
	return config, nil
}

// Open returns a pool of connections. It does not connect yet.
func Open(config *mysql.Config) (*sql.DB, error) {
	dial := Dialer(config)
	config = config.Clone()
	config.DialFunc = dial
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// Dialer makes connections that end if the server will never answer them.
func Dialer(config *mysql.Config) silence.Dial {
	return silence.Watch((&net.Dialer{Timeout: config.Timeout}).DialContext, working(config))
}

// working looks for any session of the user's, since a proxy hides which is ours.
func working(config *mysql.Config) silence.Working {
	return func(ctx context.Context) bool {
		connector, err := mysql.NewConnector(config)
		if err != nil {
			return true
		}
		pool := sql.OpenDB(connector)
		defer pool.Close()
		rows, err := Query(ctx, pool, SessionsSQL)
		return Code(err) != 0 || slices.ContainsFunc(rows, func(row []sql.NullString) bool {
			texts := make([]string, len(row))
			for i, value := range row {
				texts[i] = value.String
			}
			s := SessionOf(texts)
			return s.works() && s.User != "" && strings.HasPrefix(config.User, s.User)
		})
	}
}

// Querier is a pool, a connection or a transaction.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Query returns all rows of a small result, as text.
func Query(ctx context.Context, q Querier, query string, args ...any) ([][]sql.NullString, error) {
	results, err := QueryAll(ctx, q, query, args...)
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

// QueryAll is Query for several statements. It returns the rows of each that has columns.
func QueryAll(ctx context.Context, q Querier, query string, args ...any) (results [][][]sql.NullString, err error) {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for more := true; more; more = rows.NextResultSet() {
		result, err := scanAll(rows)
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, rows.Err()
}

func scanAll(rows *sql.Rows) ([][]sql.NullString, error) {
	names, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	var all [][]sql.NullString
	for rows.Next() {
		row, targets := make([]sql.NullString, len(names)), make([]any, len(names))
		for i := range row {
			targets[i] = &row[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// InstanceSQL yields a text that identifies the current database on a running
// server. MariaDB has no server_uuid, and skips a comment that is meant for 5.7.
const InstanceSQL = `SELECT CONCAT_WS('/', 'mysql', /*!50700 @@server_uuid, */ @@hostname, @@port, @@server_id, @@datadir, DATABASE())`

// Quote returns a name, qualified if given in several parts, as SQL.
func Quote(parts ...string) string {
	quoted := make([]string, len(parts))
	for i, part := range parts {
		quoted[i] = "`" + strings.ReplaceAll(part, "`", "``") + "`"
	}
	return strings.Join(quoted, ".")
}

// Literal returns a text as an SQL constant that means the same under any sql_mode.
func Literal(text string) string { return "_utf8mb4 X'" + hex.EncodeToString([]byte(text)) + "'" }
