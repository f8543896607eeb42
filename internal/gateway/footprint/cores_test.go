package footprint

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestALightLoadRunsOnOneCoreAndAHeavyOneOnAll(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	runtime.SetDefaultGOMAXPROCS()
	all := runtime.GOMAXPROCS(0)
	if all == 1 {
		t.Skip("this machine has one core")
	}
	synctest.Test(t, func(t *testing.T) {
		var used atomic.Int64
		go fitCores(t.Context(), func() time.Duration { return time.Duration(used.Load()) })
		synctest.Wait()
		coresAfter := func(seconds int, eachSecond time.Duration) int {
			for range seconds {
				used.Add(int64(eachSecond))
				time.Sleep(time.Second)
				synctest.Wait()
			}
			return runtime.GOMAXPROCS(0)
		}
		const light, heavy = 300 * time.Millisecond, 900 * time.Millisecond
		require.Equal(t, all, coresAfter(1, heavy), "a restart that replays the journal")
		require.Equal(t, all, coresAfter(60, light), "until the next window has closed")
		require.Equal(t, 1, coresAfter(20, light))
		require.Equal(t, 1, coresAfter(100, light))
		require.Equal(t, all, coresAfter(1, heavy), "a backlog")
	})
}
