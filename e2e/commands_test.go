package e2e

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// entry is the contract's, as a script reads it.
type entry struct {
	ID       string    `json:"id"`
	Gateway  string    `json:"gateway_id"`
	Device   string    `json:"device_id"`
	Start    time.Time `json:"window_start"`
	End      time.Time `json:"window_end"`
	Kind     string    `json:"kind"`
	Up       uint64    `json:"up_bytes"`
	Down     uint64    `json:"down_bytes"`
	Billable uint64    `json:"billable_bytes"`
	Beats    uint64    `json:"heartbeats"`
	Amount   string    `json:"amount"`
	Currency string    `json:"currency"`
	Tariff   string    `json:"tariff"`
	Flags    []string  `json:"flags"`
}

func bills(t *testing.T, g *testenv.Server, flags ...string) []entry {
	t.Helper()
	return testenv.Rows[entry](t, append([]string{"bills", "--addr", g.GRPC}, flags...)...)
}

func TestDemo(t *testing.T) {
	t.Parallel()
	testenv.AvoidMidnight(t, "UTC")
	path := filepath.Join(t.TempDir(), "invoices.html")
	run := testenv.Expect(t, 0, "verified", "demo", "--out", path)
	require.Regexp(t, `(?s)gw-2.*Acme Cold Chain.*Birch Haulage.*40\.00`, run.Stdout)
	require.Contains(t, run.Stderr, "Open file://"+path)
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Regexp(t, `(?s)Example Networks.*Acme Cold Chain.*<h1>Invoice \d{4}-\d\d-0001<.*Due date.*Birch Haulage.*40\.00`, string(page))
}

func TestTheDemoDoesNotBeginIfItCannotWriteItsPage(t *testing.T) {
	t.Parallel()
	for path, cause := range map[string]string{filepath.Join(t.TempDir(), "missing", "x.html"): "no such file or directory", t.TempDir(): "is a directory"} {
		require.Equal(t, "meterd: open "+path+": "+cause+"\n", testenv.Expect(t, 1, cause, "demo", "--out", path).Stderr)
	}
}

func TestSimulate(t *testing.T) {
	t.Parallel()
	small := []string{"simulate", "--devices", "20", "--interval", "250ms", "--duration", "2s", "--seed", "7", "--bad", "0.1", "--outages", "0.5", "--skew", "1h"}
	type result struct{ Heartbeats, Bytes, Differences int64 }
	alone := testenv.Rows[result](t, small...)[0]
	require.EqualValues(t, 160, alone.Heartbeats)

	g, other := testenv.NewGateway(t).Start(), testenv.NewGateway(t, "--window", "100ms").Start()
	require.Equal(t, alone, testenv.Rows[result](t, append(small, "--mqtt-url", g.Broker, "--verify", g.GRPC)...)[0], "a seed repeats")
	testenv.Expect(t, 3, "is billed for 0 and 0", append(small, "--mqtt-url", g.Broker, "--verify", other.GRPC)...)

	month := []string{"statement", "--addr", g.GRPC, "--month", bills(t, g)[0].Start.Format("2006-01")}
	require.Empty(t, testenv.Run(t, month...).Stdout)
	require.Contains(t, testenv.Run(t, append(month, "--include-simulated")...).Stdout, "sim-")
}

