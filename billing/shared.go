package billing

import "github.com/meterd/meterd/state"

// shared is what the subtasks of one meter have in common. A callback takes its turn before it changes any of
// this, or reads the tally or the history, so that the entries are the same at any parallelism.
type shared struct {
	// The keyless state is read at Open, and the tally written back at each snapshot.
	book                               *rulebook
	tally                              tally
	warnedOfCounters, warnedOfLineRate bool

	// catalog is nil while the settings' tariffs apply.
	catalog Catalog

	subtasks []*Meter
}

// Join makes m a subtask of the same [keyed.Parallel] operator as other. Call it before m opens.
// Any subtask then answers the queries for all.
func (m *Meter) Join(other *Meter) { m.shared = other.shared }

// owner returns the subtask whose state c holds.
func (m *Meter) owner(c state.Context) *Meter {
	if placed, ok := c.(interface{ Subtask() (index, count int) }); ok {
		index, _ := placed.Subtask()
		return m.subtasks[index]
	}
	return m
}

// takeTurn does nothing in a query, which runs alone anyway.
func (v *visit) takeTurn() {
	if v.c != nil {
		v.c.TakeTurn()
	}
}

// past returns the history, once that holds all earlier output.
func (v *visit) past() History {
	v.takeTurn()
	return v.history
}

// allHeld returns how many heartbeats wait, in all devices together.
func (v *visit) allHeld() int64 {
	v.takeTurn()
	return v.tally.Counts.Held
}

// isFirstTo sets a shared flag, and reports whether it was clear.
func (v *visit) isFirstTo(flag *bool) bool {
	if *flag {
		return false
	}
	v.takeTurn()
	first := !*flag
	*flag = true
	return first
}

// heard holds the counts that nothing decides by, which a subtask therefore keeps by itself.
type heard struct{ accepted, duplicate, replayed, missing int64 }

func (h heard) addTo(c *Counts) {
	c.Received += h.accepted + h.duplicate
	c.Accepted += h.accepted
	c.Duplicate += h.duplicate
	c.Replayed += h.replayed
	c.Missing += h.missing
}
