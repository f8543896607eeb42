package crashsim

import (
	"fmt"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/state"
)

// A sleeper is a counter that is silent for weeks, so that the meter needs many turns to spread its next reading.
// It rises by a few bytes only: most windows then get no entry, and a run stays short.
const sleepers = 2

// sleep gives each sleeper its baseline, and then leaves the whole site switched off for weeks.
func (s *simulation) sleep() {
	s.boot()
	for i := range sleepers {
		d := &device{id: fmt.Sprint("sleeper", i), every: interval, counts: true, up: 1e9}
		s.sleepers = append(s.sleepers, d)
		s.report(d, 0, 0)
	}
	s.runFor(2 * window)
	if s.gateway != nil {
		s.remove()
	}
	s.runFor(s.between(20*24*time.Hour, 29*24*time.Hour))
}

// wake has a sleeper report, and aims a fault at the spreading.
func (s *simulation) wake(d *device) {
	s.report(d, 20+s.Uint64N(20), 0)
	s.runWhenSpreading(200, func(g *process) {
		s.fault("end of a gateway in mid-spread")
		if s.oneIn(2) {
			s.end(g)
			return
		}
		// A stop sends a snapshot, so a replacement may have to go on with the spread.
		s.doomed = s.plan.losesDisks
		s.stop(g)
	})
}

// runWhenSpreading looks so many times for a gateway that is between two turns.
func (s *simulation) runWhenSpreading(tries int, strike func(*process)) {
	s.after(s.between(500*time.Millisecond, 1500*time.Millisecond), func() {
		g := s.gateway
		switch {
		case tries == 0 || !s.stormy:
		case g != nil && g.subscribed && !g.troubled && g.isSpreading():
			strike(g)
		default:
			s.runWhenSpreading(tries-1, strike)
		}
	})
}

func (g *process) isSpreading() (busy bool) {
	// It fails only if the task has just ended.
	_ = g.task.Peek(g.ctx, billing.UID, "", func(state.Context) { busy = g.meter.Busy() })
	return busy
}
