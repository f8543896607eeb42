package timeline

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestABacklogBehindALateHeartbeatIsSortedWithNoneToFollow(t *testing.T) {
	require.Equal(t, []int64{100, 10, 20, 30}, play([][2]int64{{200, 100}, {200, 10}, {200, 20}, {200, 30}}...))
}

func TestTwoLateHeartbeatsAroundADropoutMakeNoUsualDelay(t *testing.T) {
	require.Equal(t, []int64{10, 100, 110, 120}, play([][2]int64{{15, 10}, {105, 100}, {110, 110}, {120, 120}}...))
}
