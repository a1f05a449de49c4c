package transform_test

import (
	"strings"
	"testing"
)

const users = `CREATE TABLE users (id int PRIMARY KEY, email text); INSERT INTO users VALUES (1, 'hush@x');`

// keptQuiet looks for the users' addresses in the flow's files.
func (p *pair) keptQuiet() {
	p.t.Helper()
	if all := p.everything(); strings.Contains(all, "hush@") {
		p.t.Fatalf("a hidden value was written:\n%s", all)
	}
}

func TestChangesFromBeforeARenameStayHidden(t *testing.T) {
	for rename, name := range map[string]string{
		"email TO mail": "users.mail",
		"TO people":     "people.email",
		"email TO old_email; ALTER TABLE users ADD email text":           "users.old_email",
		"TO former; CREATE TABLE users (id int PRIMARY KEY, email text)": "former.email",
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, "file", users, "transform.mask {users.email: redact}")
			p.CatchUp()
			p.source.Exec(`INSERT INTO users VALUES (2, 'hush@y')`)
			p.source.Exec(`ALTER TABLE users RENAME ` + rename)
			p.StartCatchingUp().Expect(3, "keep the old one")
			p.set("transform.mask {" + name + ": redact}")
			p.StartCatchingUp().Expect(3, "public.users.email", "put that name back")
			p.set("transform.mask {users.email: redact, " + name + ": redact}")
			p.CatchUp()
			p.set("transform.mask {" + name + ": redact}")
			p.after(`INSERT INTO ` + strings.Split(name, ".")[0] + ` VALUES (3, 'hush@z')`)
			p.keptQuiet()
		})
	}
}

func TestFilesNeverGetADroppedColumnWhoseMaskWasTheLast(t *testing.T) {
	const mask = "transform.mask {users.email: redact}"
	p := newPair(t, "file", users, mask)
	p.CatchUp()
	p.source.Exec(`INSERT INTO users VALUES (2, 'hush@y')`)
	p.source.Exec(`ALTER TABLE users DROP email`)
	p.set()
	p.StartCatchingUp().Expect(3, "put that name back")
	p.set(mask)
	p.CatchUp()
	p.set()
	p.after(`INSERT INTO users VALUES (3)`)
	p.keptQuiet()
}

func TestAMirrorNeverGetsAnExcludedColumnThatWasDropped(t *testing.T) {
	const exclude = "source.exclude_columns [users.email]"
	p := newPair(t, "sqlite", users, exclude)
	p.CatchUp()
	p.source.Exec(`INSERT INTO users VALUES (2, 'hush@y')`)
	p.source.Exec(`ALTER TABLE users DROP email`)
	p.set()
	p.StartCatchingUp().Expect(3, "put that name back")
	p.holds("pragma_table_info('users')", "name", "id")
	p.set(exclude)
	p.CatchUp()
	p.set()
	p.CatchUp()
	p.holds("users", "id", "1", "2")
}

func TestARenameIsNoticedInATableThatHasSentNothing(t *testing.T) {
	p := newPair(t, "file", users+`CREATE TABLE busy (id int PRIMARY KEY)`, "transform.mask {users.email: redact}", "snapshot.mode never")
	p.CatchUp()
	p.after(`INSERT INTO busy VALUES (1)`)
	p.source.Exec(`ALTER TABLE users RENAME email TO mail; INSERT INTO users VALUES (2, 'hush@y')`)
	p.StartCatchingUp().Expect(3, "is now public.users.mail")
	p.keptQuiet()
}

func TestAMaskMayNameTheTableOfAnotherShard(t *testing.T) {
	p := newPair(t, "file", users+`CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1)`,
		"transform.mask {users.email: redact}", "source.shard 2/2", "source.shard_tables {users: 1, orders: 2, users_old: 2}")
	p.CatchUp()
	p.source.Exec(`ALTER TABLE users RENAME TO users_old; CREATE TABLE users (LIKE users_old INCLUDING ALL)`)
	for range 2 {
		p.StartCatchingUp().Expect(3, "is now public.users_old.email")
	}
	p.keptQuiet()
}

func TestAReusedNameDoesNotUnmaskATableThatLeftTheFlow(t *testing.T) {
	const exclude = "source.exclude [former]"
	p := newPair(t, "file", users, exclude, "transform.mask {users.email: redact}")
	p.CatchUp()
	p.source.Exec(`INSERT INTO users VALUES (2, 'hush@y'); ALTER TABLE users RENAME TO former; CREATE TABLE users (LIKE former INCLUDING ALL)`)
	p.set(exclude)
	p.StartCatchingUp().Expect(3, "put that name back")
	p.keptQuiet()
}
