package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"tailrace/internal/datepattern"
	"tailrace/internal/engine"
	"tailrace/internal/fault"
)

type operations struct {
	Stop     Stop         `key:"stop"`
	Backup   Backup       `key:"backup"`
	Progress ProgressLogs `key:"progress"`
}

// Stop says when a run ends by itself.
type Stop struct {
	Idle       time.Duration `key:"idle" example:"10m" doc:"Stop once the flow has streamed for this long with no change."`
	EmptyPolls int           `key:"empty_polls" example:"100" min:"1" max:"100000000" doc:"Stop after this many polls in a row with no change. A log counts as polled once a second."`
	After      time.Duration `key:"after" example:"1h" doc:"Stop this long after starting, whatever the flow is doing."`
}

// Backup says where copies of the checkpoint go, and for how long.
type Backup struct {
	Every           time.Duration       `key:"every" example:"30m" doc:"A run makes a backup when the newest is this old. By default there are none but those asked for."`
	Keep            time.Duration       `key:"keep" default:"168h" doc:"Older backups are deleted when a new one is made."`
	URL             URL                 `key:"url" example:"file:backups" secret:"true" doc:"A folder or a bucket. By default, backups in the flow's working folder."`
	TimestampFormat datepattern.Pattern `key:"timestamp_format" default:"MMddyyyyHHmmss" doc:"The time in a backup's name, in UTC."`
}

// ProgressLogs says how often progress is logged.
type ProgressLogs struct {
	MaxInterval time.Duration `key:"max_interval" default:"1h" doc:"The time between progress lines doubles from 5 seconds up to this, and starts over when the state changes."`
}

// Run runs the flow with its backups and its stop settings. It returns why it
// stopped by itself, if it did.
func (f *Flow) Run(ctx context.Context, env Env, runner *Runner) (stopped string, err error) {
	if err := fault.Stop(f.conflicts()); err != nil {
		return "", err
	}
	env.Log = cmp.Or(env.Log, slog.New(slog.DiscardHandler))
	running, stop := context.WithCancel(ctx)
	var beside sync.WaitGroup
	if f.Stop != (Stop{}) {
		beside.Go(func() {
			if stopped = f.awaitStop(running, runner.Progress); stopped != "" {
				env.Log.Info("stopping", "because", stopped)
				stop()
			}
		})
	}
	if f.Backup.Every > 0 {
		beside.Go(func() { f.backUpRegularly(running, env) })
	}
	err = runner.Run(running)
	stop()
	beside.Wait()
	if f.Backup.Every > 0 && err == nil {
		f.backUpAtEnd(ctx, env)
	}
	if errors.Is(err, fault.ErrCheckpoint) {
		err = fmt.Errorf("%w\n%s", err, f.newestBackupHint(ctx))
	}
	return stopped, err
}

// awaitStop returns the setting that ends the run, or "" if ctx ends first.
func (f *Flow) awaitStop(ctx context.Context, progress func() Progress) string {
	poll := time.Second
	if f.polled() {
		poll = f.Source.Timestamp.Interval
	}
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	began := time.Now()
	active, events := began, int64(0)
	for {
		select {
		case <-ctx.Done():
			return ""
		case <-ticker.C:
		}
		// Connecting, copying, catching up and retrying are not idleness.
		if p := progress(); p.State != engine.Streaming || p.Events != events {
			active, events = time.Now(), p.Events
		}
		switch idle := time.Since(active); {
		case f.Stop.After > 0 && time.Since(began) >= f.Stop.After:
			return "stop.after has passed"
		case f.Stop.Idle > 0 && idle >= f.Stop.Idle:
			return "no change came for stop.idle"
		case f.Stop.EmptyPolls > 0 && int(idle/poll) >= f.Stop.EmptyPolls:
			return "no change came in stop.empty_polls polls"
		}
	}
}
