// Package state is typed state for the process functions of package keyed.
//
// A function declares each state once, when it is built, and gets a handle. The handle's methods
// take the callback's context, which says whose state is meant: there is no hidden current key.
//
// The caller's duties:
//
//  1. Use a handle only inside its own operator's callbacks. Anything else panics.
//  2. After changing a value in place, through a pointer, slice or map, write it back.
//     Only written state is checkpointed.
//  3. Keep a state's name and its codec's type stable. When the encoding changes, raise the
//     codec's version and keep reading the older ones.
package state

import (
	"errors"
	"time"

	"github.com/meterd/meterd/internal/storage/rows"
)

// Registry takes one operator's declarations. What is wrong with them fails the job's construction.
type Registry rows.Table

// Scope is the part of a callback's context that state needs.
type Scope rows.Scope

func (s *Scope) scope() *rows.Scope { return (*rows.Scope)(s) }

// Context is a callback's context, as package keyed passes it.
type Context interface{ scope() *rows.Scope }

// Snapshot is a job's state at one barrier, on its way between package keyed and a store.
// Jobs have no need to look inside.
type Snapshot = rows.Snapshot

// ErrUnmatched reports a restore of state that the job does not declare.
var ErrUnmatched = rows.ErrUnmatched

// Backend is where a job's state lives while it runs. The zero value is [Memory].
// Checkpoints are the same for both backends.
type Backend struct {
	// Dir, if set, is where the Badger backend keeps its scratch files.
	Dir string
	// CachedKeys is how many keys of each operator may be held as Go values. The Badger backend writes the
	// rest out, and its default is 20,000. The memory backend by default holds all keys so. With a limit it keeps
	// them encoded, which is smaller and slower, but for that many busy ones and any whose state is over 2 KiB.
	CachedKeys int
}

// Memory keeps all state in memory.
func Memory() Backend { return Backend{} }

// Badger keeps state that is larger than memory in scratch files under dir. Timers stay in memory.
// A key, with its operator's UID, must stay under 65,000 bytes, and one key's state under 15 MiB:
// past either, the job fails and names the key.
func Badger(dir string) Backend { return Backend{Dir: dir} }

// Option changes a declaration.
type Option func(*handle)

// TTL makes each value, element or entry expire that long after it was last written. Downtime counts.
func TTL(d time.Duration) Option {
	return func(h *handle) {
		if h.TTL = d.Milliseconds(); h.TTL <= 0 {
			h.problem = errors.New("its TTL is under a millisecond")
		}
	}
}

// RefreshOnRead restarts the TTL at each read too. It never revives what has expired.
func RefreshOnRead() Option { return func(h *handle) { h.refreshOnRead = true } }

// Keyless declares operator state: one copy, shared by all keys and open to callbacks that have none.
// Of a list, each subtask of a parallel operator has its own, and a restore splits their elements evenly.
func Keyless() Option { return func(h *handle) { h.Keyless = true } }

// Union makes a restore give each subtask all the elements of a keyless list. The next checkpoint holds
// every subtask's copy, so each should drop what it does not need.
func Union() Option { return func(h *handle) { h.Union = true } }

// handle is what every kind of state shares.
type handle struct {
	rows.State
	refreshOnRead bool
	problem       error
}

func declare(r *Registry, d rows.Declaration, codecProblem error, options []Option, newCell func(*handle) rows.Cell) *handle {
	h := &handle{State: rows.State{Declaration: d}, problem: codecProblem}
	h.NewCell = func() rows.Cell { return newCell(h) }
	for _, option := range options {
		option(h)
	}
	if h.refreshOnRead && h.TTL == 0 {
		h.problem = errors.New("RefreshOnRead needs a TTL")
	}
	if h.Union && (!h.Keyless || h.Kind != "list") {
		h.problem = errors.New("only a keyless list can be a Union")
	}
	(*rows.Table)(r).Declare(&h.State, h.problem)
	return h
}

func (h *handle) reusing(memory bool) *handle {
	h.Reusable = memory
	return h
}

// stamp is what a write in this scope leaves on an item.
func (h *handle) stamp(s *rows.Scope) int64 {
	if h.TTL == 0 {
		return 0
	}
	return s.Now()
}

// refreshes reports whether a read in this scope restarts the TTL, and if so marks the cell as changed.
func (h *handle) refreshes(s *rows.Scope) bool {
	if !h.refreshOnRead || s.Peeking() {
		return false
	}
	s.Write(&h.State)
	return true
}

// read returns the cell without its expired items, or nil.
func read[C rows.Cell](h *handle, s *rows.Scope) C {
	cell, _ := s.Read(&h.State).(C)
	return cell
}

func write[C rows.Cell](h *handle, s *rows.Scope) C {
	cell, _ := s.Write(&h.State).(C)
	return cell
}
