package state

import (
	"slices"

	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/internal/storage/wire"
)

// List is a sequence for each key. With a TTL, its elements expire one by one.
type List[T any] struct{ h *handle }

// NewList declares list state.
func NewList[T any](r *Registry, name string, codec Codec[T], options ...Option) List[T] {
	d := rows.Declaration{Name: name, Kind: "list", Type: codec.Type, Version: codec.Version}
	return List[T]{declare(r, d, codec.check(), options, func(h *handle) rows.Cell {
		return &listCell[T]{h: h, codec: &codec}
	}).reusing(codec.DecodeOver != nil)}
}

// Get returns the elements, oldest first. The slice is valid until the list is next written.
func (l List[T]) Get(c Context) []T {
	s := c.scope()
	cell := read[*listCell[T]](l.h, s)
	if cell == nil || len(cell.values) == 0 {
		return nil
	}
	if l.h.refreshes(s) {
		for i := range cell.stamps {
			cell.stamps[i] = s.Now()
		}
	}
	return cell.values
}

// Add appends an element.
func (l List[T]) Add(c Context, value T) {
	s := c.scope()
	write[*listCell[T]](l.h, s).add(value, s.Now())
}

// Set replaces the elements, and keeps the slice.
func (l List[T]) Set(c Context, values []T) {
	if len(values) == 0 {
		l.Clear(c)
		return
	}
	s := c.scope()
	cell := write[*listCell[T]](l.h, s)
	if cell.values = values; l.h.TTL > 0 {
		cell.stamps = slices.Repeat([]int64{s.Now()}, len(values))
	}
}

// Clear removes every element.
func (l List[T]) Clear(c Context) { c.scope().Clear(&l.h.State) }

type listCell[T any] struct {
	h      *handle
	codec  *Codec[T]
	values []T
	stamps []int64 // only with a TTL; ascending, since time never runs backwards
}

func (c *listCell[T]) add(value T, stamp int64) {
	if c.values = append(c.values, value); c.h.TTL > 0 {
		c.stamps = append(c.stamps, stamp)
	}
}

func (c *listCell[T]) Len() int { return len(c.values) }

func (c *listCell[T]) Reset() { c.values, c.stamps = c.values[:0], c.stamps[:0] }

func (c *listCell[T]) Expire(now int64) {
	gone := 0
	for gone < len(c.stamps) && c.h.Expired(c.stamps[gone], now) {
		gone++
	}
	clear(c.values[:gone])
	c.values, c.stamps = c.values[gone:], c.stamps[gone:]
}

func (c *listCell[T]) Encode(dst []byte) (_ []byte, err error) {
	for i, value := range c.values {
		var stamp int64
		if c.h.TTL > 0 {
			stamp = c.stamps[i]
		}
		if dst, err = c.codec.appendFramed(wire.Text(wire.Ints(dst, stamp), ""), value); err != nil {
			return nil, err
		}
	}
	return dst, nil
}

func (c *listCell[T]) Decode(version int, item rows.Item) error {
	var old T
	if n := len(c.values); n < cap(c.values) {
		old = c.values[:n+1][n]
	}
	value, err := c.codec.decodeOver(old, version, item.Value)
	c.add(value, item.Stamp)
	return err
}
