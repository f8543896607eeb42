package page

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

func minuteOf(n int) billing.Window { return billing.Window{Start: int64(n) * 60_000, Length: 60_000} }

func TestRunningSumsMatchATallyOfTheWindowsThatTheyHold(t *testing.T) {
	const minutes, held, devices = 20, 3, 600
	random, tariffs := rand.New(rand.NewPCG(1, 0)), []*billing.Tariff{{Currency: "CNY"}, {Currency: "EUR"}}
	var sums hourSums
	windows := make([][]billing.Entry, minutes+held) // The last ones stay empty.
	for now := range windows {
		for range devices * min(1, max(0, minutes-now)) {
			e := billing.Entry{
				Device: fmt.Sprint("d", now*100+random.IntN(devices)), Window: minuteOf(now), Tariff: tariffs[random.IntN(20)/19],
				Up: random.Uint64N(1 << 40), WithdrawnDown: random.Uint64N(1 << 39), Amount: billing.Money(random.Uint64()),
			}
			windows[now] = append(windows[now], e)
			sums.Count(&e, 1)
		}
		if now == minutes/2 {
			sums.makeLean()
		}
		if now >= held {
			for _, e := range windows[now-held] {
				sums.Count(&e, -1)
			}
		}
		tally := books.NewTally(books.Grouping{Device: true})
		for _, window := range windows[max(0, now-held+1) : now+1] {
			for _, e := range window {
				tally.AddEntry(&e)
			}
		}
		var want, got []string
		for _, total := range tally.Totals() {
			want = append(want, fmt.Sprintln(total.Device, total.Currency, total.Entries, books.NetBytes(total.Up, total.WithdrawnDown), total.Amount))
		}
		for s := range sums.all() {
			got = append(got, fmt.Sprintln(s.device, s.currency, s.entries, s.bytes.clamped(), s.amount.money()))
		}
		require.Equal(t, want, got)
	}
	require.Empty(t, sums.pieces)
}

func TestASumThatWasPastTheMostBytesIsExactOnceThoseLeave(t *testing.T) {
	for _, sign := range []int64{1, -1} {
		var sum wideSum
		sum.addUnsigned(7, sign)
		sum.addUnsigned(math.MaxUint64, sign)
		require.Equal(t, sign*math.MaxInt64, sum.clamped())
		sum.addUnsigned(math.MaxUint64, -sign)
		require.Equal(t, sign*7, sum.clamped())
	}
}

func TestAFaultShowsItsNewestWindowAndLeavesWithItsEntries(t *testing.T) {
	ahead := func(minute int, by time.Duration, flags billing.Flags) *billing.Entry {
		e := &billing.Entry{Device: "d", Window: minuteOf(minute), Tariff: &billing.Tariff{}, Heartbeats: 1, Flags: flags}
		e.Stamps.Last = e.Window.Ends().Add(by).UnixMilli()
		return e
	}
	var sums hourSums
	newest, late := ahead(2, 2*time.Hour, 0), ahead(1, time.Hour, billing.FlagCounterJump)
	sums.Count(newest, 1)
	sums.Count(late, 1)
	require.Equal(t, []*fault{
		{"d", clockIsOff, 2, newest.Window.Begins(), 2 * time.Hour},
		{"d", counterJumped, 1, late.Window.Begins(), 0},
	}, summarize(&sums, nil).faults)

	sums.Count(late, -1)
	require.Equal(t, []*fault{{"d", clockIsOff, 1, newest.Window.Begins(), 2 * time.Hour}}, summarize(&sums, nil).faults)
}
