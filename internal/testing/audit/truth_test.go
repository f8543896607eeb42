package audit

import "slices"

// bill is some bytes, and their price in CNY.
type bill struct {
	bytes  int64
	amount float64
}

// minutes holds the bytes used in each.
type minutes []float64

func (d *device) newMinutes() minutes { return make(minutes, len(d.traffic)/minute+1) }

// add asks for the bytes of each minute's part of a span.
func (all minutes) add(s span, used func(part span) float64) {
	for i := int(s.from / minute); i <= int(s.to/minute); i++ {
		edge := float64(minute * i)
		all[i] += used(span{max(s.from, edge), min(s.to, edge+minute)})
	}
}

func (all minutes) price() (amount float64) {
	for _, bytes := range all {
		amount += 0.01 * max(bytes-allowance, 0) / mb
	}
	return amount
}

// heard returns the heartbeats that arrive with true counts.
func (d *device) heard() []*beat {
	return slices.DeleteFunc(slices.Clone(d.beats), func(b *beat) bool { return b.lost || b.misread != nil })
}

// truth prices each minute's real traffic.
func (d *device) truth(m mode) (owed bill) {
	beats := d.heard()
	if m == counters { // The first reading is only a baseline, and later ones make up for those that are lost.
		beats = d.beats[slices.Index(d.beats, beats[0])+1 : slices.Index(d.beats, beats[len(beats)-1])+1]
	}
	used := d.newMinutes()
	for _, b := range beats {
		owed.bytes += d.traffic.during(b.span)
		used.add(b.span, func(part span) float64 { return float64(d.traffic.during(part)) })
	}
	owed.amount = used.price()
	return owed
}

// shown prices what the heartbeats can show: the usage of each, spread evenly over its own time.
func (d *device) shown(m mode) (owed bill) {
	used, heard := d.newMinutes(), d.heard()
	for i, b := range heard {
		covered, bytes := b.span, b.delta
		if m == counters {
			if i == 0 {
				continue
			}
			covered, bytes = span{max(heard[i-1].to, b.awake), b.to}, d.rise(heard[i-1], b)
		}
		owed.bytes += bytes
		used.add(covered, func(part span) float64 { return float64(bytes) * part.length() / covered.length() })
	}
	owed.amount = used.price()
	return owed
}

// rise is the usage that two readings in a row show. A spike hides its own interval, and so does a fall to an earlier count.
func (d *device) rise(before, b *beat) int64 {
	switch {
	case b.spike != before.spike:
		return 0
	case b.counter >= before.counter && b.boot == before.boot:
		return b.counter - before.counter
	case b.counter <= d.traffic.during(span{before.to, b.to}):
		return b.counter
	}
	return 0
}
