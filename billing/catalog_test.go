package billing

import (
	"testing"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/keyed/keyedtest"
	"github.com/meterd/meterd/state"
)

// oneAssignment is a catalog in which all devices changed hands at once.
type oneAssignment struct {
	tariff *Tariff
	since  int64
}

func (c oneAssignment) WindowTariff(string, int64) *Tariff { return c.tariff }

func (c oneAssignment) AssignedSince(_ string, from, _ int64) int64 { return max(from, c.since) }

func TestTheNewestCatalogPricesEachNewBill(t *testing.T) {
	open := func(name string) (Catalog, error) {
		if name == "gone" {
			return nil, nil
		}
		tariff := &Tariff{Name: name, Currency: "EUR", Tiers: []Tier{{PricePerMB: decimal.New(1, 0)}}}
		return oneAssignment{tariff, never}, nil
	}
	r := newRig(t, timeMode(ByDevice))
	r.harness = keyedtest.New(t, keyed.Options{}, func(keyed.Chain[Output]) keyed.Chain[Input] {
		return keyed.Process(UID, Input.Key, func(registry *state.Registry) *Meter {
			r.meter = NewMeter(registry, r.book)
			r.meter.UseCatalogs(open)
			return r.meter
		}, keyed.Into[Output]("book", r.book))
	})
	r.reload()
	now := hour
	tariffOf := func(stamp int64) string {
		r.deliver(now, r.distinct(stamp, 1))
		now += 10 * minute
		r.clock(now, 0)
		return r.closed[len(r.closed)-1].Tariff.Name
	}
	require.Equal(t, "standard", tariffOf(0))
	r.control(Control{Catalog: "first"})
	require.Equal(t, "first", tariffOf(minute), "though the window began before it came")
	r.control(Control{Catalog: "second"})
	r.restart()
	r.reload()
	require.Equal(t, "second", tariffOf(2*minute))
	require.Equal(t, "first", tariffOf(minute+second), "an adjustment keeps its bill's tariff")
	require.Equal(t, "standard", tariffOf(second))
	r.control(Control{Catalog: "gone"})
	require.Equal(t, "standard", tariffOf(3*minute))
}
