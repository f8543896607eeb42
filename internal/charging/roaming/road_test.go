package roaming_test

import (
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/roaming"
	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/internal/testing/metertest"
)

const mb = 1_000_000

var (
	dawn = time.Date(2025, 3, 10, 10, 0, 0, 0, time.UTC)

	deltas  = &billing.Source{Name: "meter"}
	counter = &billing.Source{Name: "meter", Cumulative: true}
	sources = map[string]*billing.Source{"deltas": deltas, "counter": counter}
)

// clock is a device's. It returns a timestamp, given the true time and that of the last boot.
type clock func(now, booted time.Time) time.Time

var clocks = map[string]clock{
	"is right":         func(now, _ time.Time) time.Time { return now },
	"is a year slow":   func(now, _ time.Time) time.Time { return now.AddDate(-1, 0, 0) },
	"counts from boot": func(now, booted time.Time) time.Time { return time.Unix(0, 0).Add(now.Sub(booted)) },
	"stands":           func(_, _ time.Time) time.Time { return dawn.Add(-time.Hour) },
	"is missing":       func(_, _ time.Time) time.Time { return time.Unix(0, 0) },
}

// road is one device and two gateways.
type road struct {
	t           *testing.T
	a, b        *metertest.Gateway
	source      *billing.Source
	clock       clock
	now, booted time.Time
	// The device uses step bytes in each stride.
	stride        time.Duration
	step, reading uint64
	sent          []billing.Heartbeat
}

func newRoad(t *testing.T, source *billing.Source, c clock) *road {
	return &road{
		t: t, a: newGateway(t, "a", 0), b: newGateway(t, "b", 0), source: source, clock: c,
		now: dawn.Add(time.Second), booted: dawn.Add(-time.Hour), stride: 30 * time.Second, step: 40 * mb, reading: 5000 * mb,
	}
}

func newGateway(t *testing.T, id string, skew time.Duration) *metertest.Gateway {
	return metertest.New(t, id, billing.ByProcessing, skew, dawn.Add(-time.Hour))
}

func everyClock(t *testing.T, source *billing.Source, drive func(*road)) {
	for name, c := range clocks {
		t.Run("the clock "+name, func(t *testing.T) { drive(newRoad(t, source, c)) })
	}
}

// make lets time pass, and returns the device's next heartbeats.
func (r *road) make(count int) []billing.Heartbeat {
	for range count {
		r.now, r.reading = r.now.Add(r.stride), r.reading+r.step
		h := billing.Heartbeat{Device: "truck", Timestamp: r.clock(r.now, r.booted), Up: r.reading, Source: r.source}
		if !r.source.Cumulative {
			h.Up, h.Seq, h.HasSeq = r.step, uint64(len(r.sent)), true
		}
		r.sent = append(r.sent, h)
	}
	return r.sent[len(r.sent)-count:]
}

// stay sends a gateway some heartbeats, each on time.
func (r *road) stay(g *metertest.Gateway, count int) {
	for range count {
		next := r.make(1)
		g.Hear(r.now, next...)
	}
}

func (r *road) reboot() { r.booted, r.reading = r.now, 0 }

// entries lets every window close, and returns what both gateways billed.
func (r *road) entries() []billing.Closed {
	r.a.RunTo(r.now.Add(2 * time.Hour))
	r.b.RunTo(r.now.Add(2 * time.Hour))
	return slices.Concat(r.a.Ledger, r.b.Ledger)
}

func (r *road) corrections(entries []billing.Closed) []billing.Entry {
	own := roaming.Reconcile(entries, math.MinInt64, math.MaxInt64)
	for i := range own {
		own[i].Corrects, own[i].ID.Gateway = own[i].ID.Gateway, books.CentralID
	}
	return own
}

// allowances returns the bytes that share each allowance, in the order of their windows.
func (r *road) allowances() (bytes []uint64) {
	entries, byStart := r.entries(), map[int64][]billing.Entry{}
	all := r.corrections(entries)
	for _, c := range entries {
		all = append(all, c.Entry)
	}
	for _, e := range all {
		byStart[e.Window.Start] = append(byStart[e.Window.Start], e)
	}
	for _, start := range slices.Sorted(maps.Keys(byStart)) {
		for _, a := range roaming.Allowances(byStart[start]) {
			bytes = append(bytes, a.Bytes)
		}
	}
	return bytes
}

// requireExact checks that all the device's usage is billed once, and none of it charged.
func (r *road) requireExact() {
	r.t.Helper()
	r.requireTrueBytes()
	require.LessOrEqual(r.t, int64(slices.Max(r.allowances())), int64(100*mb), "the fullest allowance")
}

// requireTrueBytes takes a counter's first reading for its baseline.
func (r *road) requireTrueBytes() {
	r.t.Helper()
	used := uint64(len(r.sent)) * r.step
	if r.source.Cumulative {
		used -= r.step
	}
	for _, bytes := range r.allowances() {
		used -= bytes
	}
	require.Zero(r.t, int64(used), "bytes that are not billed")
}

// releasedEntry has one heartbeat, five seconds into its window, with evidence as the first release wrote it.
func releasedEntry(gateway string, reading, share uint64) billing.Closed {
	evidence := append(wire.Bits([]byte{0}, reading == share, false), 0)
	evidence = wire.Uints(wire.Ints(wire.Bits(wire.Ints(evidence, 5000), true), 0), reading, 0)
	if reading != share {
		evidence = wire.Uints(evidence, share, 0)
	}
	start := dawn.UnixMilli()
	return billing.Closed{Evidence: evidence, Entry: billing.Entry{
		ID: billing.EntryID{Gateway: gateway}, Window: billing.Window{Start: start, Length: 60_000},
		Up: share, Heartbeats: 1, Stamps: billing.Stamps{First: start + 5000, Last: start + 5000},
	}}
}
