package rating

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// window is one window's entries, as credits come and go.
type window struct {
	t *testing.T
	Rules
	entries []billing.Entry
}

// settled adds the adjustments that some credits bring, and returns what the window then costs.
func (w *window) settled(credits Credits) string {
	w.Credits = credits
	for _, e := range w.Price(w.entries) {
		e.ID = billing.EntryID{Gateway: books.CentralID, Epoch: 1, Seq: uint64(len(w.entries))}
		w.entries = append(w.entries, e)
	}
	slices.Reverse(w.entries)
	require.Empty(w.t, w.Price(w.entries), "settling again, in another order")
	var sum billing.Money
	for _, e := range w.entries {
		sum += e.Amount
	}
	return sum.String()
}

var outage, goodwill = Credit{"cam", 0, start + 1, "outage"}, Credit{"cam", start, 2 * start, "goodwill"}

func TestARevokedCreditsWindowCostsWhatItDidBefore(t *testing.T) {
	alone, shared := []billing.Entry{bill("a", 150, 80)}, []billing.Entry{bill("a", 150, 80), bill("b", 150, 80)}
	for name, w := range map[string]*window{
		"under a catalog":             {Rules: Rules{Catalog: readCatalog(t, "")}, entries: alone},
		"at the gateway's price":      {entries: alone},
		"before roaming was settled":  {Rules: Rules{IgnoresRoaming: true}, entries: shared},
		"at two gateways' own prices": {entries: []billing.Entry{bill("a", 150, 50, atTheDefault), bill("b", 150, 50, atTheDefault)}},
	} {
		t.Run(name, func(t *testing.T) {
			w.t, w.entries = t, slices.Clone(w.entries)
			before := w.settled(Credits{})
			require.NotEqual(t, "0.00", before)
			for range 2 {
				require.Equal(t, "0.00", w.settled(w.Credits.With(outage, goodwill)))
				require.Equal(t, "0.00", w.settled(w.Credits.Without(outage)), "the other credit stands")
				require.Equal(t, before, w.settled(w.Credits.Without(goodwill)))
			}
		})
	}
}

func atTheDefault(e *billing.Entry) { e.Tariff = new(billing.DefaultTariff()) }

func TestAGatewaysCreditStandsUntilItIsRevokedItself(t *testing.T) {
	atGateway := bill("a", 0, -50, func(e *billing.Entry) { e.Flags, e.Reason, e.Heartbeats = billing.FlagCredit, "test rig", 0 })
	w := &window{t, Rules{Catalog: readCatalog(t, "")}, []billing.Entry{bill("a", 150, 50), atGateway}}
	require.Equal(t, "0.00", w.settled(Credits{}.With(outage).Without(outage)))
	require.Equal(t, []*billing.Entry{&atGateway}, w.Credits.Lacks(w.entries))
	require.Empty(t, w.Credits.With(CreditIn(&atGateway)).Lacks(w.entries))
	require.Equal(t, "0.50", w.settled(w.Credits.Without(CreditIn(&atGateway))))
}

func TestEntriesThatOutliveTheRecordsKeepOnlyACreditThatStood(t *testing.T) {
	w := &window{t, Rules{Catalog: readCatalog(t, "")}, []billing.Entry{bill("a", 150, 50)}}
	w.settled(Credits{}.With(outage))
	require.Equal(t, "0.00", w.settled(Credits{}))
	w.settled(Credits{}.Without(outage))
	require.Equal(t, "0.50", w.settled(Credits{}))
}