func TestBillsFollowTheContract(t *testing.T) {
	t.Parallel()
	g := testenv.NewGateway(t, "--gateway-id", "gw-1").Start()
	testenv.Expect(t, 0, "no heartbeat has come", "bills", "--addr", g.GRPC)
	require.Contains(t, testenv.Run(t, "status", "--addr", g.GRPC, "--format", "json").Stdout, `"heartbeats":{"received":0,"accepted":0,"duplicate":0,"rejected":0`)
	follower := testenv.NewDaemon(t, testenv.Binary, "bills", "--addr", g.GRPC, "--follow", "--format", "json")
	follower.Launch()

	const formula = "=cmd|'x'!A1"
	devices := testenv.Connect(t, g.Broker)
	devices.Send("pump", devices.Beat("pump", 150*mb))
	devices.Beat(formula, 1)
	g.AwaitBytes(150*mb + 1)
	got := bills(t, g, "--charged")
	require.Len(t, got, 1)
	require.Equal(t, entry{got[0].ID, "gw-1", "pump", got[0].Start, got[0].Start.Add(time.Second), "bill", 150 * mb, 0, 50 * mb, 1, "0.50", "CNY", "standard", []string{}}, got[0])
	require.Len(t, bills(t, g, "--from", "1h", "--to", time.Now().AddDate(0, 0, 2).Format(time.DateOnly)), 2)
	require.Empty(t, bills(t, g, "--to", "1h"))
	testenv.Expect(t, 0, "none matches", "bills", "--addr", g.GRPC, "--gateway", "other")
	for _, command := range []string{"bills", "totals"} {
		testenv.Expect(t, 0, `this is the gateway gw-1; only central has the entries of "_central"`, command, "--addr", g.GRPC, "--gateway", "_central")
		require.NotContains(t, testenv.Run(t, command, "--addr", g.GRPC, "--gateway", "gw-1").Stderr, "only central")
	}
	testenv.Expect(t, 2, "an age such as 2h", "bills", "--addr", g.GRPC, "--from", "01/02/2026")
	require.Contains(t, testenv.Run(t, "usage", "--addr", g.GRPC, "--device", "pump").Stdout, "Recent duplicates")

	cells, err := csv.NewReader(strings.NewReader(testenv.Run(t, "bills", "--addr", g.GRPC, "--device", formula, "--format", "csv").Stdout)).ReadAll()
	require.NoError(t, err)
	require.Equal(t, []string{"device_id", "'" + formula}, []string{cells[0][2], cells[1][2]})

	follower.AwaitLog(got[0].ID)
	g.Kill()
	testenv.Connect(t, g.Start().Broker).Beat("after", 1)
	follower.AwaitLog(`"after"`)
	require.Equal(t, testenv.Run(t, "bills", "--addr", g.GRPC, "--format", "json").Stdout, follower.Log.String())
}

func TestASlowWatcherStallsNothing(t *testing.T) {
	t.Parallel()
	const devices = 20_000
	g := testenv.NewGateway(t).Start()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := g.Client.WatchEntries(ctx, &pb.WatchEntriesRequest{}) // It never reads, and is owed megabytes.
	require.NoError(t, err)
	testenv.Run(t, "simulate", "--mqtt-url", g.Broker, "--devices", fmt.Sprint(devices), "--connections", "4", "--interval", "1s", "--duration", "1s", "--verify", g.GRPC)
	require.Len(t, bills(t, g), devices, "paging misses and repeats nothing")
	g.Stop()
}

func TestHealthAndReflection(t *testing.T) {
	t.Parallel()
	g := testenv.NewGateway(t).Start()
	health, err := grpc_health_v1.NewHealthClient(g.Client).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "meterd.v1.LedgerService"})
	require.NoError(t, err)
	require.Equal(t, grpc_health_v1.HealthCheckResponse_SERVING, health.GetStatus())
	stream, err := grpc_reflection_v1.NewServerReflectionClient(g.Client).ServerReflectionInfo(t.Context())
	require.NoError(t, err)
	require.NoError(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}))
	services, err := stream.Recv()
	require.NoError(t, err)
	require.Contains(t, services.String(), "meterd.v1.GatewayService")
}

