package keyed

import "github.com/meterd/meterd/internal/storage/rows"

// section is a run of operators that call each other directly, and the parallel one after them, if any.
type section struct {
	operators []direct
	stage     queueing
}

// queueing is a stage without its types.
type queueing interface {
	link
	// advance and raise pass on a time or a watermark, behind whatever is queued.
	advance(until int64) (fired bool, err error)
	raise(watermark int64) error
	then(do func() error) error
	queued() (steps int)
	round() error
	following() *section
	// reached returns the time and the watermark that the stage has passed on.
	reached() (now, watermark int64)
	setTime(now int64)
	encodeQueue() ([]byte, error)
	beginAlignment() error
	endAlignment() []SubtaskReport
}

func (j *job) sectionFrom(first int) (s section) {
	for _, op := range j.operators[first:] {
		if stage, ok := op.(queueing); ok {
			s.stage = stage
			break
		}
		s.operators = append(s.operators, op.(direct))
	}
	return s
}

// fireUntil fires processing-time timers in time order, across the operators, until none is due.
// A timer that only waits in a queue counts as fired.
func (s *section) fireUntil(until int64) (fired bool, _ error) {
	for {
		var first direct
		var firstKey string
		firstAt := until + 1
		for _, op := range s.operators {
			if key, at, ok := op.table().Due(rows.Processing, until); ok && at < firstAt {
				first, firstKey, firstAt = op, key, at
			}
		}
		if s.stage != nil {
			firedLater, err := s.stage.advance(firstAt - 1)
			if err != nil {
				return fired, err
			}
			fired = fired || firedLater
		}
		if first == nil {
			return fired, nil
		}
		fired = true
		if err := first.fire(rows.Processing, firstKey, firstAt); err != nil {
			return fired, err
		}
	}
}

// raise has each operator fire its event-time timers before the next one sees the watermark.
func (s *section) raise(watermark int64) error {
	for _, op := range s.operators {
		op.setWatermark(watermark)
		for {
			key, at, due := op.table().Due(rows.Event, watermark)
			if !due {
				break
			}
			if err := op.fire(rows.Event, key, at); err != nil {
				return err
			}
		}
	}
	if s.stage == nil {
		return nil
	}
	return s.stage.raise(watermark)
}

func (s *section) then(do func() error) error {
	if s.stage == nil {
		return do()
	}
	return s.stage.then(do)
}

func (s *section) busy() bool {
	return s.stage != nil && (s.stage.queued() > 0 || s.stage.following().busy())
}

// work runs one round of the last stage that has anything queued, which makes room for those before it.
func (s *section) work() error {
	if following := s.stage.following(); following.busy() {
		return following.work()
	}
	return s.stage.round()
}

func (s *section) drain() error {
	for s.busy() {
		if err := s.work(); err != nil {
			return err
		}
	}
	return nil
}
