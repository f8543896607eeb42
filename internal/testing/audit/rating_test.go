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
	retain  int
}

func millis(seconds float64) int64 { return int64(math.Round(1000 * seconds)) }

func (b *beat) record(device int, m mode) string {
	bytes, extras := b.delta, ""
	if m == counters {
		bytes = b.counter + b.spike
	}
	up, down := uint64(bytes/4), uint64(bytes-bytes/4)
	if b.misread != nil {
		up, down = *b.misread, *b.misread
	}
	if b.boot != "" {
		extras = fmt.Sprintf(`,"boot_id":%q`, b.boot)
	}
	if b.seq != 0 {
		extras += fmt.Sprintf(`,"seq":%d`, b.seq)
	}
	return fmt.Sprintf(`{"device_id":"%d","timestamp":%d,"up_bytes":%d,"down_bytes":%d%s}`, device, millis(b.stamp), up, down, extras)
}

func (d *device) messages(id int, m mode) (all []message) {
	for _, b := range slices.Concat(d.beats, d.retries) {
		record := b.record(id, m)
		switch last := len(all) - 1; {
		case b.lost:
		case b.retained:
			all = append(all, message{id, b.arrival, record, 1})
		case !d.arrays:
			all = append(all, message{id, b.arrival, record, 0})
		case last >= 0 && all[last].arrival == b.arrival:
			all[last].payload = strings.TrimSuffix(all[last].payload, "]") + "," + record + "]"
		default:
			all = append(all, message{id, b.arrival, "[" + record + "]", 0})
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
	byArrival := func(a, b message) int { return cmp.Compare(a.arrival, b.arrival) }
	// Ages count running time, so one more device keeps the gateway's clock ticking through a long silence.
	for at, end := 12.0*hour, slices.MaxFunc(all, byArrival).arrival; at < end; at += 6 * hour {
		tick := beat{stamp: epoch + at}
		all = append(all, message{len(fleet), at, tick.record(len(fleet), m), 0})
	}
	slices.SortStableFunc(all, byArrival)
	var text strings.Builder
	for _, sent := range all {
		if fleet[0].bare {
			text.WriteString(sent.payload + "\n")
			continue
		}
		arrived := time.UnixMilli(millis(epoch + sent.arrival)).UTC().Format("2006-01-02T15:04:05.000000-0700")
		fmt.Fprintf(&text, `{"tst":%q,"topic":"devices/%d/heartbeat","qos":1,"retain":%d,"payloadlen":%d,"mid":1,"payload":%q}`+"\n",
			arrived, sent.device, sent.retain, len(sent.payload), sent.payload)
	}
	return text.String()
}

// rated returns each device's bill, and fails if any heartbeat is rejected.
func rated(t *testing.T, fleet []*device, m mode) []bill {
	return ratedWith(t, fleet, m, func(line int, cause string) { t.Errorf("line %d is rejected: %s", line, cause) })
}

func ratedWith(t *testing.T, fleet []*device, m mode, rejected func(line int, cause string)) []bill {
	c := config.Default(config.Rating)
	c.Billing.Cumulative = m == counters
	if m == spread {
		c.Billing.Spread = true
	}
	bills, amounts := make([]bill, len(fleet)+1), make([]billing.Money, len(fleet)+1)
	_, err := rate.Run(t.Context(), strings.NewReader(capture(fleet, m)), c, nil, rate.Listener{
		Entry: func(e *billing.Entry) error {
			id, err := strconv.Atoi(e.Device)
			amounts[id] += e.Amount // Exact, so that a charge and its undoing leave nothing.
			bills[id] = bill{bills[id].bytes + int64(e.Up+e.Down) - int64(e.WithdrawnUp+e.WithdrawnDown), float64(amounts[id]) / 1e9}
			return err
		},
		Rejected: rejected,
		Warning:  func(string) {},
	})
	require.NoError(t, err)
	return bills[:len(fleet)]
}
