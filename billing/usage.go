package billing

import (
	"cmp"
	"slices"

	"github.com/meterd/meterd/billing/internal/timeline"
	"github.com/meterd/meterd/internal/counter"
)

// maxSeries bounds a track's state. Past it, the longest silent counter loses its baseline.
const maxSeries = 256

// series is one of a device's counters, or its deltas where they are spread.
type series struct {
	counter.Counter[origination]
	name string
	// began and heard are the arrivals of the first reading and the latest.
	began, heard int64
	// earlier marks the twin that takes replayed readings from before the first.
	earlier bool
	// rate is the bytes of a millisecond in the latest stretch.
	rate float64
	// whole says that the latest delta was not spread, so no window waits for the next.
	whole bool
	first *firstDelta
	lead  lead
	// inDoubt is how the jumps of the counter's doubt were spread.
	inDoubt []spread
	// falseLine is set only within a visit, and is not stored.
	falseLine *falseLine
}

// origination is the heartbeat behind a reading, and the flags of its place.
type origination struct {
	beat
	flags Flags
}

type (
	reading = counter.Tagged[origination]
	used    = counter.Usage[origination]
)

// meter bills the usage that a placed reading makes known. It returns what belongs in the heartbeat's
// own window, and the rise which that is a part of, for the caller to record.
func (v *visit) meter(t *track, b *beat, place timeline.Place, reason Reason) (own counter.Bytes, whole rise, flags Flags) {
	r := reading{
		Reading: counter.Reading{Bytes: b.bytes(), At: place.At, Lap: place.Lap, Stamp: b.stamp, Boot: b.boot()},
		OnTime:  place.Kind == timeline.OnTime && v.settings.Time == ByProcessing,
		Tag:     origination{*b, reasons[reason].flags},
	}
	s, first := v.seriesFor(t, &r)
	late := b.arrival < s.heard && r.Tag.flags&FlagReplayed != 0
	s.heard = max(s.heard, heardAt(&r))
	all := v.used[:0]
	if !first && !late {
		all = v.read(t, s, r, place, all)
	}
	v.used = all
	return v.spreadUsage(t, s, all, &r)
}

// seriesFor returns the series of a reading, and whether that is its first.
func (v *visit) seriesFor(t *track, r *reading) (_ *series, first bool) {
	name, arrival := r.Tag.from().counter, r.Tag.arrival
	find := func(earlier bool) int {
		return slices.IndexFunc(t.series, func(s series) bool { return s.name == name && s.earlier == earlier })
	}
	i := find(false)
	earlier := i >= 0 && arrival < t.series[i].began && r.Tag.flags&FlagReplayed != 0
	if earlier {
		i = find(true)
	}
	if i >= 0 {
		return &t.series[i], false
	}
	v.dropSeries(t, maxSeries-1)
	t.series = append(t.series, series{Counter: counter.Counter[origination]{Base: r.Reading}, name: name, began: heardAt(r), earlier: earlier})
	return &t.series[len(t.series)-1], true
}

// dropSeries settles and drops all but so many of the most recent.
func (v *visit) dropSeries(t *track, keep int) {
	if len(t.series) <= keep {
		return
	}
	slices.SortStableFunc(t.series, func(a, b series) int { return cmp.Compare(b.heard, a.heard) })
	for i := keep; i < len(t.series); i++ {
		v.settle(t, &t.series[i])
	}
	t.series = slices.Delete(t.series, keep, len(t.series))
}

// settlesAt returns when a series stops waiting for the reading after its odd one.
// The time that the gateway was stopped is no wait, and neither is that of a reading on its way through the timeline.
func (v *visit) settlesAt(t *track, s *series) int64 {
	if s.Odd == nil || len(t.Waiting) > 0 {
		return idle
	}
	patience := max(s.Odd.Tag.arrival, v.rules.Started) + timeline.PatientWindows*v.rules.Window
	if !s.Odd.Tag.cumulative {
		return patience
	}
	// A device that reports less often than once a window needs its own time to show a glitch.
	silence := timeline.SilentWindows * max(v.rules.Window, t.Rhythm())
	return min(max(s.heard, v.rules.Started)+silence, max(patience, s.Odd.Tag.arrival+silence))
}

func (v *visit) settle(t *track, s *series) {
	var all []used
	if source := t.source(); source.Cumulative {
		rules := source.counting(v.settings)
		rules.Rhythm = t.Rhythm()
		all = s.Settle(rules, nil)
	} else {
		all = s.SettleFirst(0, nil)
	}
	v.spreadUsage(t, s, all, nil)
}

// unseen returns the time between two readings that the device's clock shows and their places do not.
func (v *visit) unseen(from, to counter.Reading) int64 {
	if stride := to.Stamp - from.Stamp; from.Boot == to.Boot && stride <= v.rules.MaxBacklog {
		return max(stride-max(to.At-from.At, 0), 0)
	}
	return 0
}

// awaitedUntil returns how long a window must wait for each series' first reading past its end.
func (v *visit) awaitedUntil(w Window) int64 {
	until := never
	for i := range v.tracks {
		t := &v.tracks[i]
		for j := range t.series {
			s := &t.series[j]
			if base, _ := v.locate(s.Base.At, s.Base.Lap); s.whole || base.Lap != w.Lap || base.Start > w.Start {
				continue
			}
			until = max(until, s.heard+timeline.SilentWindows*w.Length)
			if settles := v.settlesAt(t, s); settles != idle {
				until = max(until, settles)
			}
		}
	}
	return until
}
