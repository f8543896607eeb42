// Package rows is the untyped half of keyed state: one row for each operator and key, holding
// that key's cells and timers, in memory or spilled to Badger. Package state puts types on the
// cells, and package keyed drives the store from its mailbox. Times are Unix milliseconds.
package rows

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// BeginningOfTime is far before any real time, yet safe to subtract.
const BeginningOfTime int64 = -1 << 61

// Declaration describes one state, as a checkpoint records it.
type Declaration struct {
	Operator string `json:"operator"`
	Name     string `json:"name"`
	Kind     string `json:"kind"`
	Type     string `json:"type"`
	Version  int    `json:"version"`
	Keyless  bool   `json:"keyless,omitempty"`
	TTL      int64  `json:"ttl_ms,omitempty"`
}

// ID names the state in messages and on the command line.
func (d Declaration) ID() string { return d.Operator + "/" + d.Name }

// Expired reports whether an item stamped at that time is gone by now.
func (d Declaration) Expired(stamp, now int64) bool { return d.TTL > 0 && now-stamp >= d.TTL }

// State is a declared state and its place in each row.
type State struct {
	Declaration
	NewCell func() Cell
	// Union gives each part of a divided table the whole of a keyless list at a restore.
	Union bool
	table *Table
	index int
	// ttlSince stamps the restored items of a state that had no TTL when they were written.
	ttlSince int64
}

// Cell is one key's share of one state.
type Cell interface {
	Len() int
	// Expire drops the items that are gone by now.
	Expire(now int64)
	// Encode appends Len items, each as [Item] describes.
	Encode(dst []byte) ([]byte, error)
	// Decode adds one item that was written at that codec version.
	Decode(version int, item Item) error
}

// Row is everything that one operator keeps for one key.
type Row struct {
	table  *Table
	key    string
	cells  []Cell // nil while spilled or packed
	packed []byte // the encoded row, which is never changed once a snapshot has it
	timers [domains]timerSet
	slot   int32 // in table.resident
	dirty  bool  // changed since the last barrier or, when spilling, since it was last spilled
	live   bool  // counted in Store.live
	listed bool  // in table.expiring
	used   bool  // entered since the last eviction passed it
}

func (r *Row) hasTimers() bool { return len(r.timers[Processing].at)+len(r.timers[Event].at) > 0 }

func (r *Row) empty() bool {
	return !r.hasTimers() && !slices.ContainsFunc(r.cells, func(c Cell) bool { return c != nil && c.Len() > 0 })
}

// Table holds one operator's rows.
type Table struct {
	store    *Store
	uid      string
	states   []*State
	rows     map[string]*Row
	resident []*Row // the rows whose cells are in memory
	expiring []*Row // packed rows for the sweep to visit
	keyless  *Row
	queues   [domains]timerQueue
	hasTTL   bool
	swept    int
	sweptKey []byte

	// The row that was last released left spareCells, and the one that was last unpacked left vacated.
	spareCells []Cell
	vacated    []byte
	// vacatedIsFree says that no snapshot has those bytes.
	vacatedIsFree bool

	// A divided table has parts, and each of those has a whole.
	parts []*Table
	whole *Table
	// TakeTurn returns once a part may use what all parts share.
	TakeTurn func()
}

// Store holds the tables of one task.
type Store struct {
	tables   []*Table
	shards   []*Store
	backend  backend
	dirty    []*Row
	live     int
	problems []error
	sealed   bool
	// rewrite makes the next snapshot a full one, after a restore that dropped or migrated state.
	rewrite bool
}

// backend is where rows live between uses.
type backend interface {
	// load returns the encoded row, if it is kept outside memory.
	load(t *Table, key string) ([]byte, error)
	// settle runs between the table's callbacks, when none of its rows is in use.
	settle(t *Table) error
	restored() error
	sweep(t *Table, count int, now int64) error
	snapshot(now int64) (*Snapshot, error)
	finish(completed bool) error
	close() error
}

// Close frees the backend.
func (s *Store) Close() error {
	var err error
	for _, shard := range s.shards {
		err = errors.Join(err, shard.Close())
	}
	return errors.Join(err, s.backend.close())
}

// Changed reports whether memory holds changes that no snapshot has.
func (s *Store) Changed() bool {
	return len(s.dirty) > 0 || s.rewrite || slices.ContainsFunc(s.shards, (*Store).Changed)
}

