package billing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// burstWait is how long the heartbeat that ends a slow reporter's silence waits for a burst behind it,
// up to the tick at which its device wakes.
const burstWait = 20 * time.Second

func TestMergedGapsAreStoredAsSuch(t *testing.T) {
	r := newRig(t)
	for at := int64(0); at < hour; at += 2 * minute {
		r.stream(at, at+90*second, 15, onTime, onTime)
	}
	r.restart()
	r.stream(hour, hour+5*minute, 15, off(-57*minute-2*second), onTime) // The clock is set back over them.
	require.Zero(t, r.settle().total().Amount)
}

func TestABacklogThatIsStampedWhenSentIsBilledOnceInItsSilence(t *testing.T) {
	for name, cumulative := range map[string]bool{"deltas": false, "counters": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(s *Settings) { s.Cumulative = cumulative })
			var sent []Heartbeat
			for n := range int64(180) {
				at, bytes := 5*second+n*10*second, uint64(15*MB)
				if n >= 60 {
					at = max(at, 20*minute+(n-60)*50)
				}
				if cumulative {
					bytes *= uint64(n)
				}
				sent = append(sent, heartbeat(at, bytes))
				if r.deliver(at, sent[n]); n%7 == 0 {
					r.restart()
				}
			}
			r.deliver(hour, sent...)
			require.Zero(t, r.settle().total().Amount)
			require.Len(t, r.windows(), 30)
			r.requireCounts(180, 180, 0)
		})
	}
}

func TestASlowCountersBacklogOnAStaleGatewayClockRaisesNoBill(t *testing.T) {
	r := newRig(t, counters)
	for n := range int64(30) {
		if n == 3 {
			r.clock(2*hour+minute, 0)
			r.control(Control{Started: time.UnixMilli(epoch + 2*hour + minute)})
		}
		r.deliver(min(n*hour, max(2*hour+minute+n, (n-24)*hour+minute)), heartbeat(n*hour, uint64(n)*60*80*MB))
	}
	require.Zero(t, r.settle().total().Amount)
	require.EqualValues(t, 29*60*80*MB, r.total().Bytes)
}

func TestABacklogThatTellsLittleRaisesNoBill(t *testing.T) {
	for name, c := range map[string]struct {
		frozen bool
		faults faults
	}{
		"a frozen clock's slow drain":  {true, faults{OutageFrom: 5 * minute, OutageTo: 9 * minute, Spacing: 4 * second}},
		"a frozen clock's first":       {true, faults{OutageTo: 9 * minute}},
		"a new device's, newest first": {false, faults{OutageTo: 7*minute - 1, Spacing: 9000, Order: newestFirst}},
		"one that outlasts its start":  {false, faults{OutageTo: 9 * minute, Spacing: 7100}},
	} {
		t.Run(name, func(t *testing.T) {
			tr := plain(10*second, 2*hour, c.faults)
			tr.Frozen = c.frozen
			faulty, _ := both(t, tr)
			require.Zero(t, faulty.total().Amount)
		})
	}
}
