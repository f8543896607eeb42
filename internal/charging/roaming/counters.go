package roaming

import (
	"maps"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/counter"
)

const (
	// tolerance is the difference between clocks that is no fault.
	tolerance = 3000
	// silentWindows is how long a gateway waits for the reading after an odd one.
	silentWindows = 3
	// A rise is spread over no more time than a gateway's default allows, and no more windows than a month has minutes.
	maxRiseLength, maxRiseWindows = 30 * 24 * 3_600_000, 45_000
)

// bySeries sorts readings by their counters. A gateway with one source gives it no name, so its
// readings join those of the only source that the other gateways name.
func bySeries(readings []copies) (all [][]copies) {
	named := map[string]bool{}
	for _, r := range readings {
		if r[0].Source != "" {
			named[r[0].Source] = true
		}
	}
	series := map[string][]copies{}
	for _, r := range readings {
		name := r[0].Counter
		if len(named) > 1 {
			name += "\x00" + r[0].Source
		}
		series[name] = append(series[name], r)
	}
	for _, name := range slices.Sorted(maps.Keys(series)) {
		all = append(all, series[name])
	}
	return all
}

// apart returns the time between two readings that follow each other, and whether two gateways' clocks disagree on it.
// The device's own clock then decides, unless it seems to have stepped. If it stands, the counter's pace does.
func apart(from, to *record, pace float64) (length int64, skewed bool) {
	length, stride := to.Placed-from.Placed, to.Stamp-from.Stamp
	skew := abs(length - stride)
	oneClock := from.gateway() == to.gateway() && from.home.Lap == to.home.Lap
	switch {
	case !oneClock && stride > 0 && skew > min(tolerance, to.home.Length/20) && (skew <= maxSkew || stride <= abs(length)):
		return stride, true
	case !oneClock && stride == 0 && pace > 0:
		return int64(min(step(from, to)/pace, float64(max(length, silentWindows*to.home.Length)))), false
	case length < 0:
		return to.home.Length, false
	}
	return length, false
}

// judgement is what one gateway that heard everything would make of a reading.
type judgement struct {
	// opens says that the reading before this one is not known.
	opens bool
	// If believed is set, the reading stands for a rise since the reading with the index base.
	believed bool
	billing.Rise
	base int
	kind counter.Kind
	// disproved says that a jump was taken back by a reading which its own gateway did not hear.
	disproved bool
}

// judge runs the merged readings through a counter, as a gateway does its own.
func (r *reconciliation) judge(readings []copies) []judgement {
	judgements := make([]judgement, len(readings))
	var c counter.Counter[int]
	var rules counter.Rules
	var base int
	var at, rhythm int64
	// inDoubt are the jumps that may be taken back, and line is the reading before them.
	var inDoubt []int
	var line counter.Reading
	note := func(all []counter.Usage[int]) {
		for _, u := range all {
			i := u.To.Tag
			if u.Kind == counter.TakeBack {
				takeBackJumps(readings, judgements, inDoubt, &u)
				continue
			}
			if len(inDoubt) > 0 && u.From == line {
				base = judgements[inDoubt[0]].base // The counter has returned to its old line.
			}
			if u.InDoubt == 1 {
				line = u.From
			}
			if u.InDoubt > 0 {
				inDoubt = append(inDoubt[:u.InDoubt-1], i)
			}
			if limit := readings[i][0].Limit; max(u.Up, u.Down, u.Total()) > limit || u.Kind == counter.TooFast {
				u.Bytes = counter.Bytes{}
			}
			judgements[i] = judgement{believed: true, Rise: billing.Rise{Bytes: u.Bytes, Length: u.To.At - u.From.At}, base: base, kind: u.Kind}
			base = i
		}
	}
	for i, heartbeat := range readings {
		h := heartbeat[0]
		next := counter.Tagged[int]{Reading: counter.Reading{Bytes: h.Value, At: at, Stamp: h.Stamp, Boot: h.Boot}, OnTime: h.Live, Tag: i}
		if i == 0 || r.isUnprovenBetween(readings[i-1][0], h) {
			note(c.Settle(rules, nil))
			c, base, judgements[i].opens = counter.Counter[int]{Base: next.Reading}, i, true
			continue
		}
		length, _ := apart(readings[i-1][0], h, c.Pace)
		if length > silentWindows*max(h.home.Length, rhythm) {
			note(c.Settle(rules, nil))
		}
		rules = h.Rules
		rules.Rhythm, at, rhythm = rhythm, at+length, length
		next.At = at
		if stride := h.Stamp - c.Base.Stamp; h.ByArrival && stride <= maxRiseLength {
			next.Unseen = max(stride-(at-c.Base.At), 0)
		}
		note(c.Read(rules, next, nil))
	}
	note(c.Settle(rules, nil))
	return judgements
}

// takeBackJumps applies a take-back to the judgements of the jumps in doubt, the latest first.
func takeBackJumps(readings []copies, judgements []judgement, inDoubt []int, u *counter.Usage[int]) {
	bytes := u.Bytes
	for _, i := range slices.Backward(inDoubt) {
		j := &judgements[i]
		j.Bytes, bytes = j.Less(bytes), bytes.Less(j.Bytes)
		j.disproved = readings[u.To.Tag].at(readings[i][0].gateway()) == nil
	}
}

// isUnprovenBetween reports that usage between two readings may be in an entry without evidence.
func (r *reconciliation) isUnprovenBetween(from, to *record) bool {
	return slices.ContainsFunc(r.unproven, func(e *billing.Entry) bool {
		if e.Heartbeats > 0 && from.Stamp < to.Stamp {
			return e.Stamps.First <= to.Stamp && from.Stamp <= e.Stamps.Last
		}
		return e.Window.Start < max(from.Placed, to.Placed) && min(from.Placed, to.Placed) < e.Window.Start+e.Window.Length
	})
}

