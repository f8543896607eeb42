package e2e

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

// look checks that the page fits a phone and a desk. With SCREENSHOTS set, it saves both to that folder.
func look(t *testing.T, b *testenv.Browser, name string) {
	t.Helper()
	for size, width := range map[string]int{"phone": 375, "desk": 1100} {
		b.Resize(width, 900)
		require.Equal(t, "true", b.Eval("document.documentElement.scrollWidth <= innerWidth"), "%s overflows a %s", name, size)
		if dir := os.Getenv("SCREENSHOTS"); dir != "" {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name+"-"+size+".png"), b.Screenshot(), 0o600))
		}
	}
	require.Equal(t, "true", b.Eval("performance.getEntriesByType('resource').every(r => r.name.startsWith(location.origin))"))
}

func follow(b *testenv.Browser, selector string) {
	b.Eval("document.querySelector(`" + selector + "`).dispatchEvent(new MouseEvent('click', {bubbles: true}))")
}

func TestThePage(t *testing.T) {
	t.Parallel()
	const markup = `<img_src=x_onerror=alert(1)>"'&<b>`
	b, broker, central := testenv.StartBrowser(t), testenv.StartMosquitto(t), testenv.NewCentral(t).Start()
	b.Open("http://" + central.HTTP)
	b.AwaitText("No gateway has reported yet")
	look(t, b, "central-empty")
	g := testenv.NewGateway(t, append(broker.Flags, "--gateway-id", "gw-1", "--nats-url", central.NATS, "--window", "2s")...).Start()
	b.Open("http://" + g.HTTP)
	b.AwaitText("No heartbeat has come")
	look(t, b, "empty")

	testenv.Run(t, "simulate", "--mqtt-url", g.Broker, "--devices", "50", "--interval", "1s", "--duration", "8s")
	testenv.Connect(t, g.Broker).Beat(markup, 9000*mb)
	b.AwaitText(markup) // Without a reload.
	require.Equal(t, "0", b.Eval("document.querySelectorAll('main img, td b').length"))
	look(t, b, "healthy")
	follow(b, "td a")
	b.AwaitText("100 MB allowance")
	require.Equal(t, markup, b.Eval("document.querySelector('h1').textContent"))
	follow(b, "svg a[href]")
	b.AwaitText("= 89.00 CNY")
	look(t, b, "entry")
	b.Eval("(f => { f.id.value = '" + g.Entries()[0].GetDeviceId() + "'; f.submit() })(document.forms[0])")
	b.AwaitText("100 MB allowance")
	look(t, b, "device")

	b.Open("http://" + central.HTTP)
	b.AwaitText("Charged in " + time.Now().UTC().Format("January"))
	b.AwaitText("gw-1")
	look(t, b, "central")

	b.Open("http://" + g.HTTP)
	central.Kill()
	broker.Stop()
	b.AwaitText("check that it is running")
	b.AwaitText("needs a look")
	look(t, b, "failing")
	g.Kill()
	b.AwaitText("No answer from meterd")
}

func get(t *testing.T, client *http.Client, url string, edit func(*http.Request)) (status int, body string) {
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
	central := testenv.NewCentral(t).Start()
	g := testenv.NewGateway(t, "--nats-url", central.NATS).Start()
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
