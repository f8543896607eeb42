package invoice

import "time"

// Day is a date in the catalog's zone, such as 2026-04-20.
type Day string

// dayOf returns the date that a time has in its own zone.
func dayOf(at time.Time) Day { return Day(at.Format(time.DateOnly)) }

// Period is the days that a line is for. Both count.
type Period struct {
	First Day `json:"first"`
	Last  Day `json:"last"`
}

// periodOf returns the days of [from, to), which are Unix milliseconds.
func periodOf(from, to int64, zone *time.Location) Period {
	return Period{dayOf(time.UnixMilli(from).In(zone)), dayOf(time.UnixMilli(to - 1).In(zone))}
}

// periodOfMonth returns the days of a month such as 2026-04.
func periodOfMonth(name string) Period {
	first, next := monthEdges(name)
	return periodOf(first.UnixMilli(), next.UnixMilli(), time.UTC)
}

// monthEdges returns a month's first day and that of the next, in UTC.
func monthEdges(name string) (first, next time.Time) {
	first, _ = time.Parse("2006-01", name) // books.ParseMonth wrote the name.
	return first, first.AddDate(0, 1, 0)
}
