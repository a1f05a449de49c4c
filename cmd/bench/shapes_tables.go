package main

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"

	"tailrace/internal/mongo"
)

// A database holds the tables of a shape.
type database interface {
	create(ctx context.Context, s *shape, table string, indexed []string) error
	// insert adds the rows from low to high, in one statement.
	insert(ctx context.Context, s *shape, table string, low, high int) error
	// update sets v to the marker wherever it is 0.
	update(ctx context.Context, table string) error
	// settle leaves the server no work that would fall into a timed run.
	settle(ctx context.Context) error
	Close() error
}

func createTables(ctx context.Context, db database, s *shape, indexed []string) error {
	for _, table := range s.tableNames() {
		if err := db.create(ctx, s, table, indexed); err != nil {
			return err
		}
	}
	return nil
}

// fillTables gives each table that many rows, up to 1,000 and 4 MB at a time, and then updates a quarter of them.
func fillTables(ctx context.Context, db database, s *shape, rows int) error {
	step := max(1, min(1000, 4<<20/s.rowBytes(rows)))
	if s.tables > 1 {
		step = 100 // so that the tables take turns in the log
	}
	for low := 1; low <= rows; low += step {
		for _, table := range s.tableNames() {
			if err := db.insert(ctx, s, table, low, min(low+step-1, rows)); err != nil {
				return err
			}
		}
	}
	for _, table := range s.tableNames() {
		if err := db.update(ctx, table); err != nil {
			return err
		}
	}
	return db.settle(ctx)
}

type sqlDatabase struct {
	*sql.DB
	// types has the engine's words for those of PostgreSQL's that it lacks.
	types map[string]string
	// ifKeyless is run for a table with no key, whose name is its %s.
	ifKeyless string
	settling  []string
}

func (db sqlDatabase) run(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("%.60s: %w", statement, err)
		}
	}
	return nil
}

func (db sqlDatabase) create(ctx context.Context, s *shape, table string, indexed []string) error {
	var names, parts, after []string
	for _, c := range s.columns {
		names, parts = append(names, c.name), append(parts, c.name+" "+cmp.Or(db.types[c.sqlType], c.sqlType))
	}
	if s.key > 0 {
		parts = append(parts, "PRIMARY KEY ("+strings.Join(names[:s.key], ", ")+")")
	} else if db.ifKeyless != "" {
		after = append(after, fmt.Sprintf(db.ifKeyless, table))
	}
	for _, name := range indexed {
		after = append(after, fmt.Sprintf("CREATE INDEX %[1]s_%[2]s ON %[1]s (%[2]s)", table, name))
	}
	return db.run(ctx, append([]string{"CREATE TABLE " + table + " (" + strings.Join(parts, ", ") + ")"}, after...)...)
}

func (db sqlDatabase) insert(ctx context.Context, s *shape, table string, low, high int) error {
	text := []byte("INSERT INTO " + table + " VALUES ")
	for n := low; n <= high; n++ {
		text = append(text, '(')
		for _, c := range s.columns {
			// Every engine takes a number in quotes, and no value has a quote in it.
			text = append(appendText(append(text, '\''), c.value(n)), "',"...)
		}
		text = append(text[:len(text)-1], "),"...)
	}
	return db.run(ctx, string(text[:len(text)-1]))
}

func (db sqlDatabase) update(ctx context.Context, table string) error {
	return db.run(ctx, fmt.Sprintf("UPDATE %s SET v = %d WHERE v = 0", table, marker))
}

func (db sqlDatabase) settle(ctx context.Context) error { return db.run(ctx, db.settling...) }

// mongoDatabase has a shape's key for _id, and its other columns for fields.
type mongoDatabase struct{ *driver.Database }

func (db mongoDatabase) create(ctx context.Context, _ *shape, table string, indexed []string) error {
	err := db.CreateCollection(ctx, table)
	for _, name := range indexed {
		if err == nil {
			_, err = db.Collection(table).Indexes().CreateOne(ctx, driver.IndexModel{Keys: mongo.D(name, 1)})
		}
	}
	return err
}

func (db mongoDatabase) insert(ctx context.Context, s *shape, table string, low, high int) error {
	var documents []bson.D
	for n := low; n <= high; n++ {
		var fields bson.D
		for _, c := range s.columns {
			fields = append(fields, bson.E{Key: c.name, Value: c.value(n)})
		}
		id := fields[0].Value
		if s.key > 1 {
			id = fields[:s.key]
		}
		documents = append(documents, append(mongo.D("_id", id), fields[s.key:]...))
	}
	_, err := db.Collection(table).InsertMany(ctx, documents)
	return err
}

func (db mongoDatabase) update(ctx context.Context, table string) error {
	_, err := db.Collection(table).UpdateMany(ctx, mongo.D("v", 0), mongo.D("$set", mongo.D("v", marker)))
	return err
}

func (db mongoDatabase) settle(ctx context.Context) error {
	return db.Client().Database("admin").RunCommand(ctx, mongo.D("fsync", 1)).Err()
}

func (mongoDatabase) Close() error { return nil }
