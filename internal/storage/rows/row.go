package rows

import (
	"slices"
	"strings"
)

// Row is everything that one operator keeps for one key. A gateway has one for each device, so it is kept small.
type Row struct {
	table     *Table
	key       string
	*contents        // nil while spilled or packed
	packed    []byte // the encoded row, which is never changed once a snapshot has it

	first [domains]int64 // the earliest timer, or noTimer
	place [domains]int32 // 1 + the row's index in the timer queue, or 0

	// lastUse is the low bits of a time, and quickUses counts the uses up to it that came soon after another.
	lastUse   uint32
	quickUses uint8

	kept   bool // left unpacked until the next snapshot
	dirty  bool // changed since the last barrier or, when spilling, since it was last spilled
	live   bool // counted in Store.live
	listed bool // in table.expiring
	used   bool // entered since the last eviction passed it
}

// contents is what only a resident row has.
type contents struct {
	cells  []Cell
	timers [domains][]int64 // ascending
	slot   int              // in table.resident
}

func (r *Row) hasTimers() bool { return r.first != noTimers }

func (r *Row) empty() bool {
	return !r.hasTimers() && !slices.ContainsFunc(r.cells, func(c Cell) bool { return c != nil && c.Len() > 0 })
}

// add makes a row for key resident.
func (t *Table) add(key string) *Row {
	row := t.rows[key]
	if row == nil {
		// The key may be a slice of a large payload, which the row must not keep alive.
		row = &Row{table: t, key: strings.Clone(key), first: noTimers}
		t.rows[row.key] = row
	}
	t.admit(row)
	return row
}

func (t *Table) admit(row *Row) {
	if row.contents, t.spare = t.spare, nil; row.contents == nil {
		row.contents = &contents{cells: make([]Cell, len(t.states))}
	}
	row.packed, row.slot = nil, len(t.resident)
	t.resident = append(t.resident, row)
}

// release takes a row's contents out of memory, and the row too unless it has timers or is packed.
func (t *Table) release(row *Row) {
	end := len(t.resident) - 1
	last := t.resident[end]
	t.resident[row.slot], last.slot = last, row.slot
	t.resident[end] = nil
	t.resident = t.resident[:end]
	for i, cell := range row.cells {
		if cell != nil && t.states[i].Reusable {
			t.states[i].spare = cell
		}
		row.cells[i] = nil
	}
	for d := range row.timers {
		row.timers[d] = row.timers[d][:0]
	}
	row.contents, t.spare = nil, row.contents
	if !row.hasTimers() && row.packed == nil {
		t.queues[Processing].remove(row)
		t.queues[Event].remove(row)
		delete(t.rows, row.key)
	}
}

// emptyCell returns the spare cell, if there is one.
func (st *State) emptyCell() Cell {
	cell := st.spare
	if cell == nil {
		return st.NewCell()
	}
	st.spare = nil
	cell.Reset()
	return cell
}

func (r *Row) noteUse(now int64) {
	r.quickUses = min(r.quickUses+1, busyUses)
	if uint32(now)-r.lastUse > busyMillis {
		r.quickUses = 0
	}
	r.lastUse = uint32(now)
}

func (r *Row) touch() {
	if !r.dirty {
		r.dirty = true
		r.table.store.dirty = append(r.table.store.dirty, r)
	}
}

// recount keeps Store.live in step with the row.
func (r *Row) recount() {
	switch empty := r.empty(); {
	case r.live && empty:
		r.live = false
		r.table.store.live--
	case !r.live && !empty:
		r.live = true
		r.table.store.live++
	}
}

// expires reports whether the row holds anything with a TTL.
func (r *Row) expires() bool {
	for i, cell := range r.cells {
		if cell != nil && r.table.states[i].TTL > 0 && cell.Len() > 0 {
			return true
		}
	}
	return false
}

// expire drops the row's expired items.
func (r *Row) expire(now int64) {
	for i, cell := range r.cells {
		if cell == nil || r.table.states[i].TTL == 0 {
			continue
		}
		before := cell.Len()
		if cell.Expire(now); cell.Len() != before {
			r.touch()
			r.recount()
		}
	}
}
