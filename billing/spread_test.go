package billing

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// drain gives the meter its turns, and returns the most entries that any one made.
func (r *rig) drain(between func()) (largest int) {
	for r.meter.Busy() {
		before := len(r.closed)
		r.harness.Advance(time.Second)
		largest = max(largest, len(r.closed)-before)
		between()
	}
	r.settle()
	return largest
}

func (r *rig) readingOf(device string, at int64, megabytes uint64) {
	h := heartbeat(at, megabytes*MB)
	h.Device = device
	r.deliver(at, h)
}

func TestALongAbsenceIsSpreadInBoundedTurnsThroughRestarts(t *testing.T) {
	const devices, away, turn = 20, 72 * hour, burstMicros/windowMicros + 20*(maxOpen+freeWindows)
	r := newRig(t, counters)
	for _, at := range []int64{0, minute, 2 * minute, 2*minute + away} {
		for n := range devices {
			r.readingOf(fmt.Sprint(n), at, uint64(90*at/minute))
		}
	}
	r.harness.Advance(burstWait)
	require.Less(t, len(r.closed), turn)
	require.Positive(t, r.meter.Counts().Held)
	require.Less(t, r.drain(r.restart), turn)

	require.Zero(t, r.total().Amount)
	require.EqualValues(t, devices*90*MB*(2+away/minute), r.total().Bytes)
}

func TestTimestampsFarApartMakeBoundedWork(t *testing.T) {
	for _, mode := range []TimeMode{ByProcessing, ByDevice} {
		r := newRig(t, counters, timeMode(mode), func(s *Settings) { s.MaxBacklog = 2 * day })
		for n := range int64(50) {
			r.deliver(n, heartbeat((n%2*2-1)*47*hour+n, uint64(n)*1000*MB))
		}
		r.harness.Advance(20 * time.Minute)
		r.drain(func() {})
		require.EqualValues(t, 49*1000*MB, r.total().Bytes, mode)
		require.Less(t, len(r.closed), burstMicros/windowMicros+int(3*2*days/minute), "%s: not 49 times two days", mode)
	}
}

func TestAReplacementSpreadsNothingTwice(t *testing.T) {
	const away = 12 * days
	lost := newRig(t, counters)
	for _, at := range []int64{0, minute, 2 * minute, 2*minute + away} {
		lost.readingOf("dev", at, uint64(50*at/minute))
	}
	lost.harness.Advance(burstWait)
	snapshot, before := lost.harness.Snapshot(), lost.total().Bytes
	sent := len(lost.closed)
	lost.harness.Advance(200 * time.Millisecond)
	require.True(t, lost.meter.Busy())
	require.Greater(t, len(lost.closed), sent)

	r := replacement(t, snapshot, lost.closed[sent:])
	r.drain(func() {})
	require.EqualValues(t, 50*MB*(2+away/minute), before+r.total().Bytes)
}

func TestAReplacementDropsWaitingReadingsOfWhichCentralHasAShare(t *testing.T) {
	lost := newRig(t, counters)
	for at := int64(0); at < 3*minute; at += 10 * second {
		lost.readingOf("dev", at, uint64(at/second))
	}
	lost.deliver(20*minute, heartbeat(3*minute, 180*MB), heartbeat(8*minute, 480*MB))
	snapshot, sent := lost.harness.Snapshot(), len(lost.closed)
	lost.settle()
	shares := slices.DeleteFunc(lost.closed[sent:], func(c Closed) bool { return c.Heartbeats > 0 })
	require.NotEmpty(t, shares)

	r := replacement(t, snapshot, shares).settle()
	for _, share := range shares {
		require.Equal(t, share.Up, r.windows()[share.Window].Bytes)
	}
}

func TestTheFirstSpreadDeltaCoversTheStrideBeforeIt(t *testing.T) {
	newRig(t, spreading).reads(0, read{300, 300, 450}, read{600, 600, 450}).expect("0.00", 90, 90, 90, 90, 90, 90, 90, 90, 90, 90)
	newRig(t, spreading).reads(0, read{300, 300, 450}).expect("3.50", 0, 0, 0, 0, 0, 450)
}
