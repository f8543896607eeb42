package billing

import (
	"fmt"
	"time"

	"github.com/meterd/meterd/internal/storage/wire"
)

// Describe puts one stored item of a meter's keyed state into words, for looking into a savepoint.
func Describe(stateName string, stored []byte) (text string, ok bool) {
	at := func(millis int64) string { return time.UnixMilli(millis).UTC().Format(time.RFC3339Nano) }
	switch r := wire.Read(stored); stateName {
	case "device":
		d := readDevice(&r)
		text = fmt.Sprintf("last heard %s, interval %d ms, %d runs of timestamps, %d counters", at(d.heard.arrival), d.rhythm.interval, len(d.runs), len(d.counters))
		if d.timing.known {
			text += fmt.Sprintf(", usual delay %d ms", d.timing.usual)
		}
		return text, r.Close() == nil
	case "open":
		w := readOpenWindow(&r)
		return fmt.Sprintf("window %s: %d bytes up, %d down, %d heartbeats", at(w.Start), w.up, w.down, w.heartbeats), r.Close() == nil
	case "held", "duplicates":
		b := readBeat(&r)
		return fmt.Sprintf("timestamp %s, arrived %s: %d bytes up, %d down", at(b.stamp), at(b.arrival), b.up, b.down), r.Close() == nil
	}
	return "", false
}
