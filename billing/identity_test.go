package billing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/state"
)

// replacement starts from a lost gateway's snapshot, and takes in what that billed afterwards.
func replacement(t *testing.T, snapshot *state.Snapshot, billedSince []Closed) *rig {
	r := newRig(t)
	r.harness.Restore(snapshot)
	for _, c := range billedSince {
		r.control(Control{Recovered: &c.Entry})
	}
	return r
}

func (r *rig) requireCounts(accepted, duplicate, rejected int64) {
	r.t.Helper()
	c := r.meter.Counts()
	require.Equal(r.t, [3]int64{accepted, duplicate, rejected}, [3]int64{c.Accepted, c.Duplicate, c.Rejected}, "accepted, duplicate, rejected")
}

func TestEachFieldIsPartOfTheIdentity(t *testing.T) {
	for name, change := range map[string]func(*Heartbeat){
		"device":     func(h *Heartbeat) { h.Device = "other" },
		"older":      func(h *Heartbeat) { h.Timestamp = h.Timestamp.Add(-time.Second) },
		"nanosecond": func(h *Heartbeat) { h.Timestamp = h.Timestamp.Add(1) },
		"up":         func(h *Heartbeat) { h.Up++ },
		"down":       func(h *Heartbeat) { h.Down++ },
		"seq":        func(h *Heartbeat) { h.HasSeq = true },
		"boot_id":    func(h *Heartbeat) { h.BootID = "b" },
		"counter":    func(h *Heartbeat) { h.Counter = "eth1" },
	} {
		t.Run(name, func(t *testing.T) {
			r, first := newRig(t), heartbeat(0, MB)
			second := first
			change(&second)
			r.deliver(0, first, second, first, second)
			r.settle().deliver(2*hour, first, second)
			r.requireCounts(2, 4, 0)
		})
	}
}

func TestEveryRetryIsRecognisedAfterAYearOff(t *testing.T) {
	for name, clock := range map[string]clock{
		"right":           onTime,
		"standing still":  stuck(0),
		"rebooting often": func(at int64) int64 { return at%(3*minute) - epoch },
		"leaping about":   func(at int64) int64 { return at * at % (900 * days) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.stream(0, 20*minute, 10, clock, onTime)
			r.restart()
			r.sent = 0
			r.stream(0, 20*minute, 10, clock, stuck(365*days))
			r.settle().requireCounts(120, 120, 0)
			require.EqualValues(t, 1200*MB, r.total().Bytes)
		})
	}
}

func TestARetryIsRecognisedInAVeryBusyWindow(t *testing.T) {
	r := live(t)
	for range 2 {
		for bytes := range uint64(500) {
			r.deliver(2*minute, heartbeat(2*minute, bytes))
		}
	}
	r.requireCounts(12+500, 500, 0)
}

// pruned is a device that sent five minutes by its clock, an hour before their evidence went.
func pruned(t *testing.T, clock clock) *rig {
	r := newRig(t)
	r.stream(0, 5*minute, 10, clock, onTime)
	r.settle().pruneEvidence(hour)
	return r
}

func TestWithoutEvidenceAHeartbeatInsideARunIsRejected(t *testing.T) {
	r := pruned(t, onTime)
	r.sent = 0
	r.stream(0, 5*minute, 10, onTime, stuck(2*hour))
	r.settle().requireCounts(30, 0, 30)
	require.Contains(t, r.rejections[0].Cause, "may have been billed")
	require.Equal(t, FormFinal, r.rejections[0].Form)
}

func TestWithoutEvidenceAWindowAheadOfTheClockIsStillGuarded(t *testing.T) {
	r := newRig(t, timeMode(ByDevice))
	r.deliver(0, heartbeat(20*days, MB))
	r.settle().pruneEvidence(hour)
	r.deliver(2*hour, heartbeat(20*days, MB))
	r.requireCounts(1, 0, 1)
}

