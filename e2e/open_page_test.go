package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

// TestAnOpenPageKeepsUp has the default window, so that no entry or mark gives the lost link away.
// The packages upload and fleet pin how soon each end notices.
func TestAnOpenPageKeepsUp(t *testing.T) {
	t.Parallel()
	b, central := testenv.StartBrowser(t), testenv.NewCentral(t).Start()
	link := testenv.StartProxy(t, strings.TrimPrefix(central.NATS, "nats://"))
	g := uplinked(t, "nats://"+link.Addr, "gw-1", "--window", "1m").Start()
	site, devices := "http://"+g.HTTP+"/", testenv.Connect(t, g.Broker)
	testenv.Until(t, "central has the gateway's mark", func() bool { return fleetMember(central, "gw-1").GetProgressMark() != nil })
	require.False(t, fleetMember(central, "gw-1").GetOutOfContact())
	b.Open(site)
	b.Await(".tiles", "every entry is confirmed")
	link.Swallow()
	swallowed := time.Now()

	t.Log("the page updates while the suggested command stays selected")
	b.Press("#try")
	b.Release()
	require.Contains(t, b.Eval("getSelection()"), "meterd send")
	devices.Beat("test", 5)
	b.Await(".tiles", "of 1 heartbeats")

	t.Log("the gateway notices the lost link")
	b.Await("#problems", "NATS has not answered")
	t.Log("that took", time.Since(swallowed))
	require.NotContains(t, b.Text(".tiles"), "every entry is confirmed")

	t.Log("rejected input leads with the newest, as it was sent")
	long := `{"note":"` + strings.Repeat("名", 3000) + `", "the":"end"}`
	huge := fmt.Sprintf(`{ "device_id": "huge", "timestamp": %d, "up_bytes": 2000000000000, "down_bytes": 0, "rssi": -70 }`, time.Now().Unix())
	for _, sent := range [][2]string{{"often", "?"}, {"often", "?"}, {"long", long}, {"huge", huge}} {
		devices.Send(sent[0], sent[1])
	}
	b.Follow("nav a[href$=rejected]")
	b.Await("#rejected tbody tr:first-child pre", huge)
	require.Regexp(t, "^huge .*long.*often", b.Text("#rejected td:first-child"))
	look(t, b, "gateway-rejected-long")
	b.Follow("#rejected tr:nth-child(2) a[href^=rejection]")
	require.Equal(t, long, b.Eval("document.getElementById('payload').textContent"))
	look(t, b, "gateway-rejection")

	t.Log("no amount breaks inside its number on a phone")
	quick := testenv.NewGateway(t).Start()
	testenv.Connect(t, quick.Broker).Beat("large", 987_654_321_987)
	b.Open("http://" + quick.HTTP)
	b.Await(".tiles > :first-child", "9,875.54321987")
	look(t, b, "gateway-large")

	t.Log("central notices too, and both recover")
	b.Open("http://" + central.HTTP)
	b.Await("#gateways", "gw-1 out of contact")
	t.Log("that took", time.Since(swallowed))
	require.Contains(t, b.Text(".tiles .warn"), "1 out of contact")
	look(t, b, "central-out-of-contact")
	link.Mend()
	testenv.Until(t, "the link is back", func() bool {
		return !fleetMember(central, "gw-1").GetOutOfContact() && len(g.Status().GetGateway().GetProblems()) == 0
	})
}
