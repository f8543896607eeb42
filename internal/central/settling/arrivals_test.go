package settling

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestArrivalsAreTakenBackToTheLastHole(t *testing.T) {
	var q arrivals
	for _, after := range []uint64{0, 20, 30, 40} {
		q.add(Arrival{"a.1", after, after + 10, []byte{0}})
	}
	taken, follow := q.take("a.1", 0, 40)
	require.Len(t, taken, 2)
	require.EqualValues(t, 20, follow)

	taken, follow = q.take("a.1", 40, 60)
	require.Empty(t, taken, "the log ends with entries that had no arrival")
	require.EqualValues(t, 60, follow)
	require.Zero(t, q.size)
}

func TestArrivalsThatNoPassTakesAreDropped(t *testing.T) {
	var q arrivals
	pack := make([]byte, maxArrivals/4)
	for after := range uint64(7) {
		q.add(Arrival{"a.1", after, after + 1, pack})
	}
	taken, follow := q.take("a.1", 0, 7)
	require.Len(t, taken, 2)
	require.EqualValues(t, 5, follow)
}