func TestExplainCreditAndStatement(t *testing.T) {
	t.Parallel()
	g := testenv.NewGateway(t).Start()
	testenv.Connect(t, g.Broker).Beat("pump", 150*mb)
	bill := g.AwaitBytes(150 * mb)[0]
	explained := testenv.Run(t, "explain", bill.GetId(), "--addr", g.GRPC).Stdout
	require.Contains(t, explained, "billed on arrival")
	require.Contains(t, explained, "+ 0.50 for 50000000 bytes above 100000000, at 0.01 per MB\n= 0.50 CNY")
	testenv.Expect(t, 1, "has no entry", "explain", bill.GetId()+"9", "--addr", g.GRPC)

	month := []string{"statement", "--addr", g.GRPC, "--month", bill.GetWindowStart().AsTime().Format("2006-01")}
	due := func(flags ...string) string { return testenv.Rows[entry](t, append(month, flags...)...)[0].Amount }
	testenv.Expect(t, 1, "--force", append(month, "--close")...)
	require.Equal(t, "0.50", due("--close", "--force"))

	credit := []string{"credit", "--addr", g.GRPC, "--device", "pump", "--from", "1h", "--to", "now", "--reason", "our fault"}
	require.Equal(t, "-0.50", testenv.Rows[entry](t, append(credit, "--dry-run")...)[0].Amount)
	require.Len(t, bills(t, g), 1)
	require.Equal(t, []string{"credit"}, testenv.Rows[entry](t, credit...)[0].Flags)
	g.Kill()
	g.Start()
	testenv.Expect(t, 0, "nothing to credit", credit...)
	for _, device := range []string{"pmup", "pu*"} {
		mistaken := slices.Replace(slices.Clone(credit), 4, 5, device)
		testenv.Expect(t, 3, fmt.Sprintf("knows no device %q", device), mistaken...)
		testenv.Expect(t, 3, "knows no device", append(mistaken, "--dry-run")...)
	}
	testenv.Expect(t, 0, "nothing to credit", "credit", "--addr", g.GRPC, "--device", "pump", "--from", "3h", "--to", "2h", "--reason", "idle")
	require.Len(t, bills(t, g), 2)

	require.Equal(t, "0.50", due(), "a closed month never changes")
	start := bill.GetWindowStart().AsTime()
	month[len(month)-1] = start.AddDate(0, 1, 1-start.Day()).Format("2006-01")
	require.Equal(t, "-0.50", due(), "the credit is carried over")
}

// reload rewrites a running gateway's settings, and waits for it to take or refuse them.
func reload(t *testing.T, g *testenv.Server, path, settings string) {
	t.Helper()
	before := strings.Count(g.Log.String(), "reloaded")
	require.NoError(t, os.WriteFile(path, []byte(settings), 0o600))
	g.Signal(syscall.SIGHUP)
	testenv.Until(t, "it reloads", func() bool { return strings.Count(g.Log.String(), "reloaded") > before })
}

func tariff(price string) string {
	return fmt.Sprintf("[[tariff]]\nname = 'plan'\ncurrency = 'EUR'\ntiers = [{ above = '100MB', price_per_mb = '%s' }]\n", price)
}

// charge bills 150 MB to a new device, in a window that starts after now, and returns the amount.
func charge(t *testing.T, g *testenv.Server, device string) (amount string) {
	t.Helper()
	next := time.Now().Truncate(time.Second).Add(time.Second)
	testenv.Until(t, "the next window", func() bool { return time.Now().After(next) })
	testenv.Connect(t, g.Broker).Beat(device, 150*mb)
	testenv.Until(t, "it is billed", func() bool { amount = owed(g.Entries(), device).StringFixed(2); return amount != "0.00" })
	return amount
}

func TestReloadingTariffs(t *testing.T) {
	t.Parallel()
	settings := testenv.WriteFile(t, "meterd.toml", tariff("0.02"))
	g := testenv.NewGateway(t, "--config", settings).Start()
	require.Equal(t, "1.00", charge(t, g, "first"))
	reload(t, g, settings, "\n\n"+tariff("-1"))
	g.AwaitLog("meterd.toml:3: tariff 1: price_per_mb")
	g.AwaitLog("it must not be negative")
	reload(t, g, settings, "payload.mode = 'cumulative'\n"+tariff("0.03"))
	g.AwaitLog("payload.mode has changed from delta to cumulative, which needs a restart")
	require.Equal(t, "1.00", charge(t, g, "second"))
	reload(t, g, settings, tariff("0.04"))
	require.Equal(t, "2.00", charge(t, g, "third"))
	g.Kill()
	require.Equal(t, "1", owed(g.Start().Entries(), "first").String())
}

