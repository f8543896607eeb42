package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestEveryEntryIsExplainedAfterARecovery(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	old := uplinked(t, central.NATS, "gw", "--billing-time", "device").Start()
	publisher, began := testenv.Connect(t, old.Broker), time.Now().Add(-time.Minute)
	// The last two are late: one opens an earlier window, and one adjusts the first. Recovery sorts them by window.
	for i, second := range []time.Duration{10, 20, 30, 0, 10} {
		at := began.Add(second*time.Second).Truncate(time.Second).UnixMilli() + int64(i)
		publisher.Send("pump", fmt.Sprintf(`{"device_id":"pump","timestamp":%d,"up_bytes":%d,"down_bytes":0}`, at, 150*mb))
		old.AwaitBytes(uint64(i+1) * 150 * mb)
	}
	arithmetic := func(g *testenv.Server, id string) []string {
		return testenv.Rows[struct{ Arithmetic []string }](t, "explain", id, "--addr", g.GRPC)[0].Arithmetic
	}
	before := map[string][]string{}
	for _, e := range bills(t, old) {
		before[e.ID] = arithmetic(old, e.ID)
	}
	require.Contains(t, before["gw.1.5"], "- 0.50 for the 150000000 bytes in earlier entries")
	awaitConfirmed(old)
	old.Stop()

	for name, flags := range map[string][]string{"a snapshot": nil, "entries alone": {"--snapshot", "none"}} {
		heir := uplinked(t, central.NATS, "gw")
		testenv.Run(t, recoverArgs(central, heir, "gw", flags...)...)
		require.Len(t, bills(t, heir.Start(), "--device", "pump"), len(before), name)
		for id, want := range before {
			testenv.Expect(t, 0, "went with the old disk", "explain", id, "--addr", heir.GRPC)
			require.Equal(t, want, arithmetic(heir, id), name)
		}
		testenv.Expect(t, 1, "has no entry", "explain", "gw.1.6", "--addr", heir.GRPC)

		device := strings.ReplaceAll(name, " ", "-")
		testenv.Connect(t, heir.Broker).Beat(device, 1)
		testenv.Until(t, "it is billed", func() bool { return len(bills(t, heir, "--device", device)) > 0 })
		own := testenv.Run(t, "explain", bills(t, heir, "--device", device)[0].ID, "--addr", heir.GRPC)
		require.Empty(t, own.Stderr)
		require.Contains(t, own.Stdout, "billed on arrival")
		heir.Stop()
	}
}
