package billing

import (
	"math"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"
)

func tier(aboveMB uint64, price string) Tier {
	return Tier{aboveMB * MB, decimal.RequireFromString(price)}
}

func priced(tiers ...Tier) option {
	return func(s *Settings) { s.Tariffs = Tariffs{{Name: "standard", Currency: "CNY", Tiers: tiers}} }
}

func TestPrice(t *testing.T) {
	graduated := []Tier{tier(100, "0.01"), tier(500, "0"), tier(600, "0.004")}
	for name, c := range map[string]struct {
		tiers           []Tier
		bytes, billable uint64
		amount          string
	}{
		"the allowance is free":     {graduated, 100 * MB, 0, "0.00"},
		"by the byte":               {graduated, 100*MB + 1, 1, "0.00000001"},
		"each tier prices its own":  {graduated, 850 * MB, 650 * MB, "5.00"},
		"a fine price rounds down":  {[]Tier{tier(0, "0.0019")}, 1, 1, "0.000000001"},
		"a huge amount never wraps": {[]Tier{tier(0, "1000")}, math.MaxUint64, math.MaxUint64, "9223372036.854775807"},
	} {
		t.Run(name, func(t *testing.T) {
			amount, billable := (&Tariff{Tiers: c.tiers}).Price(c.bytes)
			require.Equal(t, c.amount, amount.String())
			require.Equal(t, c.billable, billable)
		})
	}
}

func TestAFinePriceRoundsTheMinuteAndNotEachEntry(t *testing.T) {
	r := newRig(t, timeMode(ByDevice), priced(tier(0, "0.0004")))
	for i := range int64(5) {
		r.deliver(i*minute, heartbeat(i, 1))
	}
	require.Len(t, r.settle().closed, 5)
	require.Equal(t, Money(2), r.total().Amount)
}

func TestTheFirstNameThatCoversADeviceAppliesInItsVersionAtTheTime(t *testing.T) {
	noon := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	ts := Tariffs{
		{Name: "cameras", Devices: []string{"cam-*"}, From: noon},
		{Name: "standard"},
		{Name: "standard", From: noon},
		{Name: "cameras", From: noon.Add(time.Hour)},
	}
	require.Same(t, &ts[1], ts.find("cam-1", noon.Add(-time.Minute)))
	require.Same(t, &ts[0], ts.find("cam-site/1", noon))
	require.Same(t, &ts[3], ts.find("cam-1", noon.Add(time.Hour)))
	require.Same(t, &ts[2], ts.find("pump", noon.Add(time.Hour)), "a version keeps the devices of the one before")
}

func TestAFaultyTariffIsRefusedByItsPlace(t *testing.T) {
	for problem, spoil := range map[string]func(*Tariff){
		"out of order":   func(t *Tariff) { t.Tiers = []Tier{tier(5, "1"), tier(5, "2")} },
		"negative price": func(t *Tariff) { t.Tiers = []Tier{tier(5, "-1")} },
		"no tiers":       func(t *Tariff) { t.Tiers = nil },
		"currency":       func(t *Tariff) { t.Currency = "yuan" },
		"malformed":      func(t *Tariff) { t.Devices = []string{"["} },
		"same from":      func(t *Tariff) { t.Name = "cameras" },
		"no tariff":      func(t *Tariff) { t.From = time.UnixMilli(epoch) },
	} {
		t.Run(problem, func(t *testing.T) {
			ts := Tariffs{DefaultTariff(), DefaultTariff()}
			ts[0].Name, ts[0].Devices = "cameras", []string{"cam-*"}
			require.NoError(t, ts.Validate())
			spoil(&ts[1])
			var fault *TariffError
			require.ErrorAs(t, ts.Validate(), &fault)
			require.Equal(t, 1, fault.Index)
			require.Contains(t, fault.Problem, problem)
		})
	}
}

func TestAReloadRepricesNoMinuteThatHadBegun(t *testing.T) {
	r := live(t)
	r.stream(2*minute, 2*minute+30*second, 25, onTime, onTime)
	r.clock(4*minute+second, 0)
	r.reload(priced(tier(0, "1")))
	r.restart()
	// This adjusts minute 2, and bills minutes 3 and 4, which began under the old tariff.
	r.stream(2*minute+30*second, 5*minute, 25, onTime, stuck(5*minute))
	r.stream(5*minute, 6*minute, 1, onTime, onTime)
	r.expect("7.50", 60, 60, 150, 150, 150, 6)
}
