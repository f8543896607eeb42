package central

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// The device leaves b, spends 20 minutes at a while that is down and its broker queues, and returns.
func TestAQueueThatComesLongAfterTheDeviceLeftRaisesNoBill(t *testing.T) {
	for _, test := range []struct {
		counter, stands bool
		outage          time.Duration
	}{
		{true, false, 10 * time.Minute}, {true, false, 2 * time.Hour}, {true, false, 5 * time.Hour},
		{true, true, 10 * time.Minute}, {true, true, 2 * time.Hour}, {false, true, 10 * time.Minute}, {false, true, 2 * time.Hour},
	} {
		t.Run(fmt.Sprintf("%+v", test), func(t *testing.T) {
			a, b := newSite(t, "a", billing.ByProcessing, 0), newSite(t, "b", billing.ByProcessing, 0)
			w, now := newTerritory(t, 0, nil, a, b), dawn
			const step, stride = 40e6, 30 * time.Second
			var made uint64
			next := func() billing.Heartbeat {
				now, made = now.Add(stride), made+1
				h := billing.Heartbeat{Device: "truck", Timestamp: now, Up: step, Seq: made, HasSeq: true}
				if test.counter {
					h = billing.Heartbeat{Device: "truck", Timestamp: now, Up: made * step, Source: &billing.Source{Name: "counter", Cumulative: true}}
				}
				if test.stands {
					h.Timestamp = time.Unix(0, 0)
				}
				return h
			}
			stayAtB := func(d time.Duration) {
				for range d / stride {
					h := next()
					b.Hear(now, h)
				}
				w.catchUp()
			}
			stayAtB(20 * time.Minute)
			var queue []billing.Heartbeat
			for range 40 {
				queue = append(queue, next())
			}
			stayAtB(test.outage)
			a.Restart(now)
			a.Hear(now, queue...)
			stayAtB(20 * time.Minute)
			a.RunTo(now.Add(time.Hour))
			b.RunTo(now.Add(time.Hour))
			w.catchUp()
			if test.counter {
				made-- // The first reading is the baseline.
			}
			require.Equal(t, netUsage{Up: int64(made * step)}, netOf(w.entries(books.Filter{})))
		})
	}
}

// Gateway c heard the last reading before a's queue began, and uploads only after that queue is settled.
func TestALateEntryWhereAQueueBeganLeavesItsCorrection(t *testing.T) {
	for _, test := range []struct {
		stands         bool
		queued, outage time.Duration
	}{
		{false, 20 * time.Minute, 3 * time.Hour}, {false, 20 * time.Minute, 50 * time.Hour},
		{true, 20 * time.Minute, 3 * time.Hour}, {true, 20 * time.Minute, 50 * time.Hour}, {true, 2 * time.Minute, 3 * time.Hour},
	} {
		t.Run(fmt.Sprintf("%+v", test), func(t *testing.T) {
			a, b, c := newSite(t, "a", billing.ByProcessing, 0), newSite(t, "b", billing.ByProcessing, 0), newSite(t, "c", billing.ByProcessing, 0)
			w, now := newTerritory(t, 0, nil, a, b), dawn
			const step = 7e6
			var total uint64
			read := func(minutes time.Duration, at ...*site) (readings []billing.Heartbeat) {
				for range minutes / time.Minute {
					now, total = now.Add(time.Minute), total+step
					h := billing.Heartbeat{Device: "truck", Timestamp: now, Up: total, Source: &billing.Source{Name: "counter", Cumulative: true}}
					if test.stands {
						h.Timestamp = time.Unix(0, 0)
					}
					for _, g := range at {
						g.Hear(now, h)
					}
					readings = append(readings, h)
				}
				return readings
			}
			read(19*time.Minute, b)
			read(time.Minute, b, c)
			queue := read(test.queued)
			read(test.outage, b)
			w.catchUp()
			a.Restart(now)
			a.Hear(now, queue...)
			read(20*time.Minute, b)
			for _, sites := range [][]*site{{a, b}, {a, b, c}} {
				for _, g := range sites {
					g.RunTo(now.Add(time.Hour))
				}
				w.sites = sites
				w.catchUp()
				require.Equal(t, netUsage{Up: int64(total - step)}, netOf(w.entries(books.Filter{})), "with %d gateways", len(sites))
			}
		})
	}
}
