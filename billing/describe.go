package billing

import (
	"fmt"
	"strings"
	"time"

	"github.com/meterd/meterd/internal/storage/wire"
)

// Describe puts one stored item of a meter's keyed state into words, for looking into a savepoint.
func Describe(stateName string, stored []byte) (text string, ok bool) {
	switch r := wire.Read(stored); stateName {
	case "device":
		d, ok := readAnyDevice(stored)
		return d.describe(), ok
	case "open":
		w := readOpenWindow(&r, nil)
		return fmt.Sprintf("window %s: %d bytes up, %d down, %d heartbeats", instantText(w.Start), w.Up, w.Down, w.heartbeats), r.Close() == nil
	case "held", "duplicates":
		b := readBeat(&r)
		return b.describe(), r.Close() == nil
	}
	return "", false
}

// HoldsUsage reports that one stored item of a meter's keyed state has usage that is not billed yet.
func HoldsUsage(stateName string, stored []byte) bool {
	if stateName != "device" {
		return stateName == "open" || stateName == "held"
	}
	d, _ := readAnyDevice(stored)
	held, _ := d.unfinished()
	return held > 0
}

// readAnyDevice needs no version, since the bytes of one format do not fit the other.
func readAnyDevice(stored []byte) (*device, bool) {
	r := wire.Read(stored)
	if d := readDevice(&r); r.Close() == nil {
		return d, true
	}
	r = wire.Read(stored)
	d := readDeviceV1(&r)
	return d, r.Close() == nil
}

func (d *device) describe() string {
	var text strings.Builder
	for i := range d.tracks {
		t := &d.tracks[i]
		if name := t.source().Name; name != "" {
			fmt.Fprintf(&text, "source %q: ", name)
		}
		fmt.Fprintf(&text, "last heard %s, interval %d ms, %d held, %d counters", instantText(t.latest.arrival), t.Rhythm(), t.held(), len(t.series))
		if t.Usual.Known {
			fmt.Fprintf(&text, ", usual delay %d ms", t.Usual.Millis)
		}
		for _, b := range t.Waiting {
			text.WriteString("; waiting: " + b.describe())
		}
		text.WriteString("; ")
	}
	return text.String() + fmt.Sprintf("%d runs of timestamps", len(d.runs))
}

func (b *beat) describe() string {
	return fmt.Sprintf("timestamp %s, arrived %s: %d bytes up, %d down", instantText(b.stamp), instantText(b.arrival), b.up, b.down)
}

func instantText(millis int64) string { return time.UnixMilli(millis).UTC().Format(time.RFC3339Nano) }
