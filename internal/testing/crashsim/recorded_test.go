package crashsim

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/tools/rate"
)

// In each recording, the clock of a counter without a boot_id runs or jumps into a gap that its earlier readings left.
// They are kept as files, named by their seeds, since any change to the entries changes what a seed draws next.
func TestACountersClockLandsInAnOldGap(t *testing.T) {
	// These are the bytes that each may lose, where the clock jumps.
	for seed, loss := range map[int]uint64{4512: 0, 5185: 0, 6734: 15_001_190, 6763: 0, 6782: 0, 8077: 60_003_132, 8982: 0, 9624: 45_002_420, 9750: 0} {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			readings, capture := readRecording(t, fmt.Sprintf("testdata/gaps/%d.txt", seed))
			c := config.Default(config.Rating)
			c.Billing.Cumulative = true
			var entries []entry
			_, err := rate.Run(t.Context(), strings.NewReader(capture), c, nil, rate.Listener{
				Entry:    func(e *billing.Entry) error { entries = append(entries, entryOf(*e)); return nil },
				Rejected: func(line int, cause string) { t.Errorf("line %d is rejected: %s", line, cause) },
				Warning:  func(string) {},
			})
			require.NoError(t, err)
			billed := uint64(sumOf(entries).bytes())
			least, most := usageOf(readings)
			require.LessOrEqual(t, least, most-loss, "the model must allow the loss")
			require.GreaterOrEqual(t, billed, most-loss)
			require.LessOrEqual(t, billed, most)
		})
	}
}

// readRecording reads a line for each reading: its arrival and timestamp in milliseconds, and its counter up and down.
func readRecording(t *testing.T, path string) (readings []*message, capture string) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	var upBefore, downBefore uint64
	for line := range strings.Lines(string(text)) {
		var arrival, stamp int64
		var up, down uint64
		_, err := fmt.Sscan(line, &arrival, &stamp, &up, &down)
		require.NoError(t, err)
		restarts := up < 2*typicalUp
		if restarts {
			upBefore, downBefore = 0, 0
		}
		readings = append(readings, &message{stamp: stamp, up: up - upBefore, down: down - downBefore, level: up + down, restarts: restarts})
		upBefore, downBefore = up, down
		payload := fmt.Sprintf(`{"device_id":"counter","timestamp":%d,"up_bytes":%d,"down_bytes":%d}`, stamp, up, down)
		capture += fmt.Sprintf(`{"tst":%q,"topic":"devices/counter/heartbeat","qos":1,"retain":0,"payloadlen":%d,"payload":%q}`+"\n",
			time.UnixMilli(arrival).UTC().Format("2006-01-02T15:04:05.000000-0700"), len(payload), payload)
	}
	return readings, capture
}
