package page

import (
	"fmt"
	"time"

	"github.com/meterd/meterd/internal/books"
)

// period is a day or a month in the page's zone.
type period struct {
	from, to time.Time
	// Name, Previous and Next are as an address has them, and Title as a person does.
	Name, Previous, Next, Title string
	// IsNow says that the period has begun and not ended.
	IsNow bool
}

const monthLayout = "2006-01"

func (v *visit) startOf(unit books.Period, at time.Time) time.Time {
	return time.UnixMilli(books.Grouping{Period: unit, Zone: v.Zone}.PeriodStart(at.UnixMilli())).In(v.Zone)
}

func (v *visit) periodAt(unit books.Period, at time.Time) period {
	// longest reaches into the next period, whatever the clocks do.
	layout, title, longest := time.DateOnly, "Monday 2 January 2006", 36*time.Hour
	if unit == books.Month {
		layout, title, longest = monthLayout, "January 2006", 40*24*time.Hour
	}
	from := v.startOf(unit, at)
	to := v.startOf(unit, from.Add(longest))
	return period{
		from: from, to: to, Name: from.Format(layout), Previous: from.Add(-time.Second).Format(layout), Next: to.Format(layout),
		Title: from.Format(title), IsNow: !v.now.Before(from) && v.now.Before(to),
	}
}

// month reads the address's month, which is by default the present one.
func (v *visit) month() (period, error) { return v.period(books.Month, "month", monthLayout, v.now) }

func (v *visit) period(unit books.Period, param, layout string, otherwise time.Time) (period, error) {
	if v.param(param) == "" {
		return v.periodAt(unit, otherwise), nil
	}
	date, err := time.Parse(layout, v.param(param))
	if err != nil {
		return period{}, fmt.Errorf("%w: %.40q is not a %s, such as %s", books.ErrInvalid, v.param(param), param, v.now.Format(layout))
	}
	return v.periodOn(unit, date), nil
}

// periodOn takes only the year, month and day of a date.
func (v *visit) periodOn(unit books.Period, date time.Time) period {
	// Noon exists on every day, and midnight may not.
	return v.periodAt(unit, time.Date(date.Year(), date.Month(), date.Day(), 12, 0, 0, 0, v.Zone))
}

// instant reads a time from the address. It is zero if there is none.
func (v *visit) instant(param string) (time.Time, error) {
	at, err := time.Parse(time.RFC3339, v.param(param))
	if err != nil && v.param(param) != "" {
		return at, fmt.Errorf("%w: %.40q is not a time, such as %s", books.ErrInvalid, v.param(param), v.now.UTC().Format(time.RFC3339))
	}
	return at, nil
}

func stamp(at time.Time) string { return at.UTC().Format(time.RFC3339Nano) }

// ShortDay names a day without its year.
func (p period) ShortDay() string { return p.from.Format("2 January") }

func (p period) days() int { return p.to.Add(-time.Second).Day() }
