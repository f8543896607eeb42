package audit

import (
	"math"
	"math/rand/v2"
)

// Times are true seconds since the start of a run, which is at this Unix time.
const (
	epoch = 1772359200
	hour  = 3600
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

// beat is a heartbeat. It is sent at the end of the span that it covers.
type beat struct {
	span
	// awake is when the device last woke or booted.
	awake          float64
	delta, counter int64
	// stamp is in Unix seconds, by the device's clock.
	stamp   float64
	boot    string
	arrival float64
}

type device struct {
	dice
	traffic  traffic
	interval float64
	beats    []*beat
	retries  []*beat
	// arrays says that heartbeats which arrive together share a message.
	arrays bool
}

// newDevice returns a healthy one, which reports while it is awake.
func newDevice(random dice, used traffic, interval float64, awake []span) *device {
	d := &device{dice: random, traffic: used, interval: interval}
	for _, session := range awake {
		for from := session.from; ; {
			to := from + interval*d.between(0.98, 1.02)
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
	counter := int64(d.between(5000, 50_000) * mb)
	for _, b := range d.beats {
		b.delta = d.traffic.during(b.span)
		counter += b.delta
		b.counter = counter
	}
}

// bill is some bytes, and their price in CNY.
type bill struct {
	bytes  int64
	amount float64
}

// truth prices each minute's real traffic.
func (d *device) truth(m mode) (owed bill) {
	beats := d.beats
	if m == counters {
		beats = beats[1:] // The first reading is only a baseline.
	}
	minutes := make([]int64, len(d.traffic)/60+1)
	for _, b := range beats {
		for minute := int(b.from / 60); minute <= int(b.to/60); minute++ {
			edge := float64(60 * minute)
			minutes[minute] += d.traffic.during(span{max(b.from, edge), min(b.to, edge+60)})
		}
	}
	for _, bytes := range minutes {
		owed.bytes += bytes
		owed.amount += 0.01 * max(float64(bytes)-allowance, 0) / mb
	}
	return owed
}
