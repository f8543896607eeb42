package carrier

import (
	"errors"
	"regexp"
	"strings"
	"unicode"

	"github.com/shopspring/decimal"
)

// Unit is what a carrier counts in. The zero value is one that was not given.
type Unit struct {
	name string
	// power is 0 for bytes or bits, 1 for thousands of them, and so on.
	power        int32
	binary, bits bool
}

var unitName = regexp.MustCompile(`^(?i:(?:([kmgt])(i)?|(kilo|mega|giga|tera))?(?:b|bytes?|octets?|(bits?)))$`)

// ParseUnit reads a unit such as B, kB, MiB or Mbit, in any case but that of Mb.
func ParseUnit(name string) (Unit, error) {
	parts := unitName.FindStringSubmatch(name)
	if parts == nil {
		return Unit{}, errors.New("it must be a unit such as B, kB, MB, GB, KiB, MiB, GiB or bit")
	}
	if len(name) == 2 && unicode.IsUpper(rune(name[0])) && name[1] == 'b' {
		return Unit{}, errors.New("it may mean bytes or bits; write " + name[:1] + "B or " + name[:1] + "bit")
	}
	u := Unit{name: name, binary: parts[2] != "", bits: parts[4] != ""}
	if prefix := strings.ToLower(parts[1] + parts[3]); prefix != "" {
		u.power = int32(strings.IndexByte("kmgt", prefix[0])) + 1
	}
	return u, nil
}

// unitIn returns the last unit that a header names, as "Data (MB)" and "usage_kb" do.
func unitIn(header string) (named Unit) {
	for word := range strings.FieldsFuncSeq(header, func(r rune) bool { return !unicode.IsLetter(r) }) {
		if u, err := ParseUnit(word); err == nil {
			named = u
		}
	}
	return named
}

func (u Unit) isByte() bool { return u.power == 0 && !u.bits }

// size returns the unit in bytes.
func (u Unit) size() decimal.Decimal {
	base, size := int64(1000), int64(1)
	if u.binary {
		base = 1024
	}
	for range u.power {
		size *= base
	}
	if u.bits {
		return decimal.New(size*125, -3)
	}
	return decimal.NewFromInt(size)
}
