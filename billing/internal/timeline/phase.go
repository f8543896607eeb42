package timeline

// Phase is how much a timeline knows of its clock. It only ever goes forward.
type Phase uint8

// The phases, in their order.
const (
	// Unplaced is before any heartbeat has been placed.
	Unplaced Phase = iota
	// Proving is when a delay has held for a whole window, and the first heartbeats are about to be placed.
	Proving
	// Learning is when heartbeats have been placed, but no delay has held for a whole window.
	Learning
	// Settled is when heartbeats have been placed, and a delay has held for a whole window.
	Settled
)

// PhaseOf returns the phase that gives these answers to [Phase.Begun] and [Phase.Proven], which is how it is stored.
func PhaseOf(begun, proven bool) Phase {
	switch {
	case begun && proven:
		return Settled
	case begun:
		return Learning
	case proven:
		return Proving
	}
	return Unplaced
}

// Begun reports that a heartbeat has been placed.
func (p Phase) Begun() bool { return p >= Learning }

// Proven reports that a delay has held for a whole window.
func (p Phase) Proven() bool { return p == Proving || p == Settled }

// Begin notes that a heartbeat has been placed.
func (p *Phase) Begin() { *p = PhaseOf(true, p.Proven()) }

func (p *Phase) prove() { *p = PhaseOf(p.Begun(), true) }

// Flow is how the latest late heartbeats ended. It returns to Live whenever a delay holds for a whole window.
type Flow uint8

// The flows.
const (
	// Live is when no backlog is in progress.
	Live Flow = iota
	// Draining is when heartbeats were placed before the end of their backlog.
	Draining
	// Racing is Draining on a clock that runs fast, whose strides had to be shrunk.
	Racing
	// Raced is when those heartbeats have ended, and the clock has yet to show that it keeps time.
	Raced
)

// FlowOf returns the flow that gives these answers to [Flow.Fast] and [Flow.Unfinished], which is how it is stored.
func FlowOf(fast, unfinished bool) Flow {
	switch {
	case fast && unfinished:
		return Racing
	case fast:
		return Raced
	case unfinished:
		return Draining
	}
	return Live
}

// Fast reports that strides have been shrunk since a delay last held.
func (f Flow) Fast() bool { return f == Racing || f == Raced }

// Unfinished reports that more of a backlog may be coming.
func (f Flow) Unfinished() bool { return f == Draining || f == Racing }
