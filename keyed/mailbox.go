package keyed

import (
	"context"
	"errors"
	"math"
	"time"
)

const (
	// housekeepingEvery also bounds how long a clock step goes unnoticed.
	housekeepingEvery = time.Second
	// Queued messages are taken up to this many, and for this long, before anything else gets a turn.
	maxBurst       = 256
	maxBurstMillis = 10
)

// errFinished ends the loop at the end of the input.
var errFinished = errors.New("input finished")

// mailbox is one attempt at running a task. Only the task's goroutine touches it.
type mailbox[In any] struct {
	*Task[In]
	pipeline *Pipeline[In]
	journal  *journal[In]
	schedule schedule
	// sealing says that the open batch is sealed as soon as the subtasks have run all of it.
	sealing bool
	// slicedSince is when the present timers began to fire in slices.
	slicedSince time.Time
	// peek waits for the last slice.
	peek func(*Pipeline[In], error)

	alarm        *time.Timer
	alarmAt      time.Time
	housekeeping time.Time
}

// loop serves the task until ctx ends, the input finishes, or something fails.
func (m *mailbox[In]) loop(ctx context.Context) error {
	m.alarm = time.NewTimer(housekeepingEvery)
	defer m.alarm.Stop()
	if err := m.redoUnwritten(); err != nil {
		return err
	}
	if m.handling {
		if err := m.handle(m.current); err != nil {
			return err
		}
	}
	// Overdue timers go before whatever waits, so that the same input always gives the same run.
	if err := m.advance(); err != nil {
		return err
	}
	if err := m.attend(); err != nil {
		return err
	}
	for ctx.Err() == nil {
		input, writer, nextBatch := m.input, chan batch(nil), batch{}
		if m.congested() {
			input = nil
		}
		if len(m.journal.sealed) > 0 {
			writer, nextBatch = m.journal.writer, m.journal.sealed[0]
		}
		var working <-chan struct{}
		if len(input) == 0 && (m.pipeline.busy() || m.pipeline.behind) {
			working = m.started // It is closed, so the loop comes round at once.
		}
		peeks := m.peeks
		if m.peek != nil {
			peeks = nil
		}
		var err error
		select {
		case <-working:
		case <-ctx.Done():
			return nil
		case <-m.journal.done:
			return m.journal.err
		case next := <-input:
			err = m.handleBurst(next)
		case writer <- nextBatch:
			m.journal.sealed[0] = batch{}
			m.journal.sealed = m.journal.sealed[1:]
		case peek := <-peeks:
			err = m.answerPeek(peek)
		case outcome := <-m.schedule.running:
			err = m.endCheckpoint(outcome)
		case <-m.alarm.C:
			m.alarmAt = time.Time{}
			err = m.advanceBy(m.config.TimerSlice)
		}
		if err == nil {
			err = m.attend()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// answerPeek first moves time on, or the peek would see expired state. One that finds timers firing in slices waits.
func (m *mailbox[In]) answerPeek(peek func(*Pipeline[In], error)) error {
	err := guard(func() error {
		if err := m.advanceBy(m.config.TimerSlice); err != nil {
			return err
		}
		return m.pipeline.Drain()
	})
	if m.peek = nil; err == nil && m.pipeline.behind {
		m.peek = peek
		return nil
	}
	peek(m.pipeline, err)
	return err
}

// congested reports that the disk or a subtask is behind, so that input must wait.
func (m *mailbox[In]) congested() bool {
	return len(m.journal.sealed) > 0 || m.journal.grown > 2*checkpointAfterBytes || m.pipeline.OutputFull() ||
		m.sealing || m.schedule.aligning != nil || m.pipeline.full()
}

// seal ends the open batch once all of it has gone through, so that replay never meets a record that fails.
func (m *mailbox[In]) seal() {
	if m.sealing = m.pipeline.busy(); !m.sealing {
		m.journal.seal()
	}
}

func (m *mailbox[In]) handleBurst(next message[In]) error {
	for count, began := 1, int64(0); ; count++ {
		if err := m.handle(next); err != nil {
			return err
		}
		if count == 1 {
			began = m.pipeline.now
		}
		if count == maxBurst || m.pipeline.now-began >= maxBurstMillis || m.congested() {
			return nil
		}
		select {
		case next = <-m.input:
		default:
			return nil
		}
	}
}

func (m *mailbox[In]) handle(next message[In]) error {
	m.current, m.handling = next, true // Set first, because a panic skips the rest.
	var err error
	if next.finish || next.checkpoint != nil || next.watermark != nil {
		err = m.advance()
	} else {
		err = m.advanceBy(0)
	}
	switch {
	case err != nil:
	case next.finish:
		return errFinished
	case next.flush:
		if len(m.journal.open.acks) > 0 {
			m.seal()
		}
	case next.checkpoint != nil:
		m.schedule.requests = append(m.schedule.requests, next.checkpoint)
	case next.watermark != nil:
		m.watermarks.observe(*next.watermark)
		err = m.raiseWatermark(next.watermark.sent)
	default:
		err = m.process(next.records, next.ack)
	}
	m.handling = err != nil
	if err == nil {
		m.release(next.bytes)
	}
	return err
}

// process journals records only after they went through or were queued for a subtask.
func (m *mailbox[In]) process(records []In, ack func()) error {
	if !m.pipeline.behind {
		if err := m.fireDue(); err != nil {
			return err
		}
	}
	for _, record := range records {
		if err := m.pipeline.Process(record); err != nil {
			return err
		}
	}
	if m.pipeline.behind {
		m.journal.slice(m.pipeline.now, 0)
	} else {
		m.journal.advance(m.pipeline.now)
	}
	if err := m.journal.records(records, ack); err != nil {
		return err
	}
	if open := &m.journal.open; len(open.acks) >= m.config.CommitAfter || len(open.data) >= maxBatch {
		m.seal()
	}
	return nil
}

// advance reads the clock and fires the timers that are due.
func (m *mailbox[In]) advance() error { return m.advanceBy(math.MaxInt) }

// advanceBy is advance, but fires only so many timers where they may be sliced.
func (m *mailbox[In]) advanceBy(timers int) error {
	reading, notices := m.config.Clock(m.pipeline.Now())
	now := max(reading.UnixMilli(), m.pipeline.now)
	if len(notices) == 0 && timers < math.MaxInt && m.maySlice() {
		return m.slice(now, timers)
	}
	fired, err := m.pipeline.advance(now)
	switch {
	case err != nil:
		return err
	case len(notices) > 0:
		return m.process(notices, nil)
	case fired:
		m.journal.advance(m.pipeline.now)
	}
	return nil
}

// fireDue goes before each step that is journaled. Replay fires what is due there, so the first
// run must too, or a timer that the step before set in the past would fire in another order.
func (m *mailbox[In]) fireDue() error {
	_, err := m.pipeline.advance(m.pipeline.now)
	return err
}

// raiseWatermark judges idleness as of a time up to which all input has been handled.
func (m *mailbox[In]) raiseWatermark(asOf time.Time) error {
	at := m.watermarks.combined(asOf)
	if at <= m.pipeline.watermark {
		return nil
	}
	if err := m.fireDue(); err != nil {
		return err
	}
	if err := m.pipeline.raiseWatermark(at); err != nil {
		return err
	}
	m.journal.watermark(m.pipeline.now, at)
	return nil
}

// attend does whatever has come due, and sets the alarm for the next thing.
func (m *mailbox[In]) attend() error {
	if m.pipeline.behind {
		if err := m.advanceBy(m.config.TimerSlice); err != nil {
			return err
		}
	}
	if m.peek != nil && !m.pipeline.behind {
		if err := m.answerPeek(m.peek); err != nil {
			return err
		}
	}
	// A round waits while input keeps coming, since a longer one costs less for each record.
	if m.pipeline.busy() && (len(m.input) == 0 || m.congested()) {
		if err := m.pipeline.front.work(); err != nil {
			return err
		}
	}
	now := time.Now()
	if !now.Before(m.housekeeping) {
		m.housekeeping = now.Add(housekeepingEvery)
		if err := m.keepHouse(now); err != nil {
			return err
		}
	}
	if open := &m.journal.open; m.sealing || open.data != nil && now.Sub(open.opened) >= m.config.Linger {
		m.seal()
	}
	if trigger := m.checkpointDue(now); trigger != "" {
		if err := m.beginAlignment(trigger); err != nil {
			return err
		}
	}
	if m.schedule.aligning != nil && (!m.pipeline.busy() || m.mayOvertake()) {
		if err := m.beginCheckpoint(); err != nil {
			return err
		}
	}
	m.setAlarm(now)
	return nil
}

func (m *mailbox[In]) keepHouse(now time.Time) error {
	m.update(func(s *Status) { s.Progress, s.Keys = now, m.pipeline.store.Live() })
	if len(m.input) == 0 { // A source whose input is still queued is not idle.
		if err := m.raiseWatermark(now); err != nil {
			return err
		}
	}
	return m.pipeline.Sweep()
}

func (m *mailbox[In]) setAlarm(now time.Time) {
	if m.pipeline.busy() || m.pipeline.behind { // The loop does not wait, and an alarm for a timer that is queued would only queue it again.
		return
	}
	untilTimer := min(m.pipeline.nextTimer()-m.pipeline.now, housekeepingEvery.Milliseconds())
	wait := min(m.housekeeping.Sub(now), time.Duration(max(untilTimer, 0))*time.Millisecond)
	if open := &m.journal.open; open.data != nil {
		wait = min(wait, open.opened.Add(m.config.Linger).Sub(now))
	}
	if m.schedule.running == nil && m.changed() {
		wait = min(wait, m.schedule.periodicAt(m.config.Checkpoints).Sub(now))
	}
	if at := now.Add(wait); m.alarmAt.IsZero() || at.Before(m.alarmAt) {
		m.alarmAt = at
		m.alarm.Reset(wait)
	}
}
