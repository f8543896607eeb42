package billing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/state"
)

func TestASilentDevicesLastMinuteClosesOnTime(t *testing.T) {
	r := live(t)
	r.clock(2*minute-1, 0)
	require.Len(t, r.closed, 1)
	r.clock(2*minute, 0)
	require.Len(t, r.closed, 2)
	require.Equal(t, Entry{
		Device: "dev", Window: Window{Start: epoch + minute, Length: minute}, Kind: Bill, Up: 60*MB - 57, Down: 57, Heartbeats: 6,
		Tariff: new(DefaultTariff()), Stamps: Stamps{First: epoch + 65*second, Last: epoch + 115*second},
	}, r.closed[1].Entry, "a free minute gets a bill too")
}

func TestAnAdjustmentHoldsTheAddedBytesAndTheDifferenceInPrice(t *testing.T) {
	r := live(t, timeMode(ByDevice))
	r.deliver(5*minute, heartbeat(second, 70*MB))
	r.deliver(9*minute, heartbeat(2*second, 20*MB))
	r.expect("0.50", 150, 60)
	for i, want := range []Entry{{Up: 70 * MB, Billable: 30 * MB, Amount: 3e8}, {Up: 20 * MB, Billable: 20 * MB, Amount: 2e8}} {
		got := r.closed[2+i]
		require.Equal(t, Adjustment, got.Kind)
		require.Equal(t, want, Entry{Up: got.Up, Billable: got.Billable, Amount: got.Amount})
	}
}

func TestTheAllowanceIsNotScaledToTheWindow(t *testing.T) {
	for window, want := range map[time.Duration]string{10 * time.Second: "0.00", time.Hour: "9.80"} {
		r := newRig(t, func(s *Settings) { s.Window = window })
		r.stream(0, 2*minute, 90, onTime, onTime)
		require.Equal(t, want, r.settle().total().Amount.String())
	}
}

func TestUnbilledUsageSurvivesAVeryLongStop(t *testing.T) {
	r := live(t)
	r.stream(2*minute, 3*minute, 25, onTime, stuck(3*minute+30*second))
	r.restart()
	r.clock(3650*days, 0)
	r.expect("0.50", 60, 60, 150)
	require.EqualValues(t, 1, r.meter.Counts().Devices, "time spent stopped forgets no device")
}

// idleFor lets the gateway run for some days.
func (r *rig) idleFor(count int) {
	for range count + 1 {
		r.harness.Advance(day)
	}
}

func TestLimitsAreRefusedByName(t *testing.T) {
	r := newRig(t, func(s *Settings) { s.MaxDevices = 1 })
	atLimit, over, overflowing, stranger := heartbeat(0, 1e12), heartbeat(1, 1e12), heartbeat(2, 1<<63), heartbeat(3, 1)
	over.Down, overflowing.Down, stranger.Device = 1, 1<<63, "other"
	r.deliver(0, atLimit, over, overflowing, stranger)
	r.expect("9999.00", 1e6)
	require.Len(t, r.rejections, 3)
	for i, name := range []string{"limits.usage", "limits.usage", "limits.devices"} {
		require.Contains(t, r.rejections[i].Cause, name)
		require.EqualValues(t, i+1, r.rejections[i].ID)
	}

	r.idleFor(90)
	r.harness.Process(Input{Heartbeat: stranger})
	r.requireCounts(2, 0, 3)
}

func TestGapsAreFlaggedAndCountedButNotFilled(t *testing.T) {
	t.Run("by rhythm", func(t *testing.T) {
		r := live(t)
		r.stream(2*minute+30*second, 4*minute, 10, onTime, onTime)
		r.expect("0.00", 60, 60, 30, 60)
		require.Equal(t, []int64{2}, r.flagged(FlagGap))
		require.EqualValues(t, 3, r.meter.Counts().Missing)
	})
	t.Run("by seq, which a reboot starts again", func(t *testing.T) {
		r := newRig(t)
		for i, seq := range []uint64{7, 8, 11, 0, 1} {
			h := heartbeat(int64(i)*minute, MB)
			h.Seq, h.HasSeq = seq, true
			r.deliver(int64(i)*minute, h)
		}
		require.Equal(t, []int64{2}, r.settle().flagged(FlagGap))
		require.EqualValues(t, 2, r.meter.Counts().Missing)
	})
	t.Run("not for a backlog or a clock step", func(t *testing.T) {
		r := live(t)
		r.stream(2*minute, 4*minute, 10, onTime, stuck(4*minute))
		r.stream(4*minute, 7*minute, 10, step{At: 5 * minute, By: hour}.read, onTime)
		require.Empty(t, r.settle().flagged(FlagGap))
	})
}

