package state

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"slices"

	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/internal/storage/wire"
)

// Map is a map for each key. With a TTL, its entries expire one by one.
type Map[K cmp.Ordered, V any] struct{ h *handle }

// NewMap declares map state. The codec of its keys must stay at one version.
func NewMap[K cmp.Ordered, V any](r *Registry, name string, keys Codec[K], values Codec[V], options ...Option) Map[K, V] {
	d := rows.Declaration{Name: name, Kind: "map", Type: keys.Type + " to " + values.Type, Version: values.Version}
	return Map[K, V]{declare(r, d, errors.Join(keys.check(), values.check()), options, func(h *handle) rows.Cell {
		return &mapCell[K, V]{h: h, keys: &keys, values: &values, entries: map[K]stamped[V]{}}
	})}
}

// Get returns the entry for key, if there is one.
func (m Map[K, V]) Get(c Context, key K) (value V, ok bool) {
	s := c.scope()
	cell := read[*mapCell[K, V]](m.h, s)
	if cell == nil {
		return value, false
	}
	entry, ok := cell.entries[key]
	if ok && m.h.refreshes(s) {
		cell.put(key, entry.value, s.Now())
	}
	return entry.value, ok
}

// All yields the entries in key order, so that a replay sees them as the first run did.
func (m Map[K, V]) All(c Context) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		cell := read[*mapCell[K, V]](m.h, c.scope())
		if cell == nil {
			return
		}
		for _, key := range slices.Sorted(maps.Keys(cell.entries)) {
			if value, ok := m.Get(c, key); ok && !yield(key, value) {
				return
			}
		}
	}
}

// Set adds or replaces an entry.
func (m Map[K, V]) Set(c Context, key K, value V) {
	s := c.scope()
	write[*mapCell[K, V]](m.h, s).put(key, value, m.h.stamp(s))
}

// Delete removes an entry, if it is there.
func (m Map[K, V]) Delete(c Context, key K) {
	if s := c.scope(); read[*mapCell[K, V]](m.h, s) != nil {
		delete(write[*mapCell[K, V]](m.h, s).entries, key)
	}
}

// Clear removes every entry.
func (m Map[K, V]) Clear(c Context) { c.scope().Clear(&m.h.State) }

type stamped[V any] struct {
	value V
	stamp int64
}

type mapCell[K cmp.Ordered, V any] struct {
	h       *handle
	keys    *Codec[K]
	values  *Codec[V]
	entries map[K]stamped[V]
	// oldest is no later than any stamp, which spares most reads a pass over the entries.
	oldest int64
}

func (c *mapCell[K, V]) put(key K, value V, stamp int64) {
	if len(c.entries) == 0 || stamp < c.oldest {
		c.oldest = stamp
	}
	c.entries[key] = stamped[V]{value, stamp}
}

func (c *mapCell[K, V]) Len() int { return len(c.entries) }

func (c *mapCell[K, V]) Reset() { clear(c.entries) }

func (c *mapCell[K, V]) Expire(now int64) {
	if !c.h.Expired(c.oldest, now) {
		return
	}
	c.oldest = now
	for key, entry := range c.entries {
		if c.h.Expired(entry.stamp, now) {
			delete(c.entries, key)
		} else {
			c.oldest = min(c.oldest, entry.stamp)
		}
	}
}

func (c *mapCell[K, V]) Encode(dst []byte) (_ []byte, err error) {
	for _, key := range slices.Sorted(maps.Keys(c.entries)) {
		entry := c.entries[key]
		if dst, err = c.keys.appendFramed(wire.Ints(dst, entry.stamp), key); err != nil {
			return nil, err
		}
		if dst, err = c.values.appendFramed(dst, entry.value); err != nil {
			return nil, err
		}
	}
	return dst, nil
}

func (c *mapCell[K, V]) Decode(version int, item rows.Item) error {
	key, keyErr := c.keys.Decode(c.keys.Version, item.Key)
	value, valueErr := c.values.Decode(version, item.Value)
	c.put(key, value, item.Stamp)
	return errors.Join(keyErr, valueErr)
}
