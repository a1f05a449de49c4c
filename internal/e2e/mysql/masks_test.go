package mysql

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tailrace/internal/e2e"
	"tailrace/internal/testenv/mysqltest"
)

const maskedUsers = `CREATE TABLE users (id int PRIMARY KEY, email text); INSERT INTO users VALUES (1, 'hush@x')`

func allFiles(t *testing.T, f *e2e.Flow) (all string) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(f.Dir, "out", "*.jsonl"))
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		all += string(text)
	}
	return all
}

func TestAReusedNameDoesNotUnmaskEarlierChanges(t *testing.T) {
	t.Parallel()
	for _, version := range versions() {
		reuseName(t, mysqltest.Database(t, mysqltest.SharedVersion(t, version)))
	}
}

func reuseName(t *testing.T, source *mysqltest.DB) {
	source.Exec(maskedUsers)
	f := e2e.NewFlow(t, source.URL, "file:out", "transform.mask {users.email: redact}")
	f.CatchUp()
	source.Exec(`INSERT INTO users VALUES (2, 'hush@y'); RENAME TABLE users TO former; CREATE TABLE users LIKE former`)
	f.Configure(source.URL, "file:out", "transform.mask {former.email: redact}")
	f.StartCatchingUp().Expect(3, "users.email", "put that name back")
	f.Configure(source.URL, "file:out", "transform.mask {users.email: redact, former.email: redact}")
	f.CatchUp()

	// The table that has the name now may be unmasked, with its changes that wait in the log.
	source.Exec(`INSERT INTO users VALUES (3, 'open@z')`)
	f.Configure(source.URL, "file:out", "transform.mask {former.email: redact}")
	f.CatchUp()
	if all := allFiles(t, f); strings.Contains(all, "hush@") || !strings.Contains(all, "open@z") {
		t.Fatalf("want only the new table's address in:\n%s", all)
	}
}
