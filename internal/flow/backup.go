package flow

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gocloud.dev/blob"
	"gocloud.dev/blob/fileblob"

	"tailrace/internal/bucket"
	"tailrace/internal/destination"
	"tailrace/internal/engine"
	"tailrace/internal/fault"
	"tailrace/internal/source"
)

const (
	// backupFormat rises with any change that an older build would misread.
	backupFormat = 1
	backupEntry  = "checkpoint.json"
	// maxBackupBytes is far above the checkpoint of any flow.
	maxBackupBytes = 256 << 20
	// backupRetry is the wait after a failure, and lastBackupLimit how long a backup may hold up the end of a run.
	backupRetry, lastBackupLimit = time.Minute, 10 * time.Second
	// clockSlack is how far a store's clock may be behind ours.
	clockSlack = time.Minute
)

// The engine's types for offsets.
type (
	// Offset is where a flow stands in its source's log.
	Offset = engine.Offset
	// Move is the effect of setting or restoring an offset.
	Move = engine.Move
)

// backup is the one file in a backup's archive.
type backup struct {
	Format  int                 `json:"format"`
	Flow    Name                `json:"flow"`
	TakenAt time.Time           `json:"taken_at"`
	Entries destination.Entries `json:"entries"`
}

func (f *Flow) backupMisfits(lines map[string]int) []problem {
	holdsFiles := func(s scheme) bool { return s.destination.family == "file" }
	if name := f.Backup.URL.scheme; name != "" && !holdsFiles(schemes[name]) {
		return []problem{{lines["backup.url"], "backup.url is not a folder or a bucket: it must start with " + prefixes(holdsFiles)}}
	}
	return nil
}

// shelf is where a flow's backups are kept.
type shelf struct {
	*blob.Bucket
	flow Name
	// place names it for people.
	place string
	local bool
}

func (f *Flow) openShelf(ctx context.Context, create bool) (*shelf, error) {
	u := f.Backup.URL.from(f.Dir)
	s := &shelf{flow: f.Name, place: u.path, local: u.scheme == "" || u.scheme == "file"}
	var err error
	if !s.local {
		s.place = bucket.Name(u.reveal())
		s.Bucket, err = bucket.Open(ctx, u.reveal())
		return s, err
	}
	if u.scheme == "" {
		s.place = filepath.Join(f.workDir(), "backups")
	}
	s.Bucket, err = fileblob.OpenBucket(s.place, &fileblob.Options{CreateDir: create, NoTempDir: true, Metadata: fileblob.MetadataDontWrite})
	return s, s.explain(err)
}

func (s *shelf) explain(err error) error {
	if s.local {
		return fault.Disk(err, s.place)
	}
	return bucket.Class(err, s.place)
}

// list returns the archives that may be the flow's. Another flow's name may start with this one's.
func (s *shelf) list(ctx context.Context) (all []*blob.ListObject, err error) {
	for objects := s.List(&blob.ListOptions{Prefix: string(s.flow) + "_", Delimiter: "/"}); ; {
		object, err := objects.Next(ctx)
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, s.explain(err)
		}
		if strings.HasSuffix(object.Key, ".zip") && object.Size <= maxBackupBytes {
			all = append(all, object)
		}
	}
}

func (s *shelf) read(ctx context.Context, name string) (backup, error) {
	archive, err := s.ReadAll(ctx, name)
	if err != nil {
		return backup{}, fault.Usage.Errorf("the backup %s cannot be read from %s: %w", name, s.place, err)
	}
	return decodeBackup(name, archive, s.flow)
}

func decodeBackup(name string, archive []byte, flow Name) (b backup, err error) {
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	var file io.Reader
	if err == nil {
		file, err = files.Open(backupEntry)
	}
	var text []byte
	if err == nil {
		// Reading to the end is what checks the sum.
		text, err = io.ReadAll(io.LimitReader(file, maxBackupBytes))
	}
	if err == nil {
		err = json.Unmarshal(text, &b)
	}
	switch {
	case err != nil || len(b.Entries) == 0:
		return b, fault.Usage.Errorf("%s is not a whole backup of a checkpoint: choose another", name)
	case b.Format > backupFormat:
		return b, fault.Usage.Errorf("the backup %s has format %d and this build reads up to %d: upgrade Tailrace", name, b.Format, backupFormat)
	case b.Flow != flow:
		return b, fault.Usage.Errorf("the backup %s is of the flow %s, not of %s: choose another", name, b.Flow, flow)
	}
	return b, nil
}

// newest returns the name of the flow's newest whole backup, or "". It goes by
// the time inside, since backups that were copied have the times of the copying.
func (s *shelf) newest(ctx context.Context) (name string, _ error) {
	all, err := s.list(ctx)
	var latest time.Time
	for _, object := range all {
		if b, err := s.read(ctx, object.Key); err == nil && b.TakenAt.After(latest) {
			name, latest = object.Key, b.TakenAt
		}
	}
	return name, cmp.Or(err, ctx.Err())
}

// errNoPosition is the error of a backup with nothing to save.
var errNoPosition = fault.Usage.Errorf("the flow has no position to back up yet: run it first")

