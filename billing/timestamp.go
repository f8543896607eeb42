package billing

import "time"

// identify settles a timestamp that can be read in two ways. A retry is read as its first copy was,
// whatever the better guess is by now.
func (v *visit) identify(t *track, h *Heartbeat) identity {
	likely := identify(h)
	if !h.GuessedSeconds && h.Repeats == 0 {
		return likely
	}
	second := *h
	second.Timestamp = h.Timestamp.Add(h.Repeats)
	if h.GuessedSeconds {
		second.Timestamp = time.UnixMilli(h.Timestamp.Unix()).Add(time.Duration(h.Timestamp.Nanosecond() / 1000))
	}
	other := identify(&second)
	switch {
	case h.GuessedSeconds && v.uptimeReaches(t, other.stamp):
		likely, other = other, likely
	case h.GuessedSeconds:
	case !h.HasSeq && likely.stamp <= t.latest.stamp && v.runsOnTo(t, other.stamp):
		return other // The hour is going by again, and with no seq an idle device may say just what it did the first time.
	case abs(other.stamp-t.expected(v.now)) < abs(likely.stamp-t.expected(v.now)):
		likely, other = other, likely
	}
	if v.recognise(other) != fresh {
		return other
	}
	return likely
}

// expected is the timestamp that the track's next heartbeat is likely to be near.
func (t *track) expected(now int64) int64 {
	if t.latest.stamp == never {
		return now
	}
	return t.latest.stamp + t.Rhythm()
}

// runsOnTo reports that a timestamp is the next on the track's clock, or what that clock reads now.
func (v *visit) runsOnTo(t *track, stamp int64) bool {
	late, stride := v.now-stamp-t.Usual.Millis, stamp-t.latest.stamp
	next := stride >= 0 && 2*stride <= 3*max(t.Rhythm(), tolerance)
	if !t.Usual.Known {
		return next
	}
	return late >= -tolerance && (next || late <= tolerance)
}

// uptimeReaches reports that the track's clock counts milliseconds from boot, and can have come as far as stamp.
// Such a clock stays in milliseconds when it runs on past 10^9.
func (v *visit) uptimeReaches(t *track, stamp int64) bool {
	const slack = int64(time.Hour / time.Millisecond)
	reached := t.latest.stamp
	if v.newest < firstDate {
		reached = v.newest // The latest one may be a straggler.
	}
	if reached >= firstDate {
		return false
	}
	if !v.settings.Untimed {
		reached += v.now - t.latest.arrival
	}
	return stamp <= reached+slack
}

// A timestamp before firstDate counts from the device's boot.
const firstDate = 1e11
