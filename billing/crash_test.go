package billing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/state"
)

func (r *rig) requireNoWindowOver(megabytes uint64) {
	r.t.Helper()
	for w, total := range r.settle().windows() {
		require.LessOrEqual(r.t, total.Bytes, megabytes*MB, "minute %d of lap %d", (w.Start-epoch)/minute, w.Lap)
	}
}

func TestABacklogOnAStaleClockKeepsItsSpacingThoughTheClockIsSetSoonAfter(t *testing.T) {
	for name, setAfter := range map[string]int64{"at once": second, "after a pause": 30 * second} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.stream(0, 20*minute, 15, onTime, onTime)
			r.control(Control{Started: time.UnixMilli(epoch + 20*minute)})
			r.stream(20*minute, 22*minute, 15, onTime, stuck(20*minute))
			r.clock(22*minute+setAfter, 2*minute)
			r.stream(22*minute, 25*minute, 15, onTime, func(at int64) int64 { return max(at, 22*minute+setAfter) })
			r.requireNoWindowOver(105)
		})
	}
}

// A clock that is taken for fast gets no extra time at the next start.
func TestSecondsThatARestartLostMakeNoClockFast(t *testing.T) {
	r := newRig(t)
	r.stream(0, 20*minute, 15, onTime, onTime)
	r.stream(20*minute, 20*minute+10*second, 15, onTime, off(3*second))
	r.control(Control{Started: time.UnixMilli(epoch + 20*minute + 9*second)})
	r.stream(20*minute+10*second, 20*minute+40*second, 15, onTime, off(-5*second))
	r.stream(20*minute+40*second, 20*minute+50*second, 15, onTime, onTime)

	r.control(Control{Started: time.UnixMilli(epoch + 20*minute + 50*second)})
	r.stream(20*minute+50*second, 24*minute, 15, onTime, stuck(20*minute+50*second))
	r.stream(24*minute, 27*minute, 15, onTime, off(-3*minute-10*second))
	r.requireNoWindowOver(105)
	require.Empty(t, r.flagged(FlagFastClock))
}

func TestAReplacementLaysNoBacklogOverTheMinutesOfADeviceThatItsSnapshotLacks(t *testing.T) {
	for name, source := range map[string]*Source{"sole source": nil, "named source": {Name: "pumps"}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			send := func(arrival, stamp int64) {
				h := r.distinct(stamp, 15)
				h.Source = source
				r.deliver(arrival, h)
			}
			for start := int64(0); start < 5*minute; start += minute {
				stamps := Stamps{First: epoch + start + 5*second, Last: epoch + start + 55*second}
				r.control(Control{Recovered: &Entry{Device: "dev", Window: Window{Start: epoch + start, Length: minute}, Up: 90 * MB, Heartbeats: 6, Stamps: stamps, Tariff: new(DefaultTariff())}})
			}
			for stamp := 8*minute + 5*second; stamp < 10*minute; stamp += 10 * second {
				send(10*minute, stamp)
			}
			send(10*minute, 5*minute+5*second) // The lost disk had this one.
			for at := 10*minute + 5*second; at < 13*minute; at += 10 * second {
				send(at, at)
			}
			r.requireNoWindowOver(105)
		})
	}
}

func TestSpreadDeltasThatDifferOnlyInTheirSeqAreAllBilled(t *testing.T) {
	r := newRig(t, spreading)
	for seq := range uint64(3) {
		h := heartbeat(0, 10*MB)
		h.Seq, h.HasSeq = seq, true
		r.deliver(0, h)
	}
	r.expect("0.00", 30)
}

func TestAnUpgradeThatAlsoNamesTheSourceKeepsItsCounters(t *testing.T) {
	r := newRig(t, counters)
	read := func(from, to int64, source *Source) {
		for at := from; at < to; at += 10 * second {
			h := heartbeat(at, 50_000*MB+uint64(at/second)*MB)
			h.Source = source
			r.deliver(at, h)
		}
	}
	read(0, 2*minute, nil)
	r.settle()
	require.NoError(t, r.harness.Pipeline().Peek(UID, "dev", func(c state.Context) {
		d, _ := r.meter.devices.Get(c)
		d.upgrading = true
	}))
	r.reload(func(s *Settings) { s.Cumulative, s.SourceName = false, "pumps" })
	read(2*hour, 2*hour+minute, &Source{Name: "pumps", Cumulative: true})
	require.EqualValues(t, (2*hour+50*second)/second*MB, r.settle().total().Bytes)
}
