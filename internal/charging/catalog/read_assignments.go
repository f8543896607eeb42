package catalog

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/meterd/meterd/internal/parse"
)

// assignments are those read so far, in the files' order.
type assignments struct {
	patterns []pattern
	// patternPlaces holds the line of each of the patterns.
	patternPlaces []place
	// firstPatterns holds the first assignment of each pattern.
	firstPatterns map[string]placedGrant
	ids           idList
	rows          []rowDraft
	grants        grantTable
	// count includes those at fault.
	count int
}

type rowDraft struct {
	exactRow
	at place
}

func (d *draft) readCustomers(root *node) {
	tables := d.tables(root, "customer", "write each one under [[customer]], with double brackets")
	ids, lines := make([]string, len(tables)), map[string]int32{}
	d.head.Customers, d.head.Contracts = []Customer{{}}, map[string]contract{}
	for i, t := range tables {
		d.onlyKeys(t, "id", "name", "devices", "address", "tax_id", "reference", "discount", "tax", "language", "note", "charges")
		ids[i] = required(&d.remarks, t, "id", parseName)
		name := optional(&d.remarks, t, "name", ids[i], parseName)
		if first, taken := lines[ids[i]]; taken {
			d.fault(placeOf(t, "id"), "the customer on line %d has the id %q too", first, ids[i])
		} else if ids[i] != "" {
			lines[ids[i]] = t.line
			d.head.Customers = append(d.head.Customers, Customer{ids[i], name})
		}
		if contract := d.readContract(t); !contract.isEmpty() {
			d.head.Contracts[ids[i]] = contract
		}
	}
	slices.SortFunc(d.head.Customers, func(a, b Customer) int { return strings.Compare(a.ID, b.ID) })
	d.customers = map[string]uint32{}
	for i, customer := range d.head.Customers[1:] {
		d.customers[customer.ID] = uint32(i + 1)
	}
	for i, t := range tables {
		for _, device := range d.tables(t, "devices", `it must be a list such as [{ match = "cam-*" }]`) {
			if !d.admit(device.place()) {
				return
			}
			d.onlyKeys(device, "match", "exact", "tariff", "from", "until")
			d.readAssignment(device, d.customers[ids[i]])
		}
	}
}

// readUnassigned reads the times in which devices have no owner, whatever patterns match them.
func (d *draft) readUnassigned(root *node) {
	for _, t := range d.tables(root, "unassigned", "write each device under [[unassigned]], with double brackets") {
		if !d.admit(t.place()) {
			return
		}
		d.onlyKeys(t, "match", "exact", "from", "until")
		patterns := len(d.patterns)
		if d.readAssignment(t, 0); len(d.patterns) > patterns {
			d.fault(placeOf(t, "match"), "[[unassigned]] takes one exact id; to end a pattern, give it an until")
		}
	}
}

// admit counts an assignment, and reports whether the limit allows it.
func (d *draft) admit(at place) bool {
	d.count++
	if d.count == MaxAssignments+1 {
		d.fault(at, "a catalog holds at most %d assignments", MaxAssignments)
	}
	return d.count <= MaxAssignments
}

func parseMatch(text string) (string, error) {
	if !parse.WellFormed(text) {
		return "", errors.New(`it is a malformed pattern; patterns take *, ? and [a-z], and \ before one of those means the character itself`)
	}
	return parseName(text)
}

func (d *draft) readAssignment(t *node, customer uint32) {
	r, before := &d.remarks, d.faults.Count
	isExact, parseID := optional(r, t, "exact", false, parseSwitch), parseMatch
	if isExact {
		parseID = parseName
	}
	match := required(r, t, "match", parseID)
	d.checkList(t.place(), match)
	g := grant{
		customer: customer,
		from:     optional(r, t, "from", Always, d.parseInstant),
		until:    optional(r, t, "until", Forever, d.parseInstant),
	}
	placed := d.faults.Count == before
	g.tariff = optional(r, t, "tariff", d.head.Default, d.parseTariffName)
	switch {
	case !placed || !d.checkDates(t.place(), g):
	case !isExact && strings.ContainsAny(match, parse.Wildcards):
		d.checkSpelling(t.place(), match)
		d.checkReach(t.place(), pattern{match, g})
		d.patterns, d.patternPlaces = append(d.patterns, pattern{match, g}), append(d.patternPlaces, t.place())
	default:
		d.addExact(t.place(), match, g)
	}
}

// checkDates reports whether an assignment covers some time, and has a price throughout.
func (d *draft) checkDates(at place, g grant) bool {
	if g.until <= g.from {
		d.fault(at, "until %s is not after from %s; from counts, and until does not", d.format(g.until), d.format(g.from))
		return false
	}
	// The default tariff's own start is checked once, and not for each device.
	if g.tariff == d.head.Default {
		return true
	}
	first := &d.head.Tariffs[g.tariff][0]
	if g.from < first.From {
		d.fault(at, "tariff %q has no price before %s; give the assignment a from at or after that", first.Name, d.format(first.From))
	}
	return g.from >= first.From
}

// checkSpelling warns of an id that looks like another but is not it. Ids are compared byte for byte.
func (d *draft) checkSpelling(at place, id string) {
	if !norm.NFC.IsNormalString(id) || strings.ContainsFunc(id, func(r rune) bool { return !unicode.IsPrint(r) }) {
		d.warn(at, "%+.100q has an invisible character or a separate accent, and matches only a device that spells its id so", id)
	}
}

func (d *draft) addExact(at place, device string, g grant) {
	d.checkSpelling(at, device)
	d.rows = append(d.rows, rowDraft{exactRow{appendID(&d.ids, device), d.grants.add(g)}, at})
}

// sortExact puts the exact assignments in order, and finds fault with each that overlaps another.
func (d *draft) sortExact() exactIndex {
	id := func(row rowDraft) []byte { return d.ids.at(row.id) }
	grantOf := func(row rowDraft) grant { return d.grants.list[row.grant] }
	ownerOf := func(row rowDraft) string { return cmp.Or(quoted(d.head.Customers[grantOf(row).customer].ID), "no one") }
	slices.SortFunc(d.rows, func(a, b rowDraft) int {
		if order := bytes.Compare(id(a), id(b)); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(grantOf(a).from, grantOf(b).from), cmp.Compare(a.id, b.id))
	})
	exact := exactIndex{ids: d.ids, rows: make([]exactRow, len(d.rows)), table: d.grants}
	// longest is the row that ends last among the device's so far.
	var longest rowDraft
	for i, row := range d.rows {
		sameDevice := i > 0 && bytes.Equal(id(row), id(longest))
		if sameDevice && grantOf(row).from < grantOf(longest).until {
			d.fault(row.at, "device %q goes to %s here while %s gives it to %s; end one with until where the other has from",
				id(row), ownerOf(row), d.name(longest.at), ownerOf(longest))
		}
		if !sameDevice || grantOf(row).until > grantOf(longest).until {
			longest = row
		}
		exact.rows[i] = row.exactRow
	}
	return exact
}
