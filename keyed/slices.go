package keyed

import (
	"time"

	"github.com/meterd/meterd/internal/storage/rows"
)

const (
	// sliceTimers fire between two turns of the input, where Config.SliceTimers allows that.
	sliceTimers = 512
	// After sliceFor the remaining timers fire at once, since checkpoints and peeks wait for them.
	sliceFor = 10 * time.Second
)

// slicing is a head operator without its output type.
type slicing[In any] interface {
	direct
	keyOf(In) string
}

func (op *operator[In, Out]) keyOf(record In) string { return op.key(record) }

// canSlice reports that only the head operator has timers due by then, and that it calls the rest directly.
func (p *Pipeline[In]) canSlice(now int64) bool {
	if p.sliced == nil {
		return false
	}
	for _, op := range p.operators[1:] {
		if op.earliest() <= now {
			return false
		}
	}
	return true
}

// slice moves time forward, and fires at most limit of the head's timers. It is behind if more are due.
func (p *Pipeline[In]) slice(to int64, limit int) (fired int, _ error) {
	if p.sliced == nil { // The journal was written at another parallelism.
		_, err := p.advance(to)
		return 0, err
	}
	for p.now = max(p.now, to); ; fired++ {
		key, at, due := p.sliced.table().Due(rows.Processing, p.now)
		if p.behind = due; !due || fired == limit {
			return fired, nil
		}
		if err := p.sliced.fire(rows.Processing, key, at); err != nil {
			return fired, err
		}
	}
}

// catchUp fires the due timers that must go before a record: those of its key, or all if it has none.
func (p *Pipeline[In]) catchUp(record In) error {
	key := p.sliced.keyOf(record)
	if key == "" {
		_, err := p.front.fireUntil(p.now)
		return err
	}
	for {
		at, due := p.sliced.table().DueFor(key, p.now)
		if !due {
			return nil
		}
		if err := p.sliced.fire(rows.Processing, key, at); err != nil {
			return err
		}
	}
}

func (m *mailbox[In]) maySlice(now int64) bool {
	overdue := m.pipeline.behind && time.Since(m.slicedSince) > sliceFor
	return m.config.SliceTimers && !overdue && m.pipeline.canSlice(now)
}

// slice fires so many timers, or a whole slice if it is the first: a few timers then keep their place before the input.
func (m *mailbox[In]) slice(now int64, timers int) error {
	first := !m.pipeline.behind
	if first {
		timers = sliceTimers
	}
	fired, err := m.pipeline.slice(now, timers)
	switch {
	case err != nil || fired == 0:
		return err
	case first && m.pipeline.behind:
		m.slicedSince = time.Now()
	}
	m.journal.slice(now, fired)
	return nil
}
