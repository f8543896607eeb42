package months

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/carrier"
)

// Reconciling asks to compare a month with a carrier's counts.
type Reconciling struct {
	// Zone is that of the carrier's month. Without it, the month has the edges of its invoices.
	Month, Zone string
	Carrier     carrier.Counts
	// Tolerance is a percentage.
	Tolerance decimal.Decimal
	Simulated bool
}

// Reconciled is how a month compares.
type Reconciled struct {
	carrier.Comparison
	Month            books.BillingMonth
	WaitingFor       []string
	SimulatedLeftOut int
}

// Reconcile compares all of a month's bytes, since the carrier also counts those that were credited or came after the closing.
func (m *Months) Reconcile(ctx context.Context, entries books.Books, request Reconciling) (*Reconciled, error) {
	month, err := books.ParseMonth(request.Month, request.Zone)
	if request.Zone == "" {
		month, err = m.Month(request.Month, "")
	}
	if err != nil {
		return nil, err
	}
	answer := &Reconciled{Month: month, WaitingFor: m.waitingFor(month)}
	within := m.fleet.Frontier()
	s := m.settler.Await(ctx, within)
	within, unsettled := m.settled(s, within, month)
	answer.WaitingFor = append(answer.WaitingFor, unsettled...)

	totals, err := entries.Totals(ctx, books.Filter{From: month.From, To: month.To, Within: within}, books.Grouping{Device: true})
	if errors.Is(err, books.ErrPruned) {
		return nil, fmt.Errorf("%w: the detail of that period is gone (retention.months), and central keeps only the sums of whole closed months; leave out --tz", books.ErrRefused)
	} else if err != nil {
		return nil, err
	}
	metered := netBytes(totals)
	if !request.Simulated {
		simulated, err := m.simulatedAmong(ctx, slices.Collect(maps.Keys(metered)), month, within)
		if err != nil {
			return nil, err
		}
		for device := range simulated {
			if _, isReal := request.Carrier[device]; !isReal {
				delete(metered, device)
				answer.SimulatedLeftOut++
			}
		}
	}
	answer.Comparison = carrier.Compare(request.Carrier, metered, request.Tolerance)
	return answer, nameOwners(s, month, answer.Differences)
}

// netBytes adds a device's currencies up first, since bytes may be withdrawn in another than they were billed in.
func netBytes(totals []books.Total) carrier.Counts {
	billed, withdrawn := carrier.Counts{}, carrier.Counts{}
	for i := range totals {
		t := &totals[i]
		billed[t.Device] = books.AddBytes(billed[t.Device], books.AddBytes(t.Up, t.Down))
		if bytes := books.AddBytes(t.WithdrawnUp, t.WithdrawnDown); bytes > 0 {
			withdrawn[t.Device] = books.AddBytes(withdrawn[t.Device], bytes)
		}
	}
	for device, bytes := range withdrawn {
		billed[device] -= min(bytes, billed[device])
	}
	return billed
}

// nameOwners gives each device its last owner in the month so far. A closed month goes by the catalog that it was invoiced by.
func nameOwners(s *settling.State, month books.BillingMonth, differences []carrier.Difference) error {
	version := s.Version()
	if closed := s.Closing(month.Name); closed != nil && closed.CatalogVersion > 0 {
		version = closed.CatalogVersion
	}
	c, err := s.CatalogOf(version)
	if c == nil {
		return err
	}
	from, to := month.From.UnixMilli(), books.Earlier(month.To, time.Now()).UnixMilli()
	for i := range differences {
		d := &differences[i]
		for _, start := range append([]int64{from}, c.Cuts(d.Device, from, to)...) {
			if owner := c.Terms(d.Device, start).Customer.ID; owner != "" {
				d.Customer = owner
			}
		}
	}
	return nil
}
