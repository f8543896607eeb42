package keyed

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/semaphore"

	"github.com/meterd/meterd/state"
)

// ErrStopped reports a call to a task that has ended.
var ErrStopped = errors.New("task has stopped")

// stableAfter is how long a restarted task must run for its failures to be forgiven.
const stableAfter = time.Minute

// Task runs a chain from one goroutine, its mailbox. Its methods are safe to call from any other.
type Task[In any] struct {
	chain  Chain[In]
	config Config[In]

	input chan message[In]
	room  *semaphore.Weighted // the bytes that input may still take
	// A peek is given the pipeline, or the failure that has just ended it.
	peeks   chan func(*Pipeline[In], error)
	started chan struct{}
	stopped chan struct{}
	monitor

	// These outlast a restart, because no source sends anything again. If a failure
	// interrupted the handling of the current message, the restart takes that first.
	current    message[In]
	handling   bool
	watermarks watermarks
	// unwritten is the journal's open batch, if some of it was still queued for subtasks at a failure.
	unwritten batch
}

// message is one thing for the mailbox to do, in the order of the input.
type message[In any] struct {
	records    []In
	bytes      int64
	ack        func()
	flush      bool
	watermark  *sourceWatermark
	checkpoint chan<- error
	finish     bool
}

// NewTask makes a task. It accepts input at once, and works when Run is called.
func NewTask[In any](chain Chain[In], config Config[In]) *Task[In] {
	config.fillDefaults()
	return &Task[In]{
		chain: chain, config: config, room: semaphore.NewWeighted(queueBytes),
		input: make(chan message[In], config.Queue), peeks: make(chan func(*Pipeline[In], error)),
		started: make(chan struct{}), stopped: make(chan struct{}),
		monitor: monitor{logger: config.Logger, status: Status{State: Created, Since: time.Now()}},
	}
}

// Run recovers from the store and works until ctx ends or Finish is called. Either way it takes
// a last checkpoint, unless it was still recovering, and returns nil. A task that fails restarts as
// its Config allows, unless recovery or the journal failed. Run may be called once.
func (t *Task[In]) Run(ctx context.Context) error {
	defer close(t.stopped)
	t.watermarks = newWatermarks(t.config.Sources, t.config.IdleAfter)
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.MaxInterval = t.config.RestartDelay, 30*t.config.RestartDelay
	delays.RandomizationFactor = 0 // There is no crowd to spread out, and a simulation must replay.
	for failures := 0; ; failures++ {
		began := time.Now()
		curable, err := t.attempt(ctx)
		if err == nil {
			return nil
		}
		t.fail(err)
		if time.Since(began) > stableAfter {
			failures = 0
			delays.Reset()
		}
		if !curable || failures >= t.config.Restarts {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(delays.NextBackOff()):
			t.update(func(s *Status) { s.Restarts++ })
		}
	}
}

// Started is closed when the task first runs, with its state recovered.
func (t *Task[In]) Started() <-chan struct{} { return t.started }

// Submit queues records, which are processed at one time and journaled atomically. It waits while
// the queue is full. If ack is not nil, it is called once they are synced, in the order of
// submission, on the journal's goroutine. Only ack says that they are safe: a task that stops
// may leave queued records behind.
func (t *Task[In]) Submit(ctx context.Context, ack func(), records ...In) error {
	bytes := t.measure(records)
	if err := t.reserve(ctx, bytes); err != nil {
		return err
	}
	err := t.send(ctx, message[In]{records: records, bytes: bytes, ack: ack})
	if err != nil {
		t.release(bytes)
	}
	return err
}

// Flush has the journal synced after what is already queued, without waiting for CommitAfter or Linger.
// It is for a source that gets no more records until it acknowledges some. It does not wait for the sync.
func (t *Task[In]) Flush(ctx context.Context) error { return t.send(ctx, message[In]{flush: true}) }

// Sync is Flush, and has done called as an ack is, once all that was submitted before is synced.
func (t *Task[In]) Sync(ctx context.Context, done func()) error {
	if err := t.Submit(ctx, done); err != nil {
		return err
	}
	return t.Flush(ctx)
}

// Watermark says that the source, numbered from 0, has no more records up to that event time.
func (t *Task[In]) Watermark(ctx context.Context, source int, at time.Time) error {
	if source < 0 || source >= t.config.Sources {
		return fmt.Errorf("source %d is not among the task's %d", source, t.config.Sources)
	}
	return t.send(ctx, message[In]{watermark: &sourceWatermark{source, at.UnixMilli(), time.Now()}})
}

// Finish ends the input, after what is already queued.
func (t *Task[In]) Finish(ctx context.Context) error { return t.send(ctx, message[In]{finish: true}) }

// Checkpoint returns once a checkpoint holds everything submitted so far, and its output is committed.
// That checkpoint is always aligned.
func (t *Task[In]) Checkpoint(ctx context.Context) error {
	result := make(chan error, 1)
	if err := t.send(ctx, message[In]{checkpoint: result}); err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-t.stopped:
		if len(result) > 0 { // The last checkpoint answered it.
			return <-result
		}
		return ErrStopped
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Peek is [Pipeline.Peek] on the mailbox. It waits for what subtasks have queued and for timers that fire in slices,
// but not for other input. Once the mailbox has taken it, ctx no longer ends it.
func (t *Task[In]) Peek(ctx context.Context, uid, key string, look func(state.Context)) error {
	result := make(chan error, 1)
	peek := func(p *Pipeline[In], err error) {
		if err == nil {
			err = p.Peek(uid, key, look)
		}
		result <- err
	}
	select {
	case t.peeks <- peek:
		return <-result
	case <-t.stopped:
		return ErrStopped
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *Task[In]) send(ctx context.Context, m message[In]) error {
	select {
	case <-t.stopped:
		return ErrStopped
	default:
	}
	select {
	case t.input <- m:
		return nil
	default:
	}
	defer t.backPressured()()
	select {
	case t.input <- m:
		return nil
	case <-t.stopped:
		return ErrStopped
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Status reports on the task without the mailbox, so it answers even when that is stuck.
func (t *Task[In]) Status() Status {
	status := t.snapshot()
	status.Queued = len(t.input)
	return status
}
