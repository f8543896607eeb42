package rows

import "encoding/binary"

// fanOut is a node's children. They lie side by side, so a wider heap reads fewer cache lines.
const fanOut = 4

// timerQueue is a heap of rows, by their earliest timer and then their key. An entry may be earlier than that timer:
// moving a timer later is the common case, and is put right only when the entry reaches the front.
type timerQueue struct {
	domain  Domain
	entries []queued
}

type queued struct {
	at int64
	// lead is the key's first 16 bytes. A fleet's timers are due together, and fetching each key would be most of the work.
	lead [2]uint64
	row  *Row
}

func (a *queued) before(b *queued) bool {
	switch {
	case a.at != b.at:
		return a.at < b.at
	case a.lead[0] != b.lead[0]:
		return a.lead[0] < b.lead[0]
	case a.lead[1] != b.lead[1]:
		return a.lead[1] < b.lead[1]
	}
	return a.row.key < b.row.key
}

func leadOf(key string) [2]uint64 {
	var padded [16]byte
	copy(padded[:], key)
	return [2]uint64{binary.BigEndian.Uint64(padded[:]), binary.BigEndian.Uint64(padded[8:])}
}

func (q *timerQueue) schedule(row *Row, at int64) {
	i := int(row.place[q.domain]) - 1
	if i < 0 {
		i, q.entries = len(q.entries), append(q.entries, queued{lead: leadOf(row.key), row: row})
	} else if q.entries[i].at <= at {
		return
	}
	q.entries[i].at = at
	q.fix(i)
}

func (q *timerQueue) remove(row *Row) {
	i, last := int(row.place[q.domain])-1, len(q.entries)-1
	if i < 0 {
		return
	}
	q.entries[i], q.entries[last] = q.entries[last], queued{}
	q.entries, row.place[q.domain] = q.entries[:last], 0
	if i < last {
		q.fix(i)
	}
}

// fix moves an entry up or down to its place.
func (q *timerQueue) fix(i int) {
	moving := q.entries[i]
	for parent := (i - 1) / fanOut; i > 0 && moving.before(&q.entries[parent]); parent = (i - 1) / fanOut {
		q.put(i, &q.entries[parent])
		i = parent
	}
	for child := q.firstChild(i); child > 0 && q.entries[child].before(&moving); child = q.firstChild(i) {
		q.put(i, &q.entries[child])
		i = child
	}
	q.put(i, &moving)
}

// firstChild returns the earliest of a node's children, or 0 if it has none.
func (q *timerQueue) firstChild(i int) (first int) {
	for child := i*fanOut + 1; child < min((i+1)*fanOut+1, len(q.entries)); child++ {
		if first == 0 || q.entries[child].before(&q.entries[first]) {
			first = child
		}
	}
	return first
}

func (q *timerQueue) put(i int, entry *queued) {
	q.entries[i] = *entry
	entry.row.place[q.domain] = int32(i + 1)
}
