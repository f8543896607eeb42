package ingest

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
)

// The years 1 to 9999 are what RFC 3339 and protobuf can both write.
const (
	firstSecond = -62135596800
	lastSecond  = 253402300799
)

func parseZone(name string) (*time.Location, error) {
	if name == "" {
		return nil, nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil || zone == time.Local { // The gateway's own zone says nothing of a device's.
		return nil, fmt.Errorf("time_zone: %q is not a known zone, as Asia/Shanghai and UTC are", name)
	}
	return zone, nil
}

func (d *decoder) timestamp(h *billing.Heartbeat, text string) (err error) {
	if !strings.Contains(text, ":") {
		h.Timestamp, h.GuessedSeconds, err = d.numericTime(text)
		return err
	}
	at, repeats, err := d.writtenTime(text)
	if err != nil {
		return err
	}
	if at.Unix() < firstSecond || at.Unix() > lastSecond {
		return errors.New("is outside the years 1 to 9999")
	}
	h.Timestamp, h.Repeats = at.UTC(), repeats
	return nil
}

// Go reads a fraction after the seconds whether or not the layout has one.
const localLayout = "2006-01-02T15:04:05"

var zonedLayouts = []string{time.RFC3339Nano, localLayout + "Z0700", localLayout + "Z07", localLayout + " Z07:00", localLayout + " Z0700"}

func (d *decoder) writtenTime(text string) (at time.Time, repeats time.Duration, _ error) {
	text = strings.ToUpper(text)
	if date := len(time.DateOnly); len(text) > date && text[date] == ' ' {
		text = text[:date] + "T" + text[date+1:]
	}
	for _, layout := range zonedLayouts {
		if at, err := time.Parse(layout, text); err == nil {
			return at, 0, nil
		}
	}
	wall, err := time.Parse(localLayout, text)
	switch {
	case err != nil:
		return at, 0, errors.New("is neither a number nor a time such as 2026-03-01T10:00:00Z")
	case d.zone == nil:
		return at, 0, fmt.Errorf("names no zone; send it with a zone, or set %s", d.setting("time_zone"))
	}
	at, repeats = inZone(wall, d.zone)
	return at, repeats, nil
}

// inZone finds when a zone's clocks show wall, which is given as if in UTC. For a time that comes twice it returns
// the earlier, and how much later the other is. A time that is skipped is read on a clock that has not been moved yet.
// time.Date promises neither.
func inZone(wall time.Time, zone *time.Location) (at time.Time, repeats time.Duration) {
	offsetAt := func(t time.Time) time.Duration {
		_, seconds := t.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	const day = 24 * time.Hour // No offset is as large, and no two changes are as close.
	before, after := offsetAt(wall.Add(-day)), offsetAt(wall.Add(day))
	holds := func(offset time.Duration) bool { return offsetAt(wall.Add(-offset)) == offset }
	switch {
	case !holds(after):
		return wall.Add(-before), 0
	case !holds(before):
		return wall.Add(-after), 0
	}
	return wall.Add(-before), before - after
}

func (d *decoder) numericTime(text string) (at time.Time, guessedSeconds bool, _ error) {
	whole, plain := digits(text)
	var fraction decimal.Decimal
	if !plain {
		n, err := number(text)
		if err != nil {
			return at, false, err
		}
		if !n.BigInt().IsUint64() {
			return at, false, errTooLarge
		}
		whole, fraction = n.BigInt().Uint64(), n.Sub(n.Floor())
	}
	unit := d.mapping.TimestampUnit
	if unit == 0 {
		unit = unitBySize(whole)
		guessedSeconds = unit == time.Second
	}
	perSecond := uint64(time.Second / unit)
	if whole/perSecond > lastSecond {
		return at, false, errTooLarge
	}
	nanos := int64(whole%perSecond) * int64(unit)
	if !plain {
		nanos += fraction.Mul(decimal.NewFromInt(int64(unit))).IntPart()
	}
	return time.Unix(int64(whole/perSecond), nanos).UTC(), guessedSeconds, nil
}

func unitBySize(n uint64) time.Duration {
	switch {
	case n >= 1e17:
		return time.Nanosecond
	case n >= 1e14:
		return time.Microsecond
	case n >= 1e11 || n < 1e9: // The small ones count from boot.
		return time.Millisecond
	}
	return time.Second
}
