package mirror_test

import (
	"strings"
	"testing"

	dt "tailrace/internal/destination/destinationtest"
	"tailrace/internal/pg"
)

func TestCopyLooksAtATableThatWasMadeEarlier(t *testing.T) {
	eachDialect(t, func(p *place) {
		idle, streamed := dt.Table("idle", dt.Int("id")), dt.Table("streamed", dt.Int("id"))
		r := p.start(idle, streamed)
		r.save(dt.Insert(streamed, "1"))
		r.beginCopy(streamed, false)
		p.must(r.Commit(p.Context(), nil, true))
		p.exec(`INSERT INTO idle VALUES (1)`)
		r.beginCopy(idle, false)
	})
}

func TestLargeValuesTakeLZ4UnlessAMethodIsChosen(t *testing.T) {
	p := newPostgres(t)
	if pg.Version(p.connect()) < 14 {
		t.Skip("such a server has only pglz")
	}
	notes := dt.Table("notes", dt.Int("id"), dt.Text("free"), dt.Text("chosen"))
	p.exec(`CREATE TABLE notes (id bigint PRIMARY KEY, free text, chosen text COMPRESSION pglz)`)
	large := strings.Repeat("large ", 10_000)
	r := p.start(notes)
	r.save(dt.Insert(notes, "1", large, large))
	p.must(r.tryChunk(notes, dt.Read(notes, "2", large, large)))
	p.exec(`DO $$BEGIN EXECUTE format('ALTER DATABASE %I SET default_toast_compression = pglz', current_database()); END$$`)
	r.restart(notes).save(dt.Insert(notes, "3", large, large))
	p.want(`SELECT id, pg_column_compression(free), pg_column_compression(chosen) FROM notes`, "1|lz4|pglz", "2|lz4|pglz", "3|pglz|pglz")
}
