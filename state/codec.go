package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/meterd/meterd/internal/storage/wire"
)

// Codec turns values into bytes and back.
type Codec[T any] struct {
	// Type names what is encoded. A restore refuses state that was stored as another type.
	Type string
	// Version is that of the encoding that Append writes, from 1. A restore refuses a newer one.
	Version int
	// Append adds the encoding of v to dst.
	Append func(dst []byte, v T) ([]byte, error)
	// Decode reads what Append wrote at this or any older version. It must not keep src.
	Decode func(version int, src []byte) (T, error)
	// DecodeOver, if set, is a Decode that may use the memory of an old value, which may be zero. It spares the collector
	// where keys are held encoded. Set it only if the function lets go of each value, and of a list's slice, that stays in state.
	DecodeOver func(old T, version int, src []byte) (T, error)
}

func (c *Codec[T]) decodeOver(old T, version int, src []byte) (T, error) {
	if c.DecodeOver == nil {
		return c.Decode(version, src)
	}
	return c.DecodeOver(old, version, src)
}

func (c Codec[T]) check() error {
	if c.Type == "" || c.Version < 1 || c.Append == nil || c.Decode == nil {
		return errors.New("its codec needs a Type, a Version from 1, Append and Decode")
	}
	return nil
}

// appendFramed adds v with its length before it.
func (c *Codec[T]) appendFramed(dst []byte, v T) ([]byte, error) {
	dst, start := wire.Begin(dst)
	dst, err := c.Append(dst, v)
	if err != nil {
		return nil, err
	}
	return wire.End(dst, start), nil
}

// String is the codec of strings.
func String() Codec[string] {
	return Codec[string]{
		Type: "string", Version: 1,
		Append: func(dst []byte, v string) ([]byte, error) { return append(dst, v...), nil },
		Decode: func(_ int, src []byte) (string, error) { return string(src), nil },
	}
}

// Int64 is the codec of whole numbers.
func Int64() Codec[int64] {
	return Codec[int64]{
		Type: "int64", Version: 1,
		Append: func(dst []byte, v int64) ([]byte, error) { return wire.Ints(dst, v), nil },
		Decode: func(_ int, src []byte) (int64, error) {
			r := wire.Read(src)
			v := r.Int()
			return v, r.Close()
		},
	}
}

// Time is the codec of instants. They come back in UTC.
func Time() Codec[time.Time] {
	return Codec[time.Time]{
		Type: "time", Version: 1,
		Append: func(dst []byte, v time.Time) ([]byte, error) {
			return wire.Ints(dst, v.Unix(), int64(v.Nanosecond())), nil
		},
		Decode: func(_ int, src []byte) (time.Time, error) {
			r := wire.Read(src)
			v := time.Unix(r.Int(), r.Int()).UTC()
			return v, r.Close()
		},
	}
}

// JSON encodes T with encoding/json under the given type name. Its version is one more than the
// number of upgrades: the first upgrade turns a value decoded from version 1 into version 2, and so on.
func JSON[T any](name string, upgrades ...func(*T)) Codec[T] {
	return Codec[T]{
		Type: "json:" + name, Version: 1 + len(upgrades),
		Append: func(dst []byte, v T) ([]byte, error) {
			data, err := json.Marshal(v)
			return append(dst, data...), err
		},
		Decode: func(version int, src []byte) (v T, err error) {
			if version < 1 || version > 1+len(upgrades) {
				return v, fmt.Errorf("no reader for version %d of %s", version, name)
			}
			if err := json.Unmarshal(src, &v); err != nil {
				return v, err
			}
			for _, upgrade := range upgrades[version-1:] {
				upgrade(&v)
			}
			return v, nil
		},
	}
}
