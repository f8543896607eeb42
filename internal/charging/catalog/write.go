package catalog

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/parse"
)

// This file writes a catalog's parts as TOML. Equal values have equal texts, so the texts also serve to compare them.

// pair is a key with its value as TOML. The value is empty if the key is left out.
type pair struct{ key, value string }

func (p pair) String() string { return p.key + " = " + p.value }

// changedKeys compares two lists of the same keys.
func changedKeys(before, after []pair) (keys []string) {
	for i, p := range after {
		if p != before[i] {
			keys = append(keys, p.key)
		}
	}
	return keys
}

// written returns the text of each pair that has a value.
func written(pairs []pair) (texts []string) {
	for _, p := range pairs {
		if p.value != "" {
			texts = append(texts, p.String())
		}
	}
	return texts
}

func inlineTable(pairs ...pair) string { return "{ " + strings.Join(written(pairs), ", ") + " }" }

// listedTable is one of a list of tables, after an empty line.
func listedTable(name string, pairs []pair) string {
	return fmt.Sprintf("\n[[%s]]\n%s\n", name, strings.Join(written(pairs), "\n"))
}

func listText(elements []string) string {
	switch len(elements) {
	case 0:
		return ""
	case 1:
		return "[" + elements[0] + "]"
	}
	return "[\n  " + strings.Join(elements, ",\n  ") + ",\n]"
}

// quoted can use Go's escapes, which differ from TOML's only for control characters that a catalog never has.
func quoted(text string) string {
	if text == "" {
		return ""
	}
	return strconv.QuoteToGraphic(text)
}

// instantText is the shortest way to write an instant that reads back as it. The ends of time are empty.
func (c *Catalog) instantText(instant int64) string {
	if instant == Always || instant == Forever {
		return ""
	}
	at := time.UnixMilli(instant).In(c.zone)
	if instant == c.dayStart(instant) {
		return at.Format(time.DateOnly)
	}
	if _, offset := at.Zone(); offset%60 != 0 { // An offset is written without its seconds.
		at = at.UTC()
	}
	return at.Format(time.RFC3339Nano)
}

func (c *Catalog) scheduleText(s schedule) string {
	var steps []string
	for _, step := range s {
		value := quoted(step.Percent.String() + "%")
		if len(s) == 1 && step.From == Always {
			return value
		}
		steps = append(steps, inlineTable(pair{"from", c.instantText(step.From)}, pair{"value", value}))
	}
	return listText(steps)
}

func (c *Catalog) detailPairs(d Details) []pair {
	return []pair{
		{"name", quoted(d.Name)}, {"address", quoted(d.Address)}, {"tax_id", quoted(d.TaxID)}, {"reference", quoted(d.Reference)},
		{"discount", c.scheduleText(d.Discount)}, {"tax", c.scheduleText(d.Tax)}, {"language", quoted(string(d.Language))}, {"note", quoted(d.Note)},
	}
}

// amountText has the currency's places, unless that would round it.
func (charge Charge) amountText() string {
	if places := billing.CurrencyPlaces(charge.Currency); charge.Amount.Equal(charge.Amount.Round(places)) {
		return charge.Amount.StringFixed(places)
	}
	return charge.Amount.String()
}

func (c *Catalog) chargeText(charge Charge) string {
	return inlineTable(pair{"date", c.instantText(charge.Date)}, pair{"text", quoted(charge.Text)},
		pair{"amount", quoted(charge.amountText())}, pair{"currency", quoted(charge.Currency)}, pair{"id", quoted(charge.ID)})
}

func (c *Catalog) assignmentPairs(match string, isExact bool, g grant) []pair {
	var exact, tariff string
	if isExact && strings.ContainsAny(match, parse.Wildcards) {
		exact = "true"
	}
	if g.tariff != c.head.Default {
		tariff = quoted(c.head.tenureOf(g).tariff)
	}
	return []pair{{"match", quoted(match)}, {"exact", exact}, {"tariff", tariff}, {"from", c.instantText(g.from)}, {"until", c.instantText(g.until)}}
}

// tables are the tables of a file that edits can change.
type tables struct {
	// customers are by id.
	customers map[string][]pair
	// unassigned is the text of all [[unassigned]] tables.
	unassigned string
}

func (c *Catalog) tables() tables {
	devices := make([][]string, len(c.head.Customers))
	for _, p := range c.patterns.list {
		devices[p.customer] = append(devices[p.customer], inlineTable(c.assignmentPairs(p.text, false, p.grant)...))
	}
	var unassigned strings.Builder
	for row := range c.exact.rows {
		g := c.exact.grant(row)
		if pairs := c.assignmentPairs(string(c.exact.id(row)), true, g); g.customer == 0 {
			unassigned.WriteString(listedTable("unassigned", pairs))
		} else {
			devices[g.customer] = append(devices[g.customer], inlineTable(pairs...))
		}
	}
	customers := map[string][]pair{}
	for i, customer := range c.Customers() {
		var charges []string
		for _, charge := range c.head.Contracts[customer.ID].Charges {
			charges = append(charges, c.chargeText(charge))
		}
		details, _ := c.details(customer.ID)
		pairs := append([]pair{{"id", quoted(customer.ID)}}, c.detailPairs(details)...)
		customers[customer.ID] = append(pairs, pair{"devices", listText(devices[i+1])}, pair{"charges", listText(charges)})
	}
	return tables{customers, unassigned.String()}
}
