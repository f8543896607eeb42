package timeline

import (
	"slices"
)

// row is some late heartbeats, measured.
type row struct {
	// strides[i] leads up to the i-th heartbeat. With one on time to follow, one more leads up to that.
	strides []int64
	// guesses are the strides, with an estimate for each that is unknown.
	guesses []int64
	// typical is the median stride, and gap the median time between arrivals.
	typical, gap int64
	// queued says that most came sooner than their strides.
	queued bool
	// began is the first arrival, and end the last.
	began, end int64
	// latestStart is the latest that the row can start, if each heartbeat is to have its ordinary time before it arrives.
	latestStart int64
}

// layOut lays late heartbeats between the last one placed and a live one or, with none, their own arrival.
func (t *Timeline[B]) layOut(r *Rules, late []B, live *Mark, draining bool, out []Placed[B]) []Placed[B] {
	if late, out = t.fillUnsureGaps(r, late, live, out); len(late) == 0 {
		return out
	}
	late = t.arrange(r, late, live)
	w := t.measure(r, late, live)
	start, end, strides, like := t.plan(r, &w, live, draining)

	level := shrink(strides, max(end-start, 0))
	switch {
	// Just after a start, it may be the gateway's clock that lacks the time.
	case len(late) > 2 && hurried(level, w.typical) && like.Lap == 0 && t.Begun() && !t.JustStarted(r, w.began):
		t.Flow, like.Kind, like.Speed = FlowOf(true, draining), Shrunk, float64(w.typical)/float64(max(level, 1))
	case level < slices.Max(w.guesses)-Tolerance && like.Kind == Spaced:
		like.Kind = Estimated
	}
	if w.gap >= 1000 && abs(w.typical-1000*w.gap) < 20*w.gap {
		like.Speed = 1000 // A new clock's strides are not shrunk yet, but no queue drains at just this pace.
	}
	floor := w.end - r.MaxBacklog
	if t.Begun() && like.Lap == 0 {
		floor = start
	}
	for i, at := range spots(late, strides, start, floor, w.typical) {
		m, place := late[i].Mark(), like
		place.At = at
		if i+1 < len(late) {
			place.Stray = t.strays(m, late[i+1].Mark())
		} else if live != nil {
			place.Stray = t.strays(m, *live)
		}
		if !t.Begun() && at == m.Arrival && like.Lap == 0 {
			place.Kind = First
		} else if t.Usual.fits(m) && like.Lap == 0 && at/r.Window == m.Arrival/r.Window {
			place.Kind = OnTime
		}
		if draining && like.Lap == 0 && wide(strides[i], w.typical) {
			t.Skipped += strides[i] - w.typical
		}
		out = append(out, Placed[B]{late[i], t.advance(r, m, place)})
	}
	if like.Lap != 0 {
		t.Last.At = w.end // Extra time leaves none of the gateway's own empty.
	}
	return out
}

// plan chooses the stretch for a row and the strides to lay in it, and what all of its places have in common.
func (t *Timeline[B]) plan(r *Rules, w *row, live *Mark, draining bool) (start, end int64, strides []int64, like Place) {
	earliest := w.end - r.MaxBacklog
	start, end, strides, like = max(t.Last.At, earliest), w.end, w.strides, Place{Kind: Spaced}
	if slices.Contains(strides, unknown) {
		like.Kind = Estimated
	}
	lacking, leeway := start-w.latestStart, Tolerance+w.typical
	entitled := t.JustStarted(r, w.began) || lacking <= t.Skipped+leeway && t.Skipped > 0 || t.outlastsStart() && w.caughtUp(r, live)
	switch {
	case !t.Begun() && (!draining || !w.queued):
		strides, start = w.guesses, max(end-sum(w.guesses), earliest)
	case !t.Begun() || entitled && (lacking > leeway || lacking > 0 && t.Flow.Unfinished()):
		t.Laps, t.Skipped = t.Laps+1, max(t.Skipped-max(lacking, 0), 0)
		// Going back by whole windows groups the heartbeats as if nothing had happened.
		back := floorTo(min(end-sum(w.guesses), w.latestStart)-t.Last.At, r.Window)
		strides, start, like = w.guesses, max(t.Last.At+back, earliest), Place{Lap: t.Laps, Kind: Extra}
	case live != nil || !w.queued && (draining || !t.Proven()):
		// The end is surer than the start, so the spare time goes in front.
		if spare := end - start - sum(strides); spare > Tolerance {
			strides[0], like.Kind = strides[0]+spare, Estimated
		}
	case draining:
		strides = w.guesses // What is still to come needs the spare time.
	case like.Kind == Estimated:
		// The newest may be a stride old, and the next needs that time.
		end = max(end-w.typical, min(end, start+sum(w.guesses)))
	}
	return start, end, strides, like
}

