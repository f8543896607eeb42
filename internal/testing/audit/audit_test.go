package audit

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// A fleet has so many steady devices, and then as many bursty ones.
const ofEachKind = 20

var (
	allModes = []mode{deltas, spread, counters}
	wobbly   = model{wobble: 0.02, counted: span{5000 * mb, 50_000 * mb}}
)

// seeds are SEED alone, or from 1 to AUDIT_SEEDS, or just 1.
func seeds() (first, last uint64) {
	if seed, err := strconv.ParseUint(os.Getenv("SEED"), 10, 64); err == nil {
		return seed, seed
	}
	last, _ = strconv.ParseUint(os.Getenv("AUDIT_SEEDS"), 10, 64)
	return 1, max(last, 1)
}

func eachCell(t *testing.T, row string, modes []mode, test func(t *testing.T, seed uint64, m mode)) {
	first, last := seeds()
	for seed := first; seed <= last; seed++ {
		for _, m := range modes {
			t.Run(fmt.Sprintf("%s/%s/seed %d", row, m, seed), func(t *testing.T) {
				t.Parallel()
				test(t, seed, m)
			})
		}
	}
}

// fleet gives each behaviour the same traffic.
func (b behaviour) fleet(seed uint64) (fleet []*device) {
	for _, profile := range []func(dice) traffic{steady, bursty} {
		for i := range ofEachKind {
			random := dice{rand.New(rand.NewPCG(seed, uint64(len(fleet))))}
			d := wobbly.newDevice(random, profile(random), b.intervals[i%len(b.intervals)], b.sessions(random, hour))
			for _, apply := range b.faults {
				apply(d)
			}
			fleet = append(fleet, d)
		}
	}
	return fleet
}

func total(bills []bill) (sum bill) {
	for _, b := range bills {
		sum = bill{sum.bytes + b.bytes, sum.amount + b.amount}
	}
	return sum
}

func TestFaultsChargeSteadyDevicesNextToNothingAndExcuseNoBurst(t *testing.T) {
	for _, b := range behaviours {
		pauses := b.sessions != nil
		if !pauses {
			b.sessions = always
		}
		if b.intervals == nil {
			b.intervals = []float64{10, 30}
		}
		eachCell(t, b.name, allModes, func(t *testing.T, seed uint64, m mode) {
			fleet := b.fleet(seed)
			billed, owed := rated(t, fleet, m), make([]bill, len(fleet))
			for i, d := range fleet {
				owed[i] = d.truth(m)
			}
			requireBytes(t, owed, billed, m == counters && pauses)

			charged := total(billed[:ofEachKind]).amount
			share := total(billed[ofEachKind:]).amount / total(owed[ofEachKind:]).amount
			t.Logf("steady devices pay %.2f CNY, and bursty ones %.0f%% of what they owe", charged, 100*share)
			// A minute's edge cuts unspread deltas unevenly, and a slow reporter's hide its bursts.
			frequent := slices.Max(b.intervals) <= 30
			if m != deltas {
				require.LessOrEqual(t, charged, 2.0)
			} else if frequent {
				require.LessOrEqual(t, charged, 15.0)
			}
			if frequent {
				requireBetween(t, 0.85, 1.05, share)
			}
		})
	}
}

// requireBytes lets a counter's restart hide a little usage, but never add any.
func requireBytes(t *testing.T, owed, billed []bill, mayRestart bool) {
	for i := range owed {
		require.LessOrEqual(t, billed[i].bytes, owed[i].bytes, "device %d", i)
		if !mayRestart {
			require.Equal(t, owed[i].bytes, billed[i].bytes, "device %d", i)
		}
	}
	require.Greater(t, float64(total(billed).bytes), 0.99*float64(total(owed).bytes))
}

func requireBetween(t *testing.T, least, most, share float64) {
	t.Helper()
	require.GreaterOrEqual(t, share, least)
	require.LessOrEqual(t, share, most)
}

func TestAWrongClockExcusesNoBill(t *testing.T) {
	const length = 4 * hour
	heavy := trafficOf(length, func(int) float64 { return 600 * mb })
	for row, clock := range wrongClocks {
		eachCell(t, clock.name, allModes, func(t *testing.T, seed uint64, m mode) {
			d := wobbly.newDevice(dice{rand.New(rand.NewPCG(seed, uint64(row)))}, heavy, 10, []span{{0, length}})
			for n, b := range d.beats {
				clock.apply(d.dice, n, b)
			}
			share := rated(t, []*device{d}, m)[0].amount / d.truth(m).amount
			t.Logf("it pays %.0f%% of what it owes", 100*share)
			requireBetween(t, 0.85, 1.02, share)
		})
	}
}
