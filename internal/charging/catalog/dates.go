package catalog

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/meterd/meterd/internal/books"
)

// dateAndTime takes a date, and then perhaps a time, and then perhaps an offset.
var dateAndTime = regexp.MustCompile(`(?i)^(.*?)` +
	`(?:(?:T|,? )(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)? ?([AP]M)? ?(Z|UTC|([+-])(\d\d)(?::?(\d\d))?)?)?$`)

// parseInstant reads a date or a time. One without an offset is in the zone.
func parseInstant(text string, zone *time.Location) (int64, error) {
	parts := dateAndTime.FindStringSubmatch(strings.Join(strings.Fields(text), " ")) // It matches any one line.
	date, err := parseDate(strings.ToLower(parts[1]))
	if err != nil {
		return 0, err
	}
	year, month, day := date.Date()
	hour, minute, second := number(parts[2]), number(parts[3]), number(parts[4])
	nanos := number((parts[5] + "000000000")[:9])
	if half := strings.ToUpper(parts[6]); half == "AM" && hour == 12 {
		hour = 0
	} else if half == "PM" && hour < 12 {
		hour += 12
	}
	offsetHours, offsetMinutes := number(parts[9]), number(parts[10])
	if hour > 23 || minute > 59 || second > 59 || offsetHours > 23 || offsetMinutes > 59 {
		return 0, errors.New("there is no such time; a day runs from 00:00 to 23:59:59")
	}
	if hasOffset := parts[7] != ""; hasOffset {
		offset := offsetHours*3600 + offsetMinutes*60
		if parts[8] == "-" {
			offset = -offset
		}
		zone = time.FixedZone("", offset)
	}
	wall := time.Date(year, month, day, hour, minute, second, nanos, time.UTC)
	// A window starts on a whole millisecond, so an instant between two rounds up.
	return books.WallTime(wall, zone).Add(time.Millisecond - 1).UnixMilli(), nil
}

// number reads digits that a pattern has matched. Where it matched none, they are 0.
func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

// dateForm is a way to write a date that has only one reading.
type dateForm struct {
	pattern *regexp.Regexp
	// year, month and day are the numbers of the pattern's groups.
	year, month, day int
}

const (
	weekday    = `(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?`
	ordinalDay = `(\d\d?)(?:st|nd|rd|th)?`
	between    = `[-/., ]*`
)

var dateForms = []dateForm{
	{regexp.MustCompile(`^(\d{4})[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)[.日]?$`), 1, 2, 3},
	{regexp.MustCompile(`^(20\d\d)(\d\d)(\d\d)$`), 1, 2, 3},
	{regexp.MustCompile(`^(\d\d?)\. ?(\d\d?)\. ?(\d{4})\.?$`), 3, 2, 1},
	{regexp.MustCompile(`^` + weekday + ordinalDay + between + `(?:de )?(\pL+)` + between + `(?:de )?(\d{4})$`), 3, 2, 1},
	{regexp.MustCompile(`^` + weekday + `(\pL+)` + between + ordinalDay + `[-/., ]+(\d{4})$`), 3, 1, 2},
	{regexp.MustCompile(`^(\d{4})` + between + `(\pL+)` + between + `(\d\d?)$`), 1, 2, 3},
	// Excel writes 13-Mar-26. A short year from 50 on could be in either century.
	{regexp.MustCompile(`^(\d\d?)-(\pL+)\.?-([0-4]\d)$`), 3, 2, 1},
}

var (
	// eitherOrder has the day first in Britain, and the month first in America.
	eitherOrder = regexp.MustCompile(`^(\d\d?)[-/](\d\d?)[-/](\d{4})$`)
	shortYear   = regexp.MustCompile(`^\d\d?[-/. ]+(\d\d?|\pL+)[-/. ]+\d\d?$`)
	dayCount    = regexp.MustCompile(`^\d{5}([.,]\d+)?$`)
)

// parseDate reads a date in lower case, and never guesses which of two days is meant.
func parseDate(text string) (time.Time, error) {
	for _, form := range dateForms {
		if parts := form.pattern.FindStringSubmatch(text); parts != nil {
			return dateOf(parts[form.year], parts[form.month], parts[form.day])
		}
	}
	switch parts := eitherOrder.FindStringSubmatch(text); {
	case parts != nil:
		dayFirst, dayFirstErr := dateOf(parts[3], parts[2], parts[1])
		monthFirst, monthFirstErr := dateOf(parts[3], parts[1], parts[2])
		if dayFirstErr != nil {
			return monthFirst, monthFirstErr
		}
		if monthFirstErr != nil || dayFirst.Equal(monthFirst) {
			return dayFirst, nil
		}
		return time.Time{}, fmt.Errorf("it is ambiguous; write it with the year first, as %s for %s or %s for %s",
			dayFirst.Format(time.DateOnly), dayFirst.Format("2 January"), monthFirst.Format(time.DateOnly), monthFirst.Format("2 January"))
	case shortYear.MatchString(text):
		return time.Time{}, errors.New("a year of two digits is ambiguous; write it in full with the year first, such as 2026-03-10")
	case dayCount.MatchString(text):
		return time.Time{}, errors.New("it seems to be a spreadsheet's count of days; format the column as dates with the year first, such as 2026-03-10")
	}
	return time.Time{}, errors.New("it must be a date such as 2026-03-10, 10.03.2026, 10 Mar 2026 or 2026-03-10T08:00:00+08:00")
}

// dateOf takes the month as a number or a name.
func dateOf(year, month, day string) (time.Time, error) {
	if len(year) == 2 {
		year = "20" + year
	}
	m := time.Month(number(month))
	if !allDigits(month) {
		if m = monthNamed(month); m == 0 {
			return time.Time{}, fmt.Errorf("%.100q names no one month; write the date with the year first, such as 2026-03-10", month)
		}
	}
	date := time.Date(number(year), m, number(day), 0, 0, 0, 0, time.UTC)
	if date.Year() == 0 || date.Month() != m || date.Day() != number(day) {
		return time.Time{}, errors.New("there is no such date; write it as year, month and day, such as 2026-03-10")
	}
	return date, nil
}

// monthNames are in English, German, French and Spanish.
var monthNames = [...][]string{
	time.January:   {"january", "januar", "jänner", "janvier", "enero"},
	time.February:  {"february", "februar", "février", "febrero"},
	time.March:     {"march", "märz", "mrz", "mars", "marzo"},
	time.April:     {"april", "avril", "abril"},
	time.May:       {"may", "mai", "mayo"},
	time.June:      {"june", "juni", "juin", "junio"},
	time.July:      {"july", "juli", "juillet", "julio"},
	time.August:    {"august", "août", "agosto"},
	time.September: {"september", "septembre", "septiembre"},
	time.October:   {"october", "oktober", "octobre", "octubre"},
	time.November:  {"november", "novembre", "noviembre"},
	time.December:  {"december", "dezember", "décembre", "diciembre"},
}

// monthNamed returns the month whose name begins with a word, or 0 if none does or several do.
func monthNamed(word string) (found time.Month) {
	const shortest = 3
	for month, names := range monthNames {
		for _, name := range names {
			if len(word) < shortest || !strings.HasPrefix(name, word) {
				continue
			}
			if found != 0 && found != time.Month(month) {
				return 0
			}
			found = time.Month(month)
		}
	}
	return found
}
