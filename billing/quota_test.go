package billing

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func twoDays(s *Settings) { s.MaxBacklog = 2 * day }

// streams returns, oldest first, the heartbeats of named streams that together use 80 MB a minute.
func (r *rig) streams(names int, from, to, interval int64) (all []Heartbeat) {
	for at := from; at <= to; at += interval {
		for name := range names {
			covered := interval
			if r.settings.Cumulative {
				covered = at + 30*days
			}
			h := heartbeat(at, uint64(covered/minute)*80*MB/uint64(names))
			h.Counter = fmt.Sprint(name)
			all = append(all, h)
		}
	}
	return all
}

func TestAnHonestBacklogOfSeveralStreamsIsFree(t *testing.T) {
	asIs := func(*Settings) {}
	oldestFirst := func([]Heartbeat) {}
	byName := func(all []Heartbeat) {
		slices.SortStableFunc(all, func(a, b Heartbeat) int { return cmp.Compare(a.Counter, b.Counter) })
	}
	shuffled := func(all []Heartbeat) {
		rand.New(rand.NewPCG(1, 2)).Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	}
	for name, c := range map[string]struct {
		options               []option
		length, interval, gap int64
		order                 func([]Heartbeat)
	}{
		"ten days of counters":           {[]option{counters}, 10 * days, hour, 0, oldestFirst},
		"a day of counters":              {[]option{counters, twoDays}, days, hour, 0, oldestFirst},
		"counters by device time":        {[]option{counters, twoDays, timeMode(ByDevice)}, days, hour, 0, oldestFirst},
		"counters over a slow link":      {[]option{counters, twoDays, timeMode(ByDevice)}, days, hour, 20 * second, oldestFirst},
		"one counter after another":      {[]option{counters, twoDays, timeMode(ByDevice)}, days, hour, 20 * second, byName},
		"one delta stream after another": {[]option{asIs, twoDays, timeMode(ByDevice)}, days, minute, 0, byName},
		"shuffled deltas":                {[]option{asIs, twoDays, timeMode(ByDevice)}, days, minute, 0, shuffled},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.options...)
			all := r.streams(4, -c.length, 0, c.interval)
			c.order(all)
			for n, h := range all {
				r.deliver(int64(n)*c.gap, h)
			}
			r.harness.Advance(day)
			r.drain(func() {})
			require.Equal(t, "0.00", r.total().Amount.String())
			require.GreaterOrEqual(t, r.total().Bytes, uint64(c.length/minute)*80*MB)
		})
	}
}

func TestCountersThatReportTogetherShareTheirEntries(t *testing.T) {
	for _, mode := range []TimeMode{ByProcessing, ByDevice} {
		r := newRig(t, counters, twoDays, timeMode(mode))
		for n, h := range r.streams(20, 0, days, days) {
			r.deliver(h.Timestamp.UnixMilli()-epoch+int64(n%20)*100, h)
		}
		r.harness.Advance(day)
		r.drain(func() {})
		require.Zero(t, r.total().Amount, mode)
		require.EqualValues(t, 1440*80*MB, r.total().Bytes, mode)
		require.Less(t, len(r.closed), 1500, mode)
	}
}

func TestCountersThatReportInTurnWaitForTheQuotaAndPayNothing(t *testing.T) {
	const names, length = 24, 4 * days
	r := newRig(t, counters, twoDays, timeMode(ByDevice))
	for at := int64(0); at < length; at += hour {
		h := heartbeat(at, uint64(at/minute)*4*MB)
		h.Counter = fmt.Sprint(at / hour % names)
		r.deliver(at, h)
		r.restart()
	}
	require.Less(t, len(r.closed), int((2*days*11/10+refill*length)/minute))
	r.harness.Advance(day)
	r.drain(func() {})
	require.Zero(t, r.total().Amount)
	require.EqualValues(t, names*3*1440*4*MB, r.total().Bytes)
}

func TestAQueueThatWaitsForQuotaHoldsAPeriodNoLongerThanOtherUsage(t *testing.T) {
	r := newRig(t, counters, twoDays, timeMode(ByDevice))
	for n := range int64(2) {
		pair := []Heartbeat{heartbeat(-47*hour, 0), heartbeat(0, 1000*MB)}
		pair[0].Counter, pair[1].Counter = fmt.Sprint(n), fmt.Sprint(n)
		r.deliver(n*minute, pair...)
	}
	held := func(at int64) time.Duration {
		r.clock(at, 0)
		require.True(t, r.meter.Busy())
		now := r.harness.Pipeline().Now()
		return now.Sub(cmp.Or(r.meter.UnbilledSince(now), now))
	}
	require.Greater(t, held(10*minute), day)
	require.Zero(t, held(3*hour))
}
