package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/internal/tools/child"
)

// brokenNumbers lists the figures that are on more than one line.
const brokenNumbers = `[...document.querySelectorAll('.money, dd, td.n')].flatMap(e => [...e.childNodes]).filter(n => n.data).flatMap(n =>
	[...n.data.matchAll(/−?\d[\d,.]*\d/g)].filter(m => {
		const range = new Range(); range.setStart(n, m.index); range.setEnd(n, m.index + m[0].length)
		return new Set([...range.getClientRects()].map(r => r.top)).size > 1
	}))`

// look checks that the page fits a phone and a desk, and that a phone keeps its amounts and states.
// With SCREENSHOTS set, it saves both to that folder.
func look(t *testing.T, b *testenv.Browser, name string) {
	t.Helper()
	testenv.Until(t, "the figures are in", func() bool { return b.Eval("!document.querySelector('[aria-busy]')") == "true" })
	for _, width := range []int{375, 1100} {
		b.Resize(width, 800)
		require.Equal(t, "true", b.Eval("document.documentElement.scrollWidth <= innerWidth"), "%s overflows at %d", name, width)
		require.Empty(t, b.Eval("[...document.querySelectorAll('section :is(.money, .pill)')].filter(e => !e.checkVisibility()).map(e => e.textContent)"), name)
		require.Empty(t, b.Eval(brokenNumbers), "%s breaks numbers across lines at %d", name, width)
		if dir := os.Getenv("SCREENSHOTS"); dir != "" {
			height, err := strconv.Atoi(b.Eval("document.documentElement.scrollHeight"))
			require.NoError(t, err)
			b.Resize(width, height)
			require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d.png", name, width)), b.Screenshot(), 0o600))
		}
	}
	require.Equal(t, "true", b.Eval("performance.getEntriesByType('resource').every(r => new URL(r.name).host == location.host)"))
	require.Equal(t, "rgb(245, 246, 247)", b.Eval("getComputedStyle(document.body).backgroundColor"), "%s has its style", name)
}

// awaitRefreshes waits until the page has fetched itself twice more, and so has acted on one fetch.
func awaitRefreshes(t *testing.T, b *testenv.Browser) {
	b.Eval("performance.clearResourceTimings()")
	testenv.Until(t, "the page refreshes", func() bool { return b.Eval("performance.getEntriesByType('resource').length >= 2") == "true" })
}

// search uses the keyboard alone: past the skip link and the home link is the search box.
func search(b *testenv.Browser, site, text string) {
	b.Open(site)
	b.Type(testenv.Tab + testenv.Tab + testenv.Tab + text + testenv.Enter)
	b.Await("h1", text)
}

// download fetches a table's CSV by its link.
func download(b *testenv.Browser, table string) string {
	return b.Eval("(r => { const link = new URL(document.querySelector('a[href*=\"csv=" + table + "\"]').href); " +
		"r.open('GET', location.origin + link.pathname + link.search, false); r.send(); return r.responseText })(new XMLHttpRequest)")
}

