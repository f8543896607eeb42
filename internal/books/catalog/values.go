package catalog

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
)

// maxNameLength bounds an id, a name or a pattern, in bytes.
const maxNameLength = 1024

func parseName(text string) (string, error) {
	switch {
	case text == "":
		return "", errors.New("it must not be empty")
	case len(text) > maxNameLength:
		return "", fmt.Errorf("it is longer than %d bytes", maxNameLength)
	case strings.ContainsRune(text, utf8.RuneError):
		return "", errors.New("it is not Unicode text; save the file as UTF-8")
	case strings.ContainsFunc(text, unicode.IsControl):
		return "", errors.New("it must be one line, without control characters")
	}
	return text, nil
}

func parseZone(name string) (*time.Location, error) {
	zone, err := books.ParseZone(name)
	if err != nil || name == "" {
		return nil, errors.New("it must name a zone, such as Asia/Shanghai or UTC")
	}
	return zone, nil
}

var currencyCode = regexp.MustCompile(`^[A-Za-z]{3}$`)

func parseCurrency(text string) (string, error) {
	if !currencyCode.MatchString(text) {
		return "", errors.New("it must be three letters, such as CNY")
	}
	return strings.ToUpper(text), nil
}

func parsePrice(text string) (decimal.Decimal, error) {
	const maxPlaces = 30
	// The length is checked first, since reading a long number takes quadratic time.
	if len(text) > 2*maxPlaces {
		return decimal.Zero, errors.New("it has too many digits")
	}
	price, err := decimal.NewFromString(text)
	switch {
	case err != nil:
		return price, errors.New(`it must be a decimal with a point and no currency, such as "0.01"`)
	case price.IsNegative():
		return price, errors.New("it must not be negative")
	case price.Exponent() < -maxPlaces || price.Exponent() > maxPlaces:
		return price, fmt.Errorf("it has over %d places", maxPlaces)
	}
	return price, nil
}

func parseChoice[T any](choices map[string]T, hint string) func(string) (T, error) {
	return func(text string) (T, error) {
		choice, known := choices[strings.ToLower(text)]
		if !known {
			return choice, errors.New("it must be " + hint)
		}
		return choice, nil
	}
}

// yearFirst takes a date, and then perhaps a time, and then perhaps an offset.
var yearFirst = regexp.MustCompile(`(?i)^(\d{4})[-/.](\d\d?)[-/.](\d\d?)` +
	`(?:(?:T|,? +)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)? *([AP]M)? *(Z|UTC|([+-])(\d\d)(?::?(\d\d))?)?)?$`)

// parseInstant reads a date or a time. One without an offset is in the zone.
func parseInstant(text string, zone *time.Location) (int64, error) {
	parts := yearFirst.FindStringSubmatch(text)
	if parts == nil {
		return 0, errors.New("it must be a date with the year first, such as 2026-03-10 or 2026-03-10T08:00:00+08:00")
	}
	number := func(part int) int {
		n, _ := strconv.Atoi(parts[part]) // A part is digits, or else empty and so 0.
		return n
	}
	year, month, day := number(1), time.Month(number(2)), number(3)
	hour, minute, second := number(4), number(5), number(6)
	nanos, _ := strconv.Atoi((parts[7] + "000000000")[:9])
	if half := strings.ToUpper(parts[8]); half == "AM" && hour == 12 {
		hour = 0
	} else if half == "PM" && hour < 12 {
		hour += 12
	}
	date := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	if year == 0 || date.Month() != month || date.Day() != day || hour > 23 || minute > 59 || second > 59 || number(11) > 23 || number(12) > 59 {
		return 0, errors.New("there is no such date or time; the order is year, month, day")
	}
	if hasOffset := parts[9] != ""; hasOffset {
		offset := number(11)*3600 + number(12)*60
		if parts[10] == "-" {
			offset = -offset
		}
		zone = time.FixedZone("", offset)
	} else if hour+minute+second+nanos == 0 {
		noon := time.Date(year, month, day, 12, 0, 0, 0, zone)
		return books.Grouping{Period: books.Day, Zone: zone}.PeriodStart(noon.UnixMilli()), nil
	}
	// A window starts on a whole millisecond, so an instant between two rounds up.
	return time.Date(year, month, day, hour, minute, second, nanos, zone).Add(time.Millisecond - 1).UnixMilli(), nil
}
