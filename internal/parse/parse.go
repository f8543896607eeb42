// Package parse reads values as people type them, in settings and in the catalog alike.
package parse

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/shopspring/decimal"
)

var sized = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,12})?)\s*([A-Za-z]*)$`)

// Size reads bytes exactly, such as 150MB (10^6 each), 64KiB or 1024.
func Size(s string) (uint64, error) {
	if parts := sized.FindStringSubmatch(s); parts != nil {
		// humanize would take the number through a float, and drop a decimal comma.
		unit, err := humanize.ParseBytes("1" + parts[2])
		bytes := decimal.RequireFromString(parts[1]).Mul(decimal.NewFromUint64(unit))
		if err == nil && bytes.IsInteger() && bytes.BigInt().IsUint64() {
			return bytes.BigInt().Uint64(), nil
		}
	}
	return 0, errors.New("it must be a whole number of bytes, such as 1024, 150MB, 1.5GB or 64KiB")
}

var withDays = regexp.MustCompile(`^(\d{1,4})d(.*)$`)

// Duration is time.ParseDuration, with days too.
func Duration(s string) (d time.Duration, _ error) {
	s = strings.ReplaceAll(s, " ", "")
	if withDays.MatchString(s) {
		parts := withDays.FindStringSubmatch(s)
		days, _ := strconv.Atoi(parts[1])
		d, s = time.Duration(days)*24*time.Hour, "0s"+parts[2]
	}
	rest, err := time.ParseDuration(s)
	if err != nil {
		return 0, errors.New("it must be a duration with a unit, such as 500ms, 10s, 1m, 2h or 7d")
	}
	return d + rest, nil
}

// Price reads an exact amount of money that is not negative.
func Price(text string) (decimal.Decimal, error) {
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

// percentage takes a decimal comma too, unless three digits follow it, as they do in a thousand.
var percentage = regexp.MustCompile(`^(\d{1,9}(?:\.\d{1,6}|,\d\d?)?)\pZ*[%％]$`)

// Percent reads a percentage. It needs the sign, since a bare 0.5 may mean a half or half a percent. Only 0 is the same either way.
func Percent(text string) (decimal.Decimal, error) {
	if text == "0" {
		return decimal.Zero, nil
	}
	if parts := percentage.FindStringSubmatch(text); parts != nil {
		if percent := decimal.RequireFromString(strings.Replace(parts[1], ",", ".", 1)); percent.LessThanOrEqual(decimal.NewFromInt(100)) {
			return percent, nil
		}
	}
	return decimal.Zero, errors.New(`it must be a percentage from 0 to 100 with its sign, such as "19%" or "7.7%"`)
}
