package central

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/storage/kv"
)

// resendAtB has both gateways hear the second of two deltas, which are in one minute and are not spread.
func (r *trip) resendAtB(first, second uint64) {
	for _, g := range r.sites {
		g.Configure(func(s *billing.Settings) { s.SpreadLong = false })
	}
	r.at(r.a, first)
	r.send(r.a, r.now, second)
	r.send(r.b, r.now, second)
}

func TestWithoutACatalogAResendIsBilledOnceAtTheGatewaysPrice(t *testing.T) {
	r := newCalmTrip(t, nil)
	r.resendAtB(60, 240)
	r.wait(time.Hour)
	tariff := billing.DefaultTariff()
	price, _ := tariff.Price(300e6)
	require.Equal(t, netUsage{Up: 300e6, Amount: price}, netOf(r.entries(books.Filter{})))

	settled := r.entries(books.Filter{})
	r.applyCatalog(standardCatalog)
	r.catchUp()
	require.Len(t, r.entries(books.Filter{}), len(settled), "a catalog with the same prices changes nothing")
}

func TestAMarkThatAReleasedBuildStoredIsSettled(t *testing.T) {
	r := newCalmTrip(t, nil)
	r.resendAtB(6, 24)
	r.b.offline = true
	r.wait(time.Hour)
	require.Greater(t, netOf(r.entries(books.Filter{})).Up, int64(30e6))

	from := dawn.UnixMilli()
	key := fmt.Appendf(nil, "books/move/truck\x00%d\x00%d", from, from+1)
	_, err := r.central.db.Get(key)
	require.NoError(t, err)
	require.NoError(t, r.central.db.Write(
		kv.Pair{Key: key, Value: fmt.Appendf(nil, `{"device":"truck","changed":{"from":%d,"to":%d}}`, from, from+1)},
		kv.Pair{Key: []byte("books/home/truck"), Value: []byte{0, 0, 0}},
	))
	require.NoError(t, r.central.Close())
	r.open()
	r.b.offline = false
	r.catchUp()
	require.EqualValues(t, 30e6, netOf(r.entries(books.Filter{})).Up)
	_, err = r.central.db.Get(key)
	require.ErrorIs(t, err, kv.ErrNotFound)
}

func TestCopiesThatAGatewayTakesDaysLaterAreWithdrawn(t *testing.T) {
	r := newCalmTrip(t, nil)
	r.at(r.b, 1, 2, 3)
	for range 3 * 24 * 6 {
		r.at(r.b, 1)
		r.now += 570 * time.Second
	}
	r.wait(0)
	r.send(r.a, 30*time.Second, 2)
	r.at(r.b, 1)
	r.wait(time.Hour)
	require.EqualValues(t, (7+3*24*6)*1e6, netOf(r.entries(books.Filter{})).Up)
}

func TestAlertsAreToldOfWindowsUntilTheirEvidenceComes(t *testing.T) {
	r := newCalmTrip(t, nil)
	r.applyCatalog(standardCatalog)
	r.resendAtB(6, 24)
	r.b.offline = true
	r.wait(time.Hour)
	_, _, _, waiting := r.central.settler.Settled()
	require.Len(t, waiting, 1)
	require.LessOrEqual(t, waiting[0].From, dawn.UnixMilli())
	require.Greater(t, waiting[0].To, dawn.UnixMilli())

	r.b.offline = false
	r.catchUp()
	_, _, _, waiting = r.central.settler.Settled()
	require.Empty(t, waiting)
}
