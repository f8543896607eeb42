package keyed

import (
	"cmp"
	"slices"

	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/state"
)

// queueSteps bounds a stage's queue. Whatever feeds a full one first runs a round of it.
const queueSteps = 8192

// queuedStep is one thing for a stage to do. The first three kinds are those of the journal.
type queuedStep struct {
	kind uint8
	// subtask owns a record, which waits in its channel.
	subtask uint8
	now     int64
	// until is the time up to which timers fire, or the watermark.
	until int64
}

// stepThen calls a function that was given to [Pipeline.Then].
const stepThen = stepSlice + 1

func (s queuedStep) domain() rows.Domain {
	if s.kind == stepWatermark {
		return rows.Event
	}
	return rows.Processing
}

// stage is a parallel operator. It queues its input, and works that off in rounds.
// Between two rounds no subtask runs, and all have come equally far.
type stage[In, Out any] struct {
	job      *job
	uid      string
	key      func(In) string
	codec    state.Codec[In]
	subtasks []*subtask[In, Out]
	next     func(Out) error
	after    section

	steps []queuedStep
	thens []func() error
	// roundSteps is how many steps a round may take.
	roundSteps     int
	now, watermark int64
}

func (s *stage[In, Out]) name() string                    { return s.uid }
func (s *stage[In, Out]) queued() int                     { return len(s.steps) }
func (s *stage[In, Out]) following() *section             { return &s.after }
func (s *stage[In, Out]) reached() (now, watermark int64) { return s.now, s.watermark }
func (s *stage[In, Out]) setTime(now int64)               { s.now = now }

func (s *stage[In, Out]) setWatermark(at int64) {
	s.watermark = at
	for _, t := range s.subtasks {
		t.setWatermark(at)
	}
}

func (s *stage[In, Out]) earliest() int64 {
	earliest := endOfTime
	for _, t := range s.subtasks {
		earliest = min(earliest, t.earliest())
	}
	return earliest
}

func (s *stage[In, Out]) owner(key string) *subtask[In, Out] {
	return s.subtasks[rows.Owner(key, len(s.subtasks))]
}

func (s *stage[In, Out]) process(record In) error {
	key := s.key(record)
	t := s.owner(key)
	if key == "" {
		return s.processAlone(t, record)
	}
	t.channel = append(t.channel, record)
	return s.push(queuedStep{kind: stepRecord, subtask: uint8(t.index)})
}

func (s *stage[In, Out]) processAlone(t *subtask[In, Out], record In) error {
	if err := (&section{stage: s}).drain(); err != nil {
		return err
	}
	t.own.now = s.job.now
	return t.process(record)
}

func (s *stage[In, Out]) advance(until int64) (fired bool, _ error) {
	if len(s.steps) == 0 && s.earliest() > until {
		s.now = s.job.now
		return s.after.fireUntil(until)
	}
	step := queuedStep{kind: stepAdvance, now: s.job.now, until: until}
	if len(s.steps) > 0 && s.steps[len(s.steps)-1] == step {
		return true, nil
	}
	return true, s.push(step)
}

func (s *stage[In, Out]) raise(watermark int64) error {
	return s.push(queuedStep{kind: stepWatermark, until: watermark})
}

func (s *stage[In, Out]) then(do func() error) error {
	s.thens = append(s.thens, do)
	return s.push(queuedStep{kind: stepThen})
}

func (s *stage[In, Out]) push(step queuedStep) error {
	step.now = s.job.now
	if s.steps = append(s.steps, step); len(s.steps) <= queueSteps {
		return nil
	}
	return s.round()
}

func (s *stage[In, Out]) enter(p phase) error {
	for _, t := range s.subtasks {
		t.own.now = s.job.now
		if err := t.enter(p); err != nil {
			return err
		}
		t.opened = true
	}
	return nil
}

func (s *stage[In, Out]) peek(key string, look func(state.Context)) error {
	t := s.owner(key)
	t.own.now = s.job.now
	return t.peek(key, look)
}

func (s *stage[In, Out]) close() (err error) {
	for _, t := range slices.Backward(s.subtasks) {
		if t.opened {
			err = cmp.Or(err, t.close())
		}
	}
	return err
}
