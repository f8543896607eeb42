package keyed

import (
	"time"

	"github.com/meterd/meterd/internal/storage/rows"
)

// After sliceFor the remaining timers fire at once, since checkpoints and peeks wait for them.
const sliceFor = 10 * time.Second

// slicing is a head operator without its output type.
type slicing[In any] interface {
	direct
	keyOf(In) string
}

func (op *operator[In, Out]) keyOf(record In) string { return op.key(record) }

// slice moves time forward, and fires at most limit of the head's timers. It is behind if more are due.
// Later operators' timers keep their place among those. It counts the head's, and reports whether any timer fired.
func (p *Pipeline[In]) slice(to int64, limit int) (count int, fired bool, _ error) {
	if p.sliced == nil { // The journal was written at another parallelism.
		fired, err := p.advance(to)
		return 0, fired, err
	}
	rest := section{operators: p.front.operators[1:]}
	for p.now = max(p.now, to); ; count++ {
		key, at, due := p.sliced.table().Due(rows.Processing, p.now)
		if p.behind = due; !due {
			fired, err := p.front.fireUntil(p.now)
			return count, fired || count > 0, err
		}
		if count == limit {
			return count, count > 0, nil
		}
		if _, err := rest.fireUntil(at - 1); err != nil {
			return count, true, err
		}
		if err := p.sliced.fire(rows.Processing, key, at); err != nil {
			return count, true, err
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

func (m *mailbox[In]) maySlice() bool {
	overdue := m.pipeline.behind && time.Since(m.slicedSince) > sliceFor
	return m.config.TimerSlice > 0 && !overdue && m.pipeline.sliced != nil
}

// slice fires so many timers, or a whole slice if it is the first: a few timers then keep their place before the input.
func (m *mailbox[In]) slice(now int64, timers int) error {
	first := !m.pipeline.behind
	if first {
		timers = m.config.TimerSlice
	}
	count, fired, err := m.pipeline.slice(now, timers)
	switch {
	case err != nil || !fired:
		return err
	case first && m.pipeline.behind:
		m.slicedSince = time.Now()
	}
	m.journal.slice(now, count)
	return nil
}
