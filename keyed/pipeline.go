package keyed

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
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
}

// job is a pipeline without its input type.
type job struct {
	store     *rows.Store
	operators []link // head first
	opened    []link
	sinkUID   string
	sink      committer
	now       int64
	watermark int64
	requested bool
	// written counts the bytes that a SizedSink has taken since the last barrier.
	written int
}

// Pipeline is a running chain, driven by its caller from one goroutine.
// After an error from any method but Checkpoint and Peek, only Close is left to call.
type Pipeline[In any] struct {
	job
	head       func(In) error
	sinceSweep int
}

// Start builds the chain's operators, restores them from a snapshot if one is given, and opens them.
func Start[In any](chain Chain[In], options Options, from *state.Snapshot) (*Pipeline[In], error) {
	p := &Pipeline[In]{job: job{store: rows.NewMemory(options.Backend.CachedKeys), now: beginningOfTime, watermark: beginningOfTime}}
	if dir := options.Backend.Dir; dir != "" {
		var err error
		if p.store, err = rows.NewSpilling(dir, options.Backend.CachedKeys); err != nil {
			return nil, fmt.Errorf("start state backend: %w", err)
		}
	}
	err := guard(func() error {
		p.head = chain.attach(&p.job)
		if err := p.store.Seal(); err != nil {
			return err
		}
		if err := p.restore(from, options.DropUnmatched); err != nil {
			return fmt.Errorf("restore: %w", err)
		}
		return p.open()
	})
	if err != nil {
		return nil, cmp.Or(err, p.Close())
	}
	return p, nil
}

func (j *job) restore(from *state.Snapshot, dropUnmatched bool) error {
	if from == nil {
		return j.sink.Restore(nil)
	}
	for uid := range from.Sinks {
		if uid != j.sinkUID && !dropUnmatched {
			return fmt.Errorf("%w: sink %q", state.ErrUnmatched, uid)
		}
	}
	if err := j.store.Restore(from, dropUnmatched); err != nil {
		return err
	}
	j.now, j.watermark = from.Time, from.Watermark
	for _, op := range j.operators {
		op.setWatermark(j.watermark)
	}
	return j.sink.Restore(from.Sinks[j.sinkUID])
}

func (j *job) open() error {
	for _, op := range slices.Backward(j.operators) {
		if err := op.enter(opening); err != nil {
			return err
		}
		j.opened = append(j.opened, op)
	}
	return nil
}

func (j *job) enterAll(p phase) error {
	for _, op := range j.operators {
		if err := op.enter(p); err != nil {
			return err
		}
	}
	return nil
}

// Now returns the processing time.
func (p *Pipeline[In]) Now() time.Time { return instant(p.now) }

// Process runs a record through the chain at the current processing time.
func (p *Pipeline[In]) Process(record In) error {
	if err := p.head(record); err != nil {
		return err
	}
	if p.sinceSweep++; p.sinceSweep < sweepRows {
		return nil
	}
	p.sinceSweep = 0
	return p.store.Sweep(sweepRows/16, p.now)
}

// OutputFull reports that a [SizedSink] holds so much that a checkpoint should come before more input.
func (p *Pipeline[In]) OutputFull() bool { return p.written > outputBytes }

// Sweep drops expired state from the next few keys. Call it when idle.
func (p *Pipeline[In]) Sweep() error { return p.store.Sweep(sweepRows, p.now) }

// Advance moves processing time forward, never back, and fires the timers that are due.
func (p *Pipeline[In]) Advance(to time.Time) error {
	_, err := p.advance(to.UnixMilli())
	return err
}

func (j *job) advance(to int64) (fired bool, err error) {
	j.now = max(j.now, to)
	return fireDue(j.operators, rows.Processing, j.now)
}

// fireDue fires timers in time order, across the operators, until none is due.
func fireDue(operators []link, domain rows.Domain, now int64) (fired bool, err error) {
	for {
		var first link
		var firstKey string
		firstAt := now + 1
		for _, op := range operators {
			if key, at, ok := op.table().Due(domain, now); ok && at < firstAt {
				first, firstKey, firstAt = op, key, at
			}
		}
		if first == nil {
			return fired, nil
		}
		if fired, err = true, first.fire(domain, firstKey, firstAt); err != nil {
			return fired, err
		}
	}
}

// nextTimer returns a time before which no processing-time timer is due.
func (j *job) nextTimer() int64 {
	next := endOfTime
	for _, op := range j.operators {
		if at, ok := op.table().Earliest(rows.Processing); ok {
			next = min(next, at)
		}
	}
	return next
}

// AdvanceWatermark moves event time forward, never back. Each operator fires its timers
// before the next one sees the watermark.
func (p *Pipeline[In]) AdvanceWatermark(to time.Time) error { return p.raiseWatermark(to.UnixMilli()) }

func (j *job) raiseWatermark(to int64) error {
	j.watermark = max(j.watermark, to)
	for i, op := range j.operators {
		op.setWatermark(j.watermark)
		if _, err := fireDue(j.operators[i:i+1], rows.Event, j.watermark); err != nil {
			return err
		}
	}
	return nil
}

// Peek lets look read one key's state in one operator. A write fails it.
func (p *Pipeline[In]) Peek(uid, key string, look func(state.Context)) error {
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
	return p.enterAll(finishing)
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

// Checkpoint takes a checkpoint through store, and commits the output if that succeeds.
// If it fails, nothing is lost: the next checkpoint holds the same changes.
func (p *Pipeline[In]) Checkpoint(store func(*state.Snapshot) error) error {
	b, err := p.cutBarrier()
	if err != nil {
		return err
	}
	if err = b.prepare(); err == nil {
		err = store(b.snapshot)
	}
	return errors.Join(err, p.endBarrier(b, err == nil))
}

// barrier is a checkpoint between its cut and its end.
type barrier struct {
	snapshot *state.Snapshot
	// prepare is the sink's first phase. It may run off the mailbox.
	prepare func() error
}

func (j *job) cutBarrier() (barrier, error) {
	if err := j.enterAll(snapshotting); err != nil {
		return barrier{}, err
	}
	snapshot, err := j.store.Snapshot(j.now)
	if err != nil {
		return barrier{}, err
	}
	snapshot.Watermark, j.requested = j.watermark, false
	j.written = 0
	prepare := j.sink.Barrier()
	return barrier{snapshot, func() error {
		token, err := prepare()
		snapshot.Sinks = map[string][]byte{j.sinkUID: token}
		return err
	}}, nil
}

func (j *job) endBarrier(b barrier, completed bool) error {
	if err := j.store.Finish(completed); err != nil || !completed {
		return err
	}
	if err := j.sink.Commit(b.snapshot.Sinks[j.sinkUID]); err != nil {
		return fmt.Errorf("commit output: %w", err)
	}
	return j.enterAll(completing)
}
