package rows

import (
	"container/heap"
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

// timerQueue orders rows by their earliest timer. An entry may be earlier than that timer:
// moving a timer later is the common case, and is put right only when the entry reaches the front.
type timerQueue struct {
	domain  Domain
	entries []queued
}

type queued struct {
	at  int64
	row *Row
}

func (q *timerQueue) Len() int { return len(q.entries) }

func (q *timerQueue) Less(i, j int) bool {
	a, b := &q.entries[i], &q.entries[j]
	return a.at < b.at || a.at == b.at && a.row.key < b.row.key
}

func (q *timerQueue) Swap(i, j int) {
	q.entries[i], q.entries[j] = q.entries[j], q.entries[i]
	q.entries[i].row.place[q.domain] = int32(i + 1)
	q.entries[j].row.place[q.domain] = int32(j + 1)
}

// Push and Pop complete heap.Interface. Entries come and go through schedule and remove, which do not box them.
func (*timerQueue) Push(any) {}
func (*timerQueue) Pop() any { return nil }

func (q *timerQueue) schedule(row *Row, at int64) {
	place := &row.place[q.domain]
	if *place == 0 {
		q.entries = append(q.entries, queued{at, row})
		*place = int32(len(q.entries))
	} else if q.entries[*place-1].at <= at {
		return
	}
	q.entries[*place-1].at = at
	heap.Fix(q, int(*place-1))
}

func (q *timerQueue) remove(row *Row) {
	place := &row.place[q.domain]
	if *place == 0 {
		return
	}
	i, last := int(*place-1), len(q.entries)-1
	q.Swap(i, last)
	q.entries[last], *place = queued{}, 0
	q.entries = q.entries[:last]
	if i < last {
		heap.Fix(q, i)
	}
}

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
			heap.Fix(q, 0)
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
