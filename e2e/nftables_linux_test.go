package e2e

import (
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestTheGatewayBillsByItsOwnNftablesCounters(t *testing.T) {
	t.Parallel()
	if !testenv.InOwnNetwork(t) {
		return
	}
	const burst, internet, oddID = 500_000, "198.51.100.1", `a";flush~ruleset>`
	forward := testenv.Router(t)
	testenv.Nft(t, "add chain ip test hide { type nat hook postrouting priority 100; oifname wan masquerade; }; "+
		"add chain ip test guard { type filter hook forward priority 0; ip daddr 198.51.100.9 drop; }")
	manual, err := os.ReadFile(testenv.Root("docs", "sources.md"))
	require.NoError(t, err)
	source := regexp.MustCompile("(?s)### nftables.*?```toml\n(.*?)```").FindSubmatch(manual)[1]
	g := testenv.NewGateway(t, "--config", testenv.WriteFile(t, "meterd.toml", string(source))).Start()
	host, port, err := net.SplitHostPort(strings.TrimPrefix(g.Broker, "tcp://"))
	require.NoError(t, err)
	count := func(uplink, addresses string) (complaints string) {
		t.Helper()
		script := exec.Command(testenv.Root("examples", "count", "count-devices"), uplink, "-h", host, "-p", port)
		script.Env = append(os.Environ(), "ADDRESSES="+testenv.WriteFile(t, "addresses", addresses))
		output, err := script.CombinedOutput()
		require.Equal(t, len(output) > 0, err != nil, "%s%v", output, err)
		return string(output)
	}

	listed := "\ufeffcam-1 192.0.2.1\r\n\n# Spare\ncam-1\t192.0.2.11 # its second port\n" + oddID + " 192.0.2.2\n"
	require.Contains(t, count("wna", listed), "there is no link wna")
	require.Empty(t, count("wan", listed))
	forward("192.0.2.1", internet)
	forward("192.0.2.11", internet)
	forward(internet, "192.0.2.2")
	require.Zero(t, forward("192.0.2.1", "198.51.100.9"), "the firewall drops these")
	require.NotZero(t, forward("192.0.2.1", "192.0.2.2"), "these stay off the uplink")
	require.Empty(t, count("wan", listed))

	// An address passes to another device, and meterd misses a run.
	listed = "cam-1 192.0.2.1\ncam-2 192.0.2.2\n"
	g.Kill()
	require.NotEmpty(t, count("wan", listed))
	forward(internet, "192.0.2.1")
	g.Start()
	require.Empty(t, count("wan", listed))
	forward("192.0.2.2", internet)
	require.Empty(t, count("wan", listed))

	// The counters begin again, and pass their old values. Mistyped lines harm no other device.
	testenv.Nft(t, "delete table inet meterd_count")
	listed += "short 192.0.2\noctal 192.0.2.010\none 192.0.2.7\nother 192.0.2.7\n"
	require.Regexp(t, `octal.*short.*192.0.2.7 has several devices`, count("wan", listed))
	forward("192.0.2.7", internet)
	count("wan", listed)
	forward("192.0.2.2", internet)
	forward("192.0.2.2", internet)
	forward("192.0.2.8", internet)
	count("wan", listed)

	billed := map[string][2]uint64{}
	for _, e := range g.AwaitBytes(8 * burst) {
		sum := billed[e.GetDeviceId()]
		billed[e.GetDeviceId()] = [2]uint64{sum[0] + e.GetUpBytes(), sum[1] + e.GetDownBytes()}
	}
	name, err := os.Hostname()
	require.NoError(t, err)
	require.Equal(t, map[string][2]uint64{
		"cam-1": {2 * burst, burst}, oddID: {0, burst}, "cam-2": {3 * burst, 0}, "unlisted-" + name: {burst, 0},
	}, billed)
}