// Live counts the rows that hold anything.
func (s *Store) Live() int {
	live := s.live
	for _, shard := range s.shards {
		live += shard.live
	}
	return live
}

// NewTable adds the table of one operator.
func (s *Store) NewTable(uid string) *Table {
	if uid == "" || !utf8.ValidString(uid) || strings.ContainsAny(uid, keyedMark+keylessMark+"/") {
		s.problems = append(s.problems, fmt.Errorf("operator UID %q must be text without a slash", uid))
	}
	if s.table(uid) != nil {
		s.problems = append(s.problems, fmt.Errorf("operator UID %q is used twice", uid))
	}
	return s.addTable(uid)
}

func (s *Store) addTable(uid string) *Table {
	t := &Table{store: s, uid: uid, rows: map[string]*Row{}}
	t.keyless = &Row{table: t}
	t.queues[Event].domain = Event
	s.tables = append(s.tables, t)
	return t
}

func (s *Store) table(uid string) *Table {
	for _, t := range s.tables {
		if t.uid == uid {
			return t
		}
	}
	return nil
}

// Seal ends the declarations and reports what was wrong with them.
func (s *Store) Seal() error {
	s.sealed = true
	for _, shard := range s.shards {
		if err := shard.Seal(); err != nil {
			return err
		}
	}
	for _, t := range s.tables {
		if t.parts != nil {
			s.problems = append(s.problems, t.joinParts())
		}
	}
	return errors.Join(s.problems...)
}

// Declare adds a state to the table. A problem, if given, is reported by [Store.Seal].
func (t *Table) Declare(st *State, problem error) {
	st.Operator, st.table, st.index, st.ttlSince = t.uid, t, len(t.states), BeginningOfTime
	switch earlier := t.state(st.Name); {
	case t.store.sealed:
		panic("state " + st.ID() + " is declared after its operator was built")
	case st.Name == "" || !utf8.ValidString(st.Name):
		problem = errors.New("its name must be text")
	case earlier != nil && (earlier.Kind != st.Kind || earlier.Type != st.Type):
		problem = fmt.Errorf("declared as %s of %s and again as %s of %s", earlier.Kind, earlier.Type, st.Kind, st.Type)
	case earlier != nil:
		problem = errors.New("declared twice")
	}
	if problem != nil {
		t.store.problems = append(t.store.problems, fmt.Errorf("state %s: %w", st.ID(), problem))
	}
	t.states = append(t.states, st)
	t.keyless.cells = append(t.keyless.cells, nil)
	t.hasTTL = t.hasTTL || st.TTL > 0
}

func (t *Table) state(name string) *State {
	for _, st := range t.states {
		if st.Name == name {
			return st
		}
	}
	return nil
}

// add makes a row for key resident.
func (t *Table) add(key string) *Row {
	row := t.rows[key]
	if row == nil {
		// The key may be a slice of a large payload, which the row must not keep alive.
		row = &Row{table: t, key: strings.Clone(key)}
		t.rows[row.key] = row
	}
	t.admit(row)
	return row
}

func (t *Table) admit(row *Row) {
	if row.cells, t.spareCells = t.spareCells, nil; row.cells == nil {
		row.cells = make([]Cell, len(t.states))
	}
	row.packed, row.slot = nil, int32(len(t.resident))
	t.resident = append(t.resident, row)
}

// release takes a row's cells out of memory, and the row too unless it has timers or is packed.
func (t *Table) release(row *Row) {
	end := len(t.resident) - 1
	last := t.resident[end]
	t.resident[row.slot], last.slot = last, row.slot
	t.resident[end] = nil
	t.resident = t.resident[:end]
	clear(row.cells)
	row.cells, t.spareCells = nil, row.cells
	if !row.hasTimers() && row.packed == nil {
		t.queues[Processing].remove(row)
		t.queues[Event].remove(row)
		delete(t.rows, row.key)
	}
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

// Sweep looks for expired state in the next count rows of each table.
func (s *Store) Sweep(count int, now int64) error {
	for _, shard := range s.shards {
		if err := shard.Sweep(1+count/len(s.shards), now); err != nil {
			return err
		}
	}
	for _, t := range s.tables {
		if !t.hasTTL {
			continue
		}
		t.keyless.expire(now)
		for range min(count, len(t.resident)) {
			t.swept = (t.swept + 1) % len(t.resident)
			t.resident[t.swept].expire(now)
		}
		if err := s.backend.sweep(t, count, now); err != nil {
			return err
		}
	}
	return nil
}
