package mysql

import (
	"os"
	"path/filepath"
	"slices"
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

func TestAHashedKeyCascadesOnlyUnderAnExactCollation(t *testing.T) {
	t.Parallel()
	server := mysqltest.Shared(t)
	start := func(collation string) (source, mirror *mysqltest.DB, f *e2e.Flow) {
		source, mirror = mysqltest.Database(t, server), mysqltest.Database(t, server)
		source.Exec(`CREATE TABLE users (email varchar(9) PRIMARY KEY) ` + collation + `;
			CREATE TABLE posts (id int PRIMARY KEY, email varchar(9), FOREIGN KEY (email) REFERENCES users (email) ON DELETE CASCADE) ` + collation + `;
			INSERT INTO users VALUES ('A'), ('b'); INSERT INTO posts VALUES (1, 'A'), (2, 'b')`)
		return source, mirror, e2e.NewFlow(t, source.URL, mirror.URL, "transform.mask {'*.email': hash}")
	}
	source, _, f := start("COLLATE utf8mb4_general_ci")
	if slices.Equal(source.Strings("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'"), []string{"innodb_native_foreign_keys|OFF"}) {
		t.Skip("this server logs its cascades")
	}
	source.Exec(`INSERT INTO posts VALUES (3, 'a')`)
	f.StartCatchingUp().Expect(3, "utf8mb4_general_ci", "utf8mb4_0900_bin")
	f.Start("check").Expect(3, "utf8mb4_general_ci", "utf8mb4_0900_bin")
	if source.IsEarly() {
		return
	}
	source, mirror, f := start("COLLATE utf8mb4_0900_bin")
	f.CatchUp()
	source.Exec(`DELETE FROM users WHERE email = 'A'`)
	f.CatchUp()
	if left := strings.Join(mirror.Strings("SELECT id FROM posts"), " "); left != "2" {
		t.Errorf("the mirror has the posts %s", left)
	}
}
