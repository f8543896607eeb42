// Package parse reads values as people type them, in settings and in the catalog alike.
package parse

import (
	"errors"
	"regexp"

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
