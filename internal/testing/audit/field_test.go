package audit

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A cell has so many quiet devices, and as many heavy ones.
const fieldDevices = 4

// The bounds for each seed. The limit is in CNY.
const (
	fieldCells    = 139
	leastThatHold = 115
	wrongfulLimit = 200.0
)

func (r row) fleet(seed uint64, p profile, kind uint64) (fleet []*device) {
	for i := uint64(0); i < fieldDevices && p != nil; i++ {
		random := dice{rand.New(rand.NewPCG(seed, kind*fieldDevices+i))}
		d := r.model.newDevice(random, p.traffic(random, r.run), r.interval, r.sessions(random, r.run))
		for _, apply := range r.faults {
			apply(d)
		}
		fleet = append(fleet, d)
	}
	return fleet
}

// verdict is how one cell was billed.
type verdict struct {
	// wrongful is what the quiet devices pay.
	wrongful float64
	// paid is what the heavy ones pay. They owe from least to most.
	paid, least, most float64
	// unused bytes were billed and never used. Missed ones were shown and not billed.
	unused, missed int64
}

// roundingBytes is how far a cell's bytes may be off.
const roundingBytes = 2 * fieldDevices

func (v verdict) billsUnused() bool { return v.unused > roundingBytes }

func (v verdict) holds() bool {
	return v.wrongful <= 0 && 0.95*v.least <= v.paid && v.paid <= 1.02*v.most && v.unused+v.missed <= roundingBytes
}

func (v verdict) String() string {
	return fmt.Sprintf("quiet devices pay %.2f; heavy ones %.2f of %.2f to %.2f; %.1f MB unused, %.1f MB missed",
		v.wrongful, v.paid, v.least, v.most, float64(v.unused)/mb, float64(v.missed)/mb)
}

func (r row) judge(t *testing.T, seed uint64, m mode) (v verdict) {
	quiet := r.fleet(seed, r.quiet, 0)
	fleet := slices.Concat(quiet, r.fleet(seed, r.heavy, 1))
	var truly, evenly float64
	// A wrong rejection shows as missed bytes.
	for i, billed := range ratedWith(t, fleet, m, func(int, string) {}) {
		truth, shown := fleet[i].truth(m), fleet[i].shown(m)
		v.unused, v.missed = v.unused+max(billed.bytes-truth.bytes, 0), v.missed+max(shown.bytes-billed.bytes, 0)
		if i < len(quiet) {
			require.Zero(t, truth.amount+shown.amount, "a quiet device owes")
			v.wrongful += billed.amount
		} else {
			v.paid, truly, evenly = v.paid+billed.amount, truly+truth.amount, evenly+shown.amount
		}
	}
	v.least, v.most = truly, truly
	if r.coarse || r.interval >= 30 { // The reports cannot show each minute's traffic, so either amount is fair.
		v.least, v.most = evenly, max(evenly, truly)
	}
	return v
}

// score sums up the cells of one seed. Blind ones count only as holding or not.
type score struct {
	cells, hold, billUnused int
	wrongful                float64
}

func (s score) plus(r row, v verdict) score {
	s.cells++
	if v.holds() {
		s.hold++
	}
	if !r.blind {
		s.wrongful += v.wrongful
		if v.billsUnused() {
			s.billUnused++
		}
	}
	return s
}

func TestEachExcuseNamesOneOfTheCells(t *testing.T) {
	var cells []string
	for _, r := range fieldRows {
		for _, m := range r.modes {
			cells = append(cells, cellName(r.name, m))
		}
	}
	require.Len(t, cells, fieldCells)
	for _, e := range excuses {
		require.Subset(t, cells, e.cells)
	}
}

func TestField(t *testing.T) {
	var mu sync.Mutex
	scores := map[uint64]score{}
	t.Cleanup(func() {
		for _, seed := range slices.Sorted(maps.Keys(scores)) {
			s := scores[seed]
			t.Logf("seed %d: %d of %d cells hold; quiet devices pay %.0f CNY; %d cells bill unused bytes", seed, s.hold, s.cells, s.wrongful, s.billUnused)
			assert.LessOrEqual(t, s.cells-s.hold, fieldCells-leastThatHold, "cells that fail on seed %d", seed)
			assert.Less(t, s.wrongful, wrongfulLimit, "CNY that quiet devices pay on seed %d", seed)
		}
	})
	for _, r := range fieldRows {
		eachCell(t, r.name, r.modes, func(t *testing.T, seed uint64, m mode) {
			v := r.judge(t, seed, m)
			switch why := excuseFor(r.name, m); {
			case v.holds():
				t.Logf("holds: %s, %s: %s", r.name, m, v)
			case why != "":
				t.Logf("fails: %s, %s: %s. %s", r.name, m, v, why)
			default:
				t.Errorf("fails: %s, %s: %s", r.name, m, v)
			}
			assert.False(t, v.billsUnused() && !r.blind, "it bills bytes that were not used")
			mu.Lock()
			defer mu.Unlock()
			scores[seed] = scores[seed].plus(r, v)
		})
	}
}
