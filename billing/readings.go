package billing

import (
	"slices"

	"github.com/meterd/meterd/billing/internal/timeline"
	"github.com/meterd/meterd/internal/counter"
)

// read gives a counter its next reading, and appends to out the usage that is now known.
func (v *visit) read(t *track, s *series, r reading, place timeline.Place, out []used) []used {
	rules := t.source().counting(v.settings)
	if place.Straggler || v.interrupts(t, s.Base, r.Reading) {
		rules.Rhythm = t.Rhythm()
		s.Pass(rules, r.Reading)
		return out
	}
	if place.Stray {
		// A reading from an earlier boot may leap in time as in value, and the one leap must not vouch for the other.
		r.Unseen = min(t.Rhythm()-(r.At-s.Base.At), 0)
	} else if v.settings.Time == ByArrival || t.JustStarted(&v.rules, r.Tag.arrival) {
		r.Unseen = v.unseen(s.Base, r.Reading)
	}
	if s.Odd != nil || s.Former != nil && r.Total() >= s.Former.Total() || s.Base.Boot != r.Boot || r.Stamp < s.Base.Stamp {
		rules.Rhythm = t.Rhythm() // No other reading needs it, and it takes a sort.
	}
	fall, ahead, before := s.Former, s.Ahead, s.Base
	if out = s.Read(rules, r, out); fall != nil && s.Former == nil {
		v.noteLeapBack(s, fall, before, &r, out, s.Ahead.Total() > ahead.Total())
	}
	return out
}

// interrupts reports that a reading is from another time than the base and the live heartbeat that follows it,
// though those two are close together. Whatever place it was given, the live readings cover its bytes.
func (v *visit) interrupts(t *track, base, r counter.Reading) bool {
	if v.nextLive == nil {
		return false
	}
	live, near := &v.nextLive.Beat, max(timeline.SilentWindows*t.Rhythm(), v.rules.Window)
	// A place in extra time may lie anywhere, so it shows no closeness to one outside. The values must show the old line then.
	if lap := v.nextLive.Lap; lap != 0 && lap != base.Lap && (r.Total() >= base.Total() || live.bytes().Total() < base.Total()) {
		return false
	}
	stride := live.stamp - base.Stamp
	goesOn := live.boot() == base.Boot && 0 < stride && stride <= near && v.nextLive.At-base.At <= near
	return goesOn && (r.Boot != base.Boot || r.Stamp < base.Stamp || r.Stamp > live.stamp)
}

// nextLive returns the index of the first heartbeat after the ith that came on time or at the usual delay, or else their number.
func (t *track) nextLive(all []placed, i int) int {
	for i++; i < len(all); i++ {
		if b := &all[i].Beat; all[i].Kind <= timeline.First || t.Usual.Known && abs(b.arrival-b.stamp-t.Usual.Millis) <= tolerance {
			break
		}
	}
	return i
}

// keepInDoubt remembers how a jump was spread, in case it is taken back.
func (s *series) keepInDoubt(u *used, p spread) {
	if u.InDoubt > 0 {
		s.inDoubt = append(s.inDoubt[:min(u.InDoubt-1, len(s.inDoubt))], p)
	}
}

// takeBack withdraws some bytes from the jumps in doubt, the latest first.
func (v *visit) takeBack(t *track, s *series, bytes counter.Bytes) {
	for _, p := range slices.Backward(s.inDoubt) {
		p.total, bytes = p.total.Least(bytes), bytes.Less(p.total)
		if p.total != (counter.Bytes{}) {
			v.unspread(t, p)
		}
	}
	s.inDoubt = nil
}

// refuseTooFast bills nothing for a jump above the line rate, and tells the operator of the first.
func (v *visit) refuseTooFast(p *spread) {
	p.total = counter.Bytes{}
	if v.isFirstTo(&v.warnedOfLineRate) {
		v.warn("a counter of device %q rose faster than %s, so that rise is not billed; if its line is that fast, raise the setting", "billing.line_rate")
	}
}
