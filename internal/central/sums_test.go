package central

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestCentralSumsItsEntriesInClickHouseAndFollowsACatalog(t *testing.T) {
	server := testenv.StartClickHouse(t)
	s, sql := openCentral(t, server.HTTPURL), server.Connect()
	take(t, s, newDraft("gw", 1).letter(t))
	ctx, stop := context.WithCancel(t.Context())
	var loops sync.WaitGroup
	defer loops.Wait()
	defer stop()
	loops.Go(func() { s.keepSums(ctx) })
	loops.Go(func() { _ = s.settler.Run(ctx) }) // If it fails, the second wait does.
	awaitSums := func(gateway string) {
		testenv.Until(t, "the entries of "+gateway+" are summed", func() bool {
			var rows uint64
			require.NoError(t, sql.QueryRow(ctx, "SELECT count() FROM meterd_sums WHERE gateway_id = ?", gateway).Scan(&rows))
			return rows > 0
		})
	}
	awaitSums("gw")
	applyPrice(t, s, "0.01")
	awaitSums("_central")
}

func TestSummingRestsUnderAFloodButNotAfterIt(t *testing.T) {
	// secondsUntilDue follows a summing of ten seconds, after which entries come for a while.
	secondsUntilDue := func(perSecond uint64, lasting int) (seconds int) {
		var pace summingPace
		now, entries := time.Now(), uint64(0)
		pace.summed(now.Add(-10*time.Second), now, "v")
		for isDue := false; !isDue; seconds++ {
			if seconds < lasting {
				entries += perSecond
			}
			now = now.Add(time.Second)
			isDue = pace.isDue(now, entries, "v")
		}
		return seconds
	}
	require.Equal(t, 50, secondsUntilDue(100_000, 100), "the flood goes on")
	require.Equal(t, 11, secondsUntilDue(100_000, 10), "the flood has stopped")
	require.Equal(t, 50, secondsUntilDue(100_000, 1), "a minute's bills are no backlog")
}
