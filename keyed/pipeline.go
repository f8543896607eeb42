package keyed

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/state"
)

// Far outside any real time, yet safe to subtract.
const (
	beginningOfTime = rows.BeginningOfTime
	endOfTime       = -beginningOfTime
)

// Expired state is swept this many rows at a time: after every sweepRows records, and when idle.
const sweepRows = 256

// Options are the settings of a pipeline.
type Options struct {
	Backend state.Backend
	// DropUnmatched lets a restore drop stored state that the job does not declare.
	DropUnmatched bool
	// Parallelism is how many subtasks each [Parallel] operator has, up to [MaxParallelism]. The default is 1.
	// They divide Backend.CachedKeys among them. A restore may change it.
	Parallelism int
}

// timing is what a callback needs of its job.
type timing struct {
	now int64
	// requested says that an operator has asked for a checkpoint.
	requested *atomic.Bool
}

// job is a pipeline without its input type.
type job struct {
	timing
	store       *rows.Store
	parallelism int
	operators   []link // head first
	front       section
	stages      []queueing
	inlets      []inlet
	opened      []link
	sinkUID     string
	sink        committer
	watermark   int64
	// overtook says that the last barrier left records to be processed after it.
	overtook bool
	// behind says that the last slice left timers that are due.
	behind bool
	// written counts the bytes that a SizedSink has taken since the last barrier.
	written int
}

// Pipeline is a running chain, driven by its caller from one goroutine.
// After an error from any method but Checkpoint and Peek, only Close is left to call.
// The same holds for those two if it came from a record that was queued for a subtask.
type Pipeline[In any] struct {
	job
	head       func(In) error
	sinceSweep int
	// sliced is the head operator, unless the job has subtasks.
	sliced slicing[In]
}

// enterAll takes the operators through a phase from head to tail. If it is aligned, each first gets all
// that was emitted before it. Otherwise those behind a queue are at an earlier time.
func (j *job) enterAll(p phase, aligned bool) error {
	defer func(now int64) { j.now = now }(j.now)
	for _, op := range j.operators {
		if s, parallel := op.(queueing); parallel && aligned {
			if err := j.front.drain(); err != nil {
				return err
			}
		} else if parallel {
			j.now, _ = s.reached()
		}
		if err := op.enter(p); err != nil {
			return err
		}
	}
	return nil
}

// Now returns the processing time.
func (p *Pipeline[In]) Now() time.Time { return instant(p.now) }

// Process runs a record through the chain at the current processing time.
// With subtasks it may only queue the record, as Advance may its timers, and a later call reports any failure.
func (p *Pipeline[In]) Process(record In) error {
	if p.behind {
		if err := p.catchUp(record); err != nil {
			return err
		}
	}
	if err := p.head(record); err != nil {
		return err
	}
	if p.sinceSweep++; p.sinceSweep < sweepRows {
		return nil
	}
	p.sinceSweep = 0
	return p.sweep(sweepRows / 16)
}

func (j *job) sweep(count int) error {
	now, _ := j.settled()
	return j.store.Sweep(count, now)
}

// OutputFull reports that a [SizedSink] holds so much that a checkpoint should come before more input.
func (p *Pipeline[In]) OutputFull() bool { return p.written > outputBytes }

// Sweep drops expired state from the next few keys. Call it when idle.
func (p *Pipeline[In]) Sweep() error { return p.sweep(sweepRows) }

// Advance moves processing time forward, never back, and fires the timers that are due.
func (p *Pipeline[In]) Advance(to time.Time) error {
	_, err := p.advance(to.UnixMilli())
	return err
}

func (j *job) advance(to int64) (fired bool, err error) {
	j.now, j.behind = max(j.now, to), false
	return j.front.fireUntil(j.now)
}

// nextTimer returns a time before which no processing-time timer is due.
func (j *job) nextTimer() int64 {
	next := endOfTime
	for _, op := range j.operators {
		next = min(next, op.earliest())
	}
	return next
}

// AdvanceWatermark moves event time forward, never back. Each operator fires its timers
// before the next one sees the watermark.
func (p *Pipeline[In]) AdvanceWatermark(to time.Time) error { return p.raiseWatermark(to.UnixMilli()) }

func (j *job) raiseWatermark(to int64) error {
	j.watermark = max(j.watermark, to)
	return j.front.raise(j.watermark)
}

// Peek lets look read one key's state in one operator. A write fails it.
func (p *Pipeline[In]) Peek(uid, key string, look func(state.Context)) error {
	if err := p.Drain(); err != nil {
		return err
	}
	for _, op := range p.operators {
		if op.name() == uid {
			return op.peek(key, look)
		}
	}
	return fmt.Errorf("no operator %q", uid)
}

// Finish ends the input: every event-time timer fires, and the operators finish.
// A checkpoint then commits the last output. It holds the last real watermark, so that a job
// which is started again on more input does not find all of that late.
func (p *Pipeline[In]) Finish() error {
	defer func(last int64) { p.watermark = last }(p.watermark)
	if err := p.raiseWatermark(endOfTime); err != nil {
		return err
	}
	return p.enterAll(finishing, true)
}

// Close closes every opened operator once, and reports the first error.
func (p *Pipeline[In]) Close() (err error) {
	for _, op := range slices.Backward(p.opened) {
		err = cmp.Or(err, op.close())
	}
	if p.opened = nil; p.store != nil {
		err, p.store = cmp.Or(err, p.store.Close()), nil
	}
	return err
}
