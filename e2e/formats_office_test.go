package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

// From format 5 on, the fixtures also hold a central that has pruned March 2025, and has reissued April after an edit
// of its catalog. It has a credit that stands, one that is revoked, and a customer's token.
const officeCatalog = `time_zone = "UTC"

[seller]
name = "Example Networks"
tax = "10%"
due_days = 14

[[tariff]]
name = "standard"
currency = "CNY"
fee = "1.00"
tiers = [{ above = "100MB", price_per_mb = "0.02" }]

[[customer]]
id = "acme"
reference = "PO 4411"
devices = [{ match = "cam" }]
charges = [{ date = 2025-04-05, text = "Router", amount = "5.00", currency = "CNY" }]
`

// officeListings are the commands whose rows are kept, by the name of their file.
var officeListings = map[string][]string{
	"office-march.jsonl":   {"invoice", "--month", "2025-03", "--history", "--devices"},
	"office-april.jsonl":   {"invoice", "--month", "2025-04", "--history", "--devices"},
	"office-credits.jsonl": {"credit", "list"},
}

func (f fixtures) writeOffice() {
	o := newOffice(f.T, testenv.NewCentral(f))
	o.apply(0, "applied version 1", officeCatalog)
	o.meter("cam", 3)
	o.meterOn(31, "cam", "cam", "cam")
	o.expect(0, "", "invoice", "--month", "2025-03", "--close")

	// April is old enough to be pruned too, so central has this setting only while April is open.
	o.central.Stop()
	keepAll := o.central.Args
	o.central.Args = slices.Concat(keepAll, []string{"--retention-months", "3"})
	o.central.Start()
	testenv.Until(f, "March is pruned", func() bool { return !strings.Contains(o.expect(0, "", "bills", "--format", "json"), `"gw-1.1.1"`) })
	o.central.Stop()
	o.central.Args = keepAll
	o.central.Start()

	o.expect(0, "", creditOf("cam", "2025-04-01", "2025-04-02")...)
	o.expect(0, "", "credit", "revoke", o.credits()[0].ID)
	o.expect(0, "", creditOf("cam", "2025-04-01", "2025-04-01T00:05:00Z")...)
	o.expect(0, "", "invoice", "--month", "2025-04", "--close")
	o.expect(0, "", "customer", "set", "acme", "--discount", "50%", "--from", "2025-04-01", "--backdate")
	o.expect(0, "", "invoice", "--month", "2025-04", "--reissue", "--reason", "Agreed discount")

	for name, command := range officeListings {
		f.write(name, o.expect(0, "", slices.Concat(command, []string{"--format", "json"})...))
	}
	f.write("office-catalog.toml", o.expect(0, "", "catalog", "show"))
	admin := f.path("office-admin-token")
	o.expect(0, "", "token", "add", "root", "--admin", "--out", admin)
	o.expect(0, "", "token", "add", "portal", "--customer", "acme", "--out", f.path("office-customer-token"), "--token-file", admin)
	o.expect(0, "", "central", "backup", "--out", f.path("office-central.backup"), "--token-file", admin)
	o.central.Stop()
	f.pack("office-central", o.central)
}

func (f fixtures) requireOffice(central *testenv.Server) {
	central.Start()
	as := func(who string, args ...string) []string {
		return slices.Concat(args, []string{"--addr", central.GRPC, "--token-file", f.path("office-" + who + "-token")})
	}
	for name, command := range officeListings {
		f.requireListing(name, as("admin", command...)...)
	}
	require.Equal(f, f.read("office-catalog.toml"), testenv.Run(f, as("admin", "catalog", "show")...).Stdout)
	require.Equal(f, officeCatalog, testenv.Run(f, as("admin", "catalog", "show", "--version", "1")...).Stdout)
	testenv.Expect(f, 1, "before 2025-04-01T00:00:00Z is gone", as("admin", "explain", "gw-1.1.1")...)

	// March's bytes are in its sums alone.
	var metered []uint64
	for _, month := range testenv.Rows[entry](f, as("admin", "totals", "--by", "month")...) {
		metered = append(metered, month.Up)
	}
	require.Equal(f, []uint64{450 * mb, 450 * mb}, metered)

	// May has only the discounted fee and its tax: nothing is carried over.
	type document struct{ Number, Total string }
	for month, want := range map[string]document{"2025-03": {"2025-03-0001", "4.40"}, "2025-04": {"2025-04-0003", "7.15"}, "2025-05": {"", "0.55"}} {
		require.Equal(f, []document{want}, testenv.Rows[document](f, as("admin", "invoice", "--month", month)...))
	}
	require.Contains(f, testenv.Run(f, as("customer", "invoice", "--month", "2025-04")...).Stdout, "2025-04-0003")
	testenv.Expect(f, 1, "customer", as("customer", "catalog", "show")...)
}

func TestEveryStoredOfficeOpensWhole(t *testing.T) {
	t.Parallel()
	openEach(t, formatDirsFrom(t, 5), map[string]func(fixtures){
		"central": func(f fixtures) { f.requireOffice(f.unpack("office-central", testenv.NewCentral(f))) },
		"backup":  func(f fixtures) { f.requireOffice(f.restore("office-central.backup")) },
	})
}
