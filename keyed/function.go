// Package keyed runs keyed, stateful process functions with Flink's semantics.
//
// A job is a chain of operators that ends in a [Sink]. A [Pipeline] runs a chain step by step,
// with no clock or I/O of its own, and no goroutine that outlasts a call. A [Task] puts a pipeline behind
// a mailbox, and adds the clock, the journal, checkpoints and restarts. A [Parallel] operator uses several cores.
//
// A function's duties:
//
//  1. Keep everything that must survive a restart in state.
//  2. Take the time from the context, and do no I/O that changes the result: recovery replays
//     the journal, and must arrive at the same state.
//  3. Do not keep the context past the callback.
//  4. Return an error only for trouble that a restart may cure. Bad input is a result to emit.
//
// A key hashes to one of 128 key groups, and each subtask owns a range of them. The subtasks run side by side, and the
// mailbox passes their output on in the order of the input. Timers are not sliced in a job with subtasks. Behind 1,000
// records of 10 ms each, an unaligned checkpoint takes 40 ms and an aligned one 6.8 s.
//
// A replay takes checkpoints too, so that output does not pile up in memory. A start that is cut off goes on from the last
// of them.
//
// [Task.Submit] waits while any of these is full:
//
//   - The mailbox: 1,024 submissions, and 4 MiB by Config.Size; a larger submission waits alone.
//   - A parallel operator: 8,192 records and steps of time, for all its subtasks.
//   - The journal: Three batches, each sealed by the submission that takes it past 128 KiB.
//   - A checkpoint: 64 MiB of journal, and 4 MiB in a SizedSink, besides what the running checkpoint holds.
//
// Times have a resolution of one millisecond.
//
// # Subtasks
//
// At an aligned barrier, input stops until every subtask has run what was ahead of it. Savepoints, [Task.Checkpoint] and
// stops are always aligned, and so are a gateway's checkpoints. With CheckpointPolicy.Unaligned, a barrier overtakes
// queued records after waiting AlignFor. They go into the checkpoint, and are processed first after a restore.
//
// The watermark is the least of the sources that are not idle. One subtask's failure restarts the job.
//
// When the parallelism changes, keyed state and timers follow their keys. A keyless list is split evenly, or with
// state.Union given whole to each subtask. Subtasks share any other keyless state. A callback runs alone if it uses that
// state, calls TakeTurn, or has an empty key.
package keyed

import (
	"time"

	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/state"
)

// Function handles the records and timers of one key at a time.
// It may also implement any of the lifecycle interfaces, such as [Opener].
type Function[In, Out any] interface {
	Process(c *Context[Out], record In) error
	OnTimer(c *Context[Out], at time.Time) error
}

// Opener is a function that prepares after its state is restored. Operators open from tail to head.
// Its context has the checkpoint's time or, without a checkpoint, one long before any real time.
type Opener[Out any] interface {
	Open(c *Context[Out]) error
}

// Snapshotter is a function that brings its keyless state up to date before each checkpoint.
type Snapshotter[Out any] interface {
	Snapshot(c *Context[Out]) error
}

// CheckpointListener is a function that learns of each completed checkpoint.
type CheckpointListener[Out any] interface {
	CheckpointComplete(c *Context[Out]) error
}

// Finisher is a function that emits what it still holds when the input ends. Operators finish from head to tail.
type Finisher[Out any] interface {
	Finish(c *Context[Out]) error
}

// Closer is a function with something to release. Every opened operator closes once, whatever happened.
type Closer interface {
	Close() error
}

// scope is embedded under this name so that a Context is a state.Context without an exported field.
type scope = state.Scope

// Context carries one callback's key, state, time and output. The lifecycle callbacks have no key.
type Context[Out any] struct {
	scope
	timing    *timing
	subtask   turnTaker // nil unless the operator runs in parallel
	next      func(Out) error
	watermark int64
	domain    rows.Domain
	err       error
}

func (c *Context[Out]) rows() *rows.Scope { return (*rows.Scope)(&c.scope) }

// Key returns the key of the record or timer.
func (c *Context[Out]) Key() string { return c.rows().Key() }

// Now returns the processing time. It never runs backwards.
func (c *Context[Out]) Now() time.Time { return instant(c.rows().Now()) }

// Watermark returns the event time that has reached this operator.
func (c *Context[Out]) Watermark() time.Time { return instant(c.watermark) }

// Emit passes a record down the chain. An error there fails this callback when it returns.
func (c *Context[Out]) Emit(record Out) {
	if c.err == nil {
		c.err = c.next(record)
	}
}

// SetTimer asks for OnTimer when processing time reaches at. A key has one timer for each time.
func (c *Context[Out]) SetTimer(at time.Time) { c.rows().SetTimer(rows.Processing, at.UnixMilli()) }

// DeleteTimer undoes SetTimer. Deleting an absent timer does nothing.
func (c *Context[Out]) DeleteTimer(at time.Time) {
	c.rows().DeleteTimer(rows.Processing, at.UnixMilli())
}

// SetEventTimer asks for OnTimer when the watermark reaches at.
// If it already has, the timer fires when the watermark next moves.
func (c *Context[Out]) SetEventTimer(at time.Time) { c.rows().SetTimer(rows.Event, at.UnixMilli()) }

// DeleteEventTimer undoes SetEventTimer.
func (c *Context[Out]) DeleteEventTimer(at time.Time) {
	c.rows().DeleteTimer(rows.Event, at.UnixMilli())
}

// InEventTimer tells OnTimer which kind of timer fired.
func (c *Context[Out]) InEventTimer() bool { return c.domain == rows.Event }

// RequestCheckpoint asks for a checkpoint without the minimum pause, so that emitted output shows soon.
func (c *Context[Out]) RequestCheckpoint() { c.timing.requested.Store(true) }

func instant(millis int64) time.Time { return time.UnixMilli(millis).UTC() }
