package catalog

import (
	"fmt"
	"time"

	"github.com/meterd/meterd/internal/books"
)

// CheckWindow refuses a length of window that a midnight in the year from now would cut. A window is billed
// as of its start, so a part of it would go to the wrong day, month or owner. The year covers daylight saving.
func (c *Catalog) CheckWindow(window time.Duration, now time.Time) error {
	const daysInAYear = 366
	days := books.Grouping{Period: books.Day, Zone: c.zone}
	// Windows are counted from the Unix epoch, so a length fits if it divides every midnight.
	fitting := window.Milliseconds()
	for day := range daysInAYear {
		fitting = greatestCommonDivisor(fitting, days.PeriodStart(now.AddDate(0, 0, day).UnixMilli()))
	}
	if fitting == window.Milliseconds() {
		return nil
	}
	return fmt.Errorf("midnight in the catalog's time_zone, %s, cuts a billing.window of %s, so usage would be billed in the wrong day or month; use a window that fits, such as %s",
		c.zone, window, time.Duration(fitting)*time.Millisecond)
}

func greatestCommonDivisor(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