// JustStarted reports that what arrives at this time may stand for more time than the gateway saw pass.
func (t *Timeline[B]) JustStarted(r *Rules, arrival int64) bool {
	patience := PatientWindows * r.Window
	return arrival < t.FirstHeard+patience || !t.Flow.Fast() && arrival < r.Started+patience
}

// spots lays strides end to end. No heartbeat goes past its arrival, and those before it make way, down to the floor.
func spots[B Beat](late []B, strides []int64, start, floor, typical int64) []int64 {
	ats, at := make([]int64, len(late)), start
	for i := range ats {
		at += strides[i]
		ats[i] = at
	}
	for i, b := range slices.Backward(late) {
		arrival := b.Mark().Arrival
		at = min(at, ats[i], arrival)
		ats[i] = min(max(at, floor), arrival)
		at -= min(strides[i], typical)
	}
	return ats
}

// shrink cuts the longest strides to one level so that all fit the room, and returns that level.
func shrink(strides []int64, room int64) int64 {
	level := unknown
	for done, shortest := range slices.Sorted(slices.Values(strides)) {
		if share := room / int64(len(strides)-done); shortest > share {
			level = share
			break
		}
		room -= shortest
	}
	for i := range strides {
		strides[i] = min(strides[i], level)
	}
	return level
}

func (t *Timeline[B]) measure(r *Rules, late []B, live *Mark) row {
	marks := make([]Mark, 0, len(late)+1)
	for _, b := range late {
		marks = append(marks, b.Mark())
	}
	w := row{began: marks[0].Arrival, end: marks[0].Arrival}
	if live != nil {
		marks = append(marks, *live)
	}
	t.mendStrays(marks, live != nil)
	known, gaps, sooner := []int64{}, []int64{}, 0
	if live != nil {
		if rhythm := t.standStill(marks); rhythm > 0 {
			known = append(known, rhythm)
		}
	}
	before := t.Last
	for i, m := range marks {
		stride, gap := r.stride(before, m), abs(m.Arrival-before.Arrival)
		if i == 0 {
			gap = 0 // It includes the outage.
			if !t.Begun() {
				stride = 0
			}
		}
		if stride > 0 && stride != unknown {
			known = append(known, stride)
		}
		if i > 0 && stride > 0 {
			gaps = append(gaps, gap)
			if hurried(gap, stride) || stride == unknown && hurried(gap, t.Rhythm()) {
				sooner++
			}
		}
		w.strides, w.guesses, before = append(w.strides, stride), append(w.guesses, gap), m.point()
		w.began, w.end = min(w.began, m.Arrival), max(w.end, m.Arrival)
	}
	for _, stride := range t.Strides {
		if stride > 0 {
			known = append(known, int64(stride))
		}
	}
	w.typical, w.gap, w.queued = middle(known), middle(gaps), 2*sooner > len(gaps)
	for i, stride := range w.strides {
		w.guesses[i] = max(w.guesses[i], w.typical)
		if stride != unknown {
			w.guesses[i] = stride
		}
	}
	w.latestStart = w.end
	var taken int64
	for i, m := range marks {
		taken += w.ordinary(w.strides[i])
		w.latestStart = min(w.latestStart, m.Arrival-taken)
	}
	return w
}

// ordinary is how long a stride surely took. A long one may be a clock's step, so none counts for more than a typical one.
func (w *row) ordinary(stride int64) int64 {
	if stride == unknown {
		return w.typical - w.typical/8 // The rhythm of a clock that stands was measured with jitter.
	}
	return min(stride, w.typical)
}

// ordinaryTime is how long the row surely took.
func (w *row) ordinaryTime() (total int64) {
	for _, stride := range w.strides {
		total += w.ordinary(stride)
	}
	return total
}

func middle(values []int64) int64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return median(values)
}

func sum(values []int64) (total int64) {
	for _, v := range values {
		total += v
	}
	return total
}
