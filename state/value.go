package state

import (
	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/internal/storage/wire"
)

// Value is one value for each key.
type Value[T any] struct{ h *handle }

// NewValue declares value state.
func NewValue[T any](r *Registry, name string, codec Codec[T], options ...Option) Value[T] {
	return newValue(r, "value", name, codec, options)
}

func newValue[T any](r *Registry, kind, name string, codec Codec[T], options []Option) Value[T] {
	d := rows.Declaration{Name: name, Kind: kind, Type: codec.Type, Version: codec.Version}
	return Value[T]{declare(r, d, codec.check(), options, func(h *handle) rows.Cell {
		return &valueCell[T]{h: h, codec: &codec}
	}).reusing(codec.DecodeOver != nil)}
}

// Get returns the value, if there is one.
func (v Value[T]) Get(c Context) (value T, ok bool) {
	s := c.scope()
	cell := read[*valueCell[T]](v.h, s)
	if cell == nil || !cell.present {
		return value, false
	}
	if v.h.refreshes(s) {
		cell.stamp = s.Now()
	}
	return cell.value, true
}

// Set replaces the value.
func (v Value[T]) Set(c Context, value T) {
	s := c.scope()
	cell := write[*valueCell[T]](v.h, s)
	cell.value, cell.stamp, cell.present = value, v.h.stamp(s), true
}

// Clear removes the value.
func (v Value[T]) Clear(c Context) { c.scope().Clear(&v.h.State) }

type valueCell[T any] struct {
	h       *handle
	codec   *Codec[T]
	value   T
	stamp   int64
	present bool
}

func (c *valueCell[T]) Len() int {
	if c.present {
		return 1
	}
	return 0
}

func (c *valueCell[T]) Reset() { c.present = false }

func (c *valueCell[T]) Expire(now int64) {
	if c.h.Expired(c.stamp, now) {
		*c = valueCell[T]{h: c.h, codec: c.codec}
	}
}

func (c *valueCell[T]) Encode(dst []byte) ([]byte, error) {
	return c.codec.appendFramed(wire.Text(wire.Ints(dst, c.stamp), ""), c.value)
}

func (c *valueCell[T]) Decode(version int, item rows.Item) (err error) {
	c.value, err = c.codec.decodeOver(c.value, version, item.Value)
	c.stamp, c.present = item.Stamp, true
	return err
}
