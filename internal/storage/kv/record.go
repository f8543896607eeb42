package kv

import (
	"cmp"
	"encoding/json"
)

// Record is one value, stored as JSON. Its holder can reach nothing else in the store.
type Record[T any] struct {
	db  *DB
	key string
}

// NewRecord names a record.
func NewRecord[T any](db *DB, key string) Record[T] { return Record[T]{db, key} }

// Get returns the value, which is zero if none is stored.
func (r Record[T]) Get() (T, error) { return GetJSON[T](r.db, []byte(r.key)) }

// Put returns once the value is synced.
func (r Record[T]) Put(value T) error { return PutJSON(r.db, []byte(r.key), value) }

// Table is the values under a prefix, stored as JSON.
type Table[T any] struct {
	db     *DB
	prefix string
}

// NewTable names a table.
func NewTable[T any](db *DB, prefix string) Table[T] { return Table[T]{db, prefix} }

// All returns the values in the order of their names.
func (t Table[T]) All() (values []T, _ error) {
	for pair, err := range t.db.Scan(Range{Prefix: t.prefix}) {
		var value T
		if err := cmp.Or(err, json.Unmarshal(pair.Value, &value)); err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

// Put stores each value under its name, and returns once all are synced.
func (t Table[T]) Put(name func(T) string, values ...T) error {
	batch := t.db.Batch()
	for _, value := range values {
		data, err := json.Marshal(value)
		if err != nil {
			return err
		}
		batch.Put([]byte(t.prefix+name(value)), data)
	}
	return batch.Flush()
}

// Delete removes the values with these names, and returns once that is synced.
func (t Table[T]) Delete(names ...string) error {
	batch := t.db.Batch()
	for _, name := range names {
		batch.Delete([]byte(t.prefix + name))
	}
	return batch.Flush()
}
