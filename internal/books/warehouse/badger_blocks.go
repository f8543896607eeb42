package warehouse

import (
	"iter"
	"math/bits"
	"slices"
	"sort"
	"strings"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/entrypack"
	"github.com/meterd/meterd/internal/storage/wire"
)

// blockSize is how many entries or sums are compressed, and so read, together. Tests lower it.
var blockSize = 256

// devices selects some devices of a node. The zero value selects all.
type devices struct {
	// only, unless it is nil, lists the devices in order.
	only []string
	// from leaves out the devices before it.
	from string
}

// between reports whether any selected device may lie from first to last.
func (d devices) between(first, last string) bool {
	if last < d.from || d.only == nil {
		return last >= d.from
	}
	i := sort.SearchStrings(d.only, first)
	return i < len(d.only) && d.only[i] <= last
}

func (d devices) has(device string) bool { return d.between(device, device) }

// advance is has for devices that come in order. It forgets those that are passed.
func (d *devices) advance(device []byte) bool {
	for len(d.only) > 0 && d.only[0] < string(device) {
		d.only = d.only[1:]
	}
	return string(device) >= d.from && (d.only == nil || len(d.only) > 0 && d.only[0] == string(device))
}

// blocksOf yields, in order, the blocks of a node's part that may hold the devices. It ends after an error.
func blocksOf[T any](s snapshot, n *node, p part, d devices, decode func([]byte) ([]T, error)) iter.Seq2[[]T, error] {
	return func(yield func([]T, error) bool) {
		var index []string
		if n.blocks[p] > 1 && (d.only != nil || d.from > n.firstDevice) {
			var err error
			if index, err = read(s, n.blockKey(p, indexBlock), decodeIndex); err != nil {
				yield(nil, err)
				return
			}
		}
		for number := range n.blocks[p] {
			if index != nil && !d.between(index[number], index[number+1]) {
				continue
			}
			block, err := read(s, n.blockKey(p, number), decode)
			if !yield(block, err) || err != nil {
				return
			}
		}
	}
}

// encodeIndex takes a node's first device, and then the last device of each block.
func encodeIndex(index []string) []byte {
	data := wire.Len(nil, len(index))
	for _, device := range index {
		data = wire.Text(data, device)
	}
	return data
}

func decodeIndex(data []byte) ([]string, error) {
	// The devices share one copy of the record, which spares an allocation for each.
	r, text := wire.Read(data), string(data)
	index := wire.List(&r, func() string {
		length := len(r.Bytes())
		end := len(text) - len(r.Rest())
		return text[end-length : end]
	})
	return index, r.Close()
}

func (s snapshot) entryBlocks(run *node, d devices) iter.Seq2[[]billing.Entry, error] {
	return blocksOf(s, run, entriesPart, d, func(pack []byte) ([]billing.Entry, error) {
		return entrypack.DecodeWith(pack, entrypack.MaxEntries, s.tariff)
	})
}

// sumBlocks yields only the devices' sums. Each block takes the memory of the one before.
func (s snapshot) sumBlocks(n *node, d devices) iter.Seq2[[]sum, error] {
	var sums []sum
	return blocksOf(s, n, sumsPart, d, func(block []byte) (_ []sum, err error) {
		sums, err = decodeSums(sums[:0], block, &d)
		return sums, err
	})
}

// entries reads whole runs.
func (s snapshot) entries(runs ...*node) (entries []*billing.Entry, _ error) {
	for _, run := range runs {
		entries = slices.Grow(entries, int(run.entries))
		for block, err := range s.entryBlocks(run, devices{}) {
			if err != nil {
				return nil, err
			}
			for i := range block {
				entries = append(entries, &block[i])
			}
		}
	}
	return entries, nil
}

// sum totals some entries of one device and currency.
type sum struct {
	device, currency string
	// firstStart and lastStart bound the entries' windows.
	firstStart, lastStart int64
	counts                [countKinds]uint64
	amount                billing.Money
	// inexact says that the sum did not fit, so a reader must go to the level below.
	inexact bool
}

// The places in a sum's counts, in their stored order.
const (
	entryCount = iota
	upCount
	downCount
	billableCount
	withdrawnUpCount
	withdrawnDownCount
	countKinds
)

func sumOf(e *billing.Entry) sum {
	return sum{
		device: e.Device, currency: e.Tariff.Currency, firstStart: e.Window.Start, lastStart: e.Window.Start, amount: e.Amount,
		counts: [...]uint64{1, e.Up, e.Down, e.Billable, e.WithdrawnUp, e.WithdrawnDown},
	}
}

func (s *sum) add(other *sum) {
	s.firstStart = min(s.firstStart, other.firstStart)
	s.lastStart = max(s.lastStart, other.lastStart)
	var carries uint64
	for i := range s.counts {
		total, carry := bits.Add64(s.counts[i], other.counts[i], 0)
		s.counts[i] = total
		carries |= carry
	}
	s.inexact = s.inexact || other.inexact || carries != 0 || overflows(s.amount, other.amount)
	s.amount += other.amount
}

func overflows(a, b billing.Money) bool { return (a+b < a) != (b < 0) }

func encodeSums(sums []sum) []byte {
	data, previous := wire.Len(nil, len(sums)), &sum{}
	for i := range sums {
		s := &sums[i]
		data = wire.Suffix(wire.Suffix(data, previous.device, s.device), previous.currency, s.currency)
		data = wire.Ints(data, s.firstStart-previous.firstStart, s.lastStart-previous.lastStart, int64(s.amount))
		data = wire.Bits(wire.Uints(data, s.counts[:]...), s.inexact)
		previous = s
	}
	return wire.Compress(data)
}

// decodeSums appends the wanted devices' sums. Most of the time of a month's invoices is spent here; see BenchmarkTenMillion.
func decodeSums(sums []sum, block []byte, wanted *devices) ([]sum, error) {
	data, err := wire.Expand(block)
	if err != nil {
		return nil, err
	}
	var (
		r      = wire.Read(data)
		s      sum
		device []byte
		// ids holds the devices end to end, which spares an allocation for each.
		ids strings.Builder
	)
	for range r.Len() {
		device, s.currency = r.SuffixOver(device), r.Suffix(s.currency)
		s.firstStart, s.lastStart = s.firstStart+r.Int(), s.lastStart+r.Int()
		if !wanted.advance(device) {
			r.Skip(1 + countKinds + 1)
			continue
		}
		s.amount = billing.Money(r.Int())
		for kind := range s.counts {
			s.counts[kind] = r.Uint()
		}
		r.Bits(&s.inexact)
		ids.Write(device)
		s.device = ids.String()[ids.Len()-len(device):]
		sums = append(sums, s)
	}
	return sums, r.Close()
}

// leadingDevice returns the sums of the first device in a list that is not empty.
func leadingDevice(sums []sum) []sum {
	end := 1
	for end < len(sums) && sums[end].device == sums[0].device {
		end++
	}
	return sums[:end]
}
