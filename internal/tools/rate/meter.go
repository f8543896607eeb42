package rate

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/catalog"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// commitAfter entries are written out together, which bounds memory.
const commitAfter = 20_000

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
}

func openMeter(dir string, emit func(*billing.Entry) error, observe func(billing.Output)) (*meter, error) {
	file, err := os.Create(filepath.Join(dir, "spool"))
	if err != nil {
		return nil, err
	}
	db, err := kv.Open(filepath.Join(dir, "ledger"), kv.Options{Scratch: true})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	db.Wrap(func(engine kv.Engine) kv.Engine { return &spool{Engine: engine, file: file} })
	l, err := ledger.OpenOn(db, ledger.Options{Observe: observe})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	l.Issue("rate", 1)
	m := &meter{spool: file, ledger: l, emit: emit}
	prices := func(string) (billing.Catalog, error) { return m.catalog.WindowTariff, nil }
	job := l.JobInto(&m.function, prices, keyed.Into[billing.Output](ledger.UID, l))
	if m.pipeline, err = keyed.Start(job, keyed.Options{}, nil); err != nil {
		return nil, errors.Join(err, l.Close(), file.Close())
	}
	return m, nil
}

func (m *meter) close() error {
	return errors.Join(m.pipeline.Close(), m.ledger.Close(), m.spool.Close())
}

func (m *meter) configure(settings billing.Settings) error {
	if err := m.pipeline.Process(billing.Control{Settings: &settings}.Input()); err != nil || m.catalog == nil {
		return err
	}
	return m.pipeline.Process(billing.Control{Catalog: "given"}.Input())
}

// arrive takes one message at a reading of the gateway's clock, which may have stepped.
func (m *meter) arrive(reading time.Time, heartbeats []billing.Input) error {
	now, notices := m.function.Clock(reading, m.pipeline.Now(), 0)
	if notices == nil {
		return m.at(now, heartbeats...)
	}
	if err := m.at(now, notices...); err != nil {
		return err
	}
	return m.arrive(reading, heartbeats)
}

// at takes inputs at a time. On the way there, a meter that is busy gets its turns.
func (m *meter) at(now time.Time, inputs ...billing.Input) error {
	for m.function.Busy() && m.pipeline.Now().Add(turn).Before(now) {
		if err := m.step(m.pipeline.Now().Add(turn)); err != nil {
			return err
		}
	}
	return m.step(now, inputs...)
}

func (m *meter) step(now time.Time, inputs ...billing.Input) error {
	if err := m.pipeline.Advance(now); err != nil {
		return err
	}
	for i := range inputs {
		if err := m.pipeline.Process(inputs[i]); err != nil {
			return err
		}
	}
	if m.ledger.Uncommitted() < commitAfter && !m.pipeline.OutputFull() {
		return nil
	}
	return m.commit()
}

func (m *meter) commit() error {
	if err := m.pipeline.Checkpoint(func(*state.Snapshot) error { return nil }); err != nil {
		return err
	}
	for stored, err := range m.ledger.Scan(ledger.Query{After: m.emitted}) {
		if err == nil {
			m.emitted, err = stored.Position, m.emit(&stored.Entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// finish lets every device fall silent for longer than anything waits.
func (m *meter) finish() (billing.Counts, error) {
	const silence = 5 * 366 * 24 * time.Hour
	for more := true; more; more = m.function.Counts().Held > 0 {
		if err := m.at(m.pipeline.Now().Add(silence)); err != nil {
			return billing.Counts{}, err
		}
	}
	return m.function.Counts(), m.commit()
}
