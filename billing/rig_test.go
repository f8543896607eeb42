package billing

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/keyed/keyedtest"
	"github.com/meterd/meterd/state"
)

// The tests count milliseconds from 2026-03-01 10:00 UTC.
const (
	MB = megabyte

	epoch  int64 = 1772359200000
	second int64 = 1000
	minute       = 60 * second
	hour         = 60 * minute
	days         = 24 * hour
)

// book is a ledger in memory: a meter's sink, and its History.
type book struct {
	closed     []Closed
	byDevice   map[string][]int
	rejections []Rejection
	withdrawn  []uint64
	warnings   []string
	located    map[uint64]int64
	horizon    int64
}

func (*book) Restore([]byte) error { return nil }
func (*book) Commit([]byte) error  { return nil }

func (*book) Barrier() func() ([]byte, error) {
	return func() ([]byte, error) { return nil, nil }
}

func (b *book) Write(out Output) error {
	switch {
	case out.Closed != nil:
		b.byDevice[out.Closed.Device] = append(b.byDevice[out.Closed.Device], len(b.closed))
		b.closed = append(b.closed, *out.Closed)
		for _, fingerprint := range out.Closed.Evidence.Fingerprints(&out.Closed.Entry) {
			b.located[fingerprint] = out.Closed.Window.Start
		}
	case out.Rejection != nil:
		b.rejections = append(b.rejections, *out.Rejection)
	case out.Replayed != 0:
		b.withdrawn = append(b.withdrawn, out.Replayed)
	default:
		b.warnings = append(b.warnings, out.Warning)
	}
	return nil
}

func (b *book) Closed(device string, from, to int64, _ bool) (found []Closed, _ error) {
	for _, i := range b.byDevice[device] {
		if c := &b.closed[i]; from <= c.Window.Start && c.Window.Start <= to {
			found = append(found, *c)
		}
	}
	return found, nil
}

func (b *book) Locate(fingerprint uint64) (int64, bool, error) {
	start, found := b.located[fingerprint]
	return start, found, nil
}

func (b *book) Pruned(start int64) bool { return start <= b.horizon }

// pruneEvidence drops all evidence, as a ledger does when its clock reads at.
func (b *book) pruneEvidence(at int64) {
	for i := range b.closed {
		b.closed[i].Evidence = nil
	}
	clear(b.located)
	b.horizon = epoch + at
}

// windows sums the entries of each window.
func (b *book) windows() map[Window]windowTotal {
	totals := map[Window]windowTotal{}
	for i := range b.closed {
		w := b.closed[i].Window
		totals[w] = totals[w].plus(&b.closed[i].Entry)
	}
	return totals
}

// megabytes gives the whole MB billed under each minute's label, counted from the epoch.
func (b *book) megabytes() map[int64]uint64 {
	bytes := map[int64]uint64{}
	for w, total := range b.windows() {
		bytes[(w.Start-epoch)/minute] += total.Bytes
	}
	for label := range bytes {
		bytes[label] /= MB
	}
	return bytes
}

func (b *book) total() (total windowTotal) {
	for i := range b.closed {
		total = total.plus(&b.closed[i].Entry)
	}
	return total
}

// flagged lists the minutes that have an entry with the flag.
func (b *book) flagged(flag Flags) (labels []int64) {
	for _, c := range b.closed {
		if c.Flags&flag != 0 {
			labels = append(labels, (c.Window.Start-epoch)/minute)
		}
	}
	slices.Sort(labels)
	return slices.Compact(labels)
}

// rig is a meter with a manual gateway clock.
type rig struct {
	*book
	t        testing.TB
	harness  *keyedtest.Harness[Input, Output]
	meter    *Meter
	settings Settings
	sent     uint64
}

type option func(*Settings)

func counters(s *Settings)  { s.Cumulative = true }
func spreading(s *Settings) { s.Spread = true }
func unspread(s *Settings)  { s.SpreadLong = false }

