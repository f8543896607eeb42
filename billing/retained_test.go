package billing

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func asRetained(h Heartbeat) Heartbeat {
	h.Retained = true
	return h
}

func TestARetainedHeartbeatOfAnUnknownDeviceIsRejected(t *testing.T) {
	r := newRig(t)
	r.deliver(0, asRetained(heartbeat(0, 150*MB)))
	r.requireCounts(0, 0, 1)
	require.Equal(t, FormFinal, r.rejections[0].Form, "a replay must not bill it")
	require.Zero(t, r.meter.Counts().Devices)

	r.deliver(2*hour, heartbeat(0, 150*MB)) // The broker had also queued it.
	r.requireCounts(1, 0, 1)
}

func TestARetainedHeartbeatOfAKnownDeviceIsBilledOnce(t *testing.T) {
	r := newRig(t)
	r.deliver(0, heartbeat(0, MB), asRetained(heartbeat(0, MB)))
	r.deliver(10*second, asRetained(heartbeat(10*second, MB)), asRetained(heartbeat(10*second, MB)))
	r.requireCounts(2, 2, 0)
}

func TestARetainedHeartbeatIsNotBilledAgainAfterItsDeviceWasForgotten(t *testing.T) {
	r, old := newRig(t), heartbeat(0, MB)
	r.deliver(0, old)
	r.settle().idleFor(90)
	r.harness.Process(Input{Heartbeat: asRetained(old)})
	r.requireCounts(1, 0, 1)

	r.deliver(100*days, heartbeat(100*days, MB), asRetained(old)) // The device is back, and retains no more.
	r.requireCounts(2, 0, 2)
}
