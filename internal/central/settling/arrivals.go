package settling

import (
	"slices"
	"sync"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/entrypack"
)

// maxArrivals is the bytes of about a million entries.
const maxArrivals = 16 << 20

// Arrival is some new entries of one log, in the pack that they came in.
type Arrival struct {
	log string
	// The entries follow after, up to last. The pack may start with earlier ones.
	after, last uint64
	pack        []byte
}

// NewArrival takes the new entries, which end the pack.
func NewArrival(fresh []billing.Entry, pack []byte) Arrival {
	first := fresh[0].ID
	// The copy frees the rest of the message.
	return Arrival{books.Log(first.Gateway, first.Epoch), first.Seq - 1, fresh[len(fresh)-1].ID.Seq, slices.Clone(pack)}
}

func eachEntry(arrivals []Arrival, visit func(*billing.Entry) error) error {
	for _, arrival := range arrivals {
		entries, err := entrypack.Decode(arrival.pack)
		for i := len(entries) - int(arrival.last-arrival.after); err == nil && i < len(entries); i++ {
			err = visit(&entries[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Arrived spares the next pass reading entries back from the store. Call it once they are stored for good,
// and before they show in the frontier. Entries that it is not told of are settled all the same.
func (a *Settler) Arrived(all []Arrival) {
	for _, arrival := range all {
		a.arrivals.add(arrival)
	}
}

// arrivals wait for a pass. They are all dropped if settling falls too far behind.
type arrivals struct {
	mu    sync.Mutex
	byLog map[string][]Arrival
	size  int
}

func (q *arrivals) add(arrival Arrival) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.byLog == nil || q.size > maxArrivals {
		q.byLog, q.size = map[string][]Arrival{}, 0
	}
	q.byLog[arrival.log] = append(q.byLog[arrival.log], arrival)
	q.size += len(arrival.pack)
}

// take removes a log's arrivals up to last. It returns those past after that lead up to last without a hole, and the number that they follow.
func (q *arrivals) take(log string, after, last uint64) (taken []Arrival, follow uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue, end := q.byLog[log], 0
	for ; end < len(queue) && queue[end].last <= last; end++ {
		q.size -= len(queue[end].pack)
	}
	if end > 0 {
		q.byLog[log] = slices.Clone(queue[end:])
	}
	start, follow := end, last
	for ; start > 0 && queue[start-1].last == follow && queue[start-1].after >= after; start-- {
		follow = queue[start-1].after
	}
	return queue[start:end], follow
}
