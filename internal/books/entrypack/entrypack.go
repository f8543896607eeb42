// Package entrypack stores entries in a few bytes each, for the ledger and the uplink.
// Like fields sit together and hold the difference from the entry before, which compresses well.
package entrypack

import (
	"encoding/json"
	"fmt"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/wire"
)

// MaxEntries is the most that one pack holds.
const MaxEntries = 1 << 16

// The columns, in their stored order.
const (
	idColumn = iota
	deviceColumn
	windowColumn
	shapeColumn
	bytesColumn
	priceColumn
	stampsColumn
	columnCount
)

// tariffs spares parsing the same few in every pack. New fails only on a size below 1.
var tariffs, _ = lru.New[string, *billing.Tariff](256)

// Encode packs up to MaxEntries entries.
func Encode(entries []billing.Entry) []byte {
	var columns [columnCount][]byte
	var dictionary [][]byte
	indexes := map[*billing.Tariff]uint64{}
	previous := &billing.Entry{}
	for i := range entries {
		e := &entries[i]
		index, known := indexes[e.Tariff]
		if !known {
			data, _ := json.Marshal(e.Tariff) // A valid tariff holds nothing that JSON refuses.
			index, indexes[e.Tariff], dictionary = uint64(len(dictionary)), uint64(len(dictionary)), append(dictionary, data)
		}
		columns[idColumn] = wire.Ints(appendSuffix(columns[idColumn], previous.ID.Gateway, e.ID.Gateway),
			int64(e.ID.Epoch-previous.ID.Epoch), int64(e.ID.Seq-previous.ID.Seq))
		columns[deviceColumn] = appendSuffix(columns[deviceColumn], previous.Device, e.Device)
		columns[windowColumn] = wire.Ints(columns[windowColumn],
			e.Window.Start-previous.Window.Start, e.Window.Length-previous.Window.Length, e.Window.Lap-previous.Window.Lap)
		columns[shapeColumn] = wire.Text(wire.Uints(columns[shapeColumn], uint64(e.Kind), e.Heartbeats, uint64(e.Flags), index), e.Reason)
		columns[bytesColumn] = wire.Uints(columns[bytesColumn], e.Up, e.Down)
		columns[priceColumn] = wire.Ints(wire.Uints(columns[priceColumn], e.Billable), int64(e.Amount))
		columns[stampsColumn] = wire.Ints(columns[stampsColumn], e.Stamps.First-e.Window.Start, e.Stamps.Last-e.Stamps.First, int64(e.Stamps.Boot))
		previous = e
	}
	data := wire.Len(wire.Len(nil, len(entries)), len(dictionary))
	for _, part := range append(dictionary, columns[:]...) {
		data = wire.Text(data, part)
	}
	return wire.Compress(data)
}

// Size is about what the entries take in memory, and more than their pack takes before compression.
func Size(entries []billing.Entry) (size int) {
	const numbers = 200
	counted := map[*billing.Tariff]bool{}
	for i := range entries {
		e := &entries[i]
		size += numbers + len(e.ID.Gateway) + len(e.Device) + len(e.Reason)
		if !counted[e.Tariff] {
			data, _ := json.Marshal(e.Tariff) // A valid tariff holds nothing that JSON refuses.
			size += len(data)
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

// appendSuffix writes how much text shares with previous, and the rest of it.
func appendSuffix(dst []byte, previous, text string) []byte {
	shared := 0
	for shared < min(len(previous), len(text)) && previous[shared] == text[shared] {
		shared++
	}
	return wire.Text(wire.Len(dst, shared), text[shared:])
}

func readSuffix(r *wire.Reader, previous string) string {
	const maxLength = 4 << 10
	shared, rest := r.Uint(), r.Bytes()
	if shared > uint64(len(previous)) || shared+uint64(len(rest)) > maxLength {
		r.Fail()
		return ""
	}
	return previous[:shared] + string(rest)
}

// Decode undoes [Encode].
func Decode(pack []byte) ([]billing.Entry, error) { return DecodeUpTo(pack, MaxEntries) }

// DecodeUpTo refuses a pack of more entries than limit, before it makes room for them.
func DecodeUpTo(pack []byte, limit int) ([]billing.Entry, error) {
	data, err := wire.Expand(pack)
	if err != nil {
		return nil, err
	}
	r := wire.Read(data)
	count := r.Len()
	if ahead := r; count > limit || ahead.Len() > count {
		return nil, fmt.Errorf("%w: it claims over %d entries, or more tariffs than entries", wire.ErrMalformed, limit)
	}
	encodedTariffs := wire.List(&r, r.Bytes)
	var columns [columnCount]wire.Reader
	for i := range columns {
		columns[i] = wire.Read(r.Bytes())
	}
	if err := r.Close(); err != nil {
		return nil, wire.ErrMalformed
	}
	dictionary := make([]*billing.Tariff, len(encodedTariffs))
	for i, encoded := range encodedTariffs {
		if dictionary[i], err = ParseTariff(string(encoded)); err != nil {
			return nil, err
		}
	}
	entries := make([]billing.Entry, count)
	previous := &billing.Entry{}
	for i := range entries {
		decodeEntry(&entries[i], previous, &columns, dictionary)
		previous = &entries[i]
	}
	for i := range columns {
		if err := columns[i].Close(); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

func decodeEntry(e, previous *billing.Entry, columns *[columnCount]wire.Reader, dictionary []*billing.Tariff) {
	r := &columns[idColumn]
	e.ID = billing.EntryID{Gateway: readSuffix(r, previous.ID.Gateway), Epoch: previous.ID.Epoch + uint64(r.Int()), Seq: previous.ID.Seq + uint64(r.Int())}
	e.Device = readSuffix(&columns[deviceColumn], previous.Device)
	r = &columns[windowColumn]
	e.Window = billing.Window{Start: previous.Window.Start + r.Int(), Length: previous.Window.Length + r.Int(), Lap: previous.Window.Lap + r.Int()}
	r = &columns[shapeColumn]
	e.Kind, e.Heartbeats, e.Flags = billing.Kind(r.Uint()), r.Uint(), billing.Flags(r.Uint())
	if index := r.Uint(); index < uint64(len(dictionary)) {
		e.Tariff, e.Reason = dictionary[index], r.Text()
	} else {
		r.Fail()
	}
	e.Up, e.Down = columns[bytesColumn].Uint(), columns[bytesColumn].Uint()
	e.Billable, e.Amount = columns[priceColumn].Uint(), billing.Money(columns[priceColumn].Int())
	r = &columns[stampsColumn]
	e.Stamps.First = e.Window.Start + r.Int()
	e.Stamps.Last, e.Stamps.Boot = e.Stamps.First+r.Int(), uint32(r.Int())
}

// ParseTariff reads a tariff from its JSON. Equal texts mostly give the same pointer.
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

// maxDigits bounds a price, whose parsing takes time by the square of its length.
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
