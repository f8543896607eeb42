package serve

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASessionEndsWhenIdleOrCrowdedOutByItsOwnToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSessions()
		isOpen := func(id string) bool {
			time.Sleep(time.Second)
			_, open := s.use(id)
			return open
		}
		others, busy, idle := s.begin("other"), s.begin("token"), s.begin("token")
		for range sessionsPerToken {
			require.True(t, isOpen(busy))
			s.begin("token")
		}
		require.Len(t, s.byID, sessionsPerToken+1)
		require.False(t, isOpen(idle))
		require.True(t, isOpen(others))

		time.Sleep(sessionIdle / 2)
		require.True(t, isOpen(busy))
		time.Sleep(sessionIdle / 2)
		require.True(t, isOpen(busy))
		require.False(t, isOpen(others))
	})
}
