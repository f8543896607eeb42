package ledger

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/storage/kv"
)

// Pruned entries live on in sums, which keep apart all that a statement may need apart: devices, currencies,
// the two sides of each closing, and the two sides of each instant at which a month begins in some zone.
// The time between two such instants is a stretch. Its sums are in a few runs, each sorted by device.

// zoneOffsets are those that the world's zones have, in minutes east of UTC and in order.
var zoneOffsets = func() []int {
	offsets := []int{-570, -210, -150, 210, 270, 330, 345, 390, 525, 570, 630, 765, 825}
	for hours := -12; hours <= 14; hours++ {
		offsets = append(offsets, 60*hours)
	}
	slices.Sort(offsets)
	return offsets
}()

// stretchStart returns the last instant, up to one given, at which a month begins in some zone.
func stretchStart(at int64) int64 {
	year, month, _ := time.UnixMilli(at).UTC().Date()
	for month++; ; month-- {
		for _, offset := range zoneOffsets {
			if edge := time.Date(year, month, 1, 0, -offset, 0, 0, time.UTC).UnixMilli(); edge <= at {
				return edge
			}
		}
	}
}

func stretchKey(at int64) []byte { return kv.Key(stretchPrefix, kv.Ordered(stretchStart(at))) }

// stretch lists a stretch's runs, oldest first.
type stretch struct {
	Runs []run `json:"runs"`
	// Merged numbers the runs that went into the newest. They are deleted after the record is written.
	Merged []uint64 `json:"merged,omitempty"`
}

// run describes the sums of some pruned groups. It never changes.
type run struct {
	// Number is the last position that it counts.
	Number uint64 `json:"number"`
	// Missed counts the closings that came before its entries. Sample is the id of one entry,
	// and a closing holds either all of them or none.
	Missed int             `json:"missed"`
	Sample billing.EntryID `json:"sample"`
	starts
	Sums  int   `json:"sums"`
	Bytes int64 `json:"bytes"`
}

// starts is the range of some windows' starts.
type starts struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

func (s starts) join(other starts) starts {
	return starts{min(s.First, other.First), max(s.Last, other.Last)}
}

func (s starts) touch(from, to int64) bool { return s.First < to && s.Last >= from }

// sum is some pruned entries of one device and currency. They all have an amount, or none has.
type sum struct {
	books.Total
	starts
	charged bool
}

// slot keeps the first device of a simulated run apart by the quarter hour. A statement looks for that
// device from a month's start back to an instant that need not be a stretch's edge.
func (s *sum) slot() int64 {
	if books.FirstOfRun(s.Device) != s.Device {
		return 0
	}
	return time.UnixMilli(s.First).Truncate(15 * time.Minute).Unix()
}

// compareSums returns 0 for sums that need not be kept apart.
func compareSums(a, b *sum) int {
	if order := cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Currency, b.Currency)); order != 0 {
		return order
	}
	switch {
	case a.charged == b.charged:
		return cmp.Compare(a.slot(), b.slot())
	case a.charged:
		return 1
	}
	return -1
}

// addToSums writes a group's sums as a new run. It returns the stretch's record, which makes the run count,
// and by how much the sums then grow. Doing this again after a crash writes the same keys.
func (l *Ledger) addToSums(batch *kv.Batch, g *group, closings []books.Closing) (_ kv.Pair, growth int64, _ error) {
	view := l.db.View()
	defer view.Close()
	next := run{Number: g.last(), starts: starts{g.start, g.start}}
	fresh := make([]sum, 0, g.last()-g.first+1)
	for _, b := range g.blocks {
		entries, err := l.entries(view, b)
		if err != nil {
			return kv.Pair{}, 0, err
		}
		for i := range entries {
			fresh = append(fresh, sum{books.TotalOf(&entries[i]), next.starts, entries[i].Amount != 0})
		}
		next.Sample = entries[0].ID
	}
	slices.SortFunc(fresh, func(a, b sum) int { return compareSums(&a, &b) })
	for _, c := range closings {
		if !c.Frontier.Holds(next.Sample) {
			next.Missed++
		}
	}

	key := stretchKey(g.start)
	s, err := kv.GetJSON[stretch](l.db, key)
	if err != nil {
		return kv.Pair{}, 0, err
	}
	// Merging only runs of a like size keeps one late entry from rewriting the whole fleet's sums.
	s.Merged = nil
	all, count := listed(fresh), len(fresh)
	for _, older := range slices.Backward(s.Runs) {
		if older.Missed != next.Missed || older.Sums > 2*count {
			break
		}
		all, count, growth = interleaved(older.read(view, ""), all), count+older.Sums, growth-older.Bytes
		next.starts, s.Merged = next.join(older.starts), append(s.Merged, older.Number)
	}
	if err := next.write(batch, all); err != nil {
		return kv.Pair{}, 0, err
	}
	s.Runs = append(s.Runs[:len(s.Runs)-len(s.Merged)], next)
	record, err := json.Marshal(s)
	return kv.Pair{Key: key, Value: record}, growth + next.Bytes, err
}

// deleteMerged deletes the runs that went into the run of a group that has just been pruned.
func (l *Ledger) deleteMerged(batch *kv.Batch, g *group) error {
	s, err := kv.GetJSON[stretch](l.db, stretchKey(g.start))
	if err != nil {
		return err
	}
	for _, number := range s.Merged {
		batch.DeleteRange(kv.Range{Prefix: runKeys(number)}, nil)
	}
	return nil
}
