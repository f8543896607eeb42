package catalog

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/bojanz/currency"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/parse"
)

// This file finds what a catalog allows, but what would likely misbill without a word.

// misplacedKeys advises on unknown keys for which the nearest known one would mislead.
var misplacedKeys = map[string]string{
	"time_zone":      moveToTop,
	"default_tariff": moveToTop,
	"assignments":    moveToTop,
	"price_per_kb":   "multiply by 1000, and write price_per_mb",
	"vat":            "write tax, under [seller] or a [[customer]]",
	"vat_id":         "write tax_id, under [seller] or a [[customer]]",
	"discount":       "it belongs under a [[customer]]",
	"due_days":       "it belongs under [seller]",
	"payment":        "it belongs under [seller]",
	"increment":      "it belongs in a tier, beside above",
}

const moveToTop = "it belongs at the top of the file, before the first [[table]]"

// checkUnit warns of a tier's size of a few bytes, where megabytes or gigabytes were likely meant.
func (d *draft) checkUnit(tier *node, key string) {
	const fewBytes = 1000
	if size := tier.child(key); size != nil {
		if bytes, err := strconv.Atoi(size.text); err == nil && bytes > 0 && bytes <= fewBytes {
			d.warn(size.place(), `%s %d is in bytes; for more, add a unit, as in "%[2]dMB"`, key, bytes)
		}
	}
}

// checkBreaks warns of a line break that was written in single quotes, where TOML leaves it as two characters.
func (d *draft) checkBreaks(at place, key, text string) {
	if strings.Contains(text, `\n`) {
		d.warn(at, `%s will be printed with \n in it; for a line break, put the text in double quotes`, key)
	}
}

// checkCharge warns of a currency that is likely mistyped, and of an amount such as 1.200, whose point may group thousands.
func (d *draft) checkCharge(table *node, charge Charge) {
	if charge.Currency == "" {
		return
	}
	if !d.currencies[charge.Currency] {
		d.warn(placeOf(table, "currency"), "no tariff is in %s, so this charge gets an invoice of its own", charge.Currency)
	}
	if places := billing.CurrencyPlaces(charge.Currency); charge.Amount.Exponent() < -max(places, 2) || !charge.Amount.Equal(charge.Amount.Round(places)) {
		d.warn(placeOf(table, "amount"), "amount %s will be invoiced as %s %s", table.child("amount").text, charge.Amount.StringFixed(places), charge.Currency)
	}
}

// checkCurrency warns of a code such as RMB, since a tariff's later versions cannot change its currency.
func (d *draft) checkCurrency(at place, code string) {
	if code != "" && !currency.IsValid(code) {
		d.warn(at, "%s is not a currency of ISO 4217, such as CNY or USD, yet invoices will name it", code)
	}
}

func (d *draft) checkList(at place, match string) {
	if strings.Contains(match, ", ") {
		d.warn(at, "%.100q is one id or pattern, not a list; give each its own { match = ... }", match)
	}
}

// placedGrant is an assignment's terms, and its line.
type placedGrant struct {
	grant
	at place
}

// checkReach warns of a pattern whose devices and time all go to an earlier one.
// It knows only the plain cases: the same pattern, and a start of it followed by a star.
func (d *draft) checkReach(at place, p pattern) {
	hides := func(text string) bool {
		earlier, found := d.firstPatterns[text]
		if found = found && earlier.from <= p.from && p.until <= earlier.until; found {
			d.warn(at, "%.100q never applies, since %.100q on line %d comes first and takes all its devices", p.text, text, earlier.at)
		}
		return found
	}
	hidden := hides(p.text)
	for length := strings.IndexAny(p.text, parse.Wildcards); length >= 0 && !hidden; length-- {
		hidden = hides(p.text[:length] + "*")
	}
	if d.firstPatterns == nil {
		d.firstPatterns = map[string]placedGrant{}
	}
	if _, repeated := d.firstPatterns[p.text]; !repeated {
		d.firstPatterns[p.text] = placedGrant{p.grant, at}
	}
}

var formulaError = regexp.MustCompile(`^#(N/A|[A-Z/0]+[!?])$`)

func allDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// checkCell warns of an id in a spreadsheet that no device is likely to have.
func (s *sheetReader) checkCell(at place, id string) {
	var cause string
	switch whole, hasPoint := strings.CutSuffix(id, ".0"); {
	case strings.Contains(id, "*"):
		cause = "patterns go under [[customer]]"
	case hasPoint && allDigits(whole):
		cause = "it seems to have been saved as a number"
	case strings.HasPrefix(id, "'"):
		cause = "the apostrophe counts"
	case strings.HasPrefix(id, "#") && formulaError.MatchString(id):
		cause = "it seems to be a formula's error"
	}
	if cause != "" {
		s.warn(at, "%.100q matches only a device with exactly that id; %s", id, cause)
	}
	s.longIDs.add(at, id)
}

// keptDigits is how many digits of a number a spreadsheet keeps. It turns the rest into zeros.
const keptDigits = 15

// longIDs follows the ids that are numbers too long for a spreadsheet, such as ICCIDs.
// A few real ones end in zeros, so only a sheet in which all do is suspect.
type longIDs struct {
	first     place
	anyIntact bool
}

func (l *longIDs) add(at place, id string) {
	const fewestLost = 3
	if l.anyIntact || len(id) < keptDigits+fewestLost || !allDigits(id) {
		return
	}
	l.anyIntact = strings.Trim(id[keptDigits:], "0") != ""
	if l.first == 0 {
		l.first = at
	}
}

func (s *sheetReader) checkLongIDs() {
	if s.longIDs.first != 0 && !s.longIDs.anyIntact {
		s.warn(s.longIDs.first, "every long id has only zeros after %d digits, as when a spreadsheet takes ids for numbers; format the column as text, and enter them again", keptDigits)
	}
}
