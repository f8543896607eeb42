package central

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// trip is one device and two gateways.
type trip struct {
	*territory
	a, b   *site
	source *billing.Source
	// clock is the device's, given the time since dawn.
	clock func(time.Duration) time.Time
	now   time.Duration
}

// at sends a gateway a heartbeat of so many MB every 30 s.
func (r *trip) at(g *site, megabytes ...uint64) {
	for _, mb := range megabytes {
		r.send(g, r.now, mb)
		r.now += 30 * time.Second
	}
}

func (r *trip) send(g *site, made time.Duration, megabytes uint64) {
	g.Hear(dawn.Add(r.now), billing.Heartbeat{Device: "truck", Timestamp: r.clock(made), Up: megabytes * 1e6, Source: r.source})
}

func (r *trip) wait(d time.Duration) {
	r.now += d
	r.a.RunTo(dawn.Add(r.now))
	r.b.RunTo(dawn.Add(r.now))
	r.catchUp()
}

func (g *site) pruneEvidence() {
	for i := range g.Ledger {
		g.Ledger[i].Evidence = nil
	}
}

// rising returns readings that go up by 10.
func rising(first uint64, count int) (readings []uint64) {
	for i := range uint64(count) {
		readings = append(readings, first+10*i)
	}
	return readings
}

func TestWhatRoamingComesTo(t *testing.T) {
	counter := &billing.Source{Name: "counter", Cumulative: true}
	for name, test := range map[string]struct {
		source    *billing.Source
		drive     func(*trip)
		megabytes int64
		// estimated and silent say that central's adjustments include an estimate, and that there are none.
		estimated, silent bool
	}{
		"a clean move of deltas needs nothing": {nil, func(r *trip) { r.at(r.a, 1, 2, 3); r.at(r.b, 4, 5) }, 15, false, true},
		"a resend that comes hours after the move": {nil, func(r *trip) {
			r.at(r.a, 1, 2, 3)
			r.at(r.b, slices.Repeat([]uint64{1}, 600)...)
			r.wait(0)
			r.send(r.b, 30*time.Second, 2)
			r.at(r.b, 1)
		}, 607, false, false},
		"a gap of days":               {counter, func(r *trip) { r.at(r.a, 10, 20); r.wait(72 * time.Hour); r.at(r.b, 9000, 9010) }, 9000, false, false},
		"a spike as the last reading": {counter, func(r *trip) { r.at(r.a, 10, 20, 90_000); r.at(r.b, 40, 50) }, 40, false, false},
		"a zero as the first":         {counter, func(r *trip) { r.at(r.a, 5000, 5010); r.at(r.b, 0, 5030, 5040, 5050) }, 50, false, false},
		"a restart on the way":        {counter, func(r *trip) { r.at(r.a, 5000, 5010); r.at(r.b, 8, 18) }, 28, false, false},
		"a restart that resets the clock": {counter, func(r *trip) {
			r.clock = func(d time.Duration) time.Time { return time.Unix(1800, 0).Add(d) }
			r.at(r.a, 5000, 5010, 5020)
			r.clock = func(d time.Duration) time.Time { return time.Unix(0, 0).Add(d) }
			r.at(r.b, 8, 18, 28)
		}, 48, false, false},
		"a jump that ends on the way": {counter, func(r *trip) {
			r.at(r.a, 500, 510, 3520, 3530, 3540)
			r.wait(10 * time.Minute)
			r.at(r.b, 560, 570, 580)
		}, 80, false, false},
		"a spike that the next gateway disproves":   {counter, func(r *trip) { r.at(r.a, 500, 510, 3520); r.wait(10 * time.Minute); r.at(r.b, 560, 570) }, 70, false, false},
		"a jump that is taken back before the move": {counter, func(r *trip) { r.at(r.a, 500, 510, 3520, 3530, 540, 550); r.at(r.b, 560, 570) }, 70, false, false},
		"a jump above the line rate on the way":     {counter, func(r *trip) { r.at(r.a, 500, 510); r.at(r.b, 90_000, 90_010) }, 20, false, true},
		"a wrap on the way": {&billing.Source{Name: "counter", Cumulative: true, CounterBits: 8, UnitBits: 8e6}, func(r *trip) {
			r.at(r.a, 240, 250)
			r.at(r.b, 4, 14)
		}, 30, false, false},
		"a return after the middle of a long stay is pruned": {counter, func(r *trip) {
			r.at(r.a, 0, 10)
			r.at(r.b, rising(20, 2000)...)
			r.wait(0)
			r.b.pruneEvidence()
			r.at(r.b, rising(20_020, 40)...)
			r.at(r.a, 20_420, 20_430)
		}, 20_430, true, false},
		"an old build's overlap": {nil, func(r *trip) {
			r.b.old = true
			r.at(r.a, 1, 2, 30, 4)
			r.send(r.b, 90*time.Second, 4)
			r.now += time.Minute
			r.at(r.b, 5)
		}, 42, true, false},
		"no gap is filled without evidence": {counter, func(r *trip) { r.a.old = true; r.at(r.a, 10, 20); r.at(r.b, 30, 40) }, 20, false, true},
		"an absence without evidence counts once": {counter, func(r *trip) {
			r.b.old = true
			r.at(r.a, 0, 10)
			r.at(r.b, rising(20, 40)...)
			r.at(r.a, rising(420, 30)...)
		}, 710, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := &trip{a: newSite(t, "a", billing.ByProcessing, 0), b: newSite(t, "b", billing.ByProcessing, 0), source: test.source, clock: dawn.Add}
			r.territory = newTerritory(t, 0, nil, r.a, r.b)
			test.drive(r)
			r.wait(time.Hour)
			billed := netOf(r.entries(books.Filter{}))
			require.Equal(t, netUsage{Up: test.megabytes * 1e6}, billed)
			own := r.entries(books.Filter{Gateway: books.CentralID})
			require.Equal(t, test.silent, len(own) == 0)
			require.Equal(t, test.estimated, slices.ContainsFunc(own, func(e billing.Entry) bool { return e.Flags&billing.FlagEstimated != 0 }))
		})
	}
}

func TestADeviceThatHasSettledDownIsAskedAboutNoMore(t *testing.T) {
	r := &trip{a: newSite(t, "a", billing.ByProcessing, 0), b: newSite(t, "b", billing.ByProcessing, 0), clock: dawn.Add}
	r.territory = newTerritory(t, 0, nil, r.a, r.b)
	r.at(r.a, 1, 2)
	r.at(r.b, rising(0, 60)...)
	r.wait(0)
	r.b.offline = true
	r.at(r.b, 1, 2, 3, 4)
	r.wait(time.Hour)
	require.False(t, r.central.wanted.wantsFrom("b"))
	require.Empty(t, r.invoices("2025-03").WaitingFor)
}
