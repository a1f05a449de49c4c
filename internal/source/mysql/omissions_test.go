package mysql

import (
	"fmt"
	"testing"

	"tailrace/internal/testenv/mysqltest"
)

func TestOmissionsGoByTheRowImage(t *testing.T) {
	t.Parallel()
	db := mysqltest.Database(t, mysqltest.Shared(t))
	db.Exec("CREATE TABLE keyed (id int PRIMARY KEY, n int, note text); CREATE TABLE keyless (note text)")
	s, err := Open(t.Context(), Config{URL: db.URL})
	must(t, err)
	defer s.Close()
	tables, err := s.Tables(t.Context())
	must(t, err)
	for image, want := range map[string]string{"FULL": "[] []", "NOBLOB": "[note] []", "MINIMAL": "[n note] []"} {
		// Other tests share the server.
		s.variables["binlog_row_image"] = image
		found, err := s.Omissions(t.Context(), tables)
		must(t, err)
		if got := fmt.Sprint(found[0].Columns, found[1].Columns); got != want {
			t.Errorf("under %s the log lacks %s, want %s", image, got, want)
		}
	}
}
