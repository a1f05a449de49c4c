package flow

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"tailrace/internal/change"
	"tailrace/internal/destination"
	"tailrace/internal/destination/disk"
	"tailrace/internal/engine"
	"tailrace/internal/fault"
	"tailrace/internal/source"
	"tailrace/internal/transform"
)

const minHashKeyBytes = 16

type shaping struct {
	Transform Transform `key:"transform"`
}

// Transform is how rows are shaped on their way.
type Transform struct {
	Key           transform.Template        `key:"key" example:"'[schema]-[table]'" doc:"The CDC key, which names a table's files and topics, from [db], [schema] and [table]."`
	ExtraColumns  transform.Extra           `key:"extra_columns" example:"op=cdc_op" doc:"Columns to add, and text columns to rewrite."`
	Script        string                    `key:"script" example:"return event.row.status != 'draft'" secret:"true" doc:"JavaScript that changes, skips or routes each event."`
	ScriptFile    string                    `key:"script_file" example:"shape.js" doc:"A file that holds the script."`
	ScriptTimeout time.Duration             `key:"script_timeout" default:"2s" doc:"How long the script may take over one event."`
	Mask          map[string]transform.Mask `key:"mask" example:"{public.users.email: hash}" choices:"hash,redact,null" doc:"Columns whose values are replaced."`
	HashKey       string                    `key:"hash_key" example:"a-long-random-secret" secret:"true" doc:"The secret of the hash mask, and of a polled flow's digests if it has a script. By default, one is made and kept in the flow's working folder."`

	// script is compiled when the flow file is checked.
	script *transform.Script
}

type shapedSource struct {
	ExcludeColumns []string `key:"exclude_columns" example:"[public.users.ssn]" doc:"Columns to leave out, as names or patterns."`
}

// transformMisfits checks what takes more than one value to check, and compiles the script.
func (f *Flow) transformMisfits(lines map[string]int) (problems []problem) {
	t := &f.Transform
	report := func(path string, err error) {
		if err != nil {
			problems = append(problems, problem{lines[path], path + " " + err.Error()})
		}
	}
	checkPatterns := func(path string, patterns []string) {
		for _, pattern := range patterns {
			if err := transform.CheckColumnPattern(pattern); err != nil {
				report(path, fmt.Errorf("%w%s", err, mention("; found ", pattern)))
			}
		}
	}
	checkPatterns("source.exclude_columns", f.Source.ExcludeColumns)
	checkPatterns("transform.mask", slices.Sorted(maps.Keys(t.Mask)))
	if t.HashKey != "" && len(t.Mask) == 0 && (!f.polled() || !f.scripted()) {
		report("transform.hash_key", errors.New("does nothing without transform.mask: add that, or remove this"))
	}
	if t.HashKey != "" && len(t.HashKey) < minHashKeyBytes {
		report("transform.hash_key", fmt.Errorf("is too easy to guess: give it %d characters or more", minHashKeyBytes))
	}
	if t.ScriptTimeout > transform.MaxScriptLimit {
		report("transform.script_timeout", fmt.Errorf("is above the limit of %s", transform.MaxScriptLimit))
	}
	var err error
	switch {
	case t.Script != "" && t.ScriptFile != "":
		report("transform.script_file", errors.New("and transform.script are both given: remove one"))
	case t.Script != "":
		t.script, err = transform.CompileScript(t.Script)
		report("transform.script", err)
	case t.ScriptFile != "":
		t.script, err = readScript(f.scriptPath())
		report("transform.script_file", err)
	case lines["transform.script_timeout"] != 0:
		report("transform.script_timeout", errors.New("does nothing without a script: add one, or remove this"))
	}
	return problems
}

// ScriptFile returns the path of the script that a flow file's text names, if any, even if the flow does not load.
func ScriptFile(dir string, text []byte) string {
	f := &Flow{Dir: dir}
	if document, bad := parseYAML(text); bad == nil {
		(&decoder{settings: &f.Settings, lines: map[string]int{}}).decode(f.root(), document)
	}
	return f.scriptPath()
}

func (f *Flow) scriptPath() string {
	path := f.Transform.ScriptFile
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(f.Dir, path)
}

func readScript(path string) (*transform.Script, error) {
	text, err := readStart(path, transform.MaxScriptBytes+1)
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	return transform.CompileScript(string(text))
}

