package timeline

import "slices"

// A burst is heartbeats that come close together after a silence, with timestamps that are as close.
// If they are about as many as the clock's rhythm lacks, they are the silence's backlog, stamped when it was sent
// or by a clock that stands. If not, each is taken as it would have been without the wait.

// maxRound bounds the search for the end of a round.
const maxRound = 256

// opensBurst reports that a heartbeat ends a silence in which others were due.
func (t *Timeline[B]) opensBurst(m Mark) bool {
	silence := m.Arrival - t.Last.At
	if t.Strides[1] == 0 || silence <= int64(slices.Min(t.Strides[:]))+Tolerance {
		return false // The rhythm is no shorter, which spares most heartbeats the sorting.
	}
	rhythm := t.Rhythm()
	return silence > rhythm+Tolerance && wide(silence, rhythm)
}

// burstGap is the most time between two heartbeats of a burst.
func (t *Timeline[B]) burstGap(r *Rules) int64 { return min(t.Rhythm()*3/4, r.Window/4) }

// joinsBurst reports that a heartbeat, which came before the burst was due, is one more of it.
func (t *Timeline[B]) joinsBurst(r *Rules, m Mark) bool {
	last := t.newest()
	return m.Boot == last.Boot && abs(m.Stamp-last.Stamp) <= t.burstGap(r) && !t.overfills(t.rounds(), m.Arrival-t.Last.At)
}

func (t *Timeline[B]) overfills(rounds, silence int64) bool {
	return 2*(rounds-1)*t.Rhythm() > 3*silence
}

// roundLength returns how many of the waiting heartbeats come before the first one's counter comes again.
func (t *Timeline[B]) roundLength() int {
	lead, n := t.Waiting[0].Mark().Counter, 1
	for n < min(len(t.Waiting), maxRound) && t.Waiting[n].Mark().Counter != lead {
		n++
	}
	return n
}

// rounds returns how many times the waiting heartbeats go through the device's counters.
func (t *Timeline[B]) rounds() int64 { return int64((len(t.Waiting)-1)/t.roundLength() + 1) }

// endBurst lays the burst in its silence, or else takes its heartbeats one by one.
func (t *Timeline[B]) endBurst(r *Rules, out []Placed[B]) []Placed[B] {
	burst, last, rounds, perRound, rhythm := t.Waiting, t.newest(), t.rounds(), t.roundLength(), t.Rhythm()
	start := max(t.Last.At, last.Arrival-r.MaxBacklog)
	silence := last.Arrival - start
	t.Waiting, t.Length, t.Burst = nil, 0, false
	if rounds < 2 || 2*rounds*rhythm <= silence || t.overfills(rounds, silence) {
		for _, b := range burst {
			out = t.take(r, b, t.Tick(r, b.Mark().Arrival, out))
		}
		return out
	}
	// Spare time is left for what may still come. Less than a heartbeat's worth shows that the rhythm is exact.
	stride := rhythm
	if silence > (rounds+1)*rhythm {
		stride += rhythm / 7 // It was measured with jitter.
	}
	length := min(silence, rounds*stride)
	for i, b := range burst {
		m := b.Mark()
		m.Still = true // Its timestamp says nothing of the rhythm.
		place := Place{At: min(start+length*int64(i/perRound+1)/rounds, m.Arrival), Kind: Estimated}
		if place.At == m.Arrival {
			place.Kind = OnTime
		}
		out = append(out, Placed[B]{b, t.advance(r, m, place)})
	}
	t.Streak, t.LastHeard = streakFrom(last, false), last.Arrival
	return out
}
