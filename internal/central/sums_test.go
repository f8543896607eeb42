package central

import (
	"context"
	"sync"
	"testing"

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
