package catalogs

import (
	"fmt"
	"io"
	"maps"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/storage/kv"
)

func source(zone string) string {
	return fmt.Sprintf("time_zone = %q # as typed\ntariff = [{ name = 'a', currency = 'CNY', fee = 8 }]", zone)
}

// opener stores a version for each zone, and returns what opens the history anew.
func opener(t *testing.T, held map[string]string, zones ...string) func() History {
	db, err := kv.Open(t.TempDir(), kv.Options{Format: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	open := func() History {
		h, err := Open(db, func() map[string]string { return maps.Clone(held) })
		require.NoError(t, err)
		return h
	}
	for _, zone := range zones {
		h, application := open(), &Application{}
		fmt.Fprint(&application.TOML, source(zone))
		draft, err := h.Read(application)
		require.NoError(t, err)
		_, err = h.Keep(draft)
		require.NoError(t, err)
	}
	return open
}

func TestEveryVersionIsKeptAsItWasApplied(t *testing.T) {
	zones := []string{"UTC", "Asia/Shanghai", "UTC"}
	h := opener(t, nil, zones...)()
	for i, zone := range zones {
		c, err := h.CatalogOf(i + 1)
		require.NoError(t, err)
		require.Equal(t, zone, c.Zone().String())
		_, file, err := h.Source(int64(i+1), false)
		require.NoError(t, err)
		text, err := io.ReadAll(file.Reader())
		require.NoError(t, err)
		require.Equal(t, source(zone), string(text))
	}
	require.Equal(t, 3, h.VersionOf(h.Versions[0].Hash), "a catalog that came back has its newest number")
	_, _, err := h.Source(4, false)
	require.ErrorIs(t, err, books.ErrNotFound)
}

func TestAVersionFromBeforeSharesIsShownWithTheKeysThatKeepItsMeaning(t *testing.T) {
	h := opener(t, nil, "UTC")()
	h.Versions[0].HasShares = false
	_, file, err := h.Source(1, false)
	require.NoError(t, err)
	text, err := io.ReadAll(file.Reader())
	require.NoError(t, err)
	require.Contains(t, string(text), "# as typed\ntariff = [{ name = 'a', currency = 'CNY', fee_basis = \"active\", prorate = false, fee = 8 }]")
}

func TestNothingIsOfferedUntilACatalogThatCentralLacksIsOverruled(t *testing.T) {
	open := opener(t, map[string]string{"gw": "newer"}, "UTC")
	require.Nil(t, open().Offer())
	require.ErrorContains(t, open().Outdated(), "central lacks the catalog on gw")

	_, err := open().Overrule()
	require.NoError(t, err)
	require.NoError(t, open().Outdated())
	require.Equal(t, 1, open().Offer().Version)
}
