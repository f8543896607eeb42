package billing

import (
	"github.com/meterd/meterd/billing/internal/timeline"
	"github.com/meterd/meterd/internal/counter"
)

// A late heartbeat passes for punctual before the usual delay is known, or if its delay holds for a window.
// Its usage is then spread over too much time, and that of the next punctual one would be squeezed into too little.
// The windows between are billed by then, so the squeezed usage gets its whole interval in windows of its own.

// lead is how far a series' usage has been given more time than its places show.
type lead struct {
	// millis is negative where it has been given less. It stays under one interval, by which the first heartbeat may have been late.
	millis int64
	// The latest usage that got windows of its own has its place at, and ends at until in this lap.
	at, until, lap int64
}

// lacking returns the time by which two readings are closer than both their timestamps and the device's rhythm say,
// if lateness can account for that. A clock that steps shows no such thing, and one that runs fast soon uses up its lead.
func (v *visit) lacking(t *track, s *series, from, to counter.Reading, rhythm int64) int64 {
	if v.settings.Time != ByProcessing || from.Boot != to.Boot || from.Lap != to.Lap {
		return 0
	}
	length, interval := to.At-from.At, min(to.Stamp-from.Stamp, rhythm)
	lacks := interval - length
	// A row that was shrunk lacks a little at each heartbeat.
	if length < 0 || lacks <= tolerance && !t.Flow.Fast() || 20*lacks <= min(interval, v.rules.Window) {
		return 0
	}
	if s.lead.millis+lacks > min(interval, max(length, timeline.LongestWindows*v.rules.Window)) {
		return 0
	}
	return lacks
}

// costsMore reports that a price may rise if some usage lacks part of its time. It does not for a trifle, nor for a device
// that keeps over twice its allowance, whose minutes a little jitter fills and thins at one price.
func (v *visit) costsMore(s *series, p *spread, length, lacks int64) bool {
	w, _ := v.locate(p.to, p.lap)
	edge, bends := v.tariff(v.id, w).firstEdge()
	pace := min(float64(p.total.Total())/float64(length+lacks), s.rate)
	return bends && p.total.Total() >= max(edge/thinnest, 1) && (lacks >= w.Length || pace*float64(w.Length) <= 2*float64(edge))
}

// noteSpare takes off the lead the time by which two readings are further apart than both their timestamps and the rhythm say.
func (v *visit) noteSpare(s *series, from, to counter.Reading, rhythm int64) {
	spare := to.At - from.At - rhythm
	if from.Boot == to.Boot {
		spare = min(spare, to.At-from.At-(to.Stamp-from.Stamp))
	}
	if spare > tolerance && rhythm > 0 && from.Lap == to.Lap {
		s.lead.millis = max(s.lead.millis-spare, -timeline.PatientWindows*v.rules.Window)
	}
}

// lend moves a spread, whose rise began at an instant, into windows of its own. Squeezed rises that follow each other are
// laid end to end there, up to a window past their places, and a device's counters share them,
// so that the allowances match the time.
func (v *visit) lend(t *track, s *series, p *spread, began, lacks int64) {
	at, length, l := p.to, p.to-p.from, &s.lead
	if l.lap != 0 && l.at == began && l.until+length <= at+v.rules.Window {
		p.to = l.until + length
	} else {
		l.lap = t.lapLentAt(at, l.lap)
	}
	p.from, p.lap = p.to-length, l.lap
	l.millis, l.at, l.until = l.millis+lacks, at, p.to
}

// lapLentAt returns the lap that another counter's reading of the same report was given, if it is later than
// the one that this counter has used, or else a new one.
func (t *track) lapLentAt(at, used int64) int64 {
	for i := range t.series {
		if l := &t.series[i].lead; l.lap > used && abs(l.at-at) <= tolerance {
			return l.lap
		}
	}
	t.Laps++
	return t.Laps
}
