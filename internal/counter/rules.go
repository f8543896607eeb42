package counter

import (
	"cmp"
	"math"
)

// shortestOnLine is the least time that the line rate is taken over, since a counter may be updated in steps.
const shortestOnLine = 10_000

// Rules say what a counter can do.
type Rules struct {
	// Pace is the bytes of a millisecond that any device could use, and LineRate the most that one can.
	Pace, LineRate float64
	// If Wraps is set, the counter does so at Range. A Range of 0 is 2^64.
	Wraps bool
	Range uint64
	// UnitBits is the size of the unit that the device counts in, or 0 for a byte.
	UnitBits uint64
	// Rhythm is the usual time between readings, or 0.
	Rhythm int64
}

// IsAllOnes reports that a count of bytes was read as all ones, in 32 or 64 bits.
func (rules Rules) IsAllOnes(count uint64) bool {
	return count == math.MaxUint32*cmp.Or(rules.UnitBits, 8)/8 || count == math.MaxUint64/8 && rules.UnitBits == 1 || count == math.MaxUint64
}

// carries reports that the line could carry some usage in so long a time.
func (rules Rules) carries(used Bytes, length int64) bool {
	return used.size() <= 1+rules.LineRate*float64(max(length, shortestOnLine))
}

// allow reports that a device with a recent pace could have used some bytes in so long a time.
func (rules Rules) allow(used Bytes, pace float64, length int64) bool {
	return used.size() <= 1+max(rules.Pace, 4*pace)*float64(max(length, shortest)) && rules.carries(used, length)
}

// rise returns the usage between two readings, if it can be explained without a restart.
func (rules Rules) rise(from, to Reading) (Bytes, bool) {
	step := func(was, is uint64) (uint64, bool) {
		if is >= was {
			return is - was, true
		}
		return rules.Range - was + is, rules.Wraps && from.runsOn(to) && was <= rules.Range-1
	}
	up, upRose := step(from.Up, to.Up)
	down, downRose := step(from.Down, to.Down)
	return Bytes{up, down}, upRose && downRose
}