func (f *Flow) pipeline(env Env) *transform.Pipeline {
	t := &f.Transform
	return transform.New(transform.Config{
		Flow:        string(f.unsharded()),
		Version:     env.Version,
		Key:         t.Key,
		Extra:       t.ExtraColumns,
		Script:      t.script,
		ScriptLimit: t.ScriptTimeout,
		Masks:       t.Mask,
		Exclude:     f.Source.ExcludeColumns,
		Secret:      f.hashKey,
		SecretFile:  f.hashKeyFile(),
		WholeMarks:  f.enveloped(),
		Shard:       f.selection().Shard,
		Zone:        f.Destination.Values.Timezone.location,
		Log:         env.Log,
	})
}

// trace is nil for a loader, which learns of its tables only from their records.
func (f *Flow) trace(env Env) transform.Trace {
	if f.loads() {
		return nil
	}
	// The run itself logs what it meets.
	env.Log = slog.New(slog.DiscardHandler)
	return func(ctx context.Context, entries destination.Entries) (map[string]change.Name, error) {
		src, err := f.config(env).OpenSource(ctx)
		if err != nil {
			return nil, err
		}
		defer src.Close()
		if tracer, ok := src.(source.Tracer); ok {
			return engine.Trace(ctx, tracer, entries)
		}
		return map[string]change.Name{}, nil
	}
}

// hides reports whether the flow keeps some values from its destination.
func (f *Flow) hides() bool { return len(f.Transform.Mask)+len(f.Source.ExcludeColumns) > 0 }

func (f *Flow) scripted() bool { return f.Transform.Script+f.Transform.ScriptFile != "" }

func (f *Flow) hashes() bool {
	return slices.Contains(slices.Collect(maps.Values(f.Transform.Mask)), transform.Hash)
}

// hashKeyFile is empty if the user gives the key.
func (f *Flow) hashKeyFile() string {
	if f.Transform.HashKey != "" {
		return ""
	}
	return filepath.Join(f.workDir(), "hash.key")
}

// hashKey returns the user's secret, or else the flow's own, which never goes
// to the destination: whoever had both could try every likely value.
func (f *Flow) hashKey() ([]byte, error) {
	path := f.hashKeyFile()
	if path == "" {
		return []byte(f.Transform.HashKey), nil
	}
	key, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createOnce(path, rand.Text()); err == nil {
			key, err = os.ReadFile(path)
		}
	}
	if err == nil && len(key) < minHashKeyBytes {
		return nil, fault.NeedsPerson.Errorf("the hash mask's key in %s is damaged: restore it, or set transform.hash_key", path)
	}
	return key, fault.Disk(err, f.workDir())
}

// createOnce durably makes a private file, whole or not at all, unless another process has just done so.
func createOnce(path, text string) error {
	dir := filepath.Dir(path)
	if err := disk.MakeDir(dir); err != nil {
		return err
	}
	draft, err := os.CreateTemp(dir, ".draft")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.WriteString(text)
	if err := errors.Join(err, disk.SyncAndClose(draft)); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return disk.SyncDir(dir)
}

// shape puts the flow's transforms in front of its destination.
func (f *Flow) shape(env Env, config *engine.Config) {
	pipeline, open := f.pipeline(env), config.OpenDestination
	whole := *f
	whole.Source.Shard, whole.Source.ShardTables, whole.Source.Exclude = "", nil, slices.Concat(f.Source.Exclude, f.uncaptured())
	catalog := func(ctx context.Context) ([]*change.Table, error) { return whole.Tables(ctx, env) }
	config.OpenDestination = func(ctx context.Context) (destination.Destination, error) {
		dst, err := open(ctx)
		if err != nil {
			return nil, err
		}
		return pipeline.Wrap(ctx, dst, catalog, f.trace(env)), nil
	}
	// Hiding a document's field takes the whole document, in place of an update's description.
	hidesFields := isMongo(f.Source.URL) && f.hides()
	config.WholeRows = config.WholeRows || pipeline.WholeRows() || hidesFields
	config.Attributes = config.Attributes || pipeline.Attributes()
	config.Keying = pipeline.Keying
	config.SealCursor, config.OpenCursor = pipeline.SealCursor, pipeline.OpenCursor
	if len(f.Source.ExcludeColumns) > 0 {
		config.Visible = pipeline.Visible
	}
}
