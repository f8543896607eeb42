package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// All that acme must not learn has "hidden" in its name, or is hiddenBytes. The device "moved" comes to acme, and "gone" leaves it.
const twoCustomers = `time_zone = "Asia/Shanghai"
default_tariff = "hidden-default"
[[tariff]]
name = "hidden-default"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.0777" }]
[[tariff]]
name = "hidden-plan"
currency = "CNY"
per = "month"
fee = "777.77"
tiers = [{ above = "1GB", price_per_mb = "0.0777" }]
[[tariff]]
name = "basic"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.02" }]
[[tariff]]
name = "monthly"
currency = "CNY"
per = "month"
fee = "5.00"
tiers = [{ above = "1GB", price_per_mb = "0.01" }]
[[customer]]
id = "acme"
name = "Acme"
devices = [{ match = "cam-*", tariff = "basic" }, { match = "moved", tariff = "monthly", from = 2025-02-15 }, { match = "gone", tariff = "basic", until = 2025-02-15 }]
[[customer]]
id = "hidden-co"
name = "Hidden Rivals"
devices = [
  { match = "hidden-1", tariff = "hidden-plan" }, { match = "hidden-idle", tariff = "hidden-plan" },
  { match = "moved", tariff = "hidden-plan", until = 2025-02-15 }, { match = "gone", tariff = "hidden-plan", from = 2025-02-15 },
]
[[customer]]
id = "hidden-idler"
name = "Hidden Idlers"
[[alert]]
name = "heavy"
per = "day"
bytes = "120MB"
`

const hiddenBytes = 7770 * mb

// sharedCentral has two customers, a closed February with late usage, an open March, and a gateway that is running.
type sharedCentral struct {
	*testenv.Server
	admin, adminFile, acme, acmeFile string
}

func (c sharedCentral) as(tokenFile string, args ...string) []string {
	return slices.Concat(args, []string{"--addr", c.GRPC, "--token-file", tokenFile})
}

func (c sharedCentral) dial(token string) *client.Client {
	conn, err := client.Caller{Token: token}.Dial(c.GRPC)
	require.NoError(c.T, err)
	c.T.Cleanup(func() { require.NoError(c.T, conn.Close()) })
	return conn
}

// getAs asks for a path, and follows redirects.
func (c sharedCentral) getAs(t *testing.T, token, path string) (int, string) {
	return get(t, http.DefaultClient, "http://"+c.HTTP+path, func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+token) })
}

func startSharedCentral(t *testing.T) (c sharedCentral) {
	testenv.AvoidMidnight(t, "Asia/Shanghai")
	c.Server = testenv.NewCentral(t, "--http-debug").Start()
	live := testenv.NewGateway(t, "--gateway-id", "hidden-live", "--nats-url", c.NATS).Start()
	c.admin, c.adminFile = issue(t, "token", "add", "root", "--admin", "--addr", c.GRPC)
	run := func(args ...string) string { return testenv.Run(t, c.as(c.adminFile, args...)...).Stdout }
	run("catalog", "apply", testenv.WriteFile(t, "catalog.toml", twoCustomers))
	c.acme, c.acmeFile = issue(t, c.as(c.adminFile, "token", "add", "portal", "--customer", "acme")...)

	handover := marchInShanghai.AddDate(0, 0, -14)
	before, after := handover.Add(-time.Minute), handover
	depot, pier := &usageLog{puppet: newPuppet(t, c.NATS, "hidden-depot")}, &usageLog{puppet: newPuppet(t, c.NATS, "hidden-pier")}
	depot.next.Mark, pier.next.Mark = time.Now(), handover
	for device, own := range map[string][2]time.Time{"moved": {after, before}, "gone": {before, after}} {
		depot.bill(device, own[0], 150*mb)
		depot.bill(device, own[1], hiddenBytes)
	}
	depot.bill("cam-1", marchInShanghai, 150*mb)
	pier.bill("cam-1", marchInShanghai, 150*mb)
	depot.bill("hidden-1", marchInShanghai, hiddenBytes)
	depot.bill("hidden-stray", marchInShanghai, hiddenBytes)
	depot.send(depot.entries)
	pier.send(pier.entries)
	run("credit", "--device", "moved", "--from", "2025-02-10", "--to", "2025-02-11", "--reason", "hidden outage")
	run("credit", "--device", "moved", "--from", "2025-02-20", "--to", "2025-02-21", "--reason", "goodwill")
	run("invoice", "--month", "2025-02", "--close", "--force")

	depot.entries = nil
	depot.bill("moved", before.AddDate(0, 0, -1), hiddenBytes)
	depot.bill("moved", after.AddDate(0, 0, 1), 2000*mb)
	depot.send(depot.entries)
	run("credit", "--device", "moved", "--from", "2025-02-11", "--to", "2025-02-12", "--reason", "hidden refund")
	testenv.Until(t, "the gateway has the catalog", func() bool { return live.Status().GetCatalogTimeZone() != "" })
	devices := testenv.Connect(t, live.Broker)
	devices.Beat("cam-live", 150*mb)
	devices.Beat("hidden-1", hiddenBytes)
	testenv.Until(t, "both customers have an alert", func() bool {
		alerts := run("alerts", "--format", "csv")
		return strings.Contains(alerts, "cam-live") && strings.Contains(alerts, "hidden-co")
	})
	return c
}

func TestACustomersOwnView(t *testing.T) {
	t.Parallel()
	c := startSharedCentral(t)
	t.Run("every call", c.walkCalls)
	t.Run("every page", c.walkPages)
	t.Run("its own usage", c.readOwnUsage)
	t.Run("in a browser", c.browse)
	t.Run("its token", c.manageToken)
}

