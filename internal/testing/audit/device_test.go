package audit

import (
	"math"
	"math/rand/v2"
)

// Times are true seconds since the start of a run, which is at this Unix time.
const (
	epoch  = 1772359200
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
)

const (
	mb        = 1e6
	allowance = 100 * mb
)

type dice struct{ *rand.Rand }

func (d dice) between(low, high float64) float64 { return low + (high-low)*d.Float64() }
func (d dice) oneOf(values ...float64) float64   { return values[d.IntN(len(values))] }

// latency is that of a healthy link.
func (d dice) latency() float64 { return d.between(0.05, 0.4) }

// traffic is the bytes that a device has used by the start of each second.
type traffic []float64

func trafficOf(seconds int, perMinute func(second int) float64) traffic {
	t := make(traffic, seconds+2)
	for second := range seconds + 1 {
		t[second+1] = t[second] + perMinute(second)/60
	}
	return t
}

// steady traffic stays under the allowance, so it owes nothing.
func steady(d dice) traffic {
	level := allowance * d.between(0.60, 0.95)
	return trafficOf(hour, func(int) float64 { return level * d.between(0.95, 1.05) })
}

// bursty traffic is light, but for five bursts far over the allowance.
func bursty(d dice) traffic {
	quiet, bursts := d.between(10, 50)*mb, map[int]float64{}
	for range 5 {
		length, level := 20+d.IntN(221), d.between(150, 600)*mb
		from := d.IntN(hour - length)
		for second := range length {
			bursts[from+second] = level
		}
	}
	return trafficOf(hour, func(second int) float64 { return max(quiet, bursts[second]) })
}

func (t traffic) by(at float64) int64 {
	second, part := math.Modf(at)
	before := t[int(second)]
	return int64(before + part*(t[int(second)+1]-before))
}

func (t traffic) during(s span) int64 { return t.by(s.to) - t.by(s.from) }

type span struct{ from, to float64 }

func (s span) holds(at float64) bool { return s.from <= at && at < s.to }
func (s span) length() float64       { return s.to - s.from }

// beat is a heartbeat. It is sent at the end of the span that it covers.
type beat struct {
	span
	// awake is when the device last woke or booted.
	awake          float64
	delta, counter int64
	// stamp is in Unix seconds, by the device's clock.
	stamp   float64
	boot    string
	seq     int
	arrival float64
	// misread, if set, is what the counter of each direction reads instead.
	misread *uint64
	// spike is added to the counter's reading.
	spike          int64
	lost, retained bool
}

// model is a make of device.
type model struct {
	// wobble is the share by which an interval may be off.
	wobble float64
	// counted is the range of a counter's bytes at the start.
	counted span
}

type device struct {
	dice
	model
	traffic  traffic
	interval float64
	beats    []*beat
	retries  []*beat
	// arrays says that heartbeats which arrive together share a message.
	arrays bool
	// bare says that its payloads were saved without their arrivals.
	bare bool
}

// newDevice returns a healthy one, which reports while it is awake.
func (m model) newDevice(random dice, used traffic, interval float64, awake []span) *device {
	d := &device{dice: random, model: m, traffic: used, interval: interval}
	for _, session := range awake {
		for from := session.from; ; {
			to := from + interval*d.between(1-m.wobble, 1+m.wobble)
			if to >= session.to {
				break
			}
			d.beats = append(d.beats, &beat{span: span{from, to}, awake: session.from, stamp: epoch + to, arrival: to + d.latency()})
			from = to
		}
	}
	d.count()
	return d
}

// count fills in the bytes of each heartbeat.
func (d *device) count() {
	counter := int64(d.between(d.counted.from, d.counted.to))
	for _, b := range d.beats {
		b.delta = d.traffic.during(b.span)
		counter += b.delta
		b.counter = counter
	}
}
