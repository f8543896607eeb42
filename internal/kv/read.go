package kv

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"iter"

	"github.com/dgraph-io/badger/v4"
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
type View struct{ txn *badger.Txn }

// View opens a view, which the caller closes.
func (db *DB) View() View { return View{db.badger.NewTransaction(false)} }

// Close releases the view.
func (v View) Close() { v.txn.Discard() }

// Version returns the view's moment.
func (v View) Version() Version { return Version(v.txn.ReadTs()) }

// Get returns a copy of the key's value, or [ErrNotFound].
func (v View) Get(key []byte) ([]byte, error) {
	item, err := v.txn.Get(key)
	if errors.Is(err, badger.ErrKeyNotFound) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, fmt.Errorf("read: %w", err)
	}
	return unseal(item)
}

// Scan yields copies of the pairs in key order. It ends after an error.
func (v View) Scan(r Range) iter.Seq2[Pair, error] {
	return func(yield func(Pair, error) bool) {
		it := v.txn.NewIterator(badger.IteratorOptions{Prefix: []byte(r.Prefix), Reverse: r.Reverse, SinceTs: uint64(r.Since)})
		defer it.Close()
		for it.Seek(r.From); it.Valid(); it.Next() {
			pair := Pair{Key: it.Item().KeyCopy(nil)}
			if r.Prefix == "" && pair.Key[0] == markerPrefix[0] {
				continue
			}
			var err error
			if !r.KeysOnly {
				pair.Value, err = unseal(it.Item())
			}
			if !yield(pair, err) || err != nil {
				return
			}
		}
	}
}

func unseal(item *badger.Item) ([]byte, error) {
	sealed, err := item.ValueCopy(nil)
	if err != nil {
		return nil, Damaged(fmt.Sprintf("record %q: %v", item.Key(), err))
	}
	end := len(sealed) - 4
	if end < 0 || binary.BigEndian.Uint32(sealed[end:]) != checksum(item.Key(), sealed[:end]) {
		return nil, Damaged(fmt.Sprintf("record %q fails its checksum", item.Key()))
	}
	return sealed[:end], nil
}

// GetJSON decodes the key's value. An absent key gives the zero value.
func GetJSON[T any](db *DB, key []byte) (T, error) {
	var value T
	data, err := db.Get(key)
	if errors.Is(err, ErrNotFound) {
		return value, nil
	}
	if err != nil {
		return value, err
	}
	return value, json.Unmarshal(data, &value)
}

// PutJSON stores value under key, atomically with any other pairs.
func PutJSON[T any](db *DB, key []byte, value T, with ...Pair) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return db.Write(append(with, Pair{key, data})...)
}
