package books

import "time"

// Earlier returns the earlier of two times, of which a zero one does not count.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// CompleteUntil returns the time before which a gateway has nothing more to bill, of the usage that it has heard of.
// The time from which it holds unbilled usage is zero if it holds none.
func CompleteUntil(mark, unbilledSince time.Time) time.Time {
	if mark.IsZero() {
		return mark
	}
	return Earlier(mark, unbilledSince)
}

// HoldsBack reports that a gateway's unbilled usage may still land in a period that has ended.
// A period that is still running lacks usage anyway, so that is no reason to call its gateway behind.
func HoldsBack(unbilledSince, periodEnd time.Time) bool {
	return !unbilledSince.IsZero() && unbilledSince.Before(periodEnd) && !periodEnd.After(time.Now())
}