// BackUp saves the checkpoint, deletes the backups that are too old, and returns where the new one is.
func (f *Flow) BackUp(ctx context.Context, env Env) (string, error) {
	entries, err := f.Runner(env).Export(ctx)
	if err != nil {
		return "", err
	} else if entries == nil {
		return "", errNoPosition
	}
	now := time.Now().UTC()
	var archive bytes.Buffer
	files := zip.NewWriter(&archive)
	file, err := files.CreateHeader(&zip.FileHeader{Name: backupEntry, Method: zip.Deflate, Modified: now})
	if err == nil {
		err = errors.Join(json.NewEncoder(file).Encode(backup{backupFormat, f.Name, now, entries}), files.Close())
	}
	if err != nil {
		return "", err
	}
	s, err := f.openShelf(ctx, true)
	if err != nil {
		return "", err
	}
	defer s.Close()
	stem := string(f.Name) + "_" + string(nameFrom(string(f.Backup.TimestampFormat.Append(nil, now))))
	name := stem + ".zip"
	// A coarse format gives the same time twice, and the earlier backup may be the one that is needed.
	for n := 2; ; n++ {
		if taken, err := s.Exists(ctx, name); err != nil {
			return "", s.explain(err)
		} else if !taken {
			break
		}
		name = fmt.Sprintf("%s-%d.zip", stem, n)
	}
	if err := s.WriteAll(ctx, name, archive.Bytes(), &blob.WriterOptions{ContentType: "application/zip"}); err != nil {
		return "", s.explain(err)
	}
	all, err := s.list(ctx)
	for _, old := range all {
		if old.Key == name || now.Sub(old.ModTime) <= f.Backup.Keep {
			continue
		}
		if _, foreign := s.read(ctx, old.Key); foreign == nil {
			err = errors.Join(err, s.explain(s.Delete(ctx, old.Key)))
		}
	}
	return s.place + "/" + name, err
}

// backUpRegularly goes by the backups that exist, since a run may be shorter than the period and need not be the only one.
func (f *Flow) backUpRegularly(ctx context.Context, env Env) {
	for wait := time.Duration(0); source.Pause(ctx, wait) == nil; {
		wait = f.backUpAfter(ctx, env, f.Backup.Every)
	}
}

// backUpAtEnd serves a run that was too short for backUpRegularly. It is a
// little early, or runs that start once in each period would skip every other.
func (f *Flow) backUpAtEnd(ctx context.Context, env Env) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastBackupLimit)
	defer cancel()
	f.backUpAfter(ctx, env, f.Backup.Every-f.Backup.Every/10)
}

// backUpAfter makes a backup unless one is younger than an age, and returns when to look again.
func (f *Flow) backUpAfter(ctx context.Context, env Env, age time.Duration) time.Duration {
	if taken := f.backedUpWithin(ctx, age); !taken.IsZero() {
		return time.Until(taken.Add(age))
	}
	_, err := f.BackUp(ctx, env)
	if err == nil {
		return age
	}
	if !errors.Is(err, errNoPosition) && !errors.Is(ctx.Err(), context.Canceled) {
		env.Log.Error("the checkpoint could not be backed up", "error", err)
	}
	return min(age, backupRetry)
}

// backedUpWithin returns the time of a whole backup that is younger than an age, or zero. It reads only files that are as young.
func (f *Flow) backedUpWithin(ctx context.Context, age time.Duration) (taken time.Time) {
	s, err := f.openShelf(ctx, false)
	if err != nil {
		return taken // making a backup creates the place, or says what is wrong with it
	}
	defer s.Close()
	all, _ := s.list(ctx)
	slices.SortFunc(all, func(a, b *blob.ListObject) int { return b.ModTime.Compare(a.ModTime) })
	for _, object := range all {
		if time.Since(object.ModTime) > age+clockSlack {
			break
		}
		// One from far in the future must not put off all others.
		if b, err := s.read(ctx, object.Key); err == nil && time.Since(b.TakenAt).Abs() < age {
			return b.TakenAt
		}
	}
	return taken
}

func (f *Flow) newestBackupHint(ctx context.Context) string {
	if s, err := f.openShelf(ctx, false); err == nil {
		defer s.Close()
		if name, _ := s.newest(ctx); name != "" {
			return fmt.Sprintf("The newest backup is %s in %s: `tailrace offset restore` with this flow restores it.", name, s.place)
		}
	}
	return "The flow has no backup of its checkpoint; backup.every makes them."
}

// SetOffset moves the checkpoint to a position, after backing it up. It also returns where that backup is.
func (f *Flow) SetOffset(ctx context.Context, env Env, position string) (move Move, saved string, err error) {
	if f.polled() {
		return move, "", fault.Usage.Errorf("a flow that polls has a watermark for each table, and no one position: use `tailrace offset restore` or `tailrace snapshot`")
	}
	move, err = f.Runner(env).SetOffset(ctx, strings.TrimSpace(position), func() (err error) {
		saved, err = f.BackUp(ctx, env)
		return err
	})
	return move, saved, err
}

// Restore replaces the checkpoint with a backup: a file, a name among the flow's
// backups, or by default the newest. It also returns where the replaced one is saved.
func (f *Flow) Restore(ctx context.Context, env Env, name string) (move Move, saved string, err error) {
	b, err := f.findBackup(ctx, name)
	if err != nil {
		return move, "", err
	}
	move, err = f.Runner(env).Restore(ctx, b.Entries, func() (err error) {
		saved, err = f.BackUp(ctx, env)
		return err
	})
	return move, saved, err
}

func (f *Flow) findBackup(ctx context.Context, name string) (backup, error) {
	if file, err := os.Open(name); err == nil {
		defer file.Close()
		archive, err := io.ReadAll(io.LimitReader(file, maxBackupBytes))
		if err != nil {
			return backup{}, fault.Usage.Errorf("%w", err)
		}
		return decodeBackup(name, archive, f.Name)
	}
	s, err := f.openShelf(ctx, false)
	if err != nil {
		return backup{}, fault.Usage.Errorf("the flow's backups cannot be opened: %w", err)
	}
	defer s.Close()
	if name == "" {
		if name, err = s.newest(ctx); err != nil {
			return backup{}, err
		} else if name == "" {
			return backup{}, fault.Usage.Errorf("%s holds no backup of this flow: give the path of one", s.place)
		}
	}
	return s.read(ctx, name)
}
