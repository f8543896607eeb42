package gateway

import (
	"sync/atomic"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/disk"
)

// diskCheckEvery bounds how stale the disk's level is when a timer fires.
const diskCheckEvery = 20 * time.Millisecond

// clock belongs to the mailbox, but for its count of steps.
type clock struct {
	lastReading, diskChecked time.Time
	now                      time.Time
	toldOfStart              bool
	clockSteps               atomic.Int32
}

// readClock compares the system clock with the monotonic one, to tell a step forward from time passing.
func (g *gateway) readClock(last time.Time) (_ time.Time, notices []billing.Input) {
	reading := time.Now()
	if reading.Sub(g.diskChecked) > diskCheckEvery {
		g.diskChecked = reading
		g.disk.Check()
	}
	if g.disk.Level() == disk.Full && !g.lastReading.IsZero() {
		return last, nil // A window that closed now could not be written. To the meter, this is downtime.
	}
	if !g.toldOfStart {
		g.toldOfStart = true
		// The meter must know before its overdue timers fire, since the time that it was stopped is no device's silence.
		if _, resumed := g.meter.Settings(); resumed {
			g.now = last
			return last, []billing.Input{billing.Control{Started: reading}.Input()}
		}
	}
	var jumped time.Duration
	if !g.lastReading.IsZero() {
		jumped = reading.Round(0).Sub(g.lastReading.Round(0)) - reading.Sub(g.lastReading)
	}
	g.now, notices = g.meter.Clock(reading, last, jumped)
	if notices != nil {
		g.clockSteps.Add(1)
		g.logger.Warn("the clock stepped; entries around now are flagged", "now", reading.UTC())
	}
	g.lastReading = reading
	return g.now, notices
}