func TestWithoutEvidenceWhatIsSurelyNewIsBilled(t *testing.T) {
	t.Run("between two runs", func(t *testing.T) {
		r := pruned(t, step{At: 2 * minute, By: 9 * hour}.read)
		r.deliver(2*hour, heartbeat(hour, MB))
		r.requireCounts(31, 0, 0)
	})
	t.Run("a new boot_id", func(t *testing.T) {
		r, h := newRig(t), heartbeat(0, MB)
		h.BootID = "first"
		r.deliver(0, h)
		r.settle().pruneEvidence(hour)
		r.deliver(2*hour, h)
		h.BootID = "second"
		r.deliver(2*hour, h)
		r.requireCounts(2, 0, 1)
	})
	t.Run("at the clock's own pace", func(t *testing.T) {
		r := pruned(t, off(-epoch))
		r.stream(2*hour, 2*hour+5*minute, 10, off(-epoch-2*hour), onTime)
		r.requireCounts(59, 0, 1)
	})
	t.Run("on a clock that stands still", func(t *testing.T) {
		r := pruned(t, stuck(0))
		r.stream(2*hour, 2*hour+minute, 10, stuck(0), onTime)
		r.requireCounts(36, 0, 0)
	})
}

func TestAClockThatRepeatsInOneBootLetsInNoRetryFromAnother(t *testing.T) {
	r := newRig(t)
	send := func(at, stamp int64, boot string, bytes uint64) {
		h := heartbeat(stamp, bytes)
		h.BootID = boot
		r.deliver(at, h)
	}
	send(0, hour, "first", MB)
	for at := minute; at < 5*minute; at += 10 * second {
		send(at, at, "second", MB)
	}
	r.settle().pruneEvidence(2 * hour)
	for stamp := minute; stamp < minute+30*second; stamp += 10 * second {
		send(3*hour+stamp, stamp, "second", 2*MB)
	}
	r.requireCounts(27, 0, 1)
	send(3*hour+minute+25*second, hour, "first", MB)
	r.requireCounts(27, 0, 2)
}

func TestAReplacementDropsWhatWasBilledAfterItsSnapshot(t *testing.T) {
	lost := live(t)
	lost.stream(2*minute, 2*minute+30*second, 10, onTime, onTime)
	snapshot, before := lost.harness.Snapshot(), len(lost.closed)
	lost.stream(2*minute+30*second, 4*minute, 10, onTime, onTime)
	lost.settle()

	r := newRig(t)
	r.harness.Restore(snapshot)
	r.horizon = epoch + 2*hour
	for _, c := range lost.closed[before:] {
		r.control(Control{Recovered: &c.Entry})
	}
	r.sent = 12
	r.stream(2*minute, 5*minute, 10, onTime, stuck(2*hour))
	r.expect("0.00", 0, 0, 60, 60, 60)
	require.Len(t, r.rejections, 12)
}

func TestAReplacementRefusesARetryFromABacklogThatWasBilledOnArrival(t *testing.T) {
	lost := newRig(t, timeMode(ByArrival))
	lost.stream(0, 5*minute, 10, onTime, stuck(5*minute))
	lost.settle()

	r := newRig(t, timeMode(ByArrival))
	for _, c := range lost.closed {
		r.control(Control{Recovered: &c.Entry})
	}
	r.deliver(7*minute, heartbeat(4*minute, 10*MB))
	r.requireCounts(0, 0, 1)
}

// uptime is how the decoder reads a number of milliseconds since boot.
func uptime(millis int64) Heartbeat {
	if millis < 1e9 {
		return heartbeat(millis-epoch, 10*MB)
	}
	return Heartbeat{Device: "dev", Timestamp: time.Unix(millis, 0), Up: 10 * MB, GuessedSeconds: true}
}

func TestAnUptimeStaysMillisecondsPastABillion(t *testing.T) {
	r := newRig(t)
	for at := 5 * second; at < 6*minute; at += 10 * second {
		arrival := at
		if at > 3*minute {
			arrival = max(at, 5*minute)
		}
		r.deliver(arrival, uptime(1e9-2*minute+at))
	}
	r.deliver(6*minute, uptime(1e9+5*second))
	r.expect("0.00", 60, 60, 60, 60, 60, 60)
	require.Empty(t, r.flagged(FlagEstimated))
}

