package billing

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAClockThatKeepsSteppingMakesNoRunForgotten(t *testing.T) {
	for name, by := range map[string]int64{"forward": days, "back": -days} {
		t.Run(name, func(t *testing.T) {
			const steps = 2 * maxRuns
			r := newRig(t)
			for i := range int64(steps) {
				r.deliver(2*i*hour, heartbeat(i*by, MB))
				r.settle().pruneEvidence((2*i + 1) * hour)
			}
			r.requireCounts(steps, 0, 0)
			for i := range int64(steps) {
				r.deliver(2*steps*hour, heartbeat(i*by, MB))
			}
			require.EqualValues(t, steps*MB, r.settle().total().Bytes)
		})
	}
}

func TestMergedRunsLeaveTheLiveClockFree(t *testing.T) {
	r := newRig(t)
	const steps = 2 * maxRuns
	for i := range int64(steps) {
		// One wild timestamp among the true ones.
		r.deliver(2*i*hour, heartbeat(2*i*hour, MB), heartbeat((i+1)*1000*days, MB))
		r.settle().pruneEvidence((2*i + 1) * hour)
	}
	r.requireCounts(2*steps, 0, 0)
}