func TestWarnings(t *testing.T) {
	sparse := []read{{0, 0, 9}, {60, 60, 9}, {120, 120, 9}, {180, 180, 9}, {240, 240, 9}}
	for name, c := range map[string]struct {
		mode     option
		readings []read
		want     string
	}{
		"deltas that only rise":   {timeMode(ByProcessing), climb(read{0, 0, 1}, 300), "cumulative"},
		"none for counters":       {counters, climb(read{0, 0, 1}, 300), ""},
		"none for slow reporters": {timeMode(ByProcessing), sparse, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.mode).reads(0, c.readings...).settle()
			if c.want == "" {
				require.Empty(t, r.warnings)
				return
			}
			require.Len(t, r.warnings, 1)
			require.Contains(t, r.warnings[0], c.want)
		})
	}
}

func TestACreditUndoesAChargeOnce(t *testing.T) {
	r := newRig(t)
	r.deliver(0, heartbeat(0, 150*MB))
	credit := Control{Credit: &Credit{Device: "dev", Window: r.settle().closed[0].Window, Reason: "our fault"}}
	r.control(credit)
	r.control(credit)
	r.expect("0.00", 150)
	require.Len(t, r.closed, 2)
	got := r.closed[1].Entry
	require.Equal(t, Entry{Device: "dev", Window: got.Window, Kind: Adjustment, Amount: -5e8, Tariff: got.Tariff, Flags: FlagCredit, Reason: "our fault"}, got)
}

// replay rejects a heartbeat at its arrival, and returns a function that replays it.
func (r *rig) replay(at int64, h Heartbeat) func() {
	r.clock(at, 0)
	r.control(Control{Rejection: &Rejection{Cause: "a wrong path"}})
	kept := r.rejections[len(r.rejections)-1]
	return func() {
		h.Arrived = kept.Arrived
		r.harness.Process(Control{Replayed: kept.ID}.Input(), Input{Heartbeat: h})
	}
}

func TestAReplayedRejectIsBilledOnceAtItsOriginalArrival(t *testing.T) {
	r := live(t)
	first, retried := r.replay(2*minute-second, heartbeat(-hour, 90*MB)), r.replay(3*minute, heartbeat(-hour, 90*MB))
	r.clock(hour, 0)
	first()
	retried()
	r.expect("0.50", 60, 150)
	r.requireCounts(13, 1, 0)
	require.Equal(t, []int64{1}, r.flagged(FlagReplayed))
	require.Equal(t, []uint64{1, 2}, r.withdrawn)
}

func TestEvidenceSaysWhyEachHeartbeatIsInItsMinute(t *testing.T) {
	r, late := live(t), heartbeat(2*minute+second, 7*MB)
	late.Seq, late.HasSeq, late.Counter, late.EventID = 41, true, "eth0", "e"
	r.deliver(4*minute, late, heartbeat(4*minute, MB))
	require.Equal(t, []Observation{{Heartbeat: late, Arrived: time.UnixMilli(epoch + 4*minute).UTC(), Reason: reasonUsualDelay, Up: 7 * MB, Placed: late.Timestamp}},
		r.settle().closed[2].Observations())
}

func TestUsageShowsTheOpenMinuteAndRecentDuplicates(t *testing.T) {
	r, h := newRig(t), heartbeat(0, 150*MB)
	r.deliver(second, h, h)
	require.NoError(t, r.harness.Pipeline().Peek(UID, "dev", func(c state.Context) {
		usage, known, err := r.meter.Usage(c, "dev", time.UnixMilli(epoch+2*second))
		require.NoError(t, err)
		require.True(t, known)
		require.Equal(t, "0.50", usage.Entry.Amount.String())
		require.Len(t, usage.Duplicates, 1)
	}))
}

func TestTheJournalKeepsEveryField(t *testing.T) {
	codec, at := InputCodec(), time.Unix(1772359200, 123456789).UTC()
	for _, in := range []Input{
		{Heartbeat: heartbeat(0, 1)},
		{Heartbeat: Heartbeat{"d", at, 1 << 63, 2, 3, true, "boot", "eth0", true, at.Truncate(time.Millisecond), &Source{"s", true, true, true, 32, 1}, "e", true, time.Hour, true}},
		Control{Rejection: &Rejection{Topic: "t", Cause: "c", Form: FormMessage, Payload: []byte{0xff}}}.Input(),
		Control{ClockStep: &clockStep{1, 2, 3, 4, 5}}.Input(),
	} {
		data, err := codec.Append(nil, in)
		require.NoError(t, err)
		decoded, err := codec.Decode(codec.Version, data)
		require.NoError(t, err)
		require.Equal(t, in, decoded)
		_, err = codec.Decode(codec.Version, data[:len(data)-1])
		require.Error(t, err)
	}
}