func timeMode(mode TimeMode) option { return func(s *Settings) { s.Time = mode } }

func newRig(t testing.TB, options ...option) *rig { return newRigOn(t, state.Backend{}, options...) }

func newRigOn(t testing.TB, backend state.Backend, options ...option) *rig {
	r := &rig{book: &book{byDevice: map[string][]int{}, located: map[uint64]int64{}, horizon: never}, t: t, settings: DefaultSettings()}
	r.harness = keyedtest.New(t, keyed.Options{Backend: backend}, func(keyed.Chain[Output]) keyed.Chain[Input] {
		return keyed.Process(UID, Input.Key, func(registry *state.Registry) *Meter {
			r.meter = NewMeter(registry, r.book)
			return r.meter
		}, keyed.Into[Output]("book", r.book))
	})
	r.reload(options...)
	return r
}

func (r *rig) reload(options ...option) {
	for _, change := range options {
		change(&r.settings)
	}
	r.control(Control{Settings: new(r.settings)})
}

func (r *rig) control(c Control) { r.harness.Process(c.Input()) }

// clock sets the gateway's clock. The gateway knows of a jump forward only if told.
func (r *rig) clock(at, jumped int64) {
	now, notices := r.meter.Clock(time.UnixMilli(epoch+at), r.harness.Pipeline().Now(), time.Duration(jumped)*time.Millisecond)
	if r.harness.AdvanceTo(now); notices != nil {
		r.harness.Process(notices...)
		r.clock(at, 0)
	}
}

func (r *rig) deliver(at int64, heartbeats ...Heartbeat) {
	r.clock(at, 0)
	for _, h := range heartbeats {
		r.harness.Process(Input{Heartbeat: h})
	}
}

func heartbeat(stamp int64, bytes uint64) Heartbeat {
	return Heartbeat{Device: "dev", Timestamp: time.UnixMilli(epoch + stamp).UTC(), Up: bytes}
}

// distinct is a heartbeat that equals no earlier one, even on a clock that stands still.
func (r *rig) distinct(stamp int64, megabytes uint64) Heartbeat {
	r.sent++
	h := heartbeat(stamp, megabytes*MB-r.sent)
	h.Down = r.sent
	return h
}

// A device's clock, or the network, as a function of the true time.
type clock func(at int64) int64

func onTime(at int64) int64  { return at }
func off(by int64) clock     { return func(at int64) int64 { return at + by } }
func stuck(when int64) clock { return func(int64) int64 { return when } }

// stream sends a delta at 5 s past each 10 s between two true times.
func (r *rig) stream(from, to int64, megabytes uint64, stamp, arrival clock) {
	for at := from + 5*second; at < to; at += 10 * second {
		r.deliver(arrival(at), r.distinct(stamp(at), megabytes))
	}
}

func (r *rig) restart() { r.harness.Restore(r.harness.Snapshot()) }

// settle waits until everything is billed, and checks that it is accounted for.
func (r *rig) settle() *rig {
	r.t.Helper()
	r.harness.Advance(time.Hour)
	counts := r.meter.Counts()
	require.Zero(r.t, counts.Held)
	require.Equal(r.t, counts.Received, counts.Accepted+counts.Duplicate+counts.Rejected)
	return r
}

// expect checks the whole amount, and the MB of each minute from 0 on.
func (r *rig) expect(amount string, megabytes ...uint64) {
	r.t.Helper()
	want, got := map[int64]uint64{}, r.settle().megabytes()
	for label, mb := range megabytes {
		want[int64(label)] = mb
	}
	for _, minutes := range []map[int64]uint64{want, got} {
		maps.DeleteFunc(minutes, func(_ int64, mb uint64) bool { return mb == 0 })
	}
	require.Equal(r.t, want, got)
	require.Equal(r.t, amount, r.total().Amount.String())
}
