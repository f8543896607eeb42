package rate

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/keyed"
)

// So many entries, or bytes of rejections, are written out together, which bounds memory.
const commitAfter, commitAfterBytes = 20_000, 4 << 20

// turn is how far time moves at once while the meter is busy.
const turn = 250 * time.Millisecond

// meter is a gateway's job on a throwaway ledger, with the file as its clock.
type meter struct {
	spool    *os.File
	ledger   *ledger.Ledger
	pipeline *keyed.Pipeline[billing.Input]
	function *billing.Meter
	emit     func(*billing.Entry) error
	emitted  uint64
	catalog  *catalog.Catalog
	// emitting hands the last commit's entries to emit, beside the metering.
	emitting errgroup.Group
	// uncommittedBytes counts the rejections in the ledger's memory.
	uncommittedBytes int

	// lines holds the lines of the latest steps. All the output of the first ended of them has come.
	lines []int
	ended int
	// stepEnded is endStep, bound once.
	stepEnded func() error
}

func openMeter(dir string, parallelism int, emit func(*billing.Entry) error, observe func(line int, out billing.Output)) (*meter, error) {
	file, err := os.Create(filepath.Join(dir, "spool"))
	if err != nil {
		return nil, err
	}
	db, err := kv.Open(filepath.Join(dir, "ledger"), kv.Options{Scratch: true})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	db.Wrap(func(engine kv.Engine) kv.Engine { return &spool{Engine: engine, file: file} })
	m := &meter{spool: file, emit: emit}
	l, err := ledger.OpenOn(db, ledger.Options{Observe: func(out billing.Output) {
		m.uncommittedBytes += m.ledger.Size(out)
		observe(m.lines[m.ended], out)
	}})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	l.Issue("rate", 1)
	m.ledger, m.stepEnded = l, m.endStep
	prices := func(string) (billing.Catalog, error) { return m.catalog, nil }
	job := l.Job(&m.function, prices, keyed.Into[billing.Output](ledger.UID, l))
	if m.pipeline, err = keyed.Start(job, keyed.Options{Parallelism: parallelism}, nil); err != nil {
		return nil, errors.Join(err, l.Close(), file.Close())
	}
	return m, nil
}

func (m *meter) close() error {
	return errors.Join(m.emitting.Wait(), m.pipeline.Close(), m.ledger.Close(), m.spool.Close())
}

func (m *meter) configure(settings billing.Settings) error {
	if err := m.step(0, m.pipeline.Now(), billing.Control{Settings: &settings}.Input()); err != nil || m.catalog == nil {
		return err
	}
	return m.step(0, m.pipeline.Now(), billing.Control{Catalog: "given"}.Input())
}

// arrive takes one message at a reading of the gateway's clock, which may have stepped.
func (m *meter) arrive(line int, reading time.Time, heartbeats []billing.Input) error {
	now, notices := m.function.Clock(reading, m.pipeline.Now(), 0)
	if notices == nil {
		return m.at(line, now, heartbeats...)
	}
	if err := m.at(line, now, notices...); err != nil {
		return err
	}
	return m.arrive(line, reading, heartbeats)
}

// at takes inputs at a time. On the way there, a meter that is busy gets its turns.
func (m *meter) at(line int, now time.Time, inputs ...billing.Input) error {
	for m.pipeline.Now().Add(turn).Before(now) {
		if err := m.pipeline.Drain(); err != nil {
			return err
		}
		if !m.function.Busy() {
			break
		}
		if err := m.step(line, m.pipeline.Now().Add(turn)); err != nil {
			return err
		}
	}
	return m.step(line, now, inputs...)
}

func (m *meter) step(line int, now time.Time, inputs ...billing.Input) error {
	m.lines = append(m.lines, line)
	if err := m.pipeline.Advance(now); err != nil {
		return err
	}
	for i := range inputs {
		if err := m.pipeline.Process(inputs[i]); err != nil {
			return err
		}
	}
	return m.pipeline.Then(m.stepEnded)
}

// endStep runs between the same two outputs at any parallelism. That keeps the entries' order, since each commit sorts its own.
func (m *meter) endStep() error {
	m.ended++
	if 2*m.ended >= len(m.lines) {
		m.lines, m.ended = slices.Delete(m.lines, 0, m.ended), 0
	}
	if m.ledger.Uncommitted() < commitAfter && m.uncommittedBytes < commitAfterBytes {
		return nil
	}
	return m.commit()
}

// commit needs no checkpoint, since nothing is ever restored.
func (m *meter) commit() error {
	if err := m.emitting.Wait(); err != nil {
		return err
	}
	token, err := m.ledger.Barrier()()
	if err != nil {
		return err
	}
	if err := m.ledger.Commit(token); err != nil {
		return err
	}
	m.uncommittedBytes = 0
	m.emitting.Go(m.emitCommitted)
	return nil
}

func (m *meter) emitCommitted() error {
	for stored, err := range m.ledger.Scan(ledger.Query{After: m.emitted}) {
		if err != nil {
			return err
		}
		m.emitted = stored.Position
		if err := m.emit(&stored.Entry); err != nil {
			return err
		}
	}
	return nil
}

// finish lets every device fall silent for longer than anything waits.
func (m *meter) finish(line int) (billing.Counts, error) {
	const silence = 5 * 366 * 24 * time.Hour
	for more := true; more; more = m.function.Counts().Held > 0 {
		if err := m.at(line, m.pipeline.Now().Add(silence)); err != nil {
			return billing.Counts{}, err
		}
		if err := m.pipeline.Drain(); err != nil {
			return billing.Counts{}, err
		}
	}
	return m.function.Counts(), m.commit()
}
