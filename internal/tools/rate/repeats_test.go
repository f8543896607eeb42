package rate

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
)

func TestALateRetryInARepeatedHourIsReadAsItsFirstCopy(t *testing.T) {
	start := time.Date(2026, 10, 25, 0, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		heartbeat func(minute uint64) billing.Heartbeat
		lateBy    uint64
	}{
		"bytes differ": {func(minute uint64) billing.Heartbeat { return billing.Heartbeat{Up: minute} }, 40},
		"only seq differs, and the retry looks like the next heartbeat": {
			func(minute uint64) billing.Heartbeat { return billing.Heartbeat{Up: 7, Seq: minute, HasSeq: true} }, 55,
		},
	} {
		t.Run(name, func(t *testing.T) {
			hour := repeatedHour{}
			requireReadAt := func(minute uint64) {
				h := c.heartbeat(minute)
				h.Timestamp, h.Repeats = start.Add(time.Duration(minute%60)*time.Minute), time.Hour
				hour.settle(&h)
				require.EqualValues(t, minute, h.Timestamp.Sub(start).Minutes())
			}
			for minute := uint64(0); minute < 120; minute += 5 {
				requireReadAt(minute)
				if minute >= c.lateBy {
					requireReadAt(minute - c.lateBy)
				}
			}
		})
	}
}

func TestASteadyDeviceRunsOnPastAGapInARepeatedHour(t *testing.T) {
	start, hour := time.Date(2026, 10, 25, 0, 0, 0, 0, time.UTC), repeatedHour{}
	for _, minute := range []time.Duration{0, 5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 55, 60, 75, 80} {
		h := billing.Heartbeat{Up: 7, Timestamp: start.Add(minute % 60 * time.Minute), Repeats: time.Hour}
		hour.settle(&h)
		require.Equal(t, minute*time.Minute, h.Timestamp.Sub(start))
	}
}
