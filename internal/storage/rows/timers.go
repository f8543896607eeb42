package rows

import (
	"math"
	"slices"
)

// Domain is the clock that a timer follows.
type Domain int

// The two clocks.
const (
	Processing Domain = iota
	Event
	domains
)

// noTimer stands for the time of a timer that is not there.
const noTimer = math.MaxInt64

var noTimers = [domains]int64{noTimer, noTimer}

// setTimers keeps the queue in step with a row's timers.
func (r *Row) setTimers(d Domain, ascending []int64) {
	was := r.first[d]
	r.timers[d], r.first[d] = ascending, noTimer
	if len(ascending) > 0 {
		r.first[d] = ascending[0]
	}
	if r.first[d] < was {
		r.table.queues[d].schedule(r, r.first[d])
	}
}

// Earliest returns a time before which no timer of the table is due.
func (t *Table) Earliest(d Domain) (at int64, ok bool) {
	if q := &t.queues[d]; len(q.entries) > 0 {
		return q.entries[0].at, true
	}
	return 0, false
}

// Due returns the table's first timer, if that is due by now.
func (t *Table) Due(d Domain, now int64) (key string, at int64, ok bool) {
	q := &t.queues[d]
	for len(q.entries) > 0 && q.entries[0].at <= now {
		front := &q.entries[0]
		switch first := front.row.first[d]; first {
		case noTimer:
			q.remove(front.row)
		case front.at:
			return front.row.key, front.at, true
		default:
			front.at = first
			q.fix(0)
		}
	}
	return "", 0, false
}

// DueFor returns one key's first processing-time timer, if that is due by now.
func (t *Table) DueFor(key string, now int64) (at int64, ok bool) {
	row := t.rows[key]
	if row == nil {
		return 0, false
	}
	return row.first[Processing], row.first[Processing] <= now
}

// SetTimer adds a timer for the scope's key, unless it has that one.
func (s *Scope) SetTimer(d Domain, at int64) {
	if !s.keyed {
		panic("a timer is set in a callback that has no key")
	}
	if s.row == nil {
		s.row = s.table.add(s.key)
	}
	at = min(at, noTimer-1)
	if i, found := slices.BinarySearch(s.row.timers[d], at); !found {
		s.row.setTimers(d, slices.Insert(s.row.timers[d], i, at))
		s.row.touch()
	}
}

// DeleteTimer removes a timer of the scope's key, if it has that one.
func (s *Scope) DeleteTimer(d Domain, at int64) {
	if s.row == nil {
		return
	}
	if i, found := slices.BinarySearch(s.row.timers[d], min(at, noTimer-1)); found {
		s.row.setTimers(d, slices.Delete(s.row.timers[d], i, i+1))
		s.row.touch()
	}
}
