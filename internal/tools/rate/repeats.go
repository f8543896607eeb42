package rate

import (
	"time"

	"github.com/meterd/meterd/billing"
)

// repeatedHour settles local times that come twice, for bare payloads. Those are sorted by their timestamps
// before the meter sees them, so only the file's order tells the two passes of the hour apart.
// It holds each counter's latest heartbeat in such an hour.
type repeatedHour map[[2]string]billing.Heartbeat

// settle takes the reading that is nearer to the device's previous one, so that its clock runs on and a retry stays one.
func (latest repeatedHour) settle(h *billing.Heartbeat) {
	if h.Repeats == 0 {
		return
	}
	key, later := [2]string{h.Device, h.Counter}, h.Timestamp.Add(h.Repeats)
	previous, seen := latest[key]
	distance := func(at time.Time) time.Duration { return at.Sub(previous.Timestamp).Abs() }
	// A device that reports once an hour shows the same time twice, with other counts.
	comesAgain := h.Timestamp.Equal(previous.Timestamp) && (h.Up != previous.Up || h.Down != previous.Down)
	if seen && (distance(later) <= distance(h.Timestamp) || comesAgain) {
		h.Timestamp = later
	}
	h.Repeats = 0
	latest[key] = *h
}