func (c sharedCentral) readOwnUsage(t *testing.T) {
	bytesOf := func(args ...string) map[string]string {
		bytes := map[string]string{}
		for _, row := range testenv.Rows[struct {
			Device string `json:"device_id"`
			Up     uint64 `json:"up_bytes"`
		}](t, args...) {
			bytes[row.Device] += fmt.Sprint(row.Up / mb)
		}
		return bytes
	}
	february := []string{"totals", "--from", "2025-02-01", "--to", "2025-03-01"}
	own := map[string]string{"gone": "150", "moved": "2150"}
	require.Equal(t, own, bytesOf(c.as(c.acmeFile, february...)...))
	require.Equal(t, own, bytesOf(c.as(c.adminFile, append(february, "--customer", "acme")...)...))
	require.Equal(t, map[string]string{"hidden-stray": "7770"}, bytesOf(c.as(c.adminFile, "totals", "--customer", "")...))
	require.Equal(t, bytesOf(c.as(c.acmeFile, "bills")...), bytesOf(c.as(c.adminFile, "bills", "--customer", "acme")...))
	testenv.Expect(t, 0, "no entries", c.as(c.acmeFile, "bills", "--device", "moved", "--to", "2025-02-15")...)
	testenv.Expect(t, 1, `no customer with the id "acne"`, c.as(c.adminFile, "bills", "--customer", "acne")...)
	testenv.Expect(t, 1, "reads only that customer's", c.as(c.acmeFile, "totals", "--customer", "hidden-co")...)
	require.Equal(t,
		testenv.Run(t, c.as(c.adminFile, "invoice", "--month", "2025-02", "--customer", "acme", "--devices")...).Stdout,
		testenv.Run(t, c.as(c.acmeFile, "invoice", "--month", "2025-02", "--devices")...).Stdout)

	t.Log("pages of one entry reach them all, and each entry is explained under the id that the customer knows")
	acme, admin := c.dial(c.acme), c.dial(c.admin)
	request, listed, heard := &pb.ListEntriesRequest{PageSize: 1}, 0, map[string]uint64{}
	for first := true; first || request.GetPageToken() != ""; first = false {
		page, err := acme.ListEntries(t.Context(), request)
		require.NoError(t, err)
		request.PageToken = page.GetNextPageToken()
		for _, e := range page.GetEntries() {
			listed++
			explained, err := acme.ExplainEntry(t.Context(), &pb.ExplainEntryRequest{Id: e.GetId()})
			require.NoError(t, err)
			require.Equal(t, e.GetId(), explained.GetEntry().GetId())
			for _, p := range explained.GetHeartbeats() {
				heard[e.GetDeviceId()] += p.GetHeartbeat().GetUpBytes() + p.GetHeartbeat().GetDownBytes()
			}
		}
	}
	require.Equal(t, map[string]uint64{"cam-live": 150 * mb}, heard)
	watch, err := admin.WatchEntries(t.Context(), &pb.WatchEntriesRequest{Filter: &pb.EntryFilter{CustomerId: new("acme"), To: timestamppb.Now()}})
	require.NoError(t, err)
	watched, err := watch.Recv()
	require.NoError(t, err)
	require.Len(t, watched.GetEntries(), listed)

	for path, shows := range map[string]string{
		"/": "Acme", "/customer?id=acme&month=2025-02": "goodwill", "/carried?customer=acme&month=2025-03&from=2025-02": "2025-02-16",
		"/invoice?number=2025-02-0001": "Acme", "/devices?month=2025-03": "cam-1", "/alerts": "cam-live",
		"/device?id=moved&day=2025-02-14": "Nothing is billed on this day", "/device?id=moved&day=2025-02-15": "for 150 MB",
	} {
		code, page := c.getAs(t, c.acme, path)
		require.Equal(t, http.StatusOK, code, path)
		require.Contains(t, page, shows, path)
	}
}

func (c sharedCentral) browse(t *testing.T) {
	b := testenv.StartBrowser(t)
	signIn(b, "http://"+c.HTTP+"/", c.acme)
	b.Await("#devices", "cam-live")
	require.Equal(t, "Invoices Devices Alerts", b.Text("nav a"))
	look(t, b, "customer-own")
	b.Open("http://" + c.HTTP + "/device?id=moved&day=2025-02-15")
	b.Await("#credits", "goodwill")
	look(t, b, "customer-own-device")
}

func (c sharedCentral) manageToken(t *testing.T) {
	add := func(args ...string) []string { return c.as(c.adminFile, append([]string{"token", "add"}, args...)...) }
	testenv.Expect(t, 1, `no customer with the id "Acme"`, add("typo", "--customer", "Acme")...)
	testenv.Expect(t, 2, "id is empty", add("unset", "--customer", "")...)
	testenv.Expect(t, 2, "admin", add("both", "--customer", "acme", "--admin")...)
	testenv.Expect(t, 1, `is for the customer "acme"`, add("portal")...)
	require.Regexp(t, `portal,false,.*,acme`, testenv.Run(t, c.as(c.adminFile, "token", "list", "--format", "csv")...).Stdout)

	c.Kill()
	c.Start()
	testenv.Expect(t, 1, "reads only that customer's", c.as(c.acmeFile, "fleet")...)
	_, renewed := issue(t, add("portal", "--customer", "acme")...)
	testenv.Expect(t, 1, "wrong, or revoked", c.as(c.acmeFile, "alerts")...)
	testenv.Run(t, c.as(renewed, "alerts")...)
}
