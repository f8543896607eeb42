package simulate

import (
	"fmt"
	"math/rand/v2"
	"time"
)

type device struct {
	id, topic string
	random    *rand.Rand
	heavy     bool
	skew      time.Duration
	// gateway picks a broker, modulo their number.
	gateway int
	roams   bool
	// From round offlineFrom up to round offlineTo, the device queues what it would send.
	offlineFrom, offlineTo int

	queue    []string
	previous string
	stamp    int64
	up, down uint64
}

// badPayloads each take a device's id. A gateway must reject them all.
var badPayloads = []string{
	`{"device_id":%q,"timestamp":1717023456789,"up_bytes":-1,"down_bytes":0}`,
	`{"device_id":%q,"timestamp":1717023456789,"up_bytes":1.5,"down_bytes":0}`,
	`{"device_id":%q,"up_bytes":1,"down_bytes":1}`,
	`{"device_id":%q,"timestamp":17170`,
}

// roam may take a device to another gateway. There it sends its last heartbeat again, as it would for want of an acknowledgement.
func (f *Fleet) roam(d *device) {
	const roundsOfAStay = 4
	if !d.roams || d.previous == "" || d.random.IntN(roundsOfAStay) > 0 {
		return
	}
	d.gateway += 1 + d.random.IntN(len(f.brokers)-1)
	f.moves.Add(1)
	if len(d.queue) == 0 {
		d.queue = append(d.queue, d.previous)
		f.retries.Add(1)
	}
}

// turn returns what a device publishes in one round.
func (f *Fleet) turn(d *device, round int) []string {
	size := 1_000 + d.random.Uint64N(200_000)
	if d.heavy {
		size = 20_000_000 + d.random.Uint64N(140_000_000)
	}
	up := d.random.Uint64N(size)
	d.up, d.down = d.up+up, d.down+size-up
	d.stamp = max(d.stamp+1, time.Now().Add(d.skew).UnixMilli())
	payload := fmt.Sprintf(`{"device_id":"%s","timestamp":%d,"up_bytes":%d,"down_bytes":%d}`, d.id, d.stamp, up, size-up)
	d.queue = append(d.queue, payload)
	f.heartbeats.Add(1)

	if d.random.Float64() < f.Retries {
		// Some retries come at once, and some a round late.
		again := payload
		if d.random.IntN(2) == 0 && d.previous != "" {
			again = d.previous
		}
		d.queue = append(d.queue, again)
		f.retries.Add(1)
	}
	if d.random.Float64() < f.Bad {
		d.queue = append(d.queue, fmt.Sprintf(badPayloads[d.random.IntN(len(badPayloads))], d.id))
		f.bad.Add(1)
	}
	d.previous = payload
	if d.offlineFrom <= round && round < d.offlineTo {
		return nil
	}
	due := d.queue
	d.queue = d.queue[:0]
	return due
}
