package e2e

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestWhatIsAskedOfAPrunedMonthSaysThatItsDetailIsGone(t *testing.T) {
	t.Parallel()
	t.Run("badger", func(t *testing.T) { askOfAPrunedMonth(t) })
	t.Run("clickhouse", func(t *testing.T) { askOfAPrunedMonth(t, "--clickhouse-url", testenv.StartClickHouse(t).HTTPURL) })
}

func askOfAPrunedMonth(t *testing.T, storeFlags ...string) {
	t.Parallel()
	central := testenv.NewCentral(t, append(storeFlags, "--retention-months", "3")...).Start()
	ask := func(status int, text string, args ...string) string {
		return testenv.Expect(t, status, text, append(args, "--addr", central.GRPC)...).Stdout
	}
	gateway := newPuppet(t, central.NATS, "gw")
	gateway.next.Mark = time.Now()
	gateway.send(gateway.entries("cam", 3))
	ask(0, "", "catalog", "apply", testenv.WriteFile(t, "catalog.toml", `time_zone = "UTC"
		tariff = [{ name = "standard", currency = "CNY", tiers = [{ above = "100MB", price_per_mb = "0.01" }] }]
		customer = [{ id = "acme", devices = [{ match = "*" }] }]`))
	statement := ask(0, "", "statement", "--month", "2025-03", "--close", "--force")
	testenv.Until(t, "the entries are dropped", func() bool { return !strings.Contains(ask(0, "", "bills"), "cam") })
	central.Kill()
	central.Start()

	const gone = "before 2025-04-01T00:00:00Z is gone"
	require.Contains(t, statement, "1.50")
	require.Equal(t, statement, ask(0, gone, "statement", "--month", "2025-03"))
	require.Contains(t, ask(0, "count them all the same", "totals", "--by", "month", "--customer", "acme"), "1.5")
	require.Contains(t, ask(0, "", "invoice", "--month", "2025-03", "--devices"), "cam")
	ask(0, "these totals lack some", "totals", "--by", "day")
	ask(0, gone, "bills")
	ask(1, gone, "explain", "gw.1.2")
	ask(1, gone, "credit", "--device", "cam", "--from", "2025-03-01", "--to", "2025-03-02", "--reason", "fault")
	ask(1, gone, "invoice", "--month", "2025-03", "--reissue", "--reason", "typo")
	ask(1, "date it in 2025-04 or later", "charge", "--customer", "acme", "--amount", "1", "--currency", "CNY", "--text", "Router", "--date", "2025-03-05")
	for _, page := range []string{"?month=2025-03", "gateways?month=2025-03", "devices?month=2025-03", "device?id=cam&day=2025-03-01", "window?device=cam&start=2025-03-01T00:01:00Z"} {
		_, body := get(t, http.DefaultClient, "http://"+central.HTTP+"/"+page, nil)
		require.Contains(t, body, "month is gone", page)
	}

	backup := filepath.Join(t.TempDir(), "central.backup")
	ask(0, "", "central", "backup", "--out", backup)
	central = testenv.NewCentral(t)
	testenv.Run(t, "central", "restore", backup, "--data-dir", central.Dir)
	central.Start()
	require.Equal(t, statement, ask(0, gone, "statement", "--month", "2025-03"))
}

func TestPruningAMonthThatAnEarlierBuildClosedChangesNoInvoice(t *testing.T) {
	t.Parallel()
	o := &office{t: t, central: uncontractedFixtures(t).unpack("central", testenv.NewCentral(t)).Start()}
	answers := func() (all []string) {
		completeInvoices(o.central, "2025-04")
		for _, month := range uncontractedMonths {
			all = append(all, o.expect(0, "", "invoice", "--month", month, "--devices", "--format", "csv"))
		}
		return append(all, o.expect(0, "", "statement", "--month", "2025-03", "--format", "csv"))
	}
	before := answers()
	o.central.Stop()
	o.central.Args = append(o.central.Args, "--retention-months", "3")
	o.central.Start()
	testenv.Until(t, "March's entries are dropped", func() bool { return !strings.Contains(o.expect(0, "", "bills"), "new") })
	require.Equal(t, before, answers())
	o.requireOnlyALateWindowCarried()
}
