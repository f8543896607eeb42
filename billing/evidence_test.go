package billing

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/counter"
	"github.com/meterd/meterd/internal/storage/wire"
)

// releasedEvidence is one heartbeat's as the first release wrote it, five seconds into its window.
func releasedEvidence(reason Reason, reading, share uint64) Evidence {
	e := append(wire.Bits([]byte{0}, reading == share, false), byte(reason))
	e = wire.Uints(wire.Ints(wire.Bits(wire.Ints(e, 5*second), true), 0), reading, 0)
	if reading != share {
		e = wire.Uints(e, share, 0)
	}
	return e
}

func TestALiveDeltasEvidenceIsAsShortAsEver(t *testing.T) {
	r := newRig(t)
	r.deliver(5*second, heartbeat(5*second, 7*MB))
	require.Equal(t, releasedEvidence(reasonFirst, 7*MB, 7*MB), r.settle().closed[0].Evidence)
}

func TestACountersEvidenceSaysHowItWasRead(t *testing.T) {
	r := newRig(t, counters, timeMode(ByDevice), func(s *Settings) { s.CounterBits = 32 })
	r.deliver(52*second, heartbeat(50*second, 100))
	r.deliver(72*second, heartbeat(70*second, 300))
	first := r.settle().closed[0]
	share := slices.Collect(first.Evidence.observations(first.Window))[1]
	require.Equal(t, Source{Cumulative: true, CounterBits: 32}, share.metering.source)
	require.Equal(t, epoch+70*second, share.placed)
	require.Equal(t, rise{counter.Bytes{Up: 200}, 20 * second}, share.rise)
	require.EqualValues(t, 100, share.share.Up)
}
