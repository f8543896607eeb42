package rows

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/meterd/meterd/internal/storage/wire"
)

// KeyGroups is how many groups keys hash to, and so the most shards that a store can have.
const KeyGroups = 128

// Owner returns which of so many shards holds a key. Each holds a range of key groups.
// Snapshots are filed by key alone, so nothing stored depends on it.
func Owner(key string, shards int) int {
	group := int(xxhash.Sum64String(key) % KeyGroups)
	return group * shards / KeyGroups
}

// AddShard hands the store an empty one, which it restores, snapshots and closes with itself.
// Between those calls, each shard may be used on a goroutine of its own.
func (s *Store) AddShard(shard *Store) { s.shards = append(s.shards, shard) }

// NewParts adds an operator whose keys are divided among the shards, and returns its table in each.
// Each part has its own keyless lists. All share any other keyless state, and call their TakeTurn before they use it.
func (s *Store) NewParts(uid string) []*Table {
	whole := s.NewTable(uid)
	for _, shard := range s.shards {
		part := shard.addTable(uid)
		part.whole = whole
		whole.parts = append(whole.parts, part)
	}
	return whole.parts
}

// joinParts gives a divided table the declarations of its parts.
func (t *Table) joinParts() error {
	first := t.parts[0]
	t.states, t.hasTTL, t.keyless.cells = first.states, first.hasTTL, make([]Cell, len(first.states))
	for _, part := range t.parts {
		if !slices.EqualFunc(part.states, t.states, func(a, b *State) bool { return a.Declaration == b.Declaration }) {
			return fmt.Errorf("the subtasks of operator %s declare different state", t.uid)
		}
		// A part's keyless row is stored only through the whole's, so its shard must not count it.
		part.keyless.table = &Table{store: &Store{}, states: part.states}
	}
	return nil
}

func (st *State) isKeylessList() bool { return st.Keyless && st.Kind == "list" }

// keylessRow returns the row that holds a keyless state.
func (t *Table) keylessRow(st *State) *Row {
	if t.whole == nil || st.isKeylessList() {
		return t.keyless
	}
	t.TakeTurn()
	return t.whole.keyless
}

// dealLists gives each part its share of the restored keyless lists.
func (t *Table) dealLists() error {
	for _, st := range t.states {
		if !st.isKeylessList() {
			continue
		}
		items, err := itemsOf(t.keyless.cells[st.index])
		if err != nil {
			return err
		}
		for i, part := range t.parts {
			share := items[i*len(items)/len(t.parts) : (i+1)*len(items)/len(t.parts)]
			if st.Union {
				share = items
			}
			if part.keyless.cells[st.index], err = cellOf(st, share); err != nil {
				return err
			}
		}
	}
	return nil
}

// gatherLists joins the parts' keyless lists, for a snapshot.
func (t *Table) gatherLists() (err error) {
	for _, st := range t.states {
		if !st.isKeylessList() {
			continue
		}
		var items []Item
		for _, part := range t.parts {
			share, err := itemsOf(part.keyless.cells[st.index])
			if err != nil {
				return fmt.Errorf("encode state %s: %w", st.ID(), err)
			}
			items = append(items, share...)
		}
		// A list with a TTL expires from its front.
		slices.SortStableFunc(items, func(a, b Item) int { return cmp.Compare(a.Stamp, b.Stamp) })
		if t.keyless.cells[st.index], err = cellOf(st, items); err != nil {
			return err
		}
		t.keyless.touch()
	}
	return nil
}

func itemsOf(cell Cell) ([]Item, error) {
	if cell == nil {
		return nil, nil
	}
	data, err := cell.Encode(wire.Len(nil, cell.Len()))
	r := wire.Read(data)
	return wire.List(&r, func() Item { return readItem(&r) }), err
}

func cellOf(st *State, items []Item) (Cell, error) {
	cell := st.NewCell()
	for _, item := range items {
		if err := cell.Decode(st.Version, item); err != nil {
			return nil, fmt.Errorf("decode state %s: %w", st.ID(), err)
		}
	}
	return cell, nil
}

// snapshotWithShards cuts the shards side by side, and merges them with the store's own rows.
func (s *Store) snapshotWithShards(now int64) (*Snapshot, error) {
	for _, t := range s.tables {
		if t.parts == nil {
			continue
		}
		if err := t.gatherLists(); err != nil {
			return nil, err
		}
	}
	stores := append([]*Store{s}, s.shards...)
	cuts, errs := make([]*Snapshot, len(stores)), make([]error, len(stores))
	var cutting sync.WaitGroup
	for i, store := range stores {
		cutting.Go(func() {
			defer func() {
				if cause := recover(); cause != nil {
					errs[i] = fmt.Errorf("encode state: panic: %v", cause)
				}
			}()
			cuts[i], errs[i] = store.backend.snapshot(now)
		})
	}
	cutting.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	merged := &Snapshot{Full: true}
	var streams []Records
	for _, cut := range cuts {
		merged.Full = merged.Full && cut.Full
		streams = append(streams, cut.Records)
	}
	merged.Records = Merge(streams, true)
	return merged, nil
}
