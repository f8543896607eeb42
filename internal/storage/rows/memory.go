package rows

import (
	"bytes"
	"slices"
)

// pageSize is how much is allocated at a time for encoded rows, so that none is copied as a buffer grows.
const pageSize = 256 << 10

const (
	// maxPacked bytes hold a device with about 80 heartbeats that wait.
	maxPacked = 2 << 10
	// A row is busy once it is used busyUses times in a row, each within busyMillis of the last.
	busyUses, busyMillis = 2, 750
)

// memory is the backend that keeps every row on the heap. With a capacity, it packs each row after use, which takes
// that to a third of its size. No cache would help with keys that come in turn, so only two kinds of row
// stay unpacked, until the next snapshot: busy ones, up to the capacity, and those that are too large.
type memory struct {
	store    *Store
	capacity int
	scratch  []byte
	// cut holds the rows of the snapshot in progress.
	cut []*Row
}

// NewMemory returns a store that keeps every row in memory, and packs none if capacity is 0.
func NewMemory(capacity int) *Store {
	s := &Store{}
	s.backend = &memory{store: s, capacity: capacity}
	return s
}

func (*memory) load(*Table, string) ([]byte, error) { return nil, nil }

func (m *memory) settle(t *Table, row *Row) error {
	if m.capacity == 0 || row == nil || row.kept {
		return nil
	}
	if row.kept = row.quickUses >= busyUses && len(t.resident) <= m.capacity; row.kept {
		return nil
	}
	return m.pack(row)
}

// pack leaves alone a row that is empty and about to be deleted.
func (m *memory) pack(row *Row) (err error) {
	t := row.table
	if !row.live {
		return nil
	}
	if m.scratch, err = row.encode(m.scratch[:0]); err != nil {
		return err
	}
	if row.kept = len(m.scratch) > maxPacked; row.kept {
		return nil
	}
	if !row.listed && row.expires() {
		row.listed, t.expiring = true, append(t.expiring, row)
	}
	row.packed = append(t.room(len(m.scratch)), m.scratch...)
	t.release(row)
	return nil
}

// packKept packs the rows that were busy, or are no longer too large.
func (m *memory) packKept(t *Table) error {
	for slot := len(t.resident) - 1; slot >= 0 && m.capacity > 0; slot-- {
		if err := m.pack(t.resident[slot]); err != nil {
			return err
		}
	}
	return nil
}

// room returns where to pack a row: the bytes that the last one vacated, or as many, if they suit its size.
// A row that grows and shrinks in turn then makes little garbage.
func (t *Table) room(size int) []byte {
	vacated := t.vacated
	t.vacated = nil
	switch {
	case cap(vacated) < size || cap(vacated) > 3*size:
		return nil
	case t.vacatedIsFree:
		return vacated[:0]
	}
	return make([]byte, 0, cap(vacated))
}

// sweep unpacks the next rows that held something with a TTL when they were packed.
func (m *memory) sweep(t *Table, count int, now int64) error {
	for range min(count, len(t.expiring)) {
		row := t.expiring[0]
		row.listed, t.expiring = false, t.expiring[1:]
		if row.packed == nil {
			continue
		}
		if _, err := t.fetch(row.key); err != nil {
			return err
		}
		row.expire(now)
		if err := m.settle(t, row); err != nil {
			return err
		}
	}
	return nil
}

func (*memory) close() error { return nil }

func (m *memory) restored() error {
	if !m.store.rewrite {
		m.store.takeDirty()
	}
	return nil
}

func (s *Store) takeDirty() []*Row {
	taken := s.dirty
	s.dirty = nil
	for _, row := range taken {
		row.dirty = false
	}
	return taken
}

func (m *memory) snapshot(now int64) (*Snapshot, error) {
	records, live, err := m.store.encodeDirty(now)
	if err != nil {
		return nil, err
	}
	m.cut = m.store.takeDirty()
	return &Snapshot{
		Full: live == m.store.live,
		Records: func(yield func(Record, error) bool) {
			// The rows are sorted here, so that the mailbox does not wait for the sort.
			slices.SortFunc(records, func(a, b Record) int { return bytes.Compare(a.Key, b.Key) })
			Stream(records)(yield)
		},
	}, nil
}

// encodeDirty encodes the changed rows, and counts those that hold anything.
func (s *Store) encodeDirty(now int64) (records []Record, live int, err error) {
	records = make([]Record, 0, len(s.dirty))
	var page []byte
	for _, row := range s.dirty {
		if cap(page) < 1<<10 {
			page = make([]byte, 0, min(pageSize, (len(s.dirty)+8)<<8))
		}
		page = row.appendKey(page)
		record := Record{slices.Clip(page), row.packed}
		if record.Value == nil {
			if row.table.hasTTL {
				row.expire(now)
			}
			if page, err = row.encode(page); err != nil {
				return nil, 0, err
			}
			record.Value = slices.Clip(page[len(record.Key):])
		}
		records = append(records, record)
		page = page[len(page):]
		if row.live {
			live++
		}
	}
	return records, live, nil
}

func (m *memory) finish(completed bool) error {
	for _, row := range m.cut {
		switch {
		case !completed:
			row.touch()
		case !row.live && !row.dirty && row != row.table.keyless:
			row.table.release(row)
		}
	}
	m.cut = nil
	for _, t := range m.store.tables {
		if err := m.packKept(t); err != nil {
			return err
		}
	}
	return nil
}
