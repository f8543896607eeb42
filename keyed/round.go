package keyed

import (
	"slices"
	"time"
)

// A round has two halves. First the subtasks run ahead, side by side, and each notes what its callbacks emit.
// Then the stage takes the same steps in order, as one operator would, and passes on each callback's noted output.
// A subtask that must take a turn stops there, and what it has not run by then is run in the second half.

// roundTime is what a round should take. A barrier cannot overtake a round that has begun.
const roundTime = 10 * time.Millisecond

func (s *stage[In, Out]) leastRoundSteps() int { return 2 * len(s.subtasks) }

// round leaves the queue as it was if it fails, so that the task knows that those steps did not go through.
func (s *stage[In, Out]) round() error {
	steps, began := s.steps[:min(len(s.steps), s.roundSteps)], time.Now()
	defer func(now int64) {
		s.job.now = now
		for _, t := range s.subtasks {
			t.endRound()
		}
	}(s.job.now)
	if s.worthSharing(steps) {
		for _, t := range s.subtasks {
			t.beginRunningAhead(steps)
		}
		for _, t := range s.subtasks {
			t.report.BackPressure += (<-t.stopped).Sub(began)
		}
	}
	thens := 0
	for i, step := range steps {
		var err error
		switch s.now, s.job.now = step.now, step.now; step.kind {
		case stepRecord:
			err = s.subtasks[step.subtask].passRecord(step)
		case stepThen:
			err = s.after.then(s.thens[thens])
			thens++
		default:
			err = s.passTimers(i, step)
		}
		if err != nil {
			return err
		}
	}
	s.resize(len(steps), time.Since(began))
	s.steps, s.thens = slices.Delete(s.steps, 0, len(steps)), slices.Delete(s.thens, 0, thens)
	return nil
}

// worthSharing reports that the steps may come to more than one callback.
func (s *stage[In, Out]) worthSharing(steps []queuedStep) bool {
	records, earliest := 0, s.earliest()
	for _, step := range steps {
		if step.kind == stepRecord {
			records++
		}
		if records > 1 || step.kind == stepWatermark || step.kind == stepAdvance && step.until >= earliest {
			return true
		}
	}
	return false
}

func (s *stage[In, Out]) resize(steps int, took time.Duration) {
	switch {
	case took > roundTime:
		s.roundSteps = max(int(time.Duration(steps)*roundTime/took), s.leastRoundSteps())
	case steps == s.roundSteps:
		s.roundSteps = min(2*steps, queueSteps)
	}
}

// passTimers passes on the output of a step's timers by time and then key, and then the step itself.
func (s *stage[In, Out]) passTimers(index int, step queuedStep) error {
	for {
		var first *subtask[In, Out]
		var firstKey string
		var firstAt int64
		for _, t := range s.subtasks {
			key, at, due := t.nextTimer(index, step)
			if due && (first == nil || at < firstAt || at == firstAt && key < firstKey) {
				first, firstKey, firstAt = t, key, at
			}
		}
		if first == nil {
			break
		}
		if step.kind == stepAdvance {
			if _, err := s.after.fireUntil(firstAt - 1); err != nil {
				return err
			}
		}
		if err := first.passTimer(step, firstKey, firstAt); err != nil {
			return err
		}
	}
	if step.kind == stepAdvance {
		_, err := s.after.fireUntil(step.until)
		return err
	}
	s.watermark = step.until
	return s.after.raise(step.until)
}
