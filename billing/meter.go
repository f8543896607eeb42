package billing

import (
	"maps"
	"time"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// UID is the meter's operator UID in checkpoints.
const UID = "meter"

// A device's latest duplicates are kept for a while, for [Meter.Usage].
const (
	duplicatesTTL  = time.Hour
	duplicatesKept = 8
)

// Meter is the billing function. Its first input must be [Settings].
type Meter struct {
	history     History
	openCatalog func(name string) (Catalog, error)

	devices    state.Value[*device]
	windows    state.List[openWindow]
	heldV1     state.List[beat]
	duplicates state.List[beat]
	keptBook   state.Value[*rulebook]
	keptTally  state.Value[tally]

	*shared
	heard heard
	// holds has the changes to those of the tally since the last snapshot.
	holds holds

	// emitted counts the entries since the last snapshot.
	emitted  int
	recalled recollections

	// These save an allocation for each heartbeat.
	scratch visit
	placed  []placed
	used    []used
}

type tally struct {
	Counts     Counts `json:"counts"`
	Rejections uint64 `json:"rejections"` // the last one's ID
	// Spreading counts the devices whose usage is not in all of its windows yet.
	Spreading int64 `json:"spreading,omitempty"`
	// SpreadUntil is the time, in microseconds, up to which spreading has used its share of the meter.
	SpreadUntil int64 `json:"spread_until,omitempty"`
	Holds       holds `json:"holds,omitempty"`
	// HeldWithHolds is the part of Counts.Held whose devices are in Holds.
	HeldWithHolds int64 `json:"held_with_holds,omitempty"`
}

// NewMeter declares a meter's state.
func NewMeter(r *state.Registry, history History) *Meter {
	beats := packed("beat", func(b beat, dst []byte) []byte { return b.append(dst) }, readBeat, readBeat)
	m := &Meter{
		history:    history,
		devices:    state.NewValue(r, "device", deviceCodec()),
		windows:    state.NewList(r, "open", windowCodec()),
		heldV1:     state.NewList(r, "held", beats),
		duplicates: state.NewList(r, "duplicates", beats, state.TTL(duplicatesTTL)),
		keptBook:   state.NewValue(r, "rules", state.JSON[*rulebook]("billing.rules"), state.Keyless()),
		keptTally:  state.NewValue(r, "counts", state.JSON[tally]("billing.counts"), state.Keyless()),
	}
	m.shared = &shared{subtasks: []*Meter{m}}
	return m
}

// Open reads the keyless state.
func (m *Meter) Open(c *keyed.Context[Output]) error {
	if index, _ := c.Subtask(); index > 0 {
		m.subtasks = append(m.subtasks, m)
		return nil
	}
	*m.shared = shared{subtasks: []*Meter{m}}
	m.book, _ = m.keptBook.Get(c)
	m.tally, _ = m.keptTally.Get(c)
	return m.loadCatalog()
}

// Snapshot writes the counts.
func (m *Meter) Snapshot(c *keyed.Context[Output]) error {
	m.heard.addTo(&m.tally.Counts)
	m.tally.Holds = maps.Clone(m.tally.Holds) // The last snapshot may still be reading the old map.
	m.tally.Holds.addAll(m.holds)
	m.keptTally.Set(c, m.tally)
	m.heard, m.holds, m.emitted = heard{}, nil, 0
	return nil
}

// Process takes one input.
func (m *Meter) Process(c *keyed.Context[Output], in Input) error {
	switch {
	case in.Control != nil && in.Control.Settings != nil:
		if m.book == nil {
			m.book = &rulebook{Settings: *in.Control.Settings}
		}
		m.book.change(*in.Control.Settings, c.Now().UnixMilli())
		m.keptBook.Set(c, m.book)
		return nil
	case m.book == nil:
		return errNoSettings
	case in.Control != nil:
		return m.control(c, in.Control)
	}
	v := m.visit(c, c.Now().UnixMilli())
	v.receive(&in.Heartbeat)
	return v.leave()
}

func (m *Meter) control(c *keyed.Context[Output], in *Control) error {
	c.TakeTurn()
	switch {
	case in.Rejection != nil:
		m.reject(c, *in.Rejection)
	case in.ClockStep != nil:
		m.book.Steps = remember(m.book.Steps, *in.ClockStep)
		m.book.Started = max(m.book.Started, c.Now().UnixMilli(), in.ClockStep.Resumes)
		m.keptBook.Set(c, m.book)
	case !in.Started.IsZero():
		m.book.Started = max(in.Started.UnixMilli()+m.book.shift(), c.Now().UnixMilli())
		m.keptBook.Set(c, m.book)
	case in.Catalog != "":
		m.book.Catalog = in.Catalog
		m.keptBook.Set(c, m.book)
		return m.loadCatalog()
	case in.Replayed != 0:
		m.tally.Counts.Received--
		m.tally.Counts.Rejected--
		m.tally.Counts.Withdrawn++
		c.Emit(Output{Replayed: in.Replayed})
	case in.Pruning != "":
		for _, subtask := range m.subtasks {
			subtask.recalled = recollections{}
		}
		c.Emit(Output{Pruning: in.Pruning})
	case in.Credit != nil:
		return m.credit(c, in.Credit)
	case in.Recovered != nil:
		if w := in.Recovered.Window; w.Lap >= 0 && m.book.Settings.Time != ByDevice {
			m.book.Reached = max(m.book.Reached, w.Start+w.Lap+w.Length)
			m.keptBook.Set(c, m.book)
		}
		v := m.visit(c, c.Now().UnixMilli())
		v.recover(in.Recovered)
		c.Emit(Output{Closed: &Closed{Entry: *in.Recovered}})
		return v.leave()
	}
	return nil
}

// OnTimer closes what is due for one device. It works from the timer's time, not the present,
// so that the result does not depend on how late it fires.
func (m *Meter) OnTimer(c *keyed.Context[Output], at time.Time) error {
	v := m.visit(c, at.UnixMilli())
	if v.device == nil {
		return nil
	}
	v.onTimer, v.wake = true, never
	if v.nextDue() == idle {
		// Counting days one timer at a time makes a clock jump or a long stop count as one.
		v.idleDays++
		if time.Duration(v.idleDays)*day >= v.settings.ForgetAfter {
			m.devices.Clear(c)
			m.recalled.forget(v.id)
			c.TakeTurn()
			m.tally.Counts.Devices--
			return nil
		}
	}
	emitted := m.emitted
	for i := range v.tracks {
		v.tick(&v.tracks[i])
	}
	v.closeWhere(func(w *openWindow) bool { return v.closesAt(w) <= v.now })
	if m.emitted > emitted {
		c.RequestCheckpoint()
	}
	return v.leave()
}

func (m *Meter) reject(c *keyed.Context[Output], r Rejection) {
	c.TakeTurn()
	m.tally.Counts.Received++
	m.tally.Counts.Rejected++
	m.tally.Rejections++
	r.ID = m.tally.Rejections
	if r.Arrived.IsZero() {
		r.Arrived = c.Now().Add(-time.Duration(m.book.shift()) * time.Millisecond)
	}
	c.Emit(Output{Rejection: &r})
}

// credit undoes what the window is charged by now, so a second one finds nothing to undo.
func (m *Meter) credit(c *keyed.Context[Output], credit *Credit) error {
	entries, err := m.history.Closed(credit.Device, credit.Window.Start, credit.Window.Start, false)
	if total := totalOf(entries, credit.Window); err == nil && total.Amount > 0 {
		c.Emit(Output{Closed: &Closed{Entry: credit.Entry(total.Amount, total.Tariff)}})
	}
	return err
}
