package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// truckCatalog leaves devices that no one owns free of charge. Each of a truck's windows costs 3.00, past the first.
const truckCatalog = `time_zone = "Asia/Shanghai"
default_tariff = "free"

[[tariff]]
name = "free"
currency = "CNY"
tiers = [{ above = "1GB", price_per_mb = "0.01" }]

[[tariff]]
name = "fleet"
currency = "CNY"
per = "month"
fee = "8.00"
tiers = [{ above = "150MB", price_per_mb = "0.02" }]

[[customer]]
id = "acme"
devices = [{ match = "truck-*", tariff = "fleet" }, { match = "Van-A", tariff = "fleet" }]
`

// meterAt bills a device one window of 150 MB at each instant.
func (o *office) meterAt(device string, starts ...time.Time) {
	entries := o.gateway.entries(device, len(starts))
	for i, start := range starts {
		entries[i].Window.Start = start.UnixMilli()
	}
	o.gateway.send(entries)
}

func TestAMonthStaysOpenWhileFreeUsageHasNoOwner(t *testing.T) {
	t.Parallel()
	o := newOffice(t, testenv.NewCentral(t))
	o.apply(0, "", truckCatalog)
	o.meter("Truck-2", 2)
	o.meter("van-a", 1)
	o.meter("stray", 1)
	const named = `"Truck-2" (300000000 bytes; differs only in case from acme's "truck-2"), "stray" (150000000 bytes), ` +
		`"van-a" (150000000 bytes; differs only in case from acme's "Van-A")`
	o.expect(1, named, "invoice", "--month", "2025-03", "--close")
	o.expect(1, named, "statement", "--month", "2025-03", "--close")
	_, err := o.central.Client.ClosePeriod(t.Context(), &pb.ClosePeriodRequest{Month: "2025-03"})
	require.ErrorContains(t, err, named)

	o.apply(0, "", strings.Replace(truckCatalog, "devices = [", `devices = [{ match = "[Tv]*", tariff = "fleet" }, `, 1))
	o.expect(0, "", "credit", "--device", "stray", "--from", "2025-03-01", "--to", "2025-04-01", "--reason", "test rig")
	o.expect(0, "", "invoice", "--month", "2025-03", "--close")

	o.meter("latecomer", 1)
	const late = `devices that no one owned have late usage in 2025-03: "latecomer" (150000000 bytes)`
	o.expect(1, late, "invoice", "--month", "2025-04", "--close")
	o.expect(0, "--force overrode: "+late, "invoice", "--month", "2025-04", "--close", "--force")
}

func TestNoClosingSkipsAMonthWithEntries(t *testing.T) {
	t.Parallel()
	for name, catalog := range map[string]string{"with a catalog": truckCatalog, "without": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newOffice(t, testenv.NewCentral(t))
			if catalog != "" {
				o.apply(0, "", catalog)
			}
			o.meterAt("truck-1", puppetMonth.AddDate(0, 0, 9), puppetMonth.AddDate(0, 1, 9), puppetMonth.AddDate(0, 2, 9))
			o.expect(1, "close 2025-03 first", "statement", "--month", "2025-05", "--close")
			o.expect(1, "has not begun", "statement", "--month", "9025-03", "--close", "--force")
			o.expect(0, "--force overrode: it skips the entries of 2025-03,", "statement", "--month", "2025-04", "--close", "--force")
			o.expect(1, "the next is 2025-05", "statement", "--month", "2025-06", "--close", "--force")
			forced, err := o.central.Client.ClosePeriod(t.Context(), &pb.ClosePeriodRequest{Month: "2025-05", Force: true})
			require.NoError(t, err)
			require.Empty(t, forced.GetOverrode())
		})
	}
}

func TestAGatewaySkipsNoMonthAndClosesNoneAhead(t *testing.T) {
	t.Parallel()
	testenv.AvoidMidnight(t, "UTC")
	g := backdatingGateway(t, testenv.NewCentral(t).Start(), "gw").Start()
	testenv.Connect(t, g.Broker).Send("pump", testenv.Heartbeat("pump", monthsAgo(1), 150*mb))
	g.AwaitBytes(150 * mb)
	closing := func(ago int, flags ...string) []string {
		return append([]string{"statement", "--addr", g.GRPC, "--close", "--month", monthsAgo(ago).Format("2006-01")}, flags...)
	}
	testenv.Expect(t, 1, "close "+monthsAgo(1).Format("2006-01")+" first", closing(0)...)
	testenv.Expect(t, 1, "has not begun", closing(-12, "--force")...)
	testenv.Run(t, closing(1, "--force")...)
	testenv.Expect(t, 0, "--force overrode: it is not complete, waiting for its end", closing(0, "--force")...)
	testenv.Expect(t, 1, "has not begun", closing(-1, "--force")...)
}
