package audit

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/tools/rate"
)

// mode is what heartbeats report, and how that is billed.
type mode string

const (
	deltas   mode = "deltas"
	spread   mode = "spread"
	counters mode = "counters"
)

type message struct {
	device  int
	arrival float64
	payload string
}

func millis(seconds float64) int64 { return int64(math.Round(1000 * seconds)) }

func (b *beat) record(device int, m mode) string {
	bytes, boot := b.delta, ""
	if m == counters {
		bytes = b.counter
	}
	if b.boot != "" {
		boot = fmt.Sprintf(`,"boot_id":%q`, b.boot)
	}
	return fmt.Sprintf(`{"device_id":"%d","timestamp":%d,"up_bytes":%d,"down_bytes":%d%s}`, device, millis(b.stamp), bytes/4, bytes-bytes/4, boot)
}

func (d *device) messages(id int, m mode) (all []message) {
	for _, b := range slices.Concat(d.beats, d.retries) {
		record := b.record(id, m)
		switch last := len(all) - 1; {
		case !d.arrays:
			all = append(all, message{id, b.arrival, record})
		case last >= 0 && all[last].arrival == b.arrival:
			all[last].payload = strings.TrimSuffix(all[last].payload, "]") + "," + record + "]"
		default:
			all = append(all, message{id, b.arrival, "[" + record + "]"})
		}
	}
	return all
}

// capture is what mosquitto_sub would have written. A device's id is its index.
func capture(fleet []*device, m mode) string {
	var all []message
	for id, d := range fleet {
		all = append(all, d.messages(id, m)...)
	}
	slices.SortStableFunc(all, func(a, b message) int { return cmp.Compare(a.arrival, b.arrival) })
	var text strings.Builder
	for _, sent := range all {
		arrived := time.UnixMilli(millis(epoch + sent.arrival)).UTC().Format("2006-01-02T15:04:05.000000-0700")
		fmt.Fprintf(&text, `{"tst":%q,"topic":"devices/%d/heartbeat","qos":1,"retain":0,"payloadlen":%d,"mid":1,"payload":%q}`+"\n",
			arrived, sent.device, len(sent.payload), sent.payload)
	}
	return text.String()
}

// rated returns each device's bill.
func rated(t *testing.T, fleet []*device, m mode) []bill {
	c := config.Default(config.Rating)
	c.Billing.Spread, c.Billing.Cumulative = m == spread, m == counters
	bills := make([]bill, len(fleet))
	_, err := rate.Run(t.Context(), strings.NewReader(capture(fleet, m)), c, rate.Listener{
		Entry: func(e *billing.Entry) error {
			id, err := strconv.Atoi(e.Device)
			bills[id].bytes += int64(e.Up + e.Down)
			bills[id].amount += float64(e.Amount) / 1e9
			return err
		},
		Rejected: func(line int, cause string) { t.Errorf("line %d is rejected: %s", line, cause) },
		Warning:  func(string) {},
	})
	require.NoError(t, err)
	return bills
}
