package rows

import (
	"bytes"
	"slices"
)

// pageSize is how much is allocated at a time for encoded rows, so that none is copied as a buffer grows.
const pageSize = 256 << 10

// memory is the backend that keeps every row resident.
type memory struct {
	store *Store
	// cut holds the rows of the snapshot in progress.
	cut []*Row
}

func (*memory) load(*Table, string) ([]byte, error) { return nil, nil }
func (*memory) settle(*Table) error                 { return nil }
func (*memory) sweep(*Table, int, int64) error      { return nil }
func (*memory) close() error                        { return nil }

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
			// Sorting here keeps it off the mailbox.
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
		if row.table.hasTTL {
			row.expire(now)
		}
		page = row.appendKey(page)
		keyEnd := len(page)
		if page, err = row.encode(page); err != nil {
			return nil, 0, err
		}
		records = append(records, Record{page[:keyEnd:keyEnd], slices.Clip(page[keyEnd:])})
		if page = page[len(page):]; row.live {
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
	return nil
}
