package roaming_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/testing/metertest"
)

// Each test here states one rule of docs/roaming.md. The device uses 40 MB every 30 s unless a test says otherwise,
// which is under its allowance of 100 MB a minute, so any charge is a fault.

func TestADeltaThatTwoGatewaysHeardIsBilledOnce(t *testing.T) {
	everyClock(t, deltas, func(r *road) {
		r.stay(r.a, 6)
		r.b.Hear(r.now, r.sent[4:]...)
		r.stay(r.b, 6)
		r.requireExact()
	})
}

func TestARiseBetweenTwoGatewaysIsBilled(t *testing.T) {
	everyClock(t, counter, func(r *road) {
		r.stay(r.a, 6)
		r.make(4) // These are lost.
		r.stay(r.b, 6)
		r.requireExact()
	})
}

func TestARiseOverAStayElsewhereIsBilledOnce(t *testing.T) {
	for queued := range 5 {
		t.Run(fmt.Sprint(queued, " readings queue at each move"), func(t *testing.T) {
			everyClock(t, counter, func(r *road) {
				r.stay(r.a, 6)
				for _, g := range []*metertest.Gateway{r.b, r.a} {
					queue := r.make(queued)
					g.Hear(r.now, queue...)
					r.stay(g, 6)
				}
				r.requireExact()
			})
		})
	}
}

func TestAGatewaysWrongClockChangesNothing(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, -3 * time.Minute, 40 * time.Second, time.Hour} {
		for name, source := range sources {
			t.Run(fmt.Sprint(name, " ", skew), func(t *testing.T) {
				everyClock(t, source, func(r *road) {
					r.b = newGateway(r.t, "b", skew)
					for _, g := range []*metertest.Gateway{r.a, r.b, r.a, r.b} {
						r.stay(g, 7)
					}
					r.requireExact()
				})
			})
		}
	}
}

func TestAnOutageRaisesNoBill(t *testing.T) {
	for _, outage := range []int{10, 240, 700} {
		for name, source := range sources {
			for _, known := range []int{0, 10} {
				t.Run(fmt.Sprint(name, " for ", outage, " heartbeats, after ", known), func(t *testing.T) {
					everyClock(t, source, func(r *road) {
						r.stay(r.a, known)
						r.stay(r.b, 20)
						queue := r.make(40) // Gateway a is down, and its broker holds these.
						r.stay(r.b, outage)
						r.a.Restart(r.now)
						r.a.Hear(r.now, queue...)
						r.stay(r.b, 20)
						r.requireExact()
					})
				})
			}
		}
	}
}

func TestAnyJourneyEndsAtTheTrueBytes(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			everyClock(t, counter, func(r *road) {
				random := rand.New(rand.NewPCG(seed, 0))
				r.b = newGateway(r.t, "b", time.Duration(random.IntN(3)-1)*time.Hour)
				r.stay(r.a, 1)
				for i := range 12 {
					g, resent := []*metertest.Gateway{r.b, r.a}[i%2], min(random.IntN(3), len(r.sent))
					queued := len(r.make(random.IntN(3)))
					g.Hear(r.now, r.sent[len(r.sent)-queued-resent:]...)
					r.stay(g, 1+random.IntN(8))
				}
				r.requireTrueBytes()
			})
		})
	}
}

func TestACounterThatRestartsOnTheWayCountsFromZero(t *testing.T) {
	everyClock(t, counter, func(r *road) {
		r.stay(r.a, 6)
		r.reboot()
		r.stay(r.b, 6)
		r.stay(r.a, 6)
		r.requireExact()
	})
}

func TestAReadingThatIsOutOfLineAtAMoveBillsNothing(t *testing.T) {
	for _, glitch := range []uint64{0, 9000 * mb} {
		t.Run(fmt.Sprint(glitch), func(t *testing.T) {
			everyClock(t, counter, func(r *road) {
				r.stay(r.a, 6)
				odd := r.make(1)[0]
				odd.Up = glitch
				r.a.Hear(r.now, odd)
				r.stay(r.a, 1)
				r.stay(r.b, 6)
				r.requireExact()
			})
		})
	}
}

func TestOneMinuteAtTwoGatewaysHasOneAllowance(t *testing.T) {
	r := newRoad(t, deltas, clocks["is right"])
	r.stride, r.step = 10*time.Second, 30*mb
	r.stay(r.a, 8)
	r.stay(r.b, 9)
	require.Equal(t, []uint64{150 * mb, 180 * mb, 180 * mb}, r.allowances())
}

func TestAClockThatStandsExcusesNothingThatBothGatewaysHear(t *testing.T) {
	r := newRoad(t, deltas, clocks["stands"])
	r.stride, r.step = 10*time.Second, 30*mb
	for i := range 17 {
		h, gateways := r.make(1)[0], []*metertest.Gateway{r.a, r.b}
		gateways[i%2].Hear(r.now, h)
		gateways[1-i%2].Hear(r.now.Add(time.Millisecond), h)
	}
	require.Equal(t, []uint64{150 * mb, 180 * mb, 180 * mb}, r.allowances())
}

func TestWithoutEvidenceOnlyOneGatewaysOverlapCounts(t *testing.T) {
	r := newRoad(t, deltas, clocks["is right"])
	r.stay(r.a, 1)
	r.b.Hear(r.now, r.sent...)
	entries := r.entries()
	entries[0].Evidence = nil
	own := r.corrections(entries)
	require.Len(t, own, 1)
	require.Equal(t, r.step, own[0].Withdrawn())
	require.Equal(t, billing.FlagEstimated, own[0].Flags)
}

func TestTheOrderOfEntriesDoesNotMatter(t *testing.T) {
	everyClock(t, counter, func(r *road) {
		for _, g := range []*metertest.Gateway{r.a, r.b, r.a} {
			r.stay(g, 5)
		}
		entries := r.entries()
		forwards := r.corrections(entries)
		require.NotEmpty(r.t, forwards)
		slices.Reverse(entries)
		require.Equal(r.t, forwards, r.corrections(entries))
	})
}

func TestTheFirstReleasesEvidenceProvesADeltaButNoCounter(t *testing.T) {
	for reading, want := range map[uint64]billing.Flags{7: 0, 500: billing.FlagEstimated} {
		r := newRoad(t, deltas, clocks["is right"])
		own := r.corrections([]billing.Closed{releasedEntry("a", reading, 7), releasedEntry("b", reading, 7)})
		require.Len(t, own, 1)
		require.EqualValues(t, 7, own[0].WithdrawnUp)
		require.Equal(t, want, own[0].Flags)
	}
}
