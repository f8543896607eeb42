package page

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/wire"
)

// maxPiece is the number of sums past which a piece is cut in two.
const maxPiece = 64

// hourSums are the running sums of a gateway's last hour. They are kept whether or not anyone looks, so they are packed.
// Only one piece is unpacked at a time, which is cheap because the ledger gives entries in the order of their devices.
type hourSums struct {
	pieces []hourPiece
	// open holds the sums of pieces[at], and is empty while all are packed.
	open []hourSum
	at   int
	// found is the index in open of the last key found.
	found int
	// lean is set once the first hour is counted. Until then a piece is not packed, since each of the hour's windows would open it again.
	lean bool
}

// hourPiece holds sums in order, from the key first on. The first piece also takes any lower key.
type hourPiece struct {
	first  hourKey
	packed []byte
	// loose holds the sums in place of packed, until the hour's sums are lean.
	loose []hourSum
}

// hourKey names a device's usage in one currency or, if symptom is set, its entries with that symptom.
type hourKey struct {
	device, currency string
	symptom          symptom
}

func (k hourKey) compare(other hourKey) int {
	if order := strings.Compare(k.device, other.device); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(k.symptom, other.symptom), strings.Compare(k.currency, other.currency))
}

type hourSum struct {
	hourKey
	entries       int64
	bytes, amount wideSum
	// last is the start of the newest window with the symptom. offset is how far ahead the device's clock was then.
	last, offset int64
}

// Reset is part of [ledger.RunningSums].
func (h *hourSums) Reset() { *h = hourSums{} }

// Count is part of [ledger.RunningSums].
func (h *hourSums) Count(e *billing.Entry, sign int64) {
	used := h.find(hourKey{device: e.Device, currency: e.Tariff.Currency})
	used.entries += sign
	used.bytes.addUnsigned(e.Bytes(), sign)
	used.bytes.addUnsigned(e.Withdrawn(), -sign)
	used.amount.add(int64(e.Amount), sign)
	for s, offset := range symptomsOf(e) {
		shown := h.find(hourKey{device: e.Device, symptom: s})
		// The oldest windows leave first, so the newest is never taken out before the rest.
		if sign > 0 && (shown.entries == 0 || e.Window.Start >= shown.last) {
			shown.last, shown.offset = e.Window.Start, int64(offset)
		}
		shown.entries += sign
	}
}

// find returns the key's sum, which is valid until the next call.
func (h *hourSums) find(key hourKey) *hourSum {
	if next := h.found + 1; next < len(h.open) && h.open[next].hourKey == key {
		h.found = next
		return &h.open[next]
	}
	if !h.isOpen(key) {
		h.pack()
		h.unpack(key)
	}
	i, found := slices.BinarySearchFunc(h.open, key, func(s hourSum, key hourKey) int { return s.compare(key) })
	if !found {
		h.open = slices.Insert(h.open, i, hourSum{hourKey: key})
	}
	h.found = i
	return &h.open[i]
}

// isOpen reports whether the key belongs to the open piece, and that has room.
func (h *hourSums) isOpen(key hourKey) bool {
	return len(h.open) > 0 && len(h.open) <= maxPiece &&
		(h.at == 0 || h.pieces[h.at].first.compare(key) <= 0) &&
		(h.at == len(h.pieces)-1 || key.compare(h.pieces[h.at+1].first) < 0)
}

// unpack opens the piece that a key belongs to.
func (h *hourSums) unpack(key hourKey) {
	if len(h.pieces) == 0 {
		h.pieces = []hourPiece{{}}
	}
	h.at, _ = slices.BinarySearchFunc(h.pieces[1:], key, func(p hourPiece, key hourKey) int { return cmp.Or(p.first.compare(key), -1) })
	h.open = h.pieces[h.at].appendSums(h.open)
}

// pack closes the open piece, and drops the sums that no longer count any entry.
func (h *hourSums) pack() {
	if len(h.open) == 0 {
		return
	}
	kept := slices.DeleteFunc(h.open, func(s hourSum) bool { return s.entries == 0 })
	size := maxPiece
	if len(kept) > size {
		size = maxPiece/2 + 1
	}
	var pieces []hourPiece
	room := h.pieces[h.at]
	for sums := range slices.Chunk(kept, size) {
		if h.lean {
			pieces = append(pieces, packPiece(room.packed[:0], sums))
		} else {
			pieces = append(pieces, hourPiece{first: sums[0].hourKey, loose: append(room.loose[:0], sums...)})
		}
		room = hourPiece{}
	}
	h.pieces, h.open = slices.Replace(h.pieces, h.at, h.at+1, pieces...), h.open[:0]
}

// makeLean packs every piece, now and from now on.
func (h *hourSums) makeLean() {
	h.pack()
	for i, p := range h.pieces {
		if p.loose != nil {
			h.pieces[i] = packPiece(nil, p.loose)
		}
	}
	h.lean = true
}

// all yields the sums in the order of their devices.
func (h *hourSums) all() iter.Seq[hourSum] {
	return func(yield func(hourSum) bool) {
		h.pack()
		var sums []hourSum
		for _, p := range h.pieces {
			sums = p.appendSums(sums[:0])
			for _, s := range sums {
				if !yield(s) {
					return
				}
			}
		}
	}
}

func packPiece(dst []byte, sums []hourSum) hourPiece {
	previous := sums[0].hourKey
	for _, s := range sums {
		dst = wire.Suffix(wire.Suffix(dst, previous.device, s.device), previous.currency, s.currency)
		dst = wire.Ints(dst, int64(s.symptom), s.entries, s.bytes.high, s.bytes.low, s.amount.high, s.amount.low, s.last, s.offset)
		previous = s.hourKey
	}
	return hourPiece{first: sums[0].hourKey, packed: dst}
}

func (p hourPiece) appendSums(sums []hourSum) []hourSum {
	s := hourSum{hourKey: p.first}
	for r := wire.Read(p.packed); r.More(); {
		s.hourKey = hourKey{r.Suffix(s.device), r.Suffix(s.currency), symptom(r.Int())}
		r.Ints(&s.entries, &s.bytes.high, &s.bytes.low, &s.amount.high, &s.amount.low, &s.last, &s.offset)
		sums = append(sums, s)
	}
	return append(sums, p.loose...)
}

// wideSum adds up the upper and lower 32 bits of its terms apart. So it cannot overflow, and a term can be taken out exactly.
type wideSum struct{ high, low int64 }

func (w *wideSum) add(n, sign int64) {
	w.high, w.low = w.high+sign*(n>>32), w.low+sign*(n&math.MaxUint32)
}

func (w *wideSum) addUnsigned(n uint64, sign int64) {
	w.high, w.low = w.high+sign*int64(n>>32), w.low+sign*int64(n&math.MaxUint32)
}

// clamped stops where [books.NetBytes] does.
func (w wideSum) clamped() int64 {
	switch high := w.high + w.low>>32; {
	case high > math.MaxInt32:
		return math.MaxInt64
	case high < math.MinInt32:
		return -math.MaxInt64
	}
	return max(w.high<<32+w.low, -math.MaxInt64)
}

// money reads a sum of [billing.Money].
func (w wideSum) money() decimal.Decimal {
	if w == (wideSum{}) {
		return decimal.Zero
	}
	return billing.Money(w.high).Decimal().Mul(decimal.NewFromInt(1 << 32)).Add(billing.Money(w.low).Decimal())
}
