package postgres

import (
	"fmt"
	"slices"

	"tailrace/internal/change"
	"tailrace/internal/fault"
	"tailrace/internal/pg"
)

// identityColumns returns the columns by which the log names a leaf's old rows:
// all of them under REPLICA IDENTITY FULL, and none if it cannot name them.
func (r *relation) identityColumns() []string {
	switch {
	case r.full():
		names := make([]string, len(r.attributes))
		for i, a := range r.attributes {
			names[i] = a.name
		}
		return names
	case r.identity == "d" && r.primary != nil && !r.primary.deferrable:
		return r.primary.columns
	case r.identity == "i" && r.identityIndex != nil:
		return r.identityIndex.columns
	}
	return nil
}

// nullableIdentity returns a column of the identity's index that may hold NULL, or "". Rows that do
// are alike in the log. PostgreSQL 18 takes such an index if the column's NOT NULL is NOT VALID.
func (r *relation) nullableIdentity() string {
	if r.identity == "i" && r.identityIndex != nil {
		for _, name := range r.identityIndex.columns {
			if !r.attribute(name).notNull {
				return name
			}
		}
	}
	return ""
}

// declaredKey returns the key that a root has of its own. It is the replica
// identity where that is an index, since the log has no other old values.
func (r *relation) declaredKey() *index {
	if r.identity == "i" && r.identityIndex != nil && r.nullableIdentity() == "" && (!r.partitioned() || r.primary == nil) {
		return r.identityIndex
	}
	return r.primary
}

// keyOf returns the key of a root, which is empty if it has none.
func (s *Source) keyOf(root *relation) index {
	if key := root.declaredKey(); key != nil {
		return *key
	}
	return index{columns: s.cfg.Selection.Key(root.name)}
}

// describe returns a root as the engine knows it.
func (s *Source) describe(root *relation) *change.Table {
	key := s.keyOf(root)
	t := &change.Table{Engine: "postgres", Database: s.database, Name: root.name, ID: root.id(), Deferred: key.deferrable}
	for _, a := range root.attributes {
		t.Columns = append(t.Columns, change.Column{
			Name: a.name, ID: a.number, Type: a.Type, NotNull: a.notNull, Computed: a.generated != "", Default: a.fallback, Labels: a.labels,
		})
	}
	t.Key, t.Parents = t.Indexes(key.columns), slices.Clone(root.inherits)
	if former := s.catalogs.formerRoot(root.oid); former.id != t.ID {
		t.Parents = append(t.Parents, former.name)
	}
	return t
}

func contains(all, some []string) bool {
	return !slices.ContainsFunc(some, func(name string) bool { return !slices.Contains(all, name) })
}

func critical(fix, format string, args ...any) fault.Finding {
	return fault.Finding{Severity: fault.Critical, Problem: fmt.Sprintf(format, args...), Fix: fix}
}

const orExclude = " (or leave the table out with source.exclude)"

func identityFull(r *relation) string {
	return "ALTER TABLE " + quoteName(r.name) + " REPLICA IDENTITY FULL;"
}

// hazards lists why publishing a root would make the application's own UPDATE and DELETE fail.
func (s *Source) hazards(root *relation, pub *publication) (found []fault.Finding) {
	const breaks = ", so publishing it would make the application's UPDATE and DELETE fail"
	for _, leaf := range root.leaves {
		identity := leaf.identityColumns()
		switch {
		case leaf.kind == "f" || leaf.full() || identity != nil:
		case leaf.primary == nil:
			found = append(found, critical(identityFull(leaf)+" (or add a primary key, or leave the table out with source.exclude)",
				"%s has no primary key or other replica identity"+breaks, leaf.name))
		case leaf.primary.deferrable:
			found = append(found, critical(identityFull(leaf)+orExclude, "the primary key of %s is deferrable"+breaks, leaf.name))
		default:
			found = append(found, critical("ALTER TABLE "+quoteName(leaf.name)+" REPLICA IDENTITY DEFAULT;"+orExclude,
				"%s does not use its primary key as its replica identity, and has no other"+breaks, leaf.name))
		}
		for _, name := range identity {
			switch generated := leaf.attribute(name).generated; {
			case generated == "v":
				found = append(found, critical("give it a primary key and run ALTER TABLE "+quoteName(leaf.name)+" REPLICA IDENTITY DEFAULT;"+orExclude,
					"the replica identity of %s covers the virtual column %s"+breaks, leaf.name, name))
			case generated == "s" && s.version >= 18 && pub != nil && !pub.generated:
				found = append(found, critical("ALTER PUBLICATION "+pg.Quote(s.cfg.Publication)+" SET (publish_generated_columns = stored);",
					"the replica identity of %s covers the generated column %s, which the publication leaves out"+breaks, leaf.name, name))
			}
		}
	}
	return found
}

// obstacles lists why a root that is safe to publish still cannot be captured exactly.
func (s *Source) obstacles(root *relation, user string) (found []fault.Finding) {
	add := func(fix, format string, args ...any) { found = append(found, critical(fix, format, args...)) }
	if !root.readable {
		add(fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s; GRANT SELECT ON %s TO %[2]s;%[4]s",
			pg.Quote(root.name.Schema), pg.Quote(user), quoteName(root.name), orExclude), "the user %s may not read %s", user, root.name)
	}
	if root.hidesRows {
		add("ALTER ROLE "+pg.Quote(user)+" BYPASSRLS;"+orExclude, "row-level security would hide rows of %s from the copy", root.name)
	}
	key := s.keyOf(root).columns
	for _, name := range key {
		switch a := root.attribute(name); {
		case a == nil:
			add("correct source.keys", "source.keys names the column %s, which %s does not have", name, root.name)
			return found
		case a.generated != "" && s.version < 18:
			add("make an index of ordinary columns the replica identity, with ALTER TABLE ... REPLICA IDENTITY USING INDEX"+orExclude,
				"the key of %s has the generated column %s, which the log leaves out before PostgreSQL 18", root.name, name)
		}
	}
	for _, leaf := range root.leaves {
		switch nullable := leaf.nullableIdentity(); {
		case leaf.kind == "f":
			add("detach it"+orExclude, "the partition %s is a foreign table, whose changes are not in the log", leaf.name)
		case !leaf.logged:
			add("ALTER TABLE "+quoteName(leaf.name)+" SET LOGGED;"+orExclude, "%s is unlogged, so its changes are not in the log", leaf.name)
		case nullable != "":
			add("fill in the NULLs and run ALTER TABLE "+quoteName(leaf.name)+" ALTER "+pg.Quote(nullable)+" SET NOT NULL; or run "+identityFull(leaf)+orExclude,
				"the replica identity of %s has the column %s, which may hold NULL since its NOT NULL is not validated", leaf.name, nullable)
		case !leaf.full() && (key == nil || !contains(leaf.identityColumns(), key)):
			add(identityFull(leaf)+orExclude, "the replica identity of the partition %s does not identify a row in all of %s", leaf.name, root.name)
		case key == nil && s.version < 18:
			for _, a := range leaf.attributes {
				if a.generated != "" && a.expression == "" {
					add("add a primary key, or name the key's columns in source.keys"+orExclude,
						"%s has no key by which to read its generated column %s, which the log leaves out before PostgreSQL 18", leaf.name, a.name)
				}
			}
		}
	}
	return found
}
