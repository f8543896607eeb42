package billing

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// evidenceRead counts the bytes of evidence that a meter asks for.
type evidenceRead struct {
	History
	bytes int
}

func (e *evidenceRead) Closed(device string, from, to int64, evidence bool) ([]Closed, error) {
	found, err := e.History.Closed(device, from, to, evidence)
	for i := range found {
		if evidence {
			e.bytes += len(found[i].Evidence)
		}
	}
	return found, err
}

func TestRetriesInAnyOrderReadLargeWindowsOnce(t *testing.T) {
	const bursts, each, retries = 6, 40_000, 600
	r := newRig(t, timeMode(ByDevice))
	nth := func(burst, n int64) Heartbeat { return heartbeat(burst*10*minute+n, 1) }
	for burst := range int64(bursts) {
		for n := range int64(each) {
			r.deliver(burst*10*minute, nth(burst, n))
		}
	}
	r.settle()
	var kept int
	for _, c := range r.closed {
		kept += len(c.Evidence)
	}
	read := &evidenceRead{History: r.book}
	r.meter.history = read
	for n := range int64(retries) {
		// The device goes on getting entries meanwhile.
		at := 3*hour + n*minute
		r.deliver(at, heartbeat(at, 1), nth(n%bursts, n*61))
		require.LessOrEqual(t, read.bytes, kept)
	}
	r.settle().requireCounts(bursts*each+retries, retries, 0)
}

func TestARetryIsRecognisedWhenItsWindowClosesAfterItWasRecalled(t *testing.T) {
	r := newRig(t, timeMode(ByDevice))
	for round := range int64(3) {
		for range 2 {
			for n := range 500 * (round + 1) {
				r.deliver(round*5*minute, heartbeat(n, 1))
			}
		}
	}
	r.settle().requireCounts(1500, 4500, 0)
}

func TestOneDeviceMakesEntriesForOneBacklogAndThenForTheTimeThatPasses(t *testing.T) {
	const backlog, minutes, perMinute = 2 * days, 40, 300
	const bound = int(backlog/minute*11/10 + 4*minutes)
	type flood struct {
		option option
		// send returns the n-th group of heartbeats, which stands for 1,000 MB.
		send func(now, n int64) []Heartbeat
	}
	pair := func(now int64, change func(*Heartbeat)) []Heartbeat {
		both := []Heartbeat{heartbeat(now-47*hour, 0), heartbeat(now, 1000*MB)}
		change(&both[0])
		change(&both[1])
		return both
	}
	scattered := func(now, n int64) []Heartbeat { return []Heartbeat{heartbeat(now-n*7919*minute%(47*hour), 1000*MB)} }
	named := func(now, n int64) []Heartbeat { return pair(now, func(h *Heartbeat) { h.Counter = fmt.Sprint(n) }) }
	booted := func(now, n int64) []Heartbeat { return pair(now, func(h *Heartbeat) { h.BootID = fmt.Sprint(n) }) }
	floods := map[string]flood{
		"new counters":         {counters, named},
		"new delta counters":   {spreading, named},
		"new boots":            {spreading, booted},
		"scattered deltas":     {unspread, scattered},
		"scattered by default": {func(*Settings) {}, scattered},
		"scattered spreads":    {spreading, scattered},
		"a racing counter": {counters, func(_, n int64) []Heartbeat {
			return []Heartbeat{heartbeat(2*n*hour, uint64(n)*1000*MB), heartbeat((2*n+1)*hour, uint64(n+1)*1000*MB)}
		}},
	}
	for name, f := range floods {
		for _, mode := range []TimeMode{ByProcessing, ByArrival, ByDevice} {
			t.Run(name+" by "+string(mode), func(t *testing.T) {
				r := newRig(t, f.option, timeMode(mode), func(s *Settings) { s.MaxBacklog = 2 * day })
				sent := 0 // Each heartbeat may make an entry in its own window.
				for n := range int64(minutes * perMinute) {
					now := n * minute / perMinute
					group := f.send(now, n)
					r.deliver(now, group...)
					if sent += len(group); name == "scattered by default" {
						sent += freeWindows // A full queue leaves some spreads so short that they cost no quota.
					}
					if n%(10*perMinute) == 0 {
						r.restart()
					}
					require.Less(t, len(r.closed), bound+sent)
				}
				r.harness.Advance(7 * day)
				r.drain(func() {})
				shares := slices.DeleteFunc(slices.Clone(r.closed), func(c Closed) bool { return c.Heartbeats > 0 })
				require.Less(t, len(shares), 2*bound, "one quota at once, and one that waited to be earned")
				require.EqualValues(t, minutes*perMinute*1000*MB, r.total().Bytes)
			})
		}
	}
}

func TestShuffledHeartbeatsAreBilledOnceInTheirOwnWindows(t *testing.T) {
	const count = 2000
	r := newRig(t, timeMode(ByDevice), func(s *Settings) { s.MaxBacklog = 4 * time.Hour })
	for round := range int64(2) {
		for _, n := range rand.New(rand.NewPCG(1, uint64(round))).Perm(count) {
			r.deliver(round*10*minute, heartbeat(-int64(n)*6*second, MB))
		}
	}
	r.settle().requireCounts(count, count, 0)
	require.EqualValues(t, count*MB, r.total().Bytes)
	require.Empty(t, r.flagged(FlagEstimated))
}

func TestAnHonestBacklogOfTheLongestLengthIsWithinTheQuota(t *testing.T) {
	for _, c := range []struct {
		option   option
		interval int64
		names    int
		length   int64
	}{
		{func(*Settings) {}, 30 * second, 1, 30 * days}, {counters, 30 * second, 2, 5 * days},
		{spreading, 13 * minute, 1, 5 * days}, {counters, 5 * minute, 2, 5 * days}, {counters, hour, 1, 5 * days},
	} {
		for _, mode := range []TimeMode{ByProcessing, ByDevice} {
			r := newRig(t, c.option, timeMode(mode), func(s *Settings) { s.MaxBacklog = time.Duration(c.length) * time.Millisecond })
			for at := hour - c.length; at <= 0; at += c.interval {
				for name := range c.names {
					h := heartbeat(at, uint64(c.interval)*1000/uint64(c.names))
					if h.Counter = fmt.Sprint(name); r.settings.Cumulative {
						h.Up *= uint64((at + c.length) / c.interval)
					}
					r.deliver(0, h)
				}
			}
			r.harness.Advance(20 * time.Minute)
			r.drain(func() {})
			require.Zero(t, r.total().Amount, "%v, every %d ms", mode, c.interval)
			require.Greater(t, len(r.windows()), int((c.length-2*hour)/minute))
		}
	}
}

func TestManyCountersThatReportSeldomNeverRunOutOfQuota(t *testing.T) {
	r := newRig(t, counters, func(s *Settings) { s.MaxBacklog = 2 * time.Hour })
	for at := int64(0); at < days; at += hour {
		for name := range 20 {
			h := heartbeat(at, uint64(at/minute)*4*MB)
			h.Counter = fmt.Sprint(name)
			r.deliver(at, h)
		}
	}
	r.drain(func() {})
	require.Zero(t, r.total().Amount)
	require.Empty(t, r.flagged(FlagEstimated))
}
