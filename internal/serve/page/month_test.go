package page

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

func contracts(t *testing.T) *catalog.Catalog {
	c, _, err := catalog.Read(catalog.Files{TOML: strings.NewReader(`time_zone = "UTC"
default_tariff = "own"
tariff = [
  { name = "own", currency = "EUR", per = "month", fee = "10", tiers = [{ above = "2GB", price_per_gb = "1" }] },
  { name = "pool", currency = "EUR", per = "month", pool = "per_device", tiers = [{ above = "2GB", price_per_gb = "1" }] },
]
[[customer]]
id = "acme"
discount = "10%"
tax = "20%"
charges = [{ date = 2026-04-05, text = "Router", amount = "100", currency = "EUR" }]
devices = [{ match = "old" }, { match = "new", from = 2026-04-16 }, { match = "van", tariff = "pool" }, { match = "idle", tariff = "pool" }]`)})
	require.NoError(t, err)
	return c
}

func TestACustomersPageHasTheInvoicesSharesAndLines(t *testing.T) {
	april, err := books.ParseMonth("2026-04", "UTC")
	require.NoError(t, err)
	rated := rating.NewMonth(rating.Basis{Month: april, Catalog: contracts(t), Breakdown: true})
	for device, bytes := range map[string]uint64{"old": 1500e6, "new": 900e6, "van": 3000e6} {
		rated.Add(device, []books.Sum{{From: april.To.UnixMilli() - 1, Bytes: bytes}})
	}
	acme := acmeIn(t, invoice.Draw(rated)[0])
	require.Equal(t, "90% of 1 GB on own, for the busiest of 2 devices; 75% of the 4 GB pool on pool", gaugeCell(acme.Gauges()).exact)
	require.Equal(t, []string{"15 of 30 days", ""}, convert(acme.account("own").lines, (*deviceLine).Days))
	require.Equal(t, []string{
		"Fee 45/30 × 10.00", "Usage 3000 MB free, counted for each device", "Usage a pool of 4000 MB free", "Discount 10% of 15.00", "Charge Router", "Tax 20% of 113.50",
	}, convert(linesOf(acme.invoices[0]), func(l invoiceLine) string { return l.title().Text + " " + l.title().Note }))
}

// acmeIn returns the customer of an invoice for April.
func acmeIn(t *testing.T, v invoice.Invoice) *customer {
	april, err := books.ParseMonth("2026-04", "UTC")
	require.NoError(t, err)
	b := &monthBooks{month: &invoice.Month{BillingMonth: april, Invoices: []invoice.Invoice{v}}, terms: contracts(t)}
	b.addCustomers(nil)
	return b.customer("acme")
}

func TestAnInvoiceThatStatesNoAllowancesHadWholeShares(t *testing.T) {
	acme := acmeIn(t, invoice.Invoice{
		Customer: catalog.Customer{ID: "acme"},
		Devices:  []invoice.Device{{Tariff: "own", Bytes: 1e9}, {Tariff: "pool", Pooled: true}, {Tariff: "pool", Pooled: true, Bytes: 1e9}},
	})
	require.Equal(t, "50% of 2 GB on own; 25% of the 4 GB pool on pool", gaugeCell(acme.Gauges()).exact)
}

func TestABriefRankingHasEveryCurrency(t *testing.T) {
	var ranked []*customer
	for i, currency := range slices.Concat(slices.Repeat([]string{"EUR"}, 7), []string{"JPY", "JPY"}) {
		ranked = append(ranked, &customer{Customer: catalog.Customer{ID: strconv.Itoa(i)}, usage: usage{Charged: purse{{Currency: currency}}}})
	}
	require.Equal(t, "012783456", strings.Join(convert(leadersFirst(ranked, 2), func(c *customer) string { return c.ID }), ""))
}

func TestMonthsWithNoEntriesAreListedSinceTheyHaveFees(t *testing.T) {
	require.Equal(t, []string{"2025-11", "2025-12", "2026-01", "2026-02"}, untilNow([]string{"2025-11"}, time.Date(2026, 2, 10, 0, 0, 0, 0, time.UTC)))
}

func TestAClosedMonthSaysWhichCreditsCameOrWentSince(t *testing.T) {
	kept, revoked := rating.Credit{Device: "old", From: 1, To: 2, Reason: "kept"}, rating.Credit{Device: "old", From: 3, To: 4, Reason: "revoked"}
	later, anothers := rating.Credit{Device: "old", From: 3, To: 4, Reason: "later"}, rating.Credit{Device: "van", From: 1, To: 2, Reason: "another's"}
	b := &monthBooks{ClosedAt: time.Now(), month: &invoice.Month{Invoices: []invoice.Invoice{{Credits: []rating.Credit{kept, revoked, anothers}}}}}
	listed := b.sinceClosing([]rating.Credit{kept, later}, func(_, device string) bool { return device == "old" })
	require.Equal(t, []string{"kept: ", "later: Not on the closed invoice", "revoked: Revoked after the month closed"}, convert(listed, func(c credit) string {
		gist, _, _ := strings.Cut(c.note, ".")
		return c.Reason + ": " + gist
	}))
}

func TestACustomerHasOnlyItsOwnTimeOfACredit(t *testing.T) {
	assigned := time.Date(2026, 4, 16, 0, 0, 0, 0, time.UTC).UnixMilli()
	across := rating.Credit{Device: "new", From: assigned - 5, To: assigned + 5}
	require.Equal(t, []rating.Credit{{Device: "new", From: assigned, To: assigned + 5}}, across.OwnedBy(contracts(t), "acme"))
	require.Empty(t, across.OwnedBy(contracts(t), "other"))
}
