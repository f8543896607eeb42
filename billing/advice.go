package billing

import (
	"fmt"

	"github.com/meterd/meterd/billing/internal/timeline"
)

// advise warns of heartbeats that the settings would bill wrongly.
func (v *visit) advise(t *track, b *beat, place timeline.Place) {
	if place.Speed > 0 && !t.warnedOfSpeed {
		t.warnedOfSpeed = true
		v.adviseOnSpeed(t, place.Speed)
	}
	if b.cumulative {
		return
	}
	size := b.bytes().Total()
	if size < t.size {
		t.rises = -1
	} else if size > t.size && t.rises >= 0 {
		t.rises = min(t.rises+1, 12)
	}
	t.size = size
	// By chance, one device in 720 starts with six rising deltas. That is worth a warning only where it costs.
	if (t.rises == 12 || t.rises >= 6 && size > 100*megabyte) && v.isFirstTo(&v.warnedOfCounters) {
		v.warn(`the bytes of device %q have only ever risen, as a counter's do; if so, set %s = "cumulative"`, t.setting("payload", "mode"))
	}
}

func (v *visit) adviseOnSpeed(t *track, speed float64) {
	if 500 < speed && speed < 2000 {
		v.warn("the clock of device %q runs 1,000 times too fast, so its timestamps are likely in another unit; set %s", t.setting("payload", "timestamp_unit"))
		return
	}
	v.warn("the clock of device %q showed %s times the time that passed, so its heartbeats are billed closer together", fmt.Sprintf("%.1f", speed))
}

// warn emits a warning whose format takes the device and one more text.
func (v *visit) warn(format, detail string) {
	v.c.Emit(Output{Warning: fmt.Sprintf(format, v.id, detail)})
}

// setting names a key where the operator would set it for this track's source.
func (t *track) setting(table, key string) string {
	if name := t.source().Name; name != "" {
		return fmt.Sprintf("source %q's %s", name, key)
	}
	return table + "." + key
}
