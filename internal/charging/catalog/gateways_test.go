package catalog

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheGatewaysPartPricesAlikeAndNamesNoCustomer(t *testing.T) {
	whole := mustRead(t, plans+owners+contractOfAcme+seller, "device,customer,tariff\nplain,acme,\npooled,birch,fleet\n")
	encoded := whole.ForGateways().Encode()
	for _, secret := range []string{"acme", "irch", "plain", `"8"`, "seller", "Example", "contracts", "Router", "silent_pay"} {
		require.NotContains(t, string(encoded), secret)
	}
	part, err := Decode(encoded)
	require.NoError(t, err)
	for _, device := range []string{"truck-10", "truck-12", "truck-2", "cam-7", "plain", "pooled", "other"} {
		for _, start := range []int64{0, at("2026-03-15T00:00:00Z"), at("2026-05-01T00:00:00Z")} {
			want, got := whole.Terms(device, start).Tariff, part.Terms(device, start).Tariff
			require.True(t, want.Name == got.Name && want.Window().PricesLike(got.Window()), device)
		}
	}
}

func TestAGatewayKnowsWhenADeviceWithItsOwnAllowanceChangesHands(t *testing.T) {
	whole := mustRead(t, `time_zone = "UTC"
tariff = [{ name = "own", currency = "EUR", per = "month", tiers = [{ above = "5GB", price_per_gb = 4, increment = "1GB" }] }]
customer = [{ id = "acme" }, { id = "birch", devices = [{ match = "cam-*", from = 2026-04-05 }] }, { id = "cedar" }]`, `device,customer,from,until
always,acme,,
late,acme,2026-04-20,
other,cedar,2026-04-20,
sold,acme,,2026-04-10
sold,cedar,2026-04-10,2026-04-20
sold,acme,2026-04-20,
cam-1,acme,,
cam-2,birch,,2026-04-10
cam-3,acme,2026-04-10,
`)
	encoded := whole.ForGateways().Encode()
	require.EqualValues(t, 1, encoded[0], "a released gateway refuses any other version")
	require.NotContains(t, string(encoded), "always")
	part, err := Decode(encoded)
	require.NoError(t, err)
	// hands numbers a device's owners in the order in which they come.
	hands := func(c *Catalog, device string) string {
		var days strings.Builder
		numbers := map[string]int{"": 0}
		for day := range 30 {
			id := c.Terms(device, at(fmt.Sprintf("2026-04-%02dT00:00:00Z", day+1))).Customer.ID
			if _, known := numbers[id]; !known {
				numbers[id] = len(numbers)
			}
			fmt.Fprint(&days, numbers[id])
		}
		return days.String()
	}
	for _, device := range []string{"late", "sold", "cam-1", "cam-2", "cam-3", "cam-4", "stray"} {
		require.Equal(t, hands(whole, device), hands(part, device), device)
	}
	end := at("2026-04-30T00:00:00Z")
	require.Equal(t, part.Terms("late", end), part.Terms("other", end), "a stand-in does not say which devices share an owner")
	require.True(t, part.Tariff("own", end).Prorate)
	require.EqualValues(t, 1e9, part.Tariff("own", end).Tiers[0].Increment)
}
