// Package books is what a gateway's ledger and central's store have in common for a reader:
// filters, totals and monthly statements.
package books

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"time"

	"github.com/meterd/meterd/billing"
)

// Errors that the API passes on as the caller's.
var (
	ErrInvalid  = errors.New("invalid request")
	ErrRefused  = errors.New("refused")
	ErrNotFound = errors.New("not found")
)

// ErrPruned comes with totals that are right except that they lack entries which are pruned.
var ErrPruned = errors.New("the totals lack pruned entries")

// AllowPruned parts [ErrPruned] from the errors that leave no totals.
func AllowPruned(err error) (lacksPruned bool, _ error) {
	if errors.Is(err, ErrPruned) {
		return true, nil
	}
	return false, err
}

// Books is a ledger to read.
type Books interface {
	// List returns up to limit entries after a page's cursor, which is empty on the last page.
	List(ctx context.Context, f Filter, cursor string, limit int) (Page, error)
	// Since returns up to limit entries that were stored after a cursor, and a cursor to go on from.
	// If more entries wait, grown is nil. Otherwise grown is closed when new ones may have come.
	Since(ctx context.Context, f Filter, cursor string, limit int) (page Page, grown <-chan struct{}, err error)
	// End returns the cursor for Since that follows every entry so far.
	End() string
	// Totals may return [ErrPruned] along with them.
	Totals(ctx context.Context, f Filter, by Grouping) ([]Total, error)
	// Frontier returns the bound of the entries so far.
	Frontier() Frontier
	// Completeness says whether all the windows that end by the time to are here. A zero time means about now.
	Completeness(gateway string, to time.Time) Completeness
}

// Page is some entries, and where to go on.
type Page struct {
	Entries []billing.Entry
	Cursor  string
}

// Completeness says how far an answer can be relied on.
type Completeness struct {
	Until  time.Time
	Behind []string
	// Pruned says that a gateway has pruned entries, and LacksPruned that some totals should count them and do not.
	Pruned, LacksPruned bool
}

// Frontier bounds a set of entries: for each log, named by [Log], the last sequence number in the set.
type Frontier map[string]uint64

// Log names the entries of one gateway in one epoch.
func Log(gateway string, epoch uint64) string { return string(appendLog(nil, gateway, epoch)) }

func appendLog(dst []byte, gateway string, epoch uint64) []byte {
	return strconv.AppendUint(append(append(dst, gateway...), '.'), epoch, 10)
}

// Holds reports whether an entry is within the frontier.
func (f Frontier) Holds(id billing.EntryID) bool {
	var name [96]byte // A statement asks for each entry, so the name stays off the heap.
	return id.Seq <= f[string(appendLog(name[:0], id.Gateway, id.Epoch))]
}

// Join returns the frontier of the entries that either holds.
func (f Frontier) Join(other Frontier) Frontier {
	both := Frontier{}
	maps.Copy(both, f)
	for log, last := range other {
		both[log] = max(both[log], last)
	}
	return both
}

// Filter selects the entries that match every field that is set.
type Filter struct {
	Device, Gateway string
	// From and To bound the start of the window, To exclusive.
	From, To time.Time
	Charged  bool
	// Past leaves out the entries within a frontier, and Within those outside one.
	Past, Within Frontier
	// Customer selects the windows that start while that customer has their device. Central turns it into Spans.
	Customer *string
	// Spans, unless it is nil, holds the only windows to select. Only central's stores take it, to list and to add up.
	Spans Spans
}

// Bounds returns From and To in Unix milliseconds, far apart where they are not set.
func (f Filter) Bounds() (from, to int64) {
	// A window starts on a whole millisecond, so a bound between two rounds up.
	ceil := func(t time.Time, unset int64) int64 {
		if t.IsZero() {
			return unset
		}
		return t.Add(time.Millisecond - 1).UnixMilli()
	}
	return ceil(f.From, -1<<60), ceil(f.To, 1<<60)
}

// Matcher returns the filter as a test.
func (f Filter) Matcher() func(*billing.Entry) bool {
	from, to := f.Bounds()
	return func(e *billing.Entry) bool {
		return (f.Device == "" || e.Device == f.Device) && (f.Gateway == "" || e.ID.Gateway == f.Gateway) &&
			from <= e.Window.Start && e.Window.Start < to && (!f.Charged || e.Amount != 0) &&
			(f.Past == nil || !f.Past.Holds(e.ID)) && (f.Within == nil || f.Within.Holds(e.ID)) && f.Spans.Touches(e.Device, e.Window.Start, e.Window.Start)
	}
}

// IsBehind judges a gateway's progress mark against the end of a period. For a period that has not
// ended, a gateway is behind only if it lags by more than held heartbeats and the uplink explain.
func IsBehind(mark, periodEnd time.Time, window time.Duration) bool {
	now := time.Now()
	if periodEnd.IsZero() || periodEnd.After(now) {
		periodEnd = now.Add(-5*window - 10*time.Second)
	}
	return mark.Before(periodEnd)
}
