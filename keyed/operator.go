package keyed

import (
	"fmt"
	"runtime/debug"

	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/state"
)

// Chain is the rest of a job, taking records of one type. Build it from the tail: a sink, from
// [Into] or [Output], and then each operator before it, with [Process].
type Chain[In any] struct {
	// attach makes fresh operators in the job, and returns the head's input.
	attach func(*job) func(In) error
}

// Process puts an operator in front of next. The uid ties it to its stored state, so keep it stable.
// The key function picks each record's key. The build function declares state and returns the
// process function; it runs again at each restart.
func Process[In, Out any, F Function[In, Out]](uid string, key func(In) string, build func(*state.Registry) F, next Chain[Out]) Chain[In] {
	return Chain[In]{func(j *job) func(In) error {
		op := &operator[In, Out]{uid: uid, key: key, rows: j.store.NewTable(uid)}
		j.operators = append(j.operators, op)
		op.function = build((*state.Registry)(op.rows))
		op.c = Context[Out]{timing: &j.timing, next: next.attach(j), watermark: beginningOfTime}
		return op.process
	}}
}

type phase int

const (
	opening phase = iota
	snapshotting
	completing
	finishing
)

// link is an operator without its types.
type link interface {
	name() string
	setWatermark(at int64)
	// earliest returns a time before which no processing-time timer is due.
	earliest() int64
	enter(p phase) error
	peek(key string, look func(state.Context)) error
	close() error
}

// direct is an operator that has no queue.
type direct interface {
	link
	table() *rows.Table
	fire(domain rows.Domain, key string, at int64) error
}

type operator[In, Out any] struct {
	uid      string
	key      func(In) string
	rows     *rows.Table
	function Function[In, Out]
	c        Context[Out]
}

func (op *operator[In, Out]) name() string          { return op.uid }
func (op *operator[In, Out]) table() *rows.Table    { return op.rows }
func (op *operator[In, Out]) setWatermark(at int64) { op.c.watermark = at }

func (op *operator[In, Out]) earliest() int64 {
	if at, ok := op.rows.Earliest(rows.Processing); ok {
		return at
	}
	return endOfTime
}

func (op *operator[In, Out]) process(record In) (err error) {
	defer op.leave(&err)
	if err := op.c.rows().Enter(op.rows, op.key(record), op.c.timing.now); err != nil {
		return err
	}
	return op.function.Process(&op.c, record)
}

func (op *operator[In, Out]) fire(domain rows.Domain, key string, at int64) (err error) {
	defer op.leave(&err)
	if err := op.c.rows().Enter(op.rows, key, op.c.timing.now); err != nil {
		return err
	}
	op.c.rows().DeleteTimer(domain, at)
	op.c.domain = domain
	return op.function.OnTimer(&op.c, instant(at))
}

func (op *operator[In, Out]) enter(p phase) (err error) {
	defer op.leave(&err)
	op.c.rows().EnterKeyless(op.rows, op.c.timing.now)
	if f, ok := op.function.(Opener[Out]); ok && p == opening {
		return f.Open(&op.c)
	}
	if f, ok := op.function.(Snapshotter[Out]); ok && p == snapshotting {
		return f.Snapshot(&op.c)
	}
	if f, ok := op.function.(CheckpointListener[Out]); ok && p == completing {
		return f.CheckpointComplete(&op.c)
	}
	if f, ok := op.function.(Finisher[Out]); ok && p == finishing {
		return f.Finish(&op.c)
	}
	return nil
}

func (op *operator[In, Out]) peek(key string, look func(state.Context)) (err error) {
	defer op.leave(&err)
	if err := op.c.rows().Enter(op.rows, key, op.c.timing.now); err != nil {
		return err
	}
	op.c.rows().Peek()
	look(&op.c)
	return nil
}

// leave ends a callback, and turns a panic into its error. It must be deferred directly.
func (op *operator[In, Out]) leave(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
	switch {
	case op.c.err != nil: // It came first, and names its own operator.
		*err = op.c.err
	case *err != nil:
		*err = fmt.Errorf("operator %s: %w", op.uid, *err)
	default:
		*err = op.c.rows().Leave()
	}
	op.c.err, op.c.domain = nil, rows.Processing
}

func (op *operator[In, Out]) close() error {
	if f, ok := op.function.(Closer); ok {
		if err := guard(f.Close); err != nil {
			return fmt.Errorf("close operator %s: %w", op.uid, err)
		}
	}
	return nil
}

// guard turns a panic into an error.
func guard(run func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return run()
}
