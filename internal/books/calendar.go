package books

import (
	"cmp"
	"fmt"
	"time"
	_ "time/tzdata" // A gateway's image may have no zone files.
)

// Period is a unit of the calendar. The zero value is all time.
type Period int

// The periods.
const (
	Hour Period = iota + 1
	Day
	Month
)

// PeriodStart returns the start of the period that holds an instant, in Unix milliseconds.
func (g Grouping) PeriodStart(millis int64) int64 {
	t := time.UnixMilli(millis).In(cmp.Or(g.Zone, time.UTC))
	switch year, month, day := t.Date(); g.Period {
	case Hour:
		// Subtracting keeps apart the two hours that share a name when the clocks go back.
		return millis - int64(t.Minute()*60_000+t.Second()*1000+t.Nanosecond()/1e6)
	case Day:
		return midnight(year, month, day, t.Location()).UnixMilli()
	case Month:
		return midnight(year, month, 1, t.Location()).UnixMilli()
	}
	return 0
}

// WallTime returns the instant at which a zone's clocks show what wall shows. 00:00 is the day's first instant.
func WallTime(wall time.Time, zone *time.Location) time.Time {
	year, month, day := wall.Date()
	hour, minute, second := wall.Clock()
	if hour+minute+second+wall.Nanosecond() == 0 {
		return midnight(year, month, day, zone)
	}
	return time.Date(year, month, day, hour, minute, second, wall.Nanosecond(), zone)
}

// midnight returns a day's first instant, also where a change of the clocks skips or repeats 00:00.
func midnight(year int, month time.Month, day int, zone *time.Location) time.Time {
	wall := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	// No zone is a whole day ahead of UTC. From there, try each of the zone's offsets in turn.
	for from := wall.Add(-24 * time.Hour).In(zone); ; {
		_, offset := from.Zone()
		first := wall.Add(-time.Duration(offset) * time.Second).In(zone)
		if first.Before(from) {
			return from // The clocks jumped over 00:00.
		}
		// An offset that never ends has a zero end. On a leap year's last day, Go may give an end that has passed.
		_, end := from.ZoneBounds()
		if !end.After(from) || first.Before(end) {
			return first
		}
		from = end
	}
}

// BillingMonth is a calendar month in a zone.
type BillingMonth struct {
	Name string    `json:"name"`
	Zone string    `json:"zone"`
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// ParseZone reads an IANA zone name. Empty means UTC.
func ParseZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil || name == "Local" {
		return nil, fmt.Errorf("%w: unknown time zone %q; use a name such as Asia/Shanghai or UTC", ErrInvalid, name)
	}
	return zone, nil
}

// ParseMonth reads a month such as 2026-03.
func ParseMonth(name, zoneName string) (BillingMonth, error) {
	zone, err := ParseZone(zoneName)
	if err != nil {
		return BillingMonth{}, err
	}
	first, err := time.Parse("2006-1", name)
	if err != nil {
		return BillingMonth{}, fmt.Errorf("%w: %q is not a month such as 2026-03", ErrInvalid, name)
	}
	year, month, _ := first.Date()
	return BillingMonth{first.Format("2006-01"), zone.String(), midnight(year, month, 1, zone), midnight(year, month+1, 1, zone)}, nil
}

// nameAfter names the month that lies some months later or, for a negative count, earlier.
func (m BillingMonth) nameAfter(months int) string {
	first, _ := time.Parse("2006-01", m.Name) // ParseMonth wrote the name.
	return first.AddDate(0, months, 0).Format("2006-01")
}
