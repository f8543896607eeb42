package catalog

import (
	"cmp"
	"slices"

	"github.com/meterd/meterd/internal/parse"
)

var parseLanguage = parseChoice(map[string]Language{"en": English, "de": German, "zh": Chinese}, `"en", "de" or "zh"`)

func (d *draft) readSeller(root *node) {
	r, t := &d.remarks, root.child("seller")
	if t == nil {
		return
	}
	if t.shape != table {
		d.fault(t.place(), "seller: write its keys under [seller], with single brackets")
		return
	}
	d.onlyKeys(t, "name", "address", "tax_id", "tax", "due_days", "payment", "language")
	d.head.Seller = sellerTerms{
		Seller: Seller{
			Name:    optional(r, t, "name", "", parseLine),
			Address: d.readLines(t, "address"),
			TaxID:   optional(r, t, "tax_id", "", parseLine),
			Payment: d.readLines(t, "payment"),
			DueDays: optional(r, t, "due_days", 0, parseDays),
		},
		Language: optional(r, t, "language", "", parseLanguage),
		Tax:      d.readSchedule(t, "tax"),
	}
}

func (d *draft) readContract(t *node) contract {
	r := &d.remarks
	return contract{
		Buyer: Buyer{
			Address:   d.readLines(t, "address"),
			TaxID:     optional(r, t, "tax_id", "", parseLine),
			Reference: optional(r, t, "reference", "", parseLine),
			Note:      d.readLines(t, "note"),
			Language:  optional(r, t, "language", "", parseLanguage),
		},
		Tax:      d.readSchedule(t, "tax"),
		Discount: d.readSchedule(t, "discount"),
		Charges:  d.readCharges(t),
	}
}

func (d *draft) readLines(t *node, key string) string {
	text := optional(&d.remarks, t, key, "", parseLines)
	d.checkBreaks(placeOf(t, key), key, text)
	return text
}

const scheduleHint = `it must be a percentage such as "19%", or a list such as [{ value = "19%" }, { from = 2027-01-01, value = "20%" }]`

// readSchedule reads one percentage for all time, or a list of them with dates.
func (d *draft) readSchedule(t *node, key string) (steps schedule) {
	switch n := t.child(key); {
	case n == nil:
		return nil
	case n.shape == single:
		return schedule{{Always, required(&d.remarks, t, key, parse.Percent)}}
	case len(n.children) == 0:
		d.fault(n.place(), "%s: %s", key, scheduleHint)
		return nil
	}
	lines := map[int64]int32{}
	for _, table := range d.tables(t, key, scheduleHint) {
		before := d.faults.Count
		d.onlyKeys(table, "from", "value")
		next := step{optional(&d.remarks, table, "from", Always, d.parseInstant), required(&d.remarks, table, "value", parse.Percent)}
		switch first, taken := lines[next.From]; {
		case d.faults.Count > before:
		case taken:
			d.fault(table.place(), "the %s on line %d has the same from; give each later one its own", key, first)
		case !d.startsMonth(next.From):
			d.faultMidMonth(placeOf(table, "from"), next.From, "to change the "+key)
		default:
			lines[next.From], steps = table.line, append(steps, next)
		}
	}
	slices.SortFunc(steps, func(a, b step) int { return cmp.Compare(a.From, b.From) })
	return steps
}

const chargesHint = `it must be a list such as [{ date = 2026-04-05, text = "Router", amount = "120.00", currency = "EUR" }]`

func (d *draft) readCharges(t *node) (charges []Charge) {
	lines := map[string]int32{}
	for _, table := range d.tables(t, "charges", chargesHint) {
		d.onlyKeys(table, "date", "text", "amount", "currency", "id")
		charge := d.readCharge(table, d.parseInstant)
		if first, taken := lines[charge.ID]; taken && charge.ID != "" {
			d.fault(placeOf(table, "id"), "the charge on line %d has the id %q too", first, charge.ID)
		}
		lines[charge.ID], charges = table.line, append(charges, charge)
	}
	slices.SortStableFunc(charges, func(a, b Charge) int { return cmp.Compare(a.Date, b.Date) })
	return charges
}

func (d *draft) readCharge(t *node, parseDate func(string) (int64, error)) Charge {
	r := &d.remarks
	charge := Charge{
		Date:     required(r, t, "date", parseDate),
		Text:     required(r, t, "text", parseName),
		Amount:   required(r, t, "amount", parseAmount),
		Currency: required(r, t, "currency", parseCurrency),
		ID:       optional(r, t, "id", "", parseName),
	}
	d.checkCharge(t, charge)
	return charge
}
