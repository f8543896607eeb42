package ingest

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/shopspring/decimal"
	"github.com/tidwall/gjson"
)

// excerpt shows a value in a cause, short and with nothing that a terminal would act on.
func excerpt(value *gjson.Result) string {
	text, more := scalar(value), ""
	if len(text) > 40 {
		text, more = text[:40], "..."
	}
	if quoted := strconv.Quote(text); value.Type == gjson.String || quoted[1:len(quoted)-1] != text {
		text = quoted
	}
	return text + more
}

// scalar is a number's or string's text, without quotes.
func scalar(value *gjson.Result) string {
	if value.Type == gjson.String {
		return value.Str
	}
	return value.Raw
}

func (d *decoder) name(value *gjson.Result) (string, error) {
	switch name := scalar(value); {
	case value.Type != gjson.String && value.Type != gjson.Number:
		return "", errors.New("is not text")
	case strings.TrimSpace(name) == "":
		return "", errors.New("is empty")
	case len(name) > d.mapping.MaxIDLength:
		return "", fmt.Errorf("is longer than limits.id_length (%d)", d.mapping.MaxIDLength)
	case strings.ContainsFunc(name, func(r rune) bool { return r == utf8.RuneError || unicode.IsControl(r) }):
		return "", errors.New("holds a control character, or is not UTF-8")
	default:
		return name, nil
	}
}

var (
	errNotNumber = errors.New("is not a number")
	errFraction  = errors.New("is not a whole number")
	errTooLarge  = errors.New("is too large")
)

// number reads any spelling of a number that is not negative, exactly.
func number(text string) (decimal.Decimal, error) {
	const maxDigits = 80 // Bounds the work that 1e999999999 would take.
	if len(text) > maxDigits {
		return decimal.Zero, fmt.Errorf("is not a number of up to %d digits", maxDigits)
	}
	n, err := decimal.NewFromString(text)
	switch {
	case err != nil:
		return n, errNotNumber
	case n.IsZero():
		return decimal.Zero, nil
	case n.IsNegative():
		return n, errors.New("is negative")
	case n.Exponent() > maxDigits:
		return n, errTooLarge
	case n.Exponent() < -maxDigits:
		return n, errFraction
	}
	return n, nil
}

// digits reads the usual spelling of a number, faster than strconv does.
func digits(text string) (n uint64, ok bool) {
	const alwaysFit = 19
	for i := range len(text) {
		digit := text[i] - '0'
		if digit > 9 {
			return 0, false
		}
		n = n*10 + uint64(digit)
	}
	return n, text != "" && len(text) <= alwaysFit
}

func wholeNumber(value *gjson.Result, limit uint64) (uint64, error) {
	text := scalar(value)
	if plain, ok := digits(text); ok && plain <= limit {
		return plain, nil
	}
	switch n, err := number(text); {
	case err != nil:
		return 0, err
	case !n.IsInteger():
		return 0, errFraction
	case n.GreaterThan(decimal.NewFromUint64(limit)):
		return 0, errTooLarge
	default:
		return n.BigInt().Uint64(), nil
	}
}

const bitsPerByte = 8

var unitBits = map[string]uint64{
	"bit": 1, "B": 8, "kB": 8e3, "MB": 8e6, "GB": 8e9, "KiB": 8 << 10, "MiB": 8 << 20, "GiB": 8 << 30,
}

// parseUnit minds case, since Mb is an eighth of MB.
func parseUnit(name string) (bits uint64, _ error) {
	if bits = unitBits[name]; bits == 0 && name != "" {
		return 0, fmt.Errorf("unit: %q is not one of B, kB, MB, GB, KiB, MiB, GiB, bit", name)
	}
	return bits, nil
}

// bytes reads a count in the mapping's unit, and rounds it down to whole bytes.
func (d *decoder) bytes(value *gjson.Result) (uint64, error) {
	if d.unitBits == 0 {
		n, err := wholeNumber(value, math.MaxUint64)
		if err != nil && errors.Is(err, errFraction) {
			err = fmt.Errorf("%w; a fraction needs %s", err, d.setting("unit"))
		}
		return n, err
	}
	n, err := number(scalar(value))
	if errors.Is(err, errFraction) { // It is far below one bit.
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	bits := n.Mul(decimal.NewFromUint64(d.unitBits)).BigInt()
	bytes := bits.Rsh(bits, 3)
	if !bytes.IsUint64() {
		return 0, errTooLarge
	}
	return bytes.Uint64(), nil
}
