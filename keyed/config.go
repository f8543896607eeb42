package keyed

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"log/slog"
	"time"

	"github.com/meterd/meterd/state"
)

// Store keeps a task's journal and checkpoints. Package checkpoint has one on Badger.
// Append and Commit run on different goroutines.
type Store interface {
	// Latest returns the last completed checkpoint in full, or nil.
	Latest() (*state.Snapshot, error)
	// Journal yields the batches that came after it.
	Journal() iter.Seq2[[]byte, error]
	// Append adds a batch, if it is not empty, and returns the journal's end once that is synced.
	Append(batch []byte) (position uint64, err error)
	// Commit atomically stores a checkpoint that holds the journal up to position, and returns the bytes written.
	Commit(ctx context.Context, snapshot *state.Snapshot, position uint64) (size int64, err error)
}

// NumberedStore is a store whose positions count its batches, and which takes a Commit while its
// Journal is being read. Only on such a store does a task take checkpoints during a replay.
type NumberedStore interface {
	Store
	// JournalStart returns the last checkpoint's position, or 0. The nth batch that Journal yields is n after it.
	JournalStart() (position uint64)
}

// Config describes a task. Only Store and Codec are required.
type Config[In any] struct {
	Options
	Store Store
	// Codec writes input records to the journal.
	Codec state.Codec[In]
	// Clock gives the processing time, and runs on the mailbox. It is told the time it gave last,
	// or after a restart the last that was stored; a new job's is long before any real time.
	// Records that it returns are processed and journaled at the new time, so that a job can be
	// told of a clock step. The default is the system clock.
	Clock  func(last time.Time) (now time.Time, notices []In)
	Logger *slog.Logger

	// Queue bounds the calls to Submit that wait for the mailbox. The default is 1,024.
	Queue int
	// Size, if set, estimates the memory that a record holds. Submit then also waits while 4 MiB are queued.
	Size func(In) int
	// CommitAfter syncs the journal once this many acknowledgements wait. The default is 1,000.
	CommitAfter int
	// Linger syncs the journal this long after its first unsynced record. The default is 500 ms.
	Linger time.Duration

	// TimerSlice, if set, lets input in each time that so many of the first operator's timers have fired.
	// A record still comes after that operator's due timers for its key, and after all timers if its key is empty.
	// Checkpoints and peeks wait for all. It has no effect on a job with subtasks.
	TimerSlice int

	// Sources is how many sources call Watermark; the task's watermark is the lowest of theirs. The default is 1.
	Sources int
	// IdleAfter, if set, stops a source that has sent no watermark for this long from holding back the others.
	IdleAfter time.Duration

	Checkpoints CheckpointPolicy

	// Restarts is how many times in a row a failed task restarts from its checkpoint.
	Restarts int
	// RestartDelay is the first wait before a restart. It grows to 30 times this. The default is 100 ms.
	RestartDelay time.Duration
	// StopTimeout bounds the last checkpoint, and then closing. The default is 2 s for each.
	StopTimeout time.Duration
}

// CheckpointPolicy says when checkpoints run. They also run when an operator asks, and when
// the journal has grown by 32 MiB or a [SizedSink] by 4 MiB. None runs while nothing has changed.
type CheckpointPolicy struct {
	// Interval is the time from one's start to the next. The default is a minute.
	Interval time.Duration
	// MinPause is the least time from one's completion to the next periodic one.
	MinPause time.Duration
	// Timeout fails one that takes longer. The default is a minute.
	Timeout time.Duration
	// Tolerance is how many may fail in a row before the task does.
	Tolerance int
	// Unaligned lets a barrier overtake the records that are queued for subtasks, once it has waited
	// AlignFor behind them. They go into the checkpoint, so one that always fails then fails every restore.
	// The checkpoints of [Task.Checkpoint] and of a stop are always aligned.
	Unaligned bool
	AlignFor  time.Duration
}

func (c *Config[In]) check() error {
	if c.Store == nil || c.Codec.Append == nil || c.Codec.Decode == nil {
		return errors.New("a task needs a Store and a Codec")
	}
	return nil
}

func (c *Config[In]) fillDefaults() {
	if c.Clock == nil {
		c.Clock = func(time.Time) (time.Time, []In) { return time.Now(), nil }
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.Queue = cmp.Or(c.Queue, 1024)
	c.CommitAfter = cmp.Or(c.CommitAfter, 1000)
	c.Linger = cmp.Or(c.Linger, 500*time.Millisecond)
	c.Sources = cmp.Or(c.Sources, 1)
	c.Checkpoints.Interval = cmp.Or(c.Checkpoints.Interval, time.Minute)
	c.Checkpoints.Timeout = cmp.Or(c.Checkpoints.Timeout, time.Minute)
	c.RestartDelay = cmp.Or(c.RestartDelay, 100*time.Millisecond)
	c.StopTimeout = cmp.Or(c.StopTimeout, 2*time.Second)
}
