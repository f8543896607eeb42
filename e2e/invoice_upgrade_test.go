package e2e

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

var invoiceWriter = flag.String("invoice-writer", "", "the `path` of a meterd from before contracts, which writes testdata/uncontracted")

// uncontracted has each case that contracts price differently: a silent device, a late start, and a change of owner.
const uncontracted = `time_zone = "Europe/Berlin"
default_tariff = "minute"
[[tariff]]
name = "minute"
currency = "EUR"
fee = "1.00"
tiers = [{ above = "100MB", price_per_mb = "0.02" }]
[[tariff]]
name = "pool"
currency = "EUR"
per = "month"
pool = "per_device"
fee = "8.00"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]
[[customer]]
id = "acme"
devices = [
  { match = "busy", tariff = "pool" },
  { match = "silent", tariff = "pool" },
  { match = "new", tariff = "pool", from = 2025-03-20 },
  { match = "sold", tariff = "pool", until = 2025-04-16 },
]
[[customer]]
id = "birch"
devices = [{ match = "cam" }, { match = "sold", tariff = "pool", from = 2025-04-16 }]
[[customer]]
id = "cedar"
devices = [{ match = "unheard" }]
`

// uncontractedMonths are one that is closed, one that is open, and one with no usage.
var uncontractedMonths = []string{"2025-03", "2025-04", "2025-05"}

func uncontractedFixtures(t *testing.T) fixtures {
	return fixtures{t, testenv.Root("e2e", "testdata", "uncontracted")}
}

// meterOn sends one window of 150 MB for each device, some days into puppetMonth.
func (o *office) meterOn(days int, devices ...string) {
	for _, device := range devices {
		entries := o.gateway.entries(device, 1)
		e := &entries[0]
		e.Window.Start += (time.Duration(days) * 24 * time.Hour).Milliseconds()
		e.Stamps.First, e.Stamps.Last = e.Window.Start, e.Window.Start
		o.gateway.send(entries)
	}
}

func TestWriteUncontractedFixtures(t *testing.T) {
	if *invoiceWriter == "" {
		t.Skip("it needs -invoice-writer")
	}
	f, central := uncontractedFixtures(t), testenv.NewCentral(t)
	require.NoError(t, os.Mkdir(f.dir, 0o755))
	central.Program = *invoiceWriter
	o := newOffice(t, central)
	run := func(args ...string) string {
		output, err := exec.Command(*invoiceWriter, append(args, "--addr", central.GRPC)...).Output()
		require.NoError(t, err)
		return string(output)
	}
	run("catalog", "apply", testenv.WriteFile(t, "catalog.toml", uncontracted))
	o.meterOn(22, "busy", "new", "sold", "cam")
	o.meterOn(35, "busy", "sold", "cam")
	o.meterOn(50, "sold")
	completeInvoices(central, "2025-03")
	run("invoice", "--month", "2025-03", "--close")
	for _, month := range uncontractedMonths {
		f.write(month+".jsonl", run("invoice", "--month", month, "--devices", "--format", "json"))
	}
	central.Stop()
	f.pack("central", central)
}

// requireFieldsKept compares two JSON values, and allows for fields that later versions add at any depth.
func requireFieldsKept(t *testing.T, was, is json.RawMessage) {
	switch was[0] {
	case '{':
		fields := fieldsOf(t, string(is))
		for name, value := range fieldsOf(t, string(was)) {
			require.Contains(t, fields, name)
			requireFieldsKept(t, value, fields[name])
		}
	case '[':
		var before, after []json.RawMessage
		require.NoError(t, json.Unmarshal(was, &before))
		require.NoError(t, json.Unmarshal(is, &after))
		require.Len(t, after, len(before), "%s became %s", was, is)
		for i := range before {
			requireFieldsKept(t, before[i], after[i])
		}
	default:
		require.Equal(t, string(was), string(is))
	}
}

func TestAnUpgradeToContractsChangesNoInvoiceAndCarriesNothingOver(t *testing.T) {
	t.Parallel()
	f := uncontractedFixtures(t)
	o := &office{t: t, central: f.unpack("central", testenv.NewCentral(t)).Start()}
	completeInvoices(o.central, "2025-04")
	asList := func(rows string) json.RawMessage {
		return json.RawMessage("[" + strings.Join(slices.Collect(strings.Lines(rows)), ",") + "]")
	}
	for _, month := range uncontractedMonths {
		requireFieldsKept(t, asList(f.read(month+".jsonl")), asList(o.expect(0, "", "invoice", "--month", month, "--devices", "--format", "json")))
	}
	require.Equal(t, []string{"2025-03-0001 acme 25.50", "2025-03-0002 birch 2.00"}, o.totals("2025-03"))
	require.Regexp(t, `"date":"\d{4}-`, o.expect(0, "", "invoice", "--month", "2025-03", "--format", "json"))
	require.Empty(t, o.expect(0, "", "invoice", "--month", "2025-03", "--reissue", "--reason", "upgrade", "--format", "json"))
	o.requireOnlyALateWindowCarried()
}

// requireOnlyALateWindowCarried sends one, which has all of March priced again.
func (o *office) requireOnlyALateWindowCarried() {
	o.gateway = newPuppet(o.t, o.central.NATS, "gw-2")
	o.gateway.next.Mark = time.Now()
	o.meterOn(5, "cam")
	var carried []invoiceLine
	for _, v := range completeInvoices(o.central, "2025-04") {
		carried = append(carried, slices.DeleteFunc(v.Lines, func(line invoiceLine) bool { return line.Kind != "carried_over" })...)
	}
	require.Equal(o.t, []invoiceLine{{"carried_over", "minute", "1.00", "2025-03", 0, 150 * mb}}, carried)
}
