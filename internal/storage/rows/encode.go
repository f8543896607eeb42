package rows

import (
	"fmt"
	"strings"

	"github.com/meterd/meterd/internal/storage/wire"
)

// A row's stored key is its operator's UID, one of these marks, and its key.
const (
	keyedMark   = "\x00"
	keylessMark = "\x01"
)

// SplitKey takes a stored key apart.
func SplitKey(stored string) (uid, key string, keyless bool) {
	uid, key, keyed := strings.Cut(stored, keyedMark)
	return strings.TrimSuffix(uid, keylessMark), key, !keyed
}

func (r *Row) appendKey(dst []byte) []byte {
	dst = append(dst, r.table.uid...)
	if r == r.table.keyless {
		return append(dst, keylessMark...)
	}
	return append(append(dst, keyedMark...), r.key...)
}

// Item is a value, a list element or a map entry, stored as these three fields in turn.
type Item struct {
	// Stamp is when its TTL last began, or 0 without a TTL.
	Stamp      int64
	Key, Value []byte
}

// StoredCell is a cell as tools see it, without its codec.
type StoredCell struct {
	Name    string
	Version int
	Items   []Item
}

// StoredRow is a row as tools see it.
type StoredRow struct {
	Timers [domains][]int64
	Cells  []StoredCell
}

// Parse reads an encoded row. The result shares memory with data.
func Parse(data []byte) (StoredRow, error) {
	var row StoredRow
	r := wire.Read(data)
	for d := range row.Timers {
		row.Timers[d] = wire.List(&r, r.Int)
	}
	for r.More() {
		row.Cells = append(row.Cells, StoredCell{
			Name:    r.Text(),
			Version: int(r.Uint()),
			Items:   wire.List(&r, func() Item { return readItem(&r) }),
		})
	}
	return row, r.Close()
}

// Encode undoes [Parse]. A row that holds nothing gives nil.
func (row StoredRow) Encode() []byte {
	dst := appendTimers(nil, row.Timers[Processing], row.Timers[Event])
	empty := len(row.Timers[Processing])+len(row.Timers[Event]) == 0
	for _, cell := range row.Cells {
		if len(cell.Items) == 0 {
			continue
		}
		dst, empty = appendCellHead(dst, cell.Name, cell.Version, len(cell.Items)), false
		for _, item := range cell.Items {
			dst = wire.Text(wire.Text(wire.Ints(dst, item.Stamp), item.Key), item.Value)
		}
	}
	if empty {
		return nil
	}
	return dst
}

func appendTimers(dst []byte, processing, event []int64) []byte {
	dst = wire.Ints(wire.Len(dst, len(processing)), processing...)
	return wire.Ints(wire.Len(dst, len(event)), event...)
}

func appendCellHead(dst []byte, name string, version, items int) []byte {
	return wire.Len(wire.Len(wire.Text(dst, name), version), items)
}

// encode appends the row, or nothing if it is empty.
func (r *Row) encode(dst []byte) (_ []byte, err error) {
	if r.recount(); !r.live {
		return dst, nil
	}
	dst = appendTimers(dst, r.timers[Processing], r.timers[Event])
	for i, cell := range r.cells {
		if cell == nil || cell.Len() == 0 {
			continue
		}
		st := r.table.states[i]
		if dst, err = cell.Encode(appendCellHead(dst, st.Name, st.Version, cell.Len())); err != nil {
			return nil, fmt.Errorf("encode state %s of key %q: %w", st.ID(), r.key, err)
		}
	}
	return dst, nil
}

// decode fills the row. It skips cells that are no longer declared: the restore has vetted those.
// It is [Parse] without the copies, since a packed row is decoded at each use.
func (r *Row) decode(data []byte) error {
	in := wire.Read(data)
	for d := range r.timers {
		at := r.timers[d][:0]
		for range in.Len() {
			at = append(at, in.Int())
		}
		r.setTimers(Domain(d), at)
	}
	for in.More() {
		st, version := r.table.state(string(in.Bytes())), int(in.Uint())
		if st != nil {
			r.cells[st.index] = st.emptyCell()
		}
		for range in.Len() {
			item := readItem(&in)
			if st == nil || in.Failed() {
				continue
			}
			item.Stamp = max(item.Stamp, st.ttlSince)
			if err := r.cells[st.index].Decode(version, item); err != nil {
				return fmt.Errorf("decode state %s of key %q: %w", st.ID(), r.key, err)
			}
		}
	}
	if err := in.Close(); err != nil {
		return fmt.Errorf("decode key %q of operator %s: %w", r.key, r.table.uid, err)
	}
	return nil
}

func readItem(r *wire.Reader) Item { return Item{r.Int(), r.Bytes(), r.Bytes()} }
