package counter

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
)

// habit is how a device with bursts of traffic reports, and loses its count. Times are seconds.
type habit struct {
	interval int64
	// It counts for between once and three times life, and then loses its count and is silent for off.
	life, off int64
	// bootID gives each life a boot. flash makes it go on from a count that is one to five minutes old.
	bootID, flash bool
	// mostMissed is the share that may go unbilled, of the usage that its readings show.
	mostMissed float64
}

// play returns the bytes that are billed, those that the readings show, and those that were used.
func (h habit) play(random *rand.Rand) (billed, shown, used uint64) {
	rules := Rules{Pace: 100.0 * mb / 60_000, LineRate: lineRate, Rhythm: h.interval * 1000}
	var c *Counter[int]
	var all []Usage[int]
	var rate, total, lost, last, totalAtLast uint64
	var totals []uint64
	var boot uint32
	var busy bool
	var changes, next int64
	ends, count := h.life, uint64(500*mb)
	for now := int64(0); len(totals) < 400*int(h.interval); now++ {
		if now >= changes {
			rate, changes = (10+random.Uint64N(40))*mb/60, now+300+random.Int64N(900)
			if busy {
				rate, changes = (200+random.Uint64N(400))*mb/60, now+180+random.Int64N(420)
			}
			busy = !busy
		}
		if now >= ends {
			if lost = count; h.flash {
				lost = total - totals[max(len(totals)-60-random.IntN(240), 0)]
			}
			if h.bootID {
				boot++
			}
			if count -= min(lost, count); h.off > 0 {
				now += h.off
				next = now + h.interval
			}
			ends = now + h.life + random.Int64N(2*h.life)
		}
		count, total = count+rate, total+rate
		if totals = append(totals, total); now < next {
			continue
		}
		r := Reading{Bytes: Bytes{Down: count}, At: now * 1000, Stamp: now * 1000, Boot: boot}
		if rise := total - totalAtLast; c == nil {
			c = &Counter[int]{Base: r}
		} else {
			all, used = c.Read(rules, Tagged[int]{Reading: r, OnTime: true}, all), used+rise
			if count <= rise && (count < last || h.bootID) {
				shown += count
			} else if count >= last {
				shown += count - last
			}
		}
		next, last, totalAtLast = now+h.interval, count, total
	}
	for _, u := range c.Settle(rules, all) {
		if u.Kind == TakeBack {
			billed -= u.Total()
		} else {
			billed += u.Total()
		}
	}
	return billed, shown, used
}

func TestCountersThatLoseTheirCountBillNoUnusedByte(t *testing.T) {
	for name, h := range map[string]habit{
		"resets within a minute":        {interval: 10, life: 20, mostMissed: 0.02},
		"resets within minutes":         {interval: 10, life: 150, mostMissed: 0.005},
		"resets, with 1 minute reports": {interval: 60, life: 150, mostMissed: 0.05},
		"resets, with 5 minute reports": {interval: 300, life: 500, mostMissed: 0.2},
		"power cycles":                  {interval: 10, life: 90, off: 45, mostMissed: 0.01},
		"power cycles, with a boot_id":  {interval: 60, life: 100, off: 45, bootID: true, mostMissed: 0.08},
		"flash":                         {interval: 10, life: 600, off: 90, flash: true, mostMissed: 0.005},
		"flash, with a boot_id":         {interval: 10, life: 600, off: 90, flash: true, bootID: true, mostMissed: 0.005},
		"flash, off for the night":      {interval: 60, life: 600, off: 40_000, flash: true, bootID: true, mostMissed: 0.02},
		"flash, with 5 minute reports":  {interval: 300, life: 900, off: 600, flash: true, mostMissed: 0.02},
	} {
		t.Run(name, func(t *testing.T) {
			var missed, allShown uint64
			for seed := range uint64(100) {
				billed, shown, used := h.play(rand.New(rand.NewPCG(seed, 0)))
				assert.LessOrEqual(t, billed, used, "seed %d", seed)
				missed, allShown = missed+shown-min(billed, shown), allShown+shown
			}
			assert.LessOrEqual(t, float64(missed)/float64(allShown), h.mostMissed)
		})
	}
}
