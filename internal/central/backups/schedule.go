// Package backups decides when central backs itself up, and keeps the newest backups in a folder.
package backups

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/singleflight"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/wait"
)

// Source is what gets backed up.
type Source interface {
	WriteBackup(ctx context.Context, out io.Writer) error
	// Issues counts the closings and reissues. The channel is closed when there may be more.
	Issues() (count int, changed <-chan struct{})
}

// progress is stored after the file that it names, so a crash only repeats a backup.
type progress struct {
	// Series marks the files of this central. An empty one that starts in its place draws another, and so deletes none of them.
	Series string    `json:"series"`
	File   string    `json:"file,omitempty"`
	Taken  time.Time `json:"taken,omitzero"`
	// Issues counts the closings and reissues that the file holds.
	Issues int `json:"issues,omitempty"`
}

// Schedule is safe for concurrent use.
type Schedule struct {
	settings config.Backup
	source   Source
	record   kv.Record[progress]
	logger   *slog.Logger
	// looks keeps a file server that is down from holding a thread for each.
	looks singleflight.Group

	mu   sync.Mutex
	last progress
	// failure is why the last attempt failed, if it did.
	failure error
	// lost names the backup that LookForLast did not find.
	lost string
}

// Open reads from db when the last backup was. It leaves the folder alone, which may be on a server that is down.
func Open(settings config.Backup, db *kv.DB, source Source, logger *slog.Logger) (_ *Schedule, err error) {
	s := &Schedule{settings: settings, source: source, record: kv.NewRecord[progress](db, "backups"), logger: logger}
	s.last, err = s.record.Get()
	return s, err
}

// Run makes each backup that falls due, until ctx ends. It tries again after any failure.
func (s *Schedule) Run(ctx context.Context) {
	if s.settings.Dir == "" {
		return
	}
	s.CheckLast()
	delays := backoff.NewExponentialBackOff()
	delays.MaxInterval = min(s.settings.Interval, 10*time.Minute)
	for s.awaitDue(ctx) {
		err := s.backUp(ctx)
		if ctx.Err() != nil {
			return
		}
		if s.report(err); err == nil {
			delays.Reset()
		} else {
			wait.Sleep(ctx, delays.NextBackOff())
		}
	}
}

// CheckLast stops counting on the last backup if the folder lacks it, or if the clock has gone back past it.
func (s *Schedule) CheckLast() {
	last := s.current()
	if _, err := os.Stat(s.pathOf(last.File)); err != nil || last.Taken.After(time.Now()) {
		s.advance(progress{Series: last.Series})
	}
}

func (s *Schedule) pathOf(file string) string { return filepath.Join(s.settings.Dir, file) }

// LookForLast has the status say whether the folder still holds the last backup. It does not wait for a file server that is down.
func (s *Schedule) LookForLast() { s.look(5 * time.Second) }

func (s *Schedule) look(patience time.Duration) {
	file := s.current().File
	lost := file
	select {
	case found := <-s.looks.DoChan(file, func() (any, error) { return os.Stat(s.pathOf(file)) }):
		if found.Err == nil {
			lost = ""
		}
	case <-time.After(patience):
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lost = lost
}

// isLost needs mu.
func (s *Schedule) isLost() bool { return s.lost != "" && s.lost == s.last.File }

// awaitDue reports whether a backup fell due before ctx ended.
func (s *Schedule) awaitDue(ctx context.Context) bool {
	last := s.current()
	elapsed := time.After(time.Until(last.Taken.Add(s.settings.Interval)))
	for ctx.Err() == nil {
		issues, changed := s.source.Issues()
		if issues != last.Issues {
			return true
		}
		select {
		case <-elapsed:
			return true
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}

func (s *Schedule) backUp(ctx context.Context) error {
	next := s.current()
	if next.Series == "" {
		next.Series = strings.ToLower(rand.Text()[:8])
		if err := s.store(next); err != nil {
			return err
		}
	}
	// The count comes first, so that a month which closes meanwhile gets another backup.
	next.Issues, _ = s.source.Issues()
	next.Taken = time.Now()
	files := folder{dir: s.settings.Dir, series: next.Series, keep: s.settings.Keep}
	var err error
	if next.File, err = files.add(next.Taken, func(out io.Writer) error { return s.source.WriteBackup(ctx, out) }); err != nil {
		return err
	}
	if err := s.store(next); err != nil {
		return err
	}
	s.logger.Info("backed up", "file", filepath.Join(files.dir, next.File))
	return files.trim()
}

func (s *Schedule) store(next progress) error {
	err := s.record.Put(next)
	if err == nil {
		s.advance(next)
	}
	return err
}

func (s *Schedule) advance(next progress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = next
}

func (s *Schedule) current() progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}

func (s *Schedule) report(failure error) {
	if errors.Is(failure, syscall.EROFS) {
		failure = fmt.Errorf("%w; under systemd, add backup.dir to the unit's ReadWritePaths", failure)
	}
	if failure != nil {
		s.logger.Error("the backup failed; retrying", "cause", failure)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = failure
}

// Status is a schedule's account of itself.
type Status struct {
	// File names the last backup, and Age is the time since it began. Before the first, both are zero.
	File string
	Age  time.Duration
	// Problem is why the last attempt failed, or that the last backup is gone or too old.
	Problem string
}

// Status is zero without a folder.
func (s *Schedule) Status() (status Status) {
	if s.settings.Dir == "" {
		return status
	}
	s.mu.Lock()
	wasLost := s.isLost()
	s.mu.Unlock()
	if wasLost {
		s.look(100 * time.Millisecond) // Its disk may be back.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last.File != "" {
		status.File, status.Age = s.last.File, max(time.Since(s.last.Taken), 0)
	}
	switch {
	case s.failure != nil:
		status.Problem = strings.ToValidUTF8("the backup failed: "+s.failure.Error(), "\uFFFD") // The API takes only UTF-8.
	case s.isLost():
		status.Problem = s.settings.Dir + " lacks central's last backup; check that its disk is mounted, or restart central to make another"
	case status.Age > max(2*s.settings.Interval, time.Minute):
		status.Problem = "the last backup is overdue: it is from " + s.last.Taken.UTC().Format(time.RFC3339)
	}
	return status
}
