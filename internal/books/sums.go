package books

import (
	"math"
	"sort"

	"github.com/shopspring/decimal"
)

// Sum is a device's entries in one currency over one stretch of window starts.
// It exists only if there is an entry, even one of no bytes.
type Sum struct {
	// From is the stretch's start, in Unix milliseconds.
	From     int64  `json:"from"`
	Currency string `json:"currency"`
	// Bytes and Withdrawn are up plus down. Each stops at the most that it holds.
	Bytes     uint64          `json:"bytes"`
	Withdrawn uint64          `json:"withdrawn,omitempty"`
	Amount    decimal.Decimal `json:"amount"`
}

// Span is a device's windows that start in [From, To), in Unix milliseconds.
type Span struct {
	Device   string
	From, To int64
}

// Spans do not overlap, and are by device and time. The nil list stands for every window.
type Spans []Span

// Touches reports whether any start from first to last lies in a span of the device.
func (l Spans) Touches(device string, first, last int64) bool {
	span, found := l.next(device, first)
	return l == nil || found && span.From <= last
}

// Covers reports whether every start from first to last lies in one span of the device.
func (l Spans) Covers(device string, first, last int64) bool {
	span, found := l.next(device, first)
	return l == nil || found && span.From <= first && last < span.To
}

// next returns the device's first span that ends after an instant.
func (l Spans) next(device string, after int64) (_ Span, found bool) {
	i := sort.Search(len(l), func(i int) bool { return l[i].Device > device || l[i].Device == device && l[i].To > after })
	if i == len(l) {
		return Span{}, false
	}
	return l[i], l[i].Device == device
}

// AddBytes adds counts of bytes, and stops at the largest.
func AddBytes(a, b uint64) uint64 { return a + min(b, math.MaxUint64-a) }

// NetBytes returns billed less withdrawn bytes, and stops at the most that the result holds.
func NetBytes(billed, withdrawn uint64) int64 {
	if billed < withdrawn {
		return -NetBytes(withdrawn, billed)
	}
	return int64(min(billed-withdrawn, math.MaxInt64))
}

// AddNetBytes adds results of [NetBytes], and stops where those do.
func AddNetBytes(a, b int64) int64 {
	positive := func(n int64) uint64 { return uint64(max(n, 0)) }
	return NetBytes(positive(a)+positive(b), positive(-a)+positive(-b))
}

// NoCuts keeps none of a device's sums apart.
func NoCuts(string) []int64 { return nil }

// StretchStart returns the From of the [Sum] that a window's start belongs to: the last cut up to it, or else from.
func StretchStart(from int64, cuts []int64, start int64) int64 {
	if passed := sort.Search(len(cuts), func(i int) bool { return cuts[i] > start }); passed > 0 {
		return cuts[passed-1]
	}
	return from
}
