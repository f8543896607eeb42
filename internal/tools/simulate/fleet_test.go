package simulate

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestEachDeviceHasAConnectionUnlessTheyAreToShare(t *testing.T) {
	for asked, want := range map[int]int{0: 150, 4: 4, 200: 150} {
		broker, plan := testenv.StartMosquitto(t), DefaultPlan()
		plan.URL, plan.Devices, plan.Connections, plan.Duration = broker.URL, 150, asked, time.Millisecond
		fleet := New(plan)
		sent, err := fleet.Run(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, 150, sent.Heartbeats)
		broker.Stop()
		require.Equal(t, want, strings.Count(broker.Log.String(), " as "+fleet.Prefix))
	}
}

func TestDevicesShareWhatTheMachineAllows(t *testing.T) {
	plan := DefaultPlan()
	plan.URL, plan.Devices = "127.0.0.1:1,127.0.0.1:2", MaxConnections()
	require.Equal(t, plan.Devices/2, New(plan).Connections)
	plan.URL, plan.InProcess = "127.0.0.1:1", true
	require.Equal(t, plan.Devices/2, New(plan).Connections)
}

func TestAQuietConnectionPings(t *testing.T) {
	broker, plan := testenv.StartMosquitto(t, "log_type all"), DefaultPlan()
	plan.URL, plan.Devices, plan.Interval, plan.Duration = broker.URL, 1, 2*time.Second, 4*time.Second
	fleet := New(plan)
	fleet.pool.keepAlive = time.Second
	_, err := fleet.Run(t.Context())
	require.NoError(t, err)
	broker.AwaitLog("Received PINGREQ from " + fleet.Prefix)
}
