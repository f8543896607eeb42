package page

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
)

func visitTo(target, accept string) *visit {
	r := httptest.NewRequest(http.MethodGet, target, nil)
	r.Header.Set("Accept", accept)
	return newVisit(r)
}

func TestABrowserNeverWaitsLongForASlowAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		work, loaded := newLoads(), 0
		slow := newCache[string, int](work, 1)
		ask := func(v *visit) (int, error) {
			return slow.get(v, "key", func(ctx context.Context) (int, error) {
				select {
				case <-time.After(time.Second):
					loaded++
					return loaded, nil
				case <-ctx.Done():
					return 0, ctx.Err()
				}
			})
		}
		first := visitTo("/", "text/html")
		_, err := ask(first)
		require.ErrorIs(t, err, errPending)
		require.Equal(t, patience, time.Since(first.now))

		expect := func(v *visit, want int, isBehind bool) {
			t.Helper()
			got, err := ask(v)
			require.NoError(t, err)
			require.Equal(t, want, got)
			require.Equal(t, isBehind, v.IsBehind())
		}
		expect(visitTo("/?csv=all", "text/html"), 1, false) // A download waits, for the same load.
		time.Sleep(keptFor * time.Second)
		expect(visitTo("/", "text/html"), 1, true)
		expect(visitTo("/", "*/*"), 2, false)

		time.Sleep(keptFor * time.Second)
		expect(visitTo("/", "text/html"), 2, true)
		work.stop()
		synctest.Wait()
		_, err = ask(visitTo("/", "*/*"))
		require.ErrorContains(t, err, "stopping")
		require.Equal(t, 2, loaded)
	})
}

func TestAFaultInALoadFailsOnlyItsPage(t *testing.T) {
	_, err := newCache[string, int](newLoads(), 1).get(visitTo("/", "*/*"), "key", func(context.Context) (int, error) { panic("planted") })
	require.ErrorContains(t, err, "planted")
}

func TestDaysFollowTheClocks(t *testing.T) {
	for _, c := range []struct {
		zone, day, previous, next string
		hours                     float64
	}{
		{"Europe/Berlin", "2026-03-29", "2026-03-28", "2026-03-30", 23},
		{"Europe/Berlin", "2026-10-25", "2026-10-24", "2026-10-26", 25},
		{"America/Santiago", "2026-09-06", "2026-09-05", "2026-09-07", 23}, // It has no midnight.
	} {
		v := visitTo("/device?day="+c.day, "")
		var err error
		v.Zone, err = books.ParseZone(c.zone)
		require.NoError(t, err)
		day, err := v.period(books.Day, "day", time.DateOnly, v.now)
		require.NoError(t, err)
		require.Equal(t, []string{c.previous, c.day, c.next}, []string{day.Previous, day.Name, day.Next})
		require.Equal(t, c.hours, day.to.Sub(day.from).Hours())
	}
}

func TestAmountsAreExactInEachCurrency(t *testing.T) {
	for want, m := range map[string]money{
		"0.005": moneyOf("0.005", "CNY"), "−1,234.50": moneyOf("-1234.5", "CNY"), "−0.50": moneyOf("-0.5", "CNY"),
		"1,200": moneyOf("1200.00", "JPY"), "1.500": moneyOf("1.5", "KWD"),
	} {
		require.Equal(t, want, m.Figure())
	}
}
