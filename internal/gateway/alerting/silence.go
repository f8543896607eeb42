package alerting

import (
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/charging/alert"
	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/state"
)

// lastHeard is a device's latest entry with a heartbeat. Its times are in milliseconds.
type lastHeard struct {
	// end is that of its window, and names the silence that follows.
	end    int64
	window int64
	// since is when a silence can begin to count. A heartbeat shows only when its window closes, so that is a window after the entry.
	since int64
	// wake is the device's one timer. It is not moved for each entry: when it fires early, it is set again.
	wake int64
}

func (o *operator) noteHeard(c callback, rules *Rules, e *billing.Entry) {
	if e.Heartbeats == 0 {
		return
	}
	var shortest time.Duration
	for i := range rules.All {
		if rule := &rules.All[i]; rule.Silent > 0 && (shortest == 0 || rule.Silent < shortest) && rule.Covers(e.Device, "") {
			shortest = rule.Silent
		}
	}
	if shortest == 0 {
		return
	}
	h, waiting := o.heard.Get(c)
	h.end, h.since = max(h.end, e.Window.Start+e.Window.Length), c.Now().UnixMilli()+e.Window.Length
	h.window = e.Window.Length
	if due := h.since + shortest.Milliseconds(); !waiting || due < h.wake {
		c.DeleteTimer(time.UnixMilli(h.wake))
		h.wake = due
		c.SetTimer(time.UnixMilli(h.wake))
	}
	o.heard.Set(c, h)
}

// OnTimer raises the silences that have lasted long enough, and waits for the next one.
func (o *operator) OnTimer(c callback, _ time.Time) error {
	h, _ := o.heard.Get(c)
	rules := o.Rules()
	if rules == nil {
		rules = &Rules{}
	}
	// The gateway's own downtime is no silence. After it, too, a heartbeat needs a window to show.
	silence := min(c.Now().Sub(time.UnixMilli(h.since)), o.Listening()-time.Duration(h.window)*time.Millisecond)
	var wait time.Duration
	for i := range rules.All {
		switch rule := &rules.All[i]; {
		case rule.Silent == 0 || !rule.Covers(c.Key(), ""):
		case silence >= rule.Silent:
			o.raise(c, rule, h.end, alert.Usage{})
		case wait == 0 || rule.Silent-silence < wait:
			wait = rule.Silent - silence
		}
	}
	if wait == 0 {
		o.heard.Clear(c)
		return nil
	}
	h.wake = c.Now().Add(wait).UnixMilli() + 1
	c.SetTimer(time.UnixMilli(h.wake))
	o.heard.Set(c, h)
	return nil
}

func lastHeardCodec() state.Codec[lastHeard] {
	return state.Codec[lastHeard]{
		Type: "alerting.hearing", Version: 1, // Checkpoints hold this name.
		Append: func(dst []byte, h lastHeard) ([]byte, error) {
			return wire.Ints(dst, h.end, h.window, h.since, h.wake), nil
		},
		Decode: func(_ int, src []byte) (lastHeard, error) {
			r := wire.Read(src)
			h := lastHeard{r.Int(), r.Int(), r.Int(), r.Int()}
			return h, r.Close()
		},
	}
}