func TestALongBacklogOfUptimesPastABillionIsRecognisedWhileHeld(t *testing.T) {
	r := newRig(t)
	const boot, lost, back = 1e9 - 2*minute, 3 * minute, 2 * hour
	for at := 5 * second; at < lost; at += 10 * second {
		r.deliver(at, uptime(boot+at))
	}
	for range 2 {
		for at := lost + 5*second; at < back-minute; at += 10 * second {
			r.deliver(back, uptime(boot+at))
		}
	}
	r.requireCounts(714, 696, 0)
}

func TestAnUptimePastABillionSurvivesAnOldStraggler(t *testing.T) {
	r := newRig(t)
	const boot = 1e9 - minute
	for _, from := range []int64{0, 2 * hour} {
		for at := from + 5*second; at < from+4*minute; at += 10 * second {
			r.deliver(at, uptime(boot+at))
			if at == 2*hour+2*minute+5*second {
				r.deliver(at+second, uptime(boot+30*minute+5*second))
			}
		}
	}
	require.Equal(t, uint64(10), r.settle().megabytes()[30])
	require.Empty(t, r.flagged(FlagEstimated))
}

func TestARetryIsReadInTheUnitOfItsFirstCopy(t *testing.T) {
	r := newRig(t)
	early := uptime(1e9 + 5*second)
	r.deliver(5*second, early) // With nothing before it, this is seconds.
	r.deliver(15*second, uptime(1e9-5*second))
	r.deliver(25*second, early)
	r.requireCounts(2, 1, 0)
}

func TestABacklogThatIsSpacedOutOverHoursPushesOutNoRun(t *testing.T) {
	r := newRig(t)
	old := r.distinct(5*second, 10)
	r.deliver(5*second, old)
	r.stream(10*second, 3*minute, 10, onTime, onTime)
	r.clock(4*minute, 0)
	r.pruneEvidence(4 * minute)
	// The gateway's clock jumps a day while more heartbeats queue than a device has runs.
	const day = 24 * hour
	r.stream(3*minute, 13*minute, 10, onTime, stuck(day+13*minute))
	r.stream(13*minute, 16*minute, 10, onTime, off(day))
	r.deliver(day+16*minute, old)
	require.Len(t, r.settle().rejections, 1)
}

func TestAReplacementSpacesNoBacklogOverWindowsBilledSinceItsSnapshot(t *testing.T) {
	lost := live(t)
	lost.clock(2*minute, 0)
	snapshot, before := lost.harness.Snapshot(), len(lost.closed)
	lost.stream(2*minute, 5*minute, 10, onTime, onTime)
	lost.settle()

	r := replacement(t, snapshot, lost.closed[before:])
	// The replacement's clock is half a minute ahead, so the usual delay does not place the backlog.
	r.stream(5*minute, 8*minute, 10, onTime, stuck(8*minute+30*second))
	r.stream(8*minute, 11*minute, 10, onTime, off(30*second))
	for label, megabytes := range r.settle().megabytes() {
		require.LessOrEqual(t, megabytes, uint64(70), "minute %d", label)
	}
}

func TestAReplacementWhoseClockIsBehindReopensNoBilledWindow(t *testing.T) {
	lost := live(t)
	snapshot, before := lost.harness.Snapshot(), len(lost.closed)
	lost.stream(2*minute, 6*minute, 10, onTime, onTime)
	lost.settle()

	r := replacement(t, snapshot, lost.closed[before:])
	r.stream(6*minute, 10*minute, 10, onTime, off(-3*minute))
	for window, total := range r.settle().windows() {
		require.LessOrEqual(t, total.Heartbeats, uint64(8), "%+v", window)
	}
}

// counting is a History that counts the entries that it hands out.
type counting struct {
	*book
	read int
}

func (c *counting) Closed(device string, from, to int64, evidence bool) ([]Closed, error) {
	found, err := c.book.Closed(device, from, to, evidence)
	c.read += len(found)
	return found, err
}

func TestRetriesReadEachEntryAboutOnce(t *testing.T) {
	r := newRig(t)
	send := func(arrival clock) {
		for at := int64(0); at < 5*minute; at += 100 {
			r.deliver(arrival(at), heartbeat(at, 1))
		}
	}
	send(onTime)
	history := &counting{book: r.settle().book}
	r.meter.history = history
	send(stuck(2 * hour))
	r.requireCounts(3000, 3000, 0)
	require.LessOrEqual(t, history.read, 2*len(r.closed))
}
