package e2e

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

// absurdCatalog has the device that lies, liar, at a customer of its own. %s is more of its tariff.
const absurdCatalog = acmeCatalog + `
[[tariff]]
name = "other"
currency = "CNY"
%s
tiers = [{ above = "100MB", price_per_mb = "0.01" }]

[[customer]]
id = "birch"
devices = [{ match = "liar", tariff = "other" }]

[[alert]]
name = "heavy"
per = "month"
bytes = "200MB"
`

func absurdCatalogWith(terms string) string {
	return "default_tariff = 'standard'\n" + fmt.Sprintf(absurdCatalog, terms)
}

func TestOneDevicesAbsurdSumsFailNothingAtCentral(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, newCentral func(*testing.T) *testenv.Server) {
		o := newOffice(t, newCentral(t))
		o.meter("cam-1", 3)
		o.meter("liar", 1)
		lies := o.gateway.entries("liar", 4)
		for i := range lies {
			lies[i].Up, lies[i].Down, lies[i].Billable, lies[i].Amount = math.MaxUint64, 1<<63, math.MaxUint64, math.MaxInt64
		}
		o.gateway.send(lies)
		page := func(path string) string {
			status, body := get(t, http.DefaultClient, "http://"+o.central.HTTP+path, func(*http.Request) {})
			require.Equal(t, http.StatusOK, status, body)
			require.NotContains(t, body, "−", "a count has wrapped")
			return body
		}
		require.Contains(t, o.expect(0, "liar", "statement", "--month", "2025-03", "--format", "csv"), "cam-1,CNY,450000000,0,150000000,1.50")
		require.Contains(t, o.expect(0, "or more", "totals", "--by", "month"), "36893488149.419103228")
		require.Contains(t, page("/devices?month=2025-03"), "cam-1")

		o.apply(0, "applied version 1", absurdCatalogWith(""))
		require.Equal(t, []string{"acme 4.00", "birch 36893488147.92"}, o.totals("2025-03"))
		monthly := absurdCatalogWith("per = 'month'\npool = 'per_device'")
		o.apply(3, "--backdate", monthly)
		o.apply(0, "applied version 2", monthly, "--backdate")
		require.Equal(t, []string{"acme 4.00", "birch 184467440736.10"}, o.totals("2025-03"))
		o.expect(0, "birch", "invoice", "--month", "2025-03")
		for _, path := range []string{"/", "/customers", "/devices"} {
			require.Contains(t, page(path+"?month=2025-03"), "9.22 EB")
		}
		o.meter("cam-2", 2)
		testenv.Until(t, "another device's alert is raised", func() bool { return strings.Contains(o.expect(0, "", "alerts"), "cam-2") })

		o.expect(0, "", "credit", "--device", "liar", "--from", "2025-03-01T00:05:00Z", "--to", "2025-03-01T00:09:00Z", "--reason", "cannot be true")
		o.expect(0, "", "invoice", "--month", "2025-03", "--close")
		require.Equal(t, []string{"2025-03-0001 acme 7.00", "2025-03-0002 birch 0.50"}, o.totals("2025-03"))
	})
}

func TestOneDevicesAbsurdSumsFailNoInvoiceOfAFile(t *testing.T) {
	t.Parallel()
	var file strings.Builder
	fmt.Fprintln(&file, testenv.Heartbeat("cam-1", puppetMonth, 150*mb))
	for n := range 200_000 {
		fmt.Fprintln(&file, testenv.Heartbeat("liar", puppetMonth.Add(time.Duration(n)*time.Second), 1e14))
	}
	invoices := testenv.Rows[printedInvoice](t, "rate", testenv.WriteFile(t, "input.jsonl", file.String()), "--invoice", "2025-03",
		"--config", testenv.WriteFile(t, "meterd.toml", "limits.usage = '100TB'"), "--catalog", testenv.WriteFile(t, "catalog.toml", absurdCatalogWith("")))
	require.Len(t, invoices, 2)
	require.Equal(t, "2.00", invoices[0].Total)
	require.Equal(t, "199999996666.00", invoices[1].Total)
}

func TestOneDevicesAbsurdSumsFailNothingAtAGateway(t *testing.T) {
	t.Parallel()
	testenv.AvoidMidnight(t, "UTC")
	settings := testenv.WriteFile(t, "meterd.toml", "limits.usage = '100TB'\n")
	g := testenv.NewGateway(t, "--config", settings).Start()
	publisher, began := testenv.Connect(t, g.Broker), time.Now()
	publisher.Beat("cam-1", 150*mb)
	const batches, batch = 400, 500
	for b := range batches {
		var lies []string
		for n := range batch {
			lies = append(lies, testenv.Heartbeat("liar", began.Add(time.Duration(b*batch+n)*time.Microsecond), 1e14))
		}
		publisher.Send("liar", "["+strings.Join(lies, ",")+"]")
	}
	statement := []string{"statement", "--addr", g.GRPC, "--month", began.UTC().Format("2006-01"), "--format", "csv"}
	testenv.Until(t, "every heartbeat is billed", func() bool {
		var billed uint64
		for _, e := range g.Entries() {
			billed += e.GetHeartbeats()
		}
		return billed == batches*batch+1
	})
	require.Contains(t, testenv.Expect(t, 0, `charges of "liar"`, statement...).Stdout, "cam-1,CNY,150000000,0,50000000,0.50")
	testenv.Expect(t, 0, "or more", "totals", "--addr", g.GRPC, "--by", "month")
	_, page := get(t, http.DefaultClient, "http://"+g.HTTP+"/", func(*http.Request) {})
	require.Regexp(t, `(?s)9\.22 EB.*cam-1`, page)

	testenv.Run(t, "credit", "--addr", g.GRPC, "--device", "liar", "--from", began.Add(-time.Hour).Format(time.RFC3339), "--to", began.Add(time.Hour).Format(time.RFC3339), "--reason", "cannot be true")
	require.Regexp(t, `(?s)cam-1,.*,0\.50,.*liar,.*,0\.00,0\.00,0\.00,`, testenv.Run(t, append(statement, "--close", "--force")...).Stdout)
}
