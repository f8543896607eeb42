package billing

import (
	"slices"
	"time"

	"github.com/meterd/meterd/billing/internal/timeline"
)

// replay is heartbeats that were rejected at first, in the order of their original arrivals.
// They gather until the replay pauses, because only the end of a backlog shows how late its start was.
type replay struct {
	beats []beat
	due   int64
}

// placeReplayed bills a heartbeat that was rejected at first where it would have been billed then, or lets it wait until that is known.
func (v *visit) placeReplayed(t *track, b beat, arrived time.Time) {
	v.heard.replayed++
	v.recalled.accepted(v.id, b.identity)
	v.closedTo = max(v.closedTo, v.book.windowAt(v.now).Start) // It may predate a device that was forgotten.
	b.arrival = arrived.UnixMilli() + v.book.shift()
	switch v.settings.Time {
	case ByDevice:
		v.record(t, &b, timeline.Place{At: arrived.UnixMilli()}, reasonReplayed)
	case ByArrival:
		v.record(t, &b, timeline.Place{At: b.arrival}, reasonReplayed)
	default:
		if n := len(t.replay.beats); n > 0 && b.arrival < t.replay.beats[n-1].arrival {
			v.billReplay(t, false) // A timeline's arrivals never run backwards.
		}
		t.replay = replay{append(t.replay.beats, b), v.now + tolerance}
		if v.holdsTooMany(len(t.replay.beats)) {
			v.billReplay(t, true)
		}
	}
}

// replayDue returns when a track's replayed heartbeats stop waiting for more.
func (t *track) replayDue() int64 {
	if len(t.replay.beats) == 0 {
		return idle
	}
	return t.replay.due
}

// billReplay bills the replayed heartbeats that wait. It is draining if more may be coming.
func (v *visit) billReplay(t *track, draining bool) {
	if len(t.replay.beats) == 0 {
		return
	}
	all := t.layOutReplay(v.rules, draining)
	t.replay, v.nextLive = replay{}, nil
	for i := range all {
		p, reason := &all[i], reasonReplayed
		if p.Lap != 0 {
			reason = reasonReplayedOwnWindows
		} else if p.At != p.Beat.arrival {
			reason = reasonReplayedLate
		}
		p.Missing = 0 // Those between may have been accepted at once.
		v.record(t, &p.Beat, p.Place, reason)
	}
}

// layOutReplay takes the replayed heartbeats through a timeline of their own, at their original arrivals.
func (t *track) layOutReplay(rules timeline.Rules, draining bool) (all []placed) {
	first := t.replay.beats[0].arrival
	if rules.Started > first {
		rules.Started = never // A later start grants them no extra time.
	}
	then := track{Timeline: t.timelineAt(first), latest: sighting{never, first}}
	waitUntil := func(at int64) {
		for due := then.Due(&rules); due < at; due = then.Due(&rules) {
			all = then.Tick(&rules, due, all)
		}
	}
	for _, b := range t.replay.beats {
		waitUntil(b.arrival)
		then.sight(&b)
		then.FollowBoot(b.Mark())
		all = then.Receive(&rules, b, all)
	}
	if draining {
		all = then.Flush(&rules, true, all)
	}
	waitUntil(idle)
	t.Laps = then.Laps
	return all
}

// timelineAt returns a timeline that goes on from the last heartbeat before the silence that an instant is in.
// If no such silence is known, it is that of a new device.
func (t *track) timelineAt(at int64) timeline.Timeline[beat] {
	then := timeline.New[beat](min(t.FirstHeard, at))
	then.Laps = t.Laps
	switch i := slices.IndexFunc(t.Gaps, func(g timeline.Gap) bool { return g.Lap == 0 && g.Start <= at && at <= g.End }); {
	case t.Begun() && t.Last.Arrival <= at:
		then.Last, then.Usual = t.Last, t.Usual
	case i >= 0:
		g := t.Gaps[i]
		then.Last = timeline.Point{At: g.Start, Arrival: g.Start, Stamp: g.From, Boot: g.Boot}
		then.Usual = timeline.Delay{Millis: g.Start - g.From, Boot: g.Boot, Known: true}
	default:
		return then
	}
	then.Phase, then.Strides, then.LastHeard = t.Phase, t.Strides, then.Last.Arrival
	return then
}

// heardAt returns the instant that orders a reading among those of its series. That is its arrival, or the place
// of a replayed one that was held up, since a replayed backlog may be sorted.
func heardAt(r *reading) int64 {
	if both := FlagReplayed | FlagHeldUp; r.Tag.flags&both == both {
		return min(r.At, r.Tag.arrival)
	}
	return r.Tag.arrival
}
