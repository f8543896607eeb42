package billing

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMergedGapsAreStoredAsSuch(t *testing.T) {
	r := newRig(t)
	for at := int64(0); at < hour; at += 2 * minute {
		r.stream(at, at+90*second, 15, onTime, onTime)
	}
	r.restart()
	r.stream(hour, hour+5*minute, 15, off(-57*minute-2*second), onTime) // The clock is set back over them.
	require.Zero(t, r.settle().total().Amount)
}
