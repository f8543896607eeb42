package billing

import (
	"fmt"
	"time"

	"github.com/meterd/meterd/internal/storage/wire"
)

// Describe puts one stored item of a meter's keyed state into words, for looking into a savepoint.
func Describe(stateName string, stored []byte) (text string, ok bool) {
	switch r := wire.Read(stored); stateName {
	case "device":
		// The caller has no version to give. Bytes of one format do not fit the other.
		if d := readDevice(&r); r.Close() == nil {
			return d.describe(), true
		}
		r = wire.Read(stored)
		d := readDeviceV1(&r)
		return d.describe(), r.Close() == nil
	case "open":
		w := readOpenWindow(&r)
		return fmt.Sprintf("window %s: %d bytes up, %d down, %d heartbeats", instantText(w.Start), w.Up, w.Down, w.heartbeats), r.Close() == nil
	case "held", "duplicates":
		b := readBeat(&r)
		return fmt.Sprintf("timestamp %s, arrived %s: %d bytes up, %d down", instantText(b.stamp), instantText(b.arrival), b.up, b.down), r.Close() == nil
	}
	return "", false
}

func (d *device) describe() (text string) {
	for i := range d.tracks {
		t := &d.tracks[i]
		if name := t.source().Name; name != "" {
			text += fmt.Sprintf("source %q: ", name)
		}
		text += fmt.Sprintf("last heard %s, interval %d ms, %d held, %d counters", instantText(t.latest.arrival), t.Rhythm(), t.held(), len(t.series))
		if t.Usual.Known {
			text += fmt.Sprintf(", usual delay %d ms", t.Usual.Millis)
		}
		text += "; "
	}
	return text + fmt.Sprintf("%d runs of timestamps", len(d.runs))
}

func instantText(millis int64) string { return time.UnixMilli(millis).UTC().Format(time.RFC3339Nano) }
