package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"tailrace/internal/testenv"
)

// A study holds Tailrace against itself on some paths, and prints them side by side as Markdown.
type study struct {
	name, about string
	groups      []selection
	// run times the paths and reports on them.
	run func(ctx context.Context, out io.Writer, f *farm, paths []path)
}

// A selection stands for every path that its comma-separated names can make. An empty list has all names.
type selection struct{ from, to, shape, transform string }

var studies = []study{
	{name: "grid", about: "each source into each destination", run: studyGrid, groups: []selection{{"", "", "plain", "none"}}},
	{name: "transforms", about: "each transform", run: studyTransforms, groups: []selection{
		{"postgres", "jsonl,postgres", "plain", ""},
		{"mysql,mongodb", "jsonl", "plain", ""},
	}},
	{name: "shapes", about: "each shape of table", run: studyShapes, groups: []selection{
		{"postgres", "jsonl,postgres", "", "none"},
		{"mysql", "jsonl", "", "none"},
		{"mysql", "mysql", "plain,uuid,keyless,indexed,distant,narrow,wide,large,ten", "none"},
		{"mongodb", "jsonl,mongodb", "plain,composite,distant,wide,large,ten", "none"},
	}},
	{name: "strains", about: "many tables, and a slow link, into each destination", run: studyGrid, groups: []selection{{"postgres", "", "distant,many,scattered", "none"}}},
	{name: "growth", about: "ten times the rows", run: studyGrowth, groups: []selection{
		{"postgres", "jsonl,postgres", "narrow", "none"},
		{"mysql", "jsonl", "narrow", "none"},
	}},
	{name: "commands", about: "each command and each call of the API", run: studyCommands, groups: []selection{{"postgres", "postgres", "ten,many", "none"}}},
}

func (s study) String() string      { return s.name }
func (e *end) String() string       { return e.name }
func (s *shape) String() string     { return s.name }
func (t *transform) String() string { return t.name }
func (p phase) String() string      { return string(p) }

// named returns those of all that the list names, in their own order.
func named[T fmt.Stringer](all []T, list string) ([]T, error) {
	names := words(list)
	for _, name := range names {
		if !slices.ContainsFunc(all, func(one T) bool { return one.String() == name }) {
			return nil, fmt.Errorf("%q is none of %v", name, all)
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(one T) bool { return len(names) > 0 && !slices.Contains(names, one.String()) }), nil
}

// paths lists the study's paths. Each list that the user has given takes the place of the study's own.
func (s study) paths(o options, user selection) (all []path, err error) {
	for _, group := range s.groups {
		froms, err1 := named(sources, cmp.Or(user.from, group.from))
		tos, err2 := named(destinations, cmp.Or(user.to, group.to))
		kinds, err3 := named(shapes, cmp.Or(user.shape, group.shape))
		changes, err4 := named(transforms, cmp.Or(user.transform, group.transform))
		if err := errors.Join(err1, err2, err3, err4); err != nil {
			return nil, err
		}
		for _, from := range froms {
			for _, kind := range kinds {
				l := load{from, kind, max(o.scaled(kind.rows)/max(kind.tables, 1), min(kind.rows, 10))}
				for _, to := range tos {
					for _, change := range changes {
						if p := (path{l, to, change}); p.possible() && !slices.Contains(all, p) {
							all = append(all, p)
						}
					}
				}
			}
		}
	}
	return all, nil
}

func pathsMain(args []string) {
	var o options
	var user selection
	only := flag.String("only", "", fmt.Sprint("the `studies` to run, of ", studies))
	flag.StringVar(&user.from, "from", "", fmt.Sprint("`sources` in place of each study's own, of ", sources))
	flag.StringVar(&user.to, "to", "", fmt.Sprint("likewise `destinations`, of ", destinations))
	flag.StringVar(&user.shape, "shape", "", fmt.Sprint("likewise `shapes`, of ", shapes))
	flag.StringVar(&user.transform, "transform", "", fmt.Sprint("likewise `transforms`, of ", transforms))
	phase := flag.String("phase", "", fmt.Sprint("time only one `phase`, of ", phases))
	o.register(1)
	flag.Usage = func() {
		log.Print("Usage: make bench ARGS='paths -only shapes -from mysql -to parquet,kafka'\n\n")
		flag.PrintDefaults()
	}
	_ = flag.CommandLine.Parse(args) // it exits if it fails

	chosen, err1 := named(studies, *only)
	timed, err2 := named(phases, *phase)
	_, err3 := studies[0].paths(o, user)
	if err := errors.Join(err1, err2, err3, o.settle()); err != nil {
		log.Print(err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := runStudies(ctx, os.Stdout, o, chosen, user, timed)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

// runStudies fails if any path did, once all have had their turn.
func runStudies(ctx context.Context, out io.Writer, o options, chosen []study, user selection, timed []phase) (err error) {
	dir, remove, err := testenv.TempDir("bench")
	if err != nil {
		return err
	}
	f := newFarm(o, dir, timed)
	defer func() { err = errors.Join(err, f.close(), remove()) }()
	fmt.Fprintf(out, "%d cores, scale %g, median of %d.\n", runtime.NumCPU(), o.scale, o.repeat)
	for _, s := range chosen {
		paths, err := s.paths(o, user)
		if err != nil || paths == nil {
			return cmp.Or(err, fmt.Errorf("%s: those names make no path that can work", s))
		}
		began := time.Now()
		fmt.Fprintf(out, "\n## %s: %s\n", s, s.about)
		s.run(ctx, out, f, paths)
		log.Printf("  ... %s took %.0f s", s, time.Since(began).Seconds())
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
	}
	if f.failed != nil {
		return fmt.Errorf("\nfailed: %s", strings.Join(f.failed, "; "))
	}
	return nil
}
