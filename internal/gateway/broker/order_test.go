package broker

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestAfterARestartTheQueueComesInItsOrder(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	r := startRig(t, dir, 10, none)
	r.publish(0, 50)
	r.await(9)
	r.stop()

	arrivals := make(chan string, 1000)
	startRig(t, dir, 100, func(payload string) bool { arrivals <- payload; return true }).await(49)
	for i := range 50 {
		require.Equal(t, beat(i), <-arrivals)
	}
}

// Past the session's window, nats-server holds a message back for 3 s and lets later ones overtake it.
func TestFiltersShareTheSessionsWindow(t *testing.T) {
	t.Parallel()
	r := startRig(t, t.TempDir(), 10, none)
	routes := r.routing.Load().routes
	r.Route(routes, []string{routes[0].Topic, "other"})
	require.NoError(t, mqttconn.Wait(t.Context(), r.gateway.Subscribe("other", 1, nil)))
	require.NoError(t, r.Admit(t.Context()))

	r.publish(0, 20)
	device := testenv.Connect(t, r.addr)
	device.Await(device.Publish("other", 1, false, beat(99)))
	r.await(99)
}
