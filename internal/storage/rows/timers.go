package rows

import (
	"container/heap"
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

// timerSet is one row's timers in one domain.
type timerSet struct {
	at    []int64 // ascending
	place int32   // 1 + the row's index in the queue, or 0
}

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
	q.entries[i].row.timers[q.domain].place = int32(i + 1)
	q.entries[j].row.timers[q.domain].place = int32(j + 1)
}

// Push and Pop complete heap.Interface. Entries come and go through schedule and remove, which do not box them.
func (*timerQueue) Push(any) {}
func (*timerQueue) Pop() any { return nil }

func (q *timerQueue) schedule(row *Row, at int64) {
	set := &row.timers[q.domain]
	if set.place == 0 {
		q.entries = append(q.entries, queued{at, row})
		set.place = int32(len(q.entries))
	} else if q.entries[set.place-1].at <= at {
		return
	}
	q.entries[set.place-1].at = at
	heap.Fix(q, int(set.place-1))
}

func (q *timerQueue) remove(row *Row) {
	set := &row.timers[q.domain]
	if set.place == 0 {
		return
	}
	i, last := int(set.place-1), len(q.entries)-1
	q.Swap(i, last)
	q.entries[last], set.place = queued{}, 0
	q.entries = q.entries[:last]
	if i < last {
		heap.Fix(q, i)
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
		switch timers := front.row.timers[d].at; {
		case len(timers) == 0:
			q.remove(front.row)
		case timers[0] != front.at:
			front.at = timers[0]
			heap.Fix(q, 0)
		default:
			return front.row.key, front.at, true
		}
	}
	return "", 0, false
}

// DueFor returns one key's first processing-time timer, if that is due by now.
func (t *Table) DueFor(key string, now int64) (at int64, ok bool) {
	row := t.rows[key]
	if row == nil || len(row.timers[Processing].at) == 0 {
		return 0, false
	}
	at = row.timers[Processing].at[0]
	return at, at <= now
}

// SetTimer adds a timer for the scope's key, unless it has that one.
func (s *Scope) SetTimer(d Domain, at int64) {
	if !s.keyed {
		panic("a timer is set in a callback that has no key")
	}
	if s.row == nil {
		s.row = s.table.add(s.key)
	}
	set := &s.row.timers[d]
	if i, found := slices.BinarySearch(set.at, at); !found {
		set.at = slices.Insert(set.at, i, at)
		s.table.queues[d].schedule(s.row, at)
		s.row.touch()
	}
}

// DeleteTimer removes a timer of the scope's key, if it has that one.
func (s *Scope) DeleteTimer(d Domain, at int64) {
	if s.row == nil {
		return
	}
	set := &s.row.timers[d]
	if i, found := slices.BinarySearch(set.at, at); found {
		set.at = slices.Delete(set.at, i, i+1)
		s.row.touch()
	}
}
