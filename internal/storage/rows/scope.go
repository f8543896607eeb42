package rows

// Scope is one callback's access to a table: a key, its row, and the time.
type Scope struct {
	key     string
	now     int64
	table   *Table
	row     *Row
	keyed   bool
	peeking bool
}

// Key returns the key that was entered.
func (s *Scope) Key() string { return s.key }

// Now returns the callback's time.
func (s *Scope) Now() int64 { return s.now }

// Peek marks the callback as a query, which must not refresh any TTL.
func (s *Scope) Peek() { s.peeking = true }

// Peeking reports whether the callback is a query.
func (s *Scope) Peeking() bool { return s.peeking }

// EnterKeyless points the scope at the table alone, for callbacks that have no key.
func (s *Scope) EnterKeyless(t *Table, now int64) { *s = Scope{now: now, table: t} }

// Enter points the scope at a key, loading its row if that was spilled or packed.
func (s *Scope) Enter(t *Table, key string, now int64) error {
	row, err := t.fetch(key)
	*s = Scope{key: key, now: now, table: t, row: row, keyed: true}
	return err
}

func (t *Table) fetch(key string) (*Row, error) {
	row := t.rows[key]
	if row != nil && row.contents != nil {
		row.used = true
		return row, nil
	}
	var packed []byte
	if row != nil {
		packed = row.packed
	}
	data := packed
	if packed != nil {
		t.admit(row)
	} else {
		var err error
		if data, err = t.store.backend.load(t, key); err != nil || len(data) == 0 {
			return nil, err
		}
		row = t.add(key)
	}
	row.live = true
	if err := row.decode(data); err != nil {
		row.packed = packed
		t.release(row) // A failed Peek must not leave half a row for the next callback.
		return nil, err
	}
	t.vacated, t.vacatedIsFree = packed, row.dirty
	return row, nil
}

// Leave ends the callback.
func (s *Scope) Leave() error {
	t, row := s.table, s.row
	if row != nil {
		row.recount()
		row.noteUse(s.now)
	}
	s.table, s.row, s.keyed = nil, nil, false
	return t.store.backend.settle(t, row)
}

// rowFor returns the row that holds st. Only a write makes one.
func (s *Scope) rowFor(st *State, write bool) *Row {
	switch {
	case st.table != s.table:
		panic("state " + st.ID() + " is used outside its operator's callback")
	case st.Keyless:
		return s.table.keylessRow(st)
	case !s.keyed:
		panic("state " + st.ID() + " is used in a callback that has no key")
	case s.row == nil && write:
		s.row = s.table.add(s.key)
	}
	return s.row
}

// Read returns the cell of st without its expired items, or nil.
func (s *Scope) Read(st *State) Cell {
	row := s.rowFor(st, false)
	if row == nil {
		return nil
	}
	if st.TTL > 0 {
		row.expire(s.now)
	}
	return row.cells[st.index]
}

// Write returns the cell of st, to be changed.
func (s *Scope) Write(st *State) Cell {
	s.mustNotPeek(st)
	row := s.rowFor(st, true)
	row.touch()
	if row.cells[st.index] == nil {
		row.cells[st.index] = st.NewCell()
	}
	return row.cells[st.index]
}

// Clear drops the cell of st.
func (s *Scope) Clear(st *State) {
	s.mustNotPeek(st)
	if row := s.rowFor(st, false); row != nil && row.cells[st.index] != nil {
		row.cells[st.index] = nil
		row.touch()
	}
}

// mustNotPeek refuses a change that no journal would hold.
func (s *Scope) mustNotPeek(st *State) {
	if s.peeking {
		panic("state " + st.ID() + " is written during a Peek")
	}
}
