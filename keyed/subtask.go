package keyed

import (
	"slices"
	"time"

	"github.com/meterd/meterd/internal/storage/rows"
)

// turnTaker is a subtask without its types.
type turnTaker interface {
	place() (index, count int)
	takeTurn() error
}

// subtask is one stage's operator for one range of key groups.
type subtask[In, Out any] struct {
	operator[In, Out]
	stage  *stage[In, Out]
	index  int
	opened bool
	// own holds the subtask's time, apart from those that run beside it.
	own timing
	// channel holds its queued records. This round has run the first taken of them.
	channel []In
	taken   int

	// ahead is set while the subtask runs ahead, or has stopped in a callback to wait for its turn.
	ahead bool
	// done counts the steps of this round that it has run to their end.
	done  int
	notes []note
	held  []Out
	// passed and passedHeld count the notes and the held output that have gone on.
	passed, passedHeld int
	// failure ended the last noted callback.
	failure error
	// stopped says when the subtask stopped running, and turn lets it finish its callback.
	stopped chan time.Time
	turn    chan struct{}

	report  SubtaskReport
	aligned alignment
}

// note stands for a callback that ran ahead.
type note struct {
	step int32
	// heldFrom is where its output starts.
	heldFrom int32
	// key and at are a timer's.
	key string
	at  int64
}

func newSubtask[In, Out any](s *stage[In, Out], index int, table *rows.Table, function Function[In, Out]) *subtask[In, Out] {
	t := &subtask[In, Out]{stage: s, index: index, stopped: make(chan time.Time, 1), turn: make(chan struct{})}
	t.operator = operator[In, Out]{uid: s.uid, key: s.key, rows: table, function: function}
	t.c = Context[Out]{timing: &t.own, next: t.emit, watermark: beginningOfTime, subtask: t}
	t.own.requested = s.job.requested
	table.TakeTurn = t.c.TakeTurn
	return t
}

func (t *subtask[In, Out]) place() (index, count int) { return t.index, len(t.stage.subtasks) }

func (t *subtask[In, Out]) emit(record Out) error {
	if !t.ahead {
		return t.stage.next(record)
	}
	t.held = append(t.held, record)
	return nil
}

func (t *subtask[In, Out]) takeTurn() error {
	if t.ahead {
		t.stopped <- time.Now()
		<-t.turn
	}
	if t.c.err != nil {
		return t.c.err
	}
	return t.stage.after.drain()
}

func (t *subtask[In, Out]) beginRunningAhead(steps []queuedStep) {
	t.ahead = true
	go func() {
		t.failure = guard(func() error { return t.runAhead(steps) })
		t.ahead = false
		t.stopped <- time.Now()
	}()
}

// runAhead ends early after a callback that failed or took its turn.
func (t *subtask[In, Out]) runAhead(steps []queuedStep) error {
	for ; t.done < len(steps); t.done++ {
		switch step := steps[t.done]; {
		case step.kind == stepRecord && int(step.subtask) == t.index:
			t.notes = append(t.notes, note{step: int32(t.done), heldFrom: int32(len(t.held))})
			if err := t.runRecord(step); err != nil || !t.ahead {
				return err
			}
		case step.kind == stepAdvance || step.kind == stepWatermark:
			for key, at, due := t.due(step); due; key, at, due = t.due(step) {
				t.notes = append(t.notes, note{int32(t.done), int32(len(t.held)), key, at})
				if err := t.fire(step.domain(), key, at); err != nil || !t.ahead {
					return err
				}
			}
		}
	}
	return nil
}

func (t *subtask[In, Out]) runRecord(step queuedStep) error {
	t.own.now = step.now
	t.taken++
	return t.process(t.channel[t.taken-1])
}

// due brings the subtask to a step's time and watermark, and returns the first timer that the step fires.
func (t *subtask[In, Out]) due(step queuedStep) (key string, at int64, ok bool) {
	if t.own.now = step.now; step.kind == stepWatermark {
		t.setWatermark(step.until)
	}
	return t.rows.Due(step.domain(), step.until)
}

// nextTimer returns the first of a step's timers whose output has not gone on.
func (t *subtask[In, Out]) nextTimer(index int, step queuedStep) (key string, at int64, ok bool) {
	if t.passed < len(t.notes) {
		next := &t.notes[t.passed]
		return next.key, next.at, int(next.step) == index
	}
	if index < t.done {
		return "", 0, false
	}
	return t.due(step)
}

func (t *subtask[In, Out]) passRecord(step queuedStep) error {
	if t.passed < len(t.notes) {
		return t.passNote()
	}
	return t.runRecord(step)
}

func (t *subtask[In, Out]) passTimer(step queuedStep, key string, at int64) error {
	if t.passed < len(t.notes) {
		return t.passNote()
	}
	return t.fire(step.domain(), key, at)
}

// passNote passes on the output of the next callback that ran ahead, and lets it finish if it waits for its turn.
func (t *subtask[In, Out]) passNote() error {
	t.passed++
	last, end := t.passed == len(t.notes), len(t.held)
	if !last {
		end = int(t.notes[t.passed].heldFrom)
	}
	for ; t.passedHeld < end; t.passedHeld++ {
		if err := t.stage.next(t.held[t.passedHeld]); err != nil {
			return err
		}
	}
	if !last {
		return nil
	}
	t.giveTurn()
	return t.failure
}

func (t *subtask[In, Out]) giveTurn() {
	if t.ahead {
		t.ahead = false
		t.turn <- struct{}{}
		<-t.stopped
	}
}

func (t *subtask[In, Out]) endRound() {
	if t.ahead { // The round failed before this turn came, so the callback's output must go nowhere.
		t.c.err = ErrStopped
		t.giveTurn()
	}
	if t.taken > 0 && !t.aligned.began.IsZero() {
		t.aligned.worked = time.Now()
	}
	t.channel = slices.Delete(t.channel, 0, t.taken)
	t.notes, t.held = reuse(t.notes), reuse(t.held)
	t.taken, t.done, t.passed, t.passedHeld = 0, 0, 0, 0
}

// reuse empties a buffer, and lets go of one that a burst of timers made large.
func reuse[T any](buffer []T) []T {
	if cap(buffer) > 2*queueSteps {
		return nil
	}
	clear(buffer)
	return buffer[:0]
}
