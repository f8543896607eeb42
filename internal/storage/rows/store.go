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
	// Reusable says that nothing else holds what its cells do, so a packed row may hand its own on.
	Reusable bool
	// Union gives each part of a divided table the whole of a keyless list at a restore.
	Union bool
	table *Table
	index int
	// spare is a cell that a packed row left, for the next row that is unpacked.
	spare Cell
	// ttlSince stamps the restored items of a state that had no TTL when they were written.
	ttlSince int64
}

// Cell is one key's share of one state.
type Cell interface {
	Len() int
	// Reset empties the cell. Decode may then use the memory of what it held.
	Reset()
	// Expire drops the items that are gone by now.
	Expire(now int64)
	// Encode appends Len items, each as [Item] describes.
	Encode(dst []byte) ([]byte, error)
	// Decode adds one item that was written at that codec version.
	Decode(version int, item Item) error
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

	// The row that was last released left spare, and the one that was last unpacked left vacated.
	spare   *contents
	vacated []byte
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
	// settle runs between the table's callbacks, when none of its rows is in use. The last one's row may be nil.
	settle(t *Table, last *Row) error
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
	t.keyless = &Row{table: t, contents: &contents{}, first: noTimers}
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
