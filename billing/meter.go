package billing

import (
	"encoding/json"
	"fmt"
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
	history History

	devices    state.Value[*device]
	windows    state.List[openWindow]
	waiting    state.List[beat]
	duplicates state.List[beat]
	keptBook   state.Value[*rulebook]
	keptTally  state.Value[tally]

	// The keyless state is read at Open, and the tally written back at each snapshot.
	book                             *rulebook
	tally                            tally
	warnedOfCounters, warnedOfSparse bool

	scratch visit
}

type tally struct {
	Counts     Counts `json:"counts"`
	Rejections uint64 `json:"rejections"` // the last one's ID
}

// NewMeter declares a meter's state.
func NewMeter(r *state.Registry, history History) *Meter {
	beats := packed("beat", func(b beat, dst []byte) []byte { return b.append(dst) }, readBeat)
	windows := packed("window", func(w openWindow, dst []byte) []byte { return w.append(dst) }, readOpenWindow)
	return &Meter{
		history:    history,
		devices:    state.NewValue(r, "device", packed("device", (*device).append, readDevice)),
		windows:    state.NewList(r, "open", windows),
		waiting:    state.NewList(r, "held", beats),
		duplicates: state.NewList(r, "duplicates", beats, state.TTL(duplicatesTTL)),
		keptBook:   state.NewValue(r, "rules", state.JSON[*rulebook]("billing.rules"), state.Keyless()),
		keptTally:  state.NewValue(r, "counts", state.JSON[tally]("billing.counts"), state.Keyless()),
	}
}

// Open reads the keyless state.
func (m *Meter) Open(c *keyed.Context[Output]) error {
	m.book, _ = m.keptBook.Get(c)
	m.tally, _ = m.keptTally.Get(c)
	return nil
}

// Snapshot writes the counts.
func (m *Meter) Snapshot(c *keyed.Context[Output]) error {
	m.keptTally.Set(c, m.tally)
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
	switch {
	case in.Rejection != nil:
		m.reject(c, *in.Rejection)
	case in.ClockStep != nil:
		m.book.Steps = remember(m.book.Steps, *in.ClockStep)
		m.keptBook.Set(c, m.book)
	case in.Replayed != 0:
		m.tally.Counts.Received--
		m.tally.Counts.Rejected--
		m.tally.Counts.Withdrawn++
		c.Emit(Output{Replayed: in.Replayed})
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
		if v.idleDays++; time.Duration(v.idleDays)*day >= v.settings.ForgetAfter {
			m.devices.Clear(c)
			m.tally.Counts.Devices--
			return nil
		}
	}
	v.reviewHeld()
	v.settleDoubts()
	open := len(v.open)
	if v.closeWhere(func(w *openWindow) bool { return v.closesAt(w) <= v.now }); len(v.open) < open {
		c.RequestCheckpoint()
	}
	return v.leave()
}

func (m *Meter) reject(c *keyed.Context[Output], r Rejection) {
	m.tally.Counts.Received++
	m.tally.Counts.Rejected++
	m.tally.Rejections++
	if r.ID = m.tally.Rejections; r.Arrived.IsZero() {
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

// receive accounts for one heartbeat.
func (v *visit) receive(h *Heartbeat) {
	if limit := v.settings.MaxUsage; !v.settings.Cumulative && (h.Up > limit || h.Down > limit || h.Up+h.Down > limit) {
		v.rejectHeartbeat(h, FormHeartbeat, fmt.Sprintf("its bytes are over limits.usage (%d)", limit))
		return
	}
	if v.device == nil && v.tally.Counts.Devices >= v.settings.MaxDevices {
		v.rejectHeartbeat(h, FormHeartbeat, fmt.Sprintf("a new device is over limits.devices (%d)", v.settings.MaxDevices))
		return
	}
	v.meet()
	if v.err = v.readTimestamp(h); v.err != nil {
		return
	}
	b := beat{identity: identify(h), arrival: v.now, superseded: h.Superseded}
	b.still = b.stamp == v.last.stamp && b.arrival-v.last.since > tolerance && !v.settings.Untimed

	var found verdict
	if found, v.err = v.recognise(b.identity); v.err != nil {
		return
	}
	if found == retry {
		v.tally.Counts.Received++
		v.tally.Counts.Duplicate++
		v.noteDuplicate(b)
		return
	}
	refused := found == maybeBilled && !v.clockRepeats(&b)
	apart := b.arrival-v.heard.arrival > tolerance
	v.heard = sighting{b.stamp, b.arrival}
	if refused {
		v.rejectHeartbeat(h, FormFinal, "it may have been billed already, and the evidence to tell is gone")
		return
	}
	v.tally.Counts.Received++
	v.tally.Counts.Accepted++
	v.newest, v.idleDays, v.repeating, v.refused = max(v.newest, b.stamp), 0, found == maybeBilled, sighting{}
	if !h.Arrived.IsZero() {
		v.tally.Counts.Replayed++
		b.arrival, b.still = h.Arrived.UnixMilli()+v.book.shift(), false
		v.closedTo = max(v.closedTo, v.book.windowAt(v.now).Start) // It may predate a device that was forgotten.
		v.record(&b, onArrival(&b, reasonReplayed))
		return
	}
	if b.stamp != v.last.stamp {
		v.last.since = b.arrival
	}
	v.last.stamp, v.last.still = b.stamp, b.still
	v.admit(b)
	v.clear = apart
}

func (v *visit) noteDuplicate(b beat) {
	if kept := v.duplicates.Get(v.c); len(kept) >= duplicatesKept {
		v.duplicates.Set(v.c, kept[1:])
	}
	v.duplicates.Add(v.c, b)
}

func (v *visit) rejectBeat(b *beat, form Form, cause string) {
	h := b.heartbeat(v.id)
	v.rejectHeartbeat(&h, form, cause)
}

func (v *visit) rejectHeartbeat(h *Heartbeat, form Form, cause string) {
	payload, _ := json.Marshal(*h) // It fails only past the year 9999, and the cause is kept regardless.
	v.reject(v.c, Rejection{Arrived: h.Arrived, Device: v.id, Cause: cause, Form: form, Payload: payload})
}
