package timeline

import (
	"math"
	"slices"
)

// unknown is the stride where timestamps tell nothing. It is longer than any other, yet safe to add up.
const unknown int64 = 1 << 42

// Point is a heartbeat that has been placed.
type Point struct {
	At, Arrival, Stamp int64
	Boot               uint32
}

func (m Mark) point() Point { return Point{m.Arrival, m.Arrival, m.Stamp, m.Boot} }

// stride returns the time from one heartbeat to the next by their clock.
func (r *Rules) stride(from Point, to Mark) int64 {
	if stride := to.Stamp - from.Stamp; !to.Still && from.Boot == to.Boot && 0 <= stride && stride <= r.MaxBacklog {
		return stride
	}
	return unknown
}

// Past is what a timeline remembers of the heartbeats that it has placed.
type Past struct {
	Gaps []Gap
	Last Point
	// Laps is the number of the latest stretch of extra time.
	Laps int64
	// Strides are the latest, newest first, and 0 where there have not been so many.
	Strides [5]uint32
	Phase
}

// Rhythm returns the usual time between heartbeats, or 0.
func (p *Past) Rhythm() int64 {
	strides := p.Strides
	slices.Sort(strides[:])
	zeros := slices.IndexFunc(strides[:], func(s uint32) bool { return s > 0 })
	if zeros < 0 {
		return 0
	}
	return int64(median(strides[zeros:]))
}

// Steady reports that the latest two strides keep the rhythm.
func (p *Past) Steady() bool {
	rhythm := p.Rhythm()
	return p.Strides[1] > 0 && 5*abs(int64(p.Strides[0])-rhythm) <= rhythm && 5*abs(int64(p.Strides[1])-rhythm) <= rhythm
}

// strays reports that a clock runs on from the last heartbeat placed to next, and that m is stamped outside the two.
func (p *Past) strays(m, next Mark) bool {
	return p.Begun() && p.Last.Stamp <= next.Stamp && (m.Stamp < p.Last.Stamp || m.Stamp > next.Stamp)
}

// Put notes a heartbeat whose place the caller has chosen.
func (t *Timeline[B]) Put(r *Rules, m Mark, at int64) Place {
	if t.succeeds(t.Last, m) {
		return t.advance(r, m, Place{At: at})
	}
	if place, found := t.fillGap(r, m, false); found {
		place.At = at
		return place
	}
	return t.advance(r, m, Place{At: at})
}

// advance makes a heartbeat the last one placed, and adds to its place what the one before tells.
func (t *Timeline[B]) advance(r *Rules, m Mark, place Place) Place {
	last, begun := t.Last, t.Begun()
	t.Last = Point{place.At, m.Arrival, m.Stamp, m.Boot}
	t.Begin()
	stride, placed := r.stride(last, m), place.At-last.At
	if m.Still && place.Kind == OnTime {
		stride = placed
	}
	if begun && stride == unknown && place.Kind == OnTime && last.Stamp != m.Stamp {
		t.rememberStep(last, t.Last)
	}
	if !begun || stride == unknown || stride <= 0 {
		return place
	}
	// The rhythm is no shorter than the shortest stride, which spares most heartbeats the sorting.
	var rhythm int64
	if wide(stride, int64(slices.Min(t.Strides[:]))) {
		rhythm = t.Rhythm()
	}
	if rhythm > 0 && wide(min(stride, placed), rhythm) && !m.Still {
		t.remember(Gap{From: last.Stamp, To: m.Stamp, Start: last.At, End: place.At, Lap: place.Lap, Boot: m.Boot})
		if t.Steady() && abs(stride-placed) <= Tolerance && stride > rhythm+Tolerance {
			place.Missing = (stride+rhythm/2)/rhythm - 1
		}
		if t.Proven() && place.Kind != OnTime {
			return place // A backlog that comes in pieces has holes, which say nothing of the rhythm.
		}
	}
	learning := t.Strides[len(t.Strides)-1] == 0
	if learning {
		rhythm = t.Rhythm()
	}
	copy(t.Strides[1:], t.Strides[:])
	t.Strides[0] = uint32(min(stride, math.MaxUint32))
	if learning && place.Lap == 0 {
		t.rememberFirstGaps(rhythm)
	}
	return place
}

// wide reports that a stride has room for a missing heartbeat.
func wide(stride, rhythm int64) bool { return 2*stride > 3*rhythm }

// median returns the lower middle of a sorted list.
func median[T any](sorted []T) T { return sorted[(len(sorted)-1)/2] }
