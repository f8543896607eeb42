package central

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/storage/archive"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func applyPrice(t *testing.T, s *Central, pricePerMB string) (hash string) {
	t.Helper()
	application := &catalogs.Application{Backdate: true}
	fmt.Fprintf(&application.TOML, "time_zone = 'UTC'\n[[tariff]]\nname = 'a'\ncurrency = 'CNY'\ntiers = [{ above = 0, price_per_mb = %s }]", pricePerMB)
	verdict, err := s.months.Apply(t.Context(), application)
	require.NoError(t, err)
	return verdict.Version.Hash
}

func ownEntries(t *testing.T, s *Central) (texts []string) {
	t.Helper()
	entries, err := s.entries.List(t.Context(), books.Filter{Gateway: books.CentralID, Within: s.Frontier()}, nil, 100)
	require.NoError(t, err)
	for _, e := range entries {
		texts = append(texts, fmt.Sprint(e.ID, " ", e.Amount))
	}
	return texts
}

func TestARestoredCentralWaitsForTheCatalogThatItLacks(t *testing.T) {
	clickHouse := testenv.StartClickHouse(t).HTTPURL
	lost := openCentral(t, clickHouse)
	take(t, lost, newDraft("gw", 1).letter(t))
	applyPrice(t, lost, "0.01")
	require.NoError(t, lost.settler.Settle(t.Context()))
	var backup bytes.Buffer
	require.NoError(t, lost.backUp(t.Context(), archive.NewWriter(&backup, backupKind)))
	newer := applyPrice(t, lost, "0.03")
	require.NoError(t, lost.settler.Settle(t.Context()))

	c := &config.Config{DataDir: t.TempDir(), ClickHouseURL: clickHouse}
	_, err := Restore(t.Context(), c, bytes.NewReader(backup.Bytes()), quiet)
	require.NoError(t, err)
	s, err := Open(c, quiet)
	require.NoError(t, err)
	defer func() { require.NoError(t, s.Close()) }()
	adopted := []string{"_central.1.1 1.50", "_central.1.2 3.00"}
	require.ErrorContains(t, s.settler.Settle(t.Context()), "waits to hear which catalog gw has")

	take(t, s, newDraft("gw", 1).letter(t))
	_, err = s.inRound(t.Context(), func(r *round) error {
		r.edit("gw").CatalogHash = newer
		return nil
	})
	require.NoError(t, err)
	const says = "central lacks the catalog on gw"
	require.ErrorContains(t, s.settler.Problem(), says)
	require.ErrorContains(t, s.settler.Settle(t.Context()), says)
	_, refusal := s.months.Close(t.Context(), months.Closing{Month: "2024-05", Force: true})
	require.ErrorContains(t, refusal, says)
	month, err := s.months.Invoices(t.Context(), months.Query{Month: "2024-05"})
	require.NoError(t, err)
	require.Contains(t, fmt.Sprint(month.WaitingFor), says)
	offer := s.settler.Current().Offer()
	require.Nil(t, offer)
	require.Equal(t, adopted, ownEntries(t, s))

	// Applying the backup's own catalog again makes no version, but says that it is the one.
	older := applyPrice(t, s, "0.01")
	require.NoError(t, s.settler.Settle(t.Context()))
	require.NoError(t, s.settler.Problem())
	offer = s.settler.Current().Offer()
	require.Equal(t, older, offer.Hash)
	require.Equal(t, append(adopted, "_central.2.1 -3.00"), ownEntries(t, s))
}
