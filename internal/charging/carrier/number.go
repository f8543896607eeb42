package carrier

import (
	"errors"
	"regexp"
	"strings"
	"unicode"

	"github.com/shopspring/decimal"
	"golang.org/x/text/unicode/norm"
)

// Mark is what parts a number from its fraction. The zero value is one that is not known.
type Mark int

// The decimal marks.
const (
	Point Mark = iota + 1
	Comma
)

// ParseMark reads a decimal mark, or its name.
func ParseMark(name string) (Mark, error) {
	switch strings.ToLower(name) {
	case "point", "dot", ".":
		return Point, nil
	case "comma", ",":
		return Comma, nil
	}
	return 0, errors.New("it must be point or comma")
}

func (m Mark) String() string { return [...]string{Point: "point", Comma: "comma"}[m] }

func (m Mark) other() Mark { return Point + Comma - m }

// numberForm has groups of two digits too, as India writes 1,23,456.
func numberForm(mark, grouping string) *regexp.Regexp {
	group := `[ '’_` + grouping + `]`
	return regexp.MustCompile(`^(?:([-−])|\+)?(\d*|[1-9]\d{0,2}(?:` + group + `\d{2,3})*` + group + `\d{3})(?:[` + mark + `](\d*))?([Ee][-+]?\d\d?)?$`)
}

var numberForms = [...]*regexp.Regexp{Point: numberForm(".", ","), Comma: numberForm(",", ".")}

// read returns the number that text is with this decimal mark, if it is one.
func (m Mark) read(text string) (_ decimal.Decimal, ok bool) {
	parts := numberForms[m].FindStringSubmatch(text)
	if parts == nil || parts[2]+parts[3] == "" {
		return decimal.Zero, false
	}
	whole := strings.Map(func(r rune) rune {
		if unicode.IsDigit(r) {
			return r
		}
		return -1
	}, parts[2])
	n := decimal.RequireFromString("0" + whole + "." + parts[3] + parts[4])
	if parts[1] != "" {
		n = n.Neg()
	}
	return n, true
}

// readings are an amount of bytes under each decimal mark.
type readings struct{ point, comma decimal.Decimal }

func (r readings) plus(other readings) readings {
	return readings{r.point.Add(other.point), r.comma.Add(other.comma)}
}

func (r readings) under(m Mark) decimal.Decimal {
	if m == Comma {
		return r.comma
	}
	return r.point
}

var errNotACount = errors.New("it must be a number, such as 1500, 1.5 or 1,5")

// readCount reads a cell such as "1.234,5" or "12 MB". If only one decimal mark fits it, both readings are that one's, and it is returned.
func (l Layout) readCount(cell string) (_ readings, only Mark, _ error) {
	// The length is checked first, since reading a long number takes quadratic time.
	const maxLength = 100
	if len(cell) > maxLength {
		return readings{}, 0, errNotACount
	}
	cell = norm.NFKC.String(cell) // This makes wide digits and no-break spaces plain.
	text, unit := strings.TrimRightFunc(cell, unicode.IsLetter), l.Unit
	if text != cell && strings.ContainsFunc(text, unicode.IsDigit) {
		own, err := ParseUnit(cell[len(text):])
		if err != nil {
			return readings{}, 0, err
		}
		// Many a carrier writes MB for MiB.
		own.binary = own.binary || unit.binary
		text, unit = strings.TrimSpace(text), own
	}
	cause, size := errNotACount, unit.size()
	read := func(m Mark) (decimal.Decimal, bool) {
		n, ok := m.read(text)
		if ok && l.Decimal == m.other() {
			cause, ok = errors.New("it is no number with --decimal "+l.Decimal.String()), false
		} else if ok && unit.isByte() && !n.IsInteger() {
			cause, ok = errors.New("it has a fraction of a byte; say what the column counts with --unit, such as --unit MB"), false
		}
		return n.Mul(size), ok
	}
	point, fitsPoint := read(Point)
	comma, fitsComma := read(Comma)
	switch {
	case fitsPoint && fitsComma:
		return readings{point, comma}, 0, nil
	case fitsPoint:
		return readings{point, point}, Point, nil
	case fitsComma:
		return readings{comma, comma}, Comma, nil
	}
	return readings{}, 0, cause
}