func TestTheGatewaysPages(t *testing.T) {
	t.Parallel()
	testenv.AvoidMidnight(t, "UTC")
	const markup = `<img_src=x_onerror=alert(1)>"'&<b>`
	b, broker, central := testenv.StartBrowser(t), testenv.StartMosquitto(t), testenv.NewCentral(t).Start()
	b.Open("http://" + central.HTTP)
	b.AwaitText("No gateway has reported yet")
	look(t, b, "central-empty")
	settings := testenv.WriteFile(t, "meterd.toml", "[[alert]]\nname = 'runaway'\nper = 'day'\nbytes = '9.5GB'\n")
	g := testenv.NewGateway(t, append(broker.Flags, "--config", settings, "--gateway-id", "gw-1", "--nats-url", central.NATS, "--window", "2s")...).Start()
	site, devices := "http://"+g.HTTP+"/", testenv.Connect(t, g.Broker)

	t.Log("the sample command works when it is pasted")
	b.Open(site)
	look(t, b, "gateway-empty")
	paste := exec.Command("sh", "-c", b.Text("#try"))
	paste.Env = append(child.Environ(), "PATH="+filepath.Dir(testenv.Binary))
	output, err := paste.CombinedOutput()
	require.NoError(t, err, string(output))
	b.Await("#devices", "test 150 MB 0.50 CNY") // Without a reload.

	t.Log("focus and a click survive a refresh that moves the rows")
	b.Eval("document.querySelector('#devices a').focus()")
	devices.Beat(markup, 9000*mb)
	b.Await("#devices", markup)
	require.Equal(t, "test", b.Eval("document.activeElement.textContent"))
	require.Equal(t, "0", b.Eval("document.querySelectorAll('main img, td b').length"))
	b.Press("#devices a")
	devices.Beat("cam-big", 9900*mb)
	devices.Beat("cam-half", 100_500_000)
	devices.Beat("cam-half2", 100_500_000)
	devices.Send("cam-slow", testenv.Heartbeat("cam-slow", time.Now().Add(-3*time.Hour), 5))
	for _, count := range []string{"-1", "-22", `"many"`} {
		devices.Send("cam-bad", `{"device_id":"cam-bad","timestamp":1,"up_bytes":`+count+`,"down_bytes":0}`)
	}
	devices.Send("pump", "=cmd()")
	awaitRefreshes(t, b)
	b.Release()
	b.Await("h1", markup)
	b.AwaitText("100 MB allowance")
	look(t, b, "gateway-device")

	t.Log("a bar opens its window, with the credit")
	testenv.Run(t, "credit", "--addr", g.GRPC, "--device", markup, "--from", "1h", "--to", "now", "--reason", "goodwill")
	b.Follow("#minutes a[href^=window]")
	require.Regexp(t, `Bill .* 89.00 CNY Credit goodwill .* −89.00 CNY`, b.Text("#entries"))
	require.Equal(t, "0.00 CNY", b.Text("#window-total"))
	b.Await("#heartbeats", "9,000,000,000")
	look(t, b, "gateway-window")
	b.Open(site + "entry?id=" + g.Entries()[1].GetId())
	b.Await("#entries", "goodwill")

	t.Log("part of an id finds devices, whose figures add up")
	search(b, site, "HALF")
	b.Await("#devices tbody", "cam-half 100.5 MB 0.005 CNY cam-half2 100.5 MB 0.005 CNY")
	b.Follow("nav a[href$=devices]")
	b.Await("#devices-total", "98.51 CNY")
	look(t, b, "gateway-devices")

	t.Log("rejections, clocks and alerts are named")
	b.Follow("nav a[href$=rejected]")
	b.Await("#rejected", "pump")
	require.Regexp(t, `^cam-bad up_bytes \S*-22\S* is negative Have the device send a whole.*"up_bytes":-22.* 2$`, b.Text("#rejected tbody tr:last-child"))
	require.Contains(t, download(b, "rejected"), ",'=cmd(),")
	look(t, b, "gateway-rejected")
	b.Follow("nav a[href$=misbehaving]")
	b.Await("#misbehaving", "cam-slow Its clock is 3 h behind Bills do not depend")
	look(t, b, "gateway-misbehaving")
	b.Follow("nav a[href$=alerts]")
	b.Await("#alerts", "runaway cam-big")
	b.Open(site)
	b.Await("#latest-alerts", "9.9 GB, over 9.5 GB a day")
	look(t, b, "gateway")

	t.Log("a wrong address gets a page")
	for address, says := range map[string]string{"no/such/page": "no page at this address", "entry?id=x": "not an entry id", "device?id=test&day=monday": "is not a day"} {
		b.Open(site + address)
		b.Await(".failure", says)
		look(t, b, "failure")
	}
	b.Follow(".failure a")
	b.AwaitText("Busiest devices")

	t.Log("central shows a gateway's heartbeats")
	central.AwaitBytes(testenv.Bytes(g.Entries()))
	search(b, "http://"+central.HTTP, "cam-big")
	b.Follow("#charged a")
	b.Await("#heartbeats", "9,900,000,000")
	look(t, b, "central-explained")

	t.Log("trouble shows, and so does staleness while text is selected")
	b.Open(site)
	central.Kill()
	broker.Stop()
	b.AwaitText("check that it is running")
	b.AwaitText("needs a look")
	look(t, b, "gateway-failing")
	b.Eval("getSelection().selectAllChildren(document.querySelector('.tiles'))")
	g.Kill()
	b.AwaitText("No answer from meterd")
	require.Contains(t, b.Eval("getSelection()"), "Charged in the last hour")
}

func get(t testing.TB, client *http.Client, url string, edit func(*http.Request)) (status int, body string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	if edit != nil {
		edit(req)
	}
	resp, err := client.Do(req)
	require.NoError(t, err)
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	return resp.StatusCode, string(text)
}

func TestMetricsServeTheAlertRules(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	central := testenv.NewCentral(t, ca.Issue("central", year).Flags("nats")...).Start()
	g := testenv.NewGateway(t, "--nats-url", central.NATS, "--nats-ca", ca.Cert, "--alerts-command", "true").Start()
	devices := testenv.Connect(t, g.Broker)
	devices.Send("pump", devices.Beat("pump", 5))
	central.AwaitBytes(5)
	_, ofGateway := get(t, http.DefaultClient, "http://"+g.HTTP+"/metrics", nil)
	_, ofCentral := get(t, http.DefaultClient, "http://"+central.HTTP+"/metrics", nil)
	for _, sample := range []string{
		`meterd_heartbeats_total{outcome="accepted"} 1`, `meterd_heartbeats_total{outcome="duplicate"} 1`, "meterd_scrape_ok 1",
		`meterd_state_keys{operator="meter",state="device"} 1`, `meterd_badger_level_tables{level="0",store="ledger"}`, "meterd_checkpoint_bytes ",
	} {
		require.Contains(t, ofGateway, "\n"+sample)
	}
	require.NotContains(t, ofGateway+ofCentral, "pump")

	rules, err := os.ReadFile(testenv.Root("deploy", "prometheus", "alerts.yml"))
	require.NoError(t, err)
	used := regexp.MustCompile(`meterd_\w+`).FindAllString(string(rules), -1)
	require.NotEmpty(t, used)
	for _, name := range used {
		require.Contains(t, ofGateway+ofCentral, "# TYPE "+name+" ")
	}
	status, _ := get(t, http.DefaultClient, "http://"+g.HTTP+"/debug/pprof/goroutine", nil)
	require.Equal(t, http.StatusNotFound, status, "pprof is off by default")
}