// billedSince returns the index of the reading from which a gateway counted the rise to readings[i], or -1 if that is not among them.
func billedSince(readings []copies, i int, h *record) int {
	for i--; i >= 0; i-- {
		if before := readings[i].at(h.gateway()); before != nil && before.Placed <= h.Placed-h.Rise.Length {
			break
		}
	}
	return i
}

// disturbed marks the readings whose usage a change of gateway may have upset. Elsewhere a gateway knew all
// that is known here, and more of the past, so its verdict stands. A rise is disturbed as a whole or not at all.
func disturbed(readings []copies, judgements []judgement) []bool {
	marks := make([]bool, len(readings))
	// since[i] is the earliest reading from which a rise to readings[i], or over it, was counted.
	since, billed := make([]int, len(readings)), make([]bool, len(readings))
	earliest, earliestBilled := len(readings), len(readings)
	for i, heartbeat := range slices.Backward(readings) {
		for _, h := range heartbeat {
			if h.Rise != (billing.Rise{}) {
				earliestBilled = min(earliestBilled, billedSince(readings, i, h))
			}
		}
		earliest = min(earliest, earliestBilled, i-1)
		if judgements[i].believed {
			earliest = min(earliest, judgements[i].base)
		}
		since[i], billed[i] = earliest, earliestBilled < i
		marks[i] = marks[i] || judgements[i].disproved
		// A reading is judged by the one before it and the one after.
		if len(heartbeat) > 1 || i > 0 && readings[i-1][0].gateway() != heartbeat[0].gateway() {
			for near := max(i-1, 0); near < min(i+3, len(marks)); near++ {
				marks[near] = true
			}
		}
	}
	for first, end := 0, 1; first < len(marks); end++ {
		if end < len(marks) && since[end] < end-1 {
			continue
		}
		// Readings that came before a gateway's baseline are unbilled, however many they are.
		whole := slices.Contains(marks[first:end], true) || first > 0 && marks[first-1] && !billed[first]
		for ; first < end; first++ {
			marks[first] = whole
		}
	}
	return marks
}

// reconcileCounter leaves each rise in one gateway's windows, once.
func (r *reconciliation) reconcileCounter(readings []copies) {
	readings = inOrder(readings)
	judgements := r.judge(readings)
	for i, isDisturbed := range disturbed(readings, judgements) {
		if !isDisturbed {
			continue
		}
		s, first := &judgements[i], readings[i][0]
		kept := slices.IndexFunc(readings[i], func(h *record) bool { return billedRightly(readings, i, h, s) })
		for j, h := range readings[i] {
			if j != kept {
				h.withdraw()
			}
		}
		if !s.believed {
			continue
		}
		flags := billing.FlagsOf(s.kind)
		if from := readings[s.base][0]; markSkew(from, first) || first.home.Lap < 0 {
			flags |= billing.FlagClockStep
		}
		if kept < 0 {
			r.add(first, s.Rise, flags)
		}
	}
}

// billedRightly reports that a gateway's rise to readings[i] is the one that the merged readings give.
func billedRightly(readings []copies, i int, h *record, s *judgement) bool {
	if h.Rise == (billing.Rise{}) {
		return false
	}
	since := billedSince(readings, i, h)
	if s.opens {
		elsewhere := func(between copies) bool { return between.at(h.gateway()) == nil }
		overtook := func(later copies) bool { return !elsewhere(later) && later.at(h.gateway()).Arrived < h.Arrived }
		return !slices.ContainsFunc(readings[since+1:i], elsewhere) && !slices.ContainsFunc(readings[i+1:], overtook)
	}
	if !s.believed || since != s.base || h.Rise.Bytes != s.Bytes {
		return false
	}
	// A gateway may have had to guess the place of a reading that was sent again.
	heardFirst := h == readings[i][0] && readings[since][0].gateway() == h.gateway()
	return heardFirst || abs(h.Rise.Length-s.Length) <= tolerance
}

// markSkew keeps the windows of two readings from sharing an allowance, if their gateways' clocks disagree.
// A counter's window holds usage from before its first timestamp and after its last, so timestamps alone do not show that.
func markSkew(from, to *record) bool {
	_, skewed := apart(from, to, 0)
	if skewed {
		from.home.flags |= billing.FlagClockStep
		to.home.flags |= billing.FlagClockStep
	}
	return skewed
}

// add spreads a rise over the time before a reading, in the windows of that reading's gateway.
func (r *reconciliation) add(h *record, used billing.Rise, flags billing.Flags) {
	size := h.home.Length
	length := min(used.Length, maxRiseLength, maxRiseWindows*min(size, maxRiseLength))
	used.Length = max(length, 0)
	from := h.Placed - used.Length
	for start := windowStart(max(from, r.from), size); start <= h.Placed && start < r.to; start += size {
		begin := max(start, from)
		if bytes := used.Between(begin, min(start+size, h.Placed), h.Placed); bytes != (counter.Bytes{}) {
			a := r.account(h.gateway(), billing.Window{Start: start, Length: size, Lap: h.home.Lap})
			a.added, a.addedAt = a.added.Plus(bytes), h.Stamp-(h.Placed-begin)
			a.flags |= flags | h.home.flags&billing.FlagClockStep
		}
	}
}

func windowStart(at, length int64) int64 { return at - (at%length+length)%length }

func abs(n int64) int64 { return max(n, -n) }
