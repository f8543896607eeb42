package kv

import (
	"encoding/json"
	"errors"
	"iter"
)

// Get returns a copy of the key's value, or [ErrNotFound].
func (db *DB) Get(key []byte) ([]byte, error) {
	view := db.View()
	defer view.Close()
	return view.Get(key)
}

// Scan is [View.Scan] on a view that lasts as long as the loop.
func (db *DB) Scan(r Range) iter.Seq2[Pair, error] {
	return func(yield func(Pair, error) bool) {
		view := db.View()
		defer view.Close()
		view.Scan(r)(yield)
	}
}

// Range selects the keys with a prefix.
type Range struct {
	Prefix string
	// From is where to start: the first key at or after it or, in reverse, at or before it.
	// A reverse scan needs one.
	From    []byte
	Reverse bool
	// KeysOnly skips the values, and so their checksums.
	KeysOnly bool
	// Since, if set, skips the pairs that this earlier view already held.
	Since Version
}

// Version names the moment of a view.
type Version uint64

// View is the store at one moment. While it is open, Badger reclaims nothing that it can see.
type View interface {
	// Get returns a copy of the key's value, or [ErrNotFound].
	Get(key []byte) ([]byte, error)
	// Scan yields copies of the pairs in key order. It ends after an error.
	Scan(r Range) iter.Seq2[Pair, error]
	Version() Version
	Close()
}

// View opens a view, which the caller closes.
func (db *DB) View() View { return db.engine.View() }

// Getter is a store or a view.
type Getter interface {
	Get(key []byte) ([]byte, error)
}

// FindJSON decodes the key's value, or returns [ErrNotFound].
func FindJSON[T any](from Getter, key []byte) (value T, _ error) {
	data, err := from.Get(key)
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}

// GetJSON is [FindJSON], where an absent key gives the zero value.
func GetJSON[T any](from Getter, key []byte) (T, error) {
	value, err := FindJSON[T](from, key)
	if errors.Is(err, ErrNotFound) {
		return value, nil
	}
	return value, err
}

// PutJSON stores value under key, atomically with any other pairs.
func PutJSON[T any](db *DB, key []byte, value T, with ...Pair) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return db.Write(append(with, Pair{key, data})...)
}
