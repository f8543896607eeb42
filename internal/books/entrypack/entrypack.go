// Package entrypack is the one codec for entries that are stored or sent: in the ledger, in messages, at central and in backups.
// Like fields sit together in columns and hold the difference from the entry before, which compresses well.
package entrypack

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// MaxEntries is the most that one pack holds.
const MaxEntries = 1 << 16

// A pack starts with its version. Version 1 has no such byte, and starts as every zstd frame does.
const zstdMagic = 0x28

// usualColumnBytes is the room first made for an entry in each column.
const usualColumnBytes = 8

// tariffs spares parsing the same few tariffs in every pack. New fails only on a size below 1.
var tariffs, _ = lru.New[string, *billing.Tariff](256)

// Encode packs up to MaxEntries entries, in the oldest version that holds them all.
// So a new field changes no pack that does not use it, and older builds go on reading those.
func Encode(entries []billing.Entry) []byte { return EncodeWith(entries, TariffJSON) }

// EncodeWith is Encode for a store that keeps tariffs apart. The pack holds what name gives for each tariff.
func EncodeWith(entries []billing.Entry, name func(*billing.Tariff) []byte) []byte {
	c := coder{indexes: map[*billing.Tariff]uint64{}}
	for i := range c.out {
		c.out[i] = make([]byte, 0, usualColumnBytes*len(entries))
	}
	previous := &billing.Entry{}
	for i := range entries {
		c.code(&entries[i], previous)
		previous = &entries[i]
	}
	data := make([]byte, 0, usualColumnBytes*columnCount*len(entries))
	data = wire.Len(wire.Len(data, len(entries)), len(c.tariffs))
	for _, tariff := range c.tariffs {
		data = wire.Text(data, name(tariff))
	}
	isUsed := func(column []byte) bool { return len(bytes.TrimLeft(column, "\x00")) > 0 }
	version := 1
	for slices.ContainsFunc(c.out[lastColumn[version-1]+1:], isUsed) {
		version++
	}
	for _, column := range c.out[:lastColumn[version-1]+1] {
		data = wire.Text(data, column)
	}
	if version == 1 {
		return wire.Compress(data)
	}
	return append([]byte{byte(version)}, wire.Compress(data)...)
}

func cutVersion(pack []byte) (version int, frame []byte) {
	if len(pack) == 0 || pack[0] >= zstdMagic || pack[0] < 2 {
		return 1, pack
	}
	return int(pack[0]), pack[1:]
}

// Withdraws reports whether some entry of a gateway's pack withdraws bytes.
func Withdraws(pack []byte) bool {
	version, _ := cutVersion(pack)
	return version > 1
}

// Size is about what the entries take in memory, and more than their pack takes before compression.
func Size(entries []billing.Entry) (size int) {
	const numbers = 200
	counted := map[*billing.Tariff]bool{}
	for i := range entries {
		e := &entries[i]
		size += numbers + len(e.ID.Gateway) + len(e.Device) + len(e.Reason) + len(e.Corrects)
		if !counted[e.Tariff] {
			size += len(TariffJSON(e.Tariff))
			counted[e.Tariff] = true
		}
	}
	return size
}

// Fitting returns as many of the entries, from the first, as make a pack that [Decode] will expand.
func Fitting(entries []billing.Entry) []billing.Entry {
	const maxSize = 16 << 20
	for len(entries) > 1 && Size(entries) > maxSize {
		entries = entries[:len(entries)/2]
	}
	return entries
}

// Decode undoes [Encode].
func Decode(pack []byte) ([]billing.Entry, error) { return DecodeUpTo(pack, MaxEntries) }

// DecodeUpTo refuses a pack of more entries than limit, before it makes room for them.
func DecodeUpTo(pack []byte, limit int) ([]billing.Entry, error) {
	return DecodeWith(pack, limit, ParseTariff)
}

// DecodeOver is [Decode] in the memory of some old entries, if that has room.
func DecodeOver(old []billing.Entry, pack []byte) ([]billing.Entry, error) {
	return decode(old, pack, MaxEntries, ParseTariff)
}

// DecodeWith undoes [EncodeWith], for up to limit entries.
func DecodeWith(pack []byte, limit int, find func(name string) (*billing.Tariff, error)) ([]billing.Entry, error) {
	return decode([]billing.Entry{}, pack, limit, find)
}

func decode(old []billing.Entry, pack []byte, limit int, find func(name string) (*billing.Tariff, error)) ([]billing.Entry, error) {
	version, frame := cutVersion(pack)
	if version > len(lastColumn) {
		return nil, fmt.Errorf("a pack was %w: version %d, and this build reads up to %d", kv.ErrNewer, version, len(lastColumn))
	}
	data, err := wire.Expand(frame)
	if err != nil {
		return nil, err
	}
	r := wire.Read(data)
	count := r.Len()
	if ahead := r; count > limit || ahead.Len() > count {
		return nil, fmt.Errorf("%w: it claims over %d entries, or more tariffs than entries", wire.ErrMalformed, limit)
	}
	encodedTariffs := wire.List(&r, r.Bytes)
	c := coder{reading: true, tariffs: make([]*billing.Tariff, len(encodedTariffs))}
	// The columns that this version lacks stay empty, and an empty reader gives zeros.
	columns := c.in[:lastColumn[version-1]+1]
	for i := range columns {
		columns[i] = wire.Read(r.Bytes())
	}
	if err := r.Close(); err != nil {
		return nil, wire.ErrMalformed
	}
	for i, encoded := range encodedTariffs {
		if c.tariffs[i], err = find(string(encoded)); err != nil {
			return nil, err
		}
	}
	entries := slices.Grow(old[:0], count)[:count]
	previous := &billing.Entry{}
	for i := range entries {
		c.code(&entries[i], previous)
		previous = &entries[i]
	}
	for i := range columns {
		if err := columns[i].Close(); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// TariffJSON is the stored form of a tariff.
func TariffJSON(t *billing.Tariff) []byte {
	data, _ := json.Marshal(t) // A valid tariff holds nothing that JSON refuses.
	return data
}

// ParseTariff undoes [TariffJSON]. Equal texts mostly give the same pointer.
func ParseTariff(encoded string) (*billing.Tariff, error) {
	if tariff, ok := tariffs.Get(encoded); ok {
		return tariff, nil
	}
	if hasEndlessNumber(encoded) {
		return nil, fmt.Errorf("%w: tariff: a number has over %d digits", wire.ErrMalformed, maxDigits)
	}
	tariff := &billing.Tariff{}
	if err := json.Unmarshal([]byte(encoded), tariff); err != nil {
		return nil, fmt.Errorf("%w: tariff: %w", wire.ErrMalformed, err)
	}
	tariffs.Add(encoded, tariff)
	return tariff, nil
}

// maxDigits bounds a price, since the time to parse a number grows with the square of its length.
const maxDigits = 10_000

func hasEndlessNumber(text string) bool {
	digits := 0
	for i := 0; i < len(text) && digits <= maxDigits; i++ {
		if '0' <= text[i] && text[i] <= '9' {
			digits++
		} else {
			digits = 0
		}
	}
	return digits > maxDigits
}
