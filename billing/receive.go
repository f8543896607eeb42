package billing

import (
	"encoding/json"
	"fmt"

	"github.com/meterd/meterd/internal/counter"
)

const causeRetained = "the broker retained it from before the gateway knew the device, so it may have been billed already; publish heartbeats without the retain flag"

// receive accounts for one heartbeat.
func (v *visit) receive(h *Heartbeat) {
	source := v.settings.soleSource()
	if h.Source != nil {
		source = *h.Source
	}
	if !source.Cumulative && v.overLimit(counter.Bytes{Up: h.Up, Down: h.Down}) {
		v.rejectHeartbeat(h, FormHeartbeat, CheckUsage(h, v.settings.MaxUsage).Error())
		return
	}
	if rules := (counter.Rules{UnitBits: source.UnitBits}); !source.Cumulative && (rules.IsAllOnes(h.Up) || rules.IsAllOnes(h.Down)) {
		v.rejectHeartbeat(h, FormFinal, "a byte count is all ones, which is what a failed read gives")
		return
	}
	if v.device == nil {
		v.takeTurn()
	}
	if v.device == nil && h.Retained {
		v.rejectHeartbeat(h, FormFinal, causeRetained)
		return
	}
	if v.device == nil && v.tally.Counts.Devices >= v.settings.MaxDevices {
		v.rejectHeartbeat(h, FormHeartbeat, fmt.Sprintf("a new device is over limits.devices (%d)", v.settings.MaxDevices))
		return
	}
	v.meet()
	t := v.trackFor(source)
	b := beat{identity: v.identify(t, h), arrival: v.now, cumulative: source.Cumulative}

	found := fresh
	if !h.NoClock || !v.idles(t, &b) {
		found = v.recognise(b.identity)
	}
	switch {
	case v.err != nil:
		return
	case found == retry:
		v.heard.duplicate++
		v.noteDuplicate(b)
		return
	case h.Retained && v.predatesDevice(b.stamp):
		v.rejectHeartbeat(h, FormFinal, causeRetained)
		return
	case found == maybeBilled && !t.clockRepeats(&b):
		v.rejectHeartbeat(h, FormFinal, "it may have been billed already, and the evidence to tell is gone")
		return
	}
	v.heard.accepted++
	v.newest, v.idleDays = max(v.newest, b.stamp), 0
	v.unnamed.resume(b.stamp)
	t.repeating, t.refused = found == maybeBilled, nil
	if h.Arrived.IsZero() {
		v.place(t, b, h.Timestamp)
	} else {
		v.placeReplayed(t, b, h.Arrived)
	}
}

func (v *visit) overLimit(b counter.Bytes) bool { return exceeds(b, v.settings.MaxUsage) }

func exceeds(b counter.Bytes, limit uint64) bool {
	return b.Up > limit || b.Down > limit || b.Total() > limit
}

// CheckUsage returns why the meter would reject a delta for its size, under this [Settings.MaxUsage].
func CheckUsage(h *Heartbeat, limit uint64) error {
	if exceeds(counter.Bytes{Up: h.Up, Down: h.Down}, limit) {
		return fmt.Errorf("its bytes are over limits.usage (%d)", limit)
	}
	return nil
}

func (v *visit) noteDuplicate(b beat) {
	if kept := v.duplicates.Get(v.c); len(kept) >= duplicatesKept {
		v.duplicates.Set(v.c, kept[1:])
	}
	v.duplicates.Add(v.c, b)
}

func (v *visit) rejectHeartbeat(h *Heartbeat, form Form, cause string) {
	payload, _ := json.Marshal(*h) // It fails only past the year 9999, and the cause is kept regardless.
	rejection := Rejection{Arrived: h.Arrived, Device: v.id, Cause: cause, Form: form, Payload: payload}
	if h.Source != nil {
		rejection.Source = h.Source.Name
	}
	v.reject(v.c, rejection)
}
