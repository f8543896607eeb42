package billing

import (
	"math"
	"slices"
	"unique"

	"github.com/meterd/meterd/billing/internal/timeline"
)

// never is earlier than any instant, yet safe to subtract.
const never int64 = math.MinInt64 / 4

// device is what a meter remembers of one, apart from its open windows.
type device struct {
	// wake is the time of its one timer.
	wake int64

	newest        int64 // the highest timestamp accepted
	closedTo      int64 // the latest start of a billed window
	longestWindow int64
	runs          []run
	tracks        []track
	hold          hold
	unnamed       *unnamed // nil unless a recovery brought entries back

	idleDays int32
	indexed  bool // some heartbeat is found by its fingerprint
	// upgrading says that the device was read from format 1, and has not been visited since.
	upgrading bool
	// tallied is false for a device from before format 3, which has no hold yet and counts each spread in the tally.
	tallied bool
}

func newDevice() *device { return &device{wake: never, newest: never, closedTo: never, tallied: true} }

// track is what a meter remembers of a device's heartbeats from one source.
type track struct {
	described unique.Handle[Source]
	timeline.Timeline[beat]
	replay replay
	series []series
	// spreads are in the order of their laps, and then of their next windows.
	spreads []spread
	quota   windowQuota
	// recorded is the timeline's Last, but lags behind that while a row of placed heartbeats is recorded. It is not stored.
	recorded predecessor

	// latest is the last heartbeat accepted, and stoodSince when its timestamp first came.
	latest     sighting
	stoodSince int64
	// refused began the present row of heartbeats inside a run without evidence.
	refused *sighting
	// seq is that of the last heartbeat placed, and size its bytes.
	seq, size uint64
	// lead is the counter that came first in the latest burst. On a clock that stands, it begins each round.
	lead uint32
	// rises counts the deltas since the first that each reported more than the one before. It is -1 after a fall.
	rises int8
	// still is the latest heartbeat's, and repeating says that it was accepted inside a run without evidence.
	still, repeating bool
	warnedOfSpeed    bool
}

type sighting struct{ stamp, arrival int64 }

func (t *track) source() Source { return t.described.Value() }

// held counts the track's heartbeats that are not wholly in windows yet.
func (t *track) held() int64 {
	held := len(t.Waiting) + len(t.replay.beats) + len(t.spreads)
	for i := range t.series {
		if t.series[i].Odd != nil {
			held++
		}
	}
	return int64(held)
}

// trackFor returns the device's track for a source, under its present description.
func (v *visit) trackFor(source Source) *track {
	if len(v.tracks) == 1 && v.tracks[0].source() == source && (v.book.Spreads || !source.spreads()) {
		return &v.tracks[0]
	}
	i := slices.IndexFunc(v.tracks, func(t track) bool { return t.source().Name == source.Name })
	if i < 0 && (source.Name == "" || source.Name == v.book.SourceName) {
		// The sole source has been given a name, or has lost it again.
		i = slices.IndexFunc(v.tracks, func(t track) bool { return t.source().Name == "" || t.source().Name == v.book.SourceName })
	}
	if i < 0 {
		// A track that only recovered entries have made belongs to no source yet.
		i = slices.IndexFunc(v.tracks, func(t track) bool { return t.latest.stamp == never && t.Begun() })
	}
	if i < 0 {
		i = len(v.tracks)
		v.tracks = append(v.tracks, track{described: unique.Make(source), Timeline: timeline.New[beat](v.now), latest: sighting{never, v.now}})
	}
	t := &v.tracks[i]
	if was := t.source(); was != source {
		if !was.comparesWith(source) {
			v.bill(t, t.Flush(&v.rules, false, v.placed[:0]))
			v.billReplay(t, false)
			v.dropSeries(t, 0)
		}
		t.described = unique.Make(source)
	}
	if source.spreads() {
		v.noteSpreading()
	}
	return t
}