func TestReplayingRejects(t *testing.T) {
	t.Parallel()
	settings := testenv.WriteFile(t, "meterd.toml", "")
	g := testenv.NewGateway(t, "--config", settings).Start()
	devices, payload := testenv.Connect(t, g.Broker), `{"device_id":"pump","timestamp":1,"tx":150000000,"down_bytes":0}`
	for _, sent := range []string{payload, payload, "beyond repair"} {
		devices.Send("pump", sent)
	}
	awaitReceived(t, g, 3)
	arrived := testenv.Rows[struct{ Arrived time.Time }](t, "rejects", "--addr", g.GRPC, "--device", "pump")[0].Arrived
	testenv.Until(t, "their window is past", func() bool { return time.Since(arrived) > 2*time.Second })
	reload(t, g, settings, "[payload]\nup_bytes = 'tx'")
	for _, want := range []string{`{"replayed":2,"heartbeats":1,"still_rejected":1}`, `{"replayed":0,"heartbeats":0,"still_rejected":1}`} {
		require.JSONEq(t, want, string(testenv.Rows[json.RawMessage](t, "rejects", "replay", "--addr", g.GRPC)[0]))
	}
	require.Equal(t, arrived.Truncate(time.Second), g.AwaitBytes(150 * mb)[0].GetWindowStart().AsTime())
	counts := g.Counts()
	require.Equal(t, []int64{3, 1, 1, 1}, []int64{counts.GetReceived(), counts.GetAccepted(), counts.GetDuplicate(), counts.GetRejected()})
	_, metrics := get(t, http.DefaultClient, "http://"+g.HTTP+"/metrics", nil)
	require.Contains(t, metrics, `meterd_heartbeats_total{outcome="rejected"} 3`, "a counter never falls")
}

func TestRateAndExitStatuses(t *testing.T) {
	t.Parallel()
	cases := testenv.Root("internal", "tools", "rate", "testdata")
	tiers := testenv.Rows[entry](t, "rate", cases+"/tariffs/tiers/input.jsonl", "--config", cases+"/tariffs/tiers/meterd.toml")
	require.Len(t, tiers, 2)
	bad := testenv.Expect(t, 3, "line 2: up_bytes -1 is negative", "rate", cases+"/core/bad-lines/input.jsonl", "--format", "csv")
	require.Equal(t, 2, strings.Count(bad.Stdout, "\n"))
	testenv.Expect(t, 0, "0 heartbeats accepted", "rate", "-")
	testenv.Expect(t, 1, "no such file", "rate", "missing.jsonl")
	testenv.Expect(t, 2, "FILE is missing", "rate")
	testenv.Expect(t, 2, "Did you mean this?", "bils")
	testenv.Expect(t, 2, "unknown command", "savepoint", "make")
	testenv.Expect(t, 2, "table, json or csv", "version", "--format", "xml")
}

func TestARepeatedFlagIsNeverSilentlyDropped(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{
		{"credit", "--from", "1h", "--to", "now", "--reason", "r", "--device", "a", "--device=b"},
		{"bills", "--device", "a", "--device=b"},
		{"bills", "--from", "1h", "--from=2h"},
		{"totals", "--gateway", "a", "--gateway=b"},
		{"simulate", "--devices", "1", "--devices=2"},
		{"token", "add", "name", "--out", "a", "--out=b"},
		{"usage", "--device", "a", "--device=b"},
		{"statement", "--month", "2026-01", "--month=2026-02"},
		{"savepoint", "inspect", "file", "--key", "a", "--key=b"},
	} {
		flag, _, _ := strings.Cut(args[len(args)-1], "=")
		testenv.Expect(t, 2, flag+" takes one value", append(args, "--config", "missing.toml")...)
	}
	overridden := testenv.Expect(t, 0, "warning: --billing-window is given more than once", "config", "show", "--window", "2m", "--billing-window", "3m", "--format", "csv")
	require.Contains(t, overridden.Stdout, "billing.window,3m")
	require.Empty(t, testenv.Run(t, "version", "--format", "csv", "--format", "csv").Stderr, "nothing is lost where the values agree")
	testenv.Expect(t, 1, "no such file", "savepoint", "edit", "missing", "--out", "x", "--drop-key", "a", "--drop-key", "b")
}

func TestConfigCheckWarnsOfATariffThatCanNeverApply(t *testing.T) {
	t.Parallel()
	cameras := strings.Replace(tariff("0.01"), "'plan'", "'cameras'\ndevices = ['cam-*']", 1)
	check := func(settings string) string {
		return testenv.Run(t, "config", "check", "--config", testenv.WriteFile(t, "meterd.toml", settings)).Stderr
	}
	require.Contains(t, check(tariff("0.02")+cameras), `warning: tariff 2 ("cameras") can never apply`)
	require.NotContains(t, check(cameras+tariff("0.02")), "warning")
}
