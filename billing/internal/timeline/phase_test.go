package timeline

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachPhaseAndFlowComesBackFromItsStoredBits(t *testing.T) {
	for _, p := range []Phase{Unplaced, Proving, Learning, Settled} {
		require.Equal(t, p, PhaseOf(p.Begun(), p.Proven()))
	}
	for _, f := range []Flow{Live, Draining, Racing, Raced} {
		require.Equal(t, f, FlowOf(f.Fast(), f.Unfinished()))
	}
}
