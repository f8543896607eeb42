package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/parse"
)

// tariffDraft is a version of a tariff, and the table that it was read from.
type tariffDraft struct {
	Tariff
	table *node
	// faulty versions are not compared with others, which would only repeat their faults.
	faulty bool
}

func (d *draft) readTariffs(root *node) {
	byName := map[string][]tariffDraft{}
	d.currencies = map[string]bool{}
	for _, t := range d.tables(root, "tariff", doubleBrackets("tariff")) {
		before := d.faults.Count
		version := d.readTariff(t)
		if version.Name != "" {
			byName[version.Name] = append(byName[version.Name], tariffDraft{version, t, d.faults.Count > before})
		}
	}
	if tariffs := root.child("tariff"); tariffs == nil || tariffs.shape == list && len(tariffs.children) == 0 {
		d.fault(root.place(), "there is no tariff; add one under [[tariff]]")
	}
	d.tariffs = map[string]uint32{}
	for i, name := range slices.Sorted(maps.Keys(byName)) {
		d.tariffs[name] = uint32(i)
		d.head.Tariffs = append(d.head.Tariffs, d.orderVersions(byName[name]))
	}
	if len(d.tariffs) > 1 && root.child("default_tariff") == nil {
		d.fault(root.place(), "default_tariff is missing; with several tariffs, it says which one a device has unless it is given another")
	} else if len(d.tariffs) > 0 {
		d.head.Default = optional(&d.remarks, root, "default_tariff", 0, d.parseTariffName)
		if first := &d.head.Tariffs[d.head.Default][0]; first.From != Always {
			d.fault(placeOf(root, "default_tariff"), "the default tariff %q has no price before %s; leave out the from of its first version", first.Name, d.format(first.From))
		}
	}
}

func (d *draft) format(instant int64) string {
	return time.UnixMilli(instant).In(d.zone).Format(time.RFC3339)
}

func (d *draft) parseTariffName(name string) (uint32, error) {
	return d.find(d.tariffs, "tariff", name)
}

// find looks a name up, and suggests another where that is quick.
func (d *draft) find(indexes map[string]uint32, kind, name string) (uint32, error) {
	const maxCandidates, maxSuggestions = 1000, 100
	i, known := indexes[name]
	if known {
		return i, nil
	}
	advice := "add it under [[" + kind + "]]"
	if len(indexes) <= maxCandidates && d.faults.Count < maxSuggestions {
		advice = parse.Suggest(clip(name), slices.Sorted(maps.Keys(indexes)), advice)
	}
	return 0, fmt.Errorf("there is no such %s; %s", kind, advice)
}

var (
	parseMonthly  = parseChoice(map[string]bool{"window": false, "month": true}, `"window" or "month"`)
	parsePool     = parseChoice(map[string]Pool{string(Fixed): Fixed, string(PerDevice): PerDevice}, `"fixed" or "per_device"`)
	parseFeeBasis = parseChoice(map[string]bool{"assigned": true, "active": false}, `"assigned" or "active"`)
	parseEvidence = parseChoice(map[string]bool{"gateway": false, "central": true}, `"gateway" or "central"`)
	parseSwitch   = parseChoice(map[string]bool{"true": true, "false": false}, "true or false")
)

func (d *draft) readTariff(t *node) Tariff {
	r := &d.remarks
	if devices := t.child("devices"); devices != nil {
		d.fault(devices.place(), "a catalog's tariff has no devices; give them the tariff under their [[customer]]")
		t.children = slices.DeleteFunc(t.children, func(n *node) bool { return n == devices })
	}
	d.onlyKeys(t, "name", "currency", "from", "per", "pool", "fee", "fee_basis", "prorate", "evidence", "tiers")
	tariff := Tariff{
		Name:     required(r, t, "name", parseName),
		Currency: required(r, t, "currency", parseCurrency),
		From:     optional(r, t, "from", Always, d.parseInstant),
		Pool:     optional(r, t, "pool", NoPool, parsePool),
		Fee:      optional(r, t, "fee", decimal.Zero, parse.Price),
	}
	d.checkCurrency(placeOf(t, "currency"), tariff.Currency)
	d.currencies[tariff.Currency] = true
	before, noIncrement := d.faults.Count, ""
	if tariff.Monthly = optional(r, t, "per", false, parseMonthly); !tariff.Monthly && d.faults.Count == before {
		noIncrement = `only a monthly tariff has an increment; add per = "month"`
		if tariff.Pool != NoPool {
			d.fault(placeOf(t, "pool"), `only a monthly tariff has a pool; add per = "month"`)
		}
	}
	before = d.faults.Count
	if tariff.Tiers = d.readTiers(t, noIncrement); tariff.Tiers == nil && t.child("fee") == nil && d.faults.Count == before {
		d.fault(placeOf(t, "tiers"), "a tariff needs tiers or a fee; for tiers, %s", tiersHint)
	}
	// Where there is nothing to share, the two keys decide nothing, and so must not change the catalog's hash.
	shared := tariff.Monthly || !tariff.Fee.IsZero()
	tariff.SilentPay = optional(r, t, "fee_basis", true, parseFeeBasis) && shared
	tariff.Prorate = optional(r, t, "prorate", true, parseSwitch) && shared
	tariff.CentralEvidence = optional(r, t, "evidence", false, parseEvidence)
	return tariff
}

const tiersHint = `it must be a list such as [{ above = "100MB", price_per_mb = "0.01" }]`

// maxTiers keeps a tariff small, since each batch of entries carries it.
const maxTiers = 100

// readTiers finds fault with an increment if noIncrement says why.
func (d *draft) readTiers(t *node, noIncrement string) (tiers []Tier) {
	before := d.faults.Count
	for _, table := range d.tables(t, "tiers", tiersHint) {
		d.onlyKeys(table, "above", "price_per_mb", "price_per_gb", "increment")
		d.checkUnit(table, "above")
		d.checkUnit(table, "increment")
		tier := Tier{
			billing.Tier{Above: required(&d.remarks, table, "above", parse.Size), PricePerMB: d.readPrice(table)},
			optional(&d.remarks, table, "increment", 0, parseIncrement),
		}
		if n := len(tiers); n > 0 && tier.Above <= tiers[n-1].Above && d.faults.Count == before {
			d.fault(table.place(), "tiers are out of order: tier %d must start above tier %d", n+1, n)
		}
		if tier.Increment > 0 && noIncrement != "" {
			d.fault(placeOf(table, "increment"), "%s", noIncrement)
		}
		tiers = append(tiers, tier)
	}
	if len(tiers) > maxTiers {
		d.fault(placeOf(t, "tiers"), "a tariff has at most %d tiers", maxTiers)
	}
	return tiers
}

// readPrice returns a tier's price for a megabyte, from either of its two keys.
func (d *draft) readPrice(tier *node) decimal.Decimal {
	switch perMB, perGB := tier.child("price_per_mb"), tier.child("price_per_gb"); {
	case perMB == nil && perGB == nil:
		d.fault(tier.place(), "price_per_mb is missing; a tier needs it or price_per_gb")
	case perMB != nil && perGB != nil:
		d.fault(perGB.place(), "a tier takes price_per_mb or price_per_gb, not both")
	case perGB != nil:
		return required(&d.remarks, tier, "price_per_gb", parsePricePerGB)
	}
	return optional(&d.remarks, tier, "price_per_mb", decimal.Zero, parse.Price)
}

// orderVersions sorts one name's versions by date, and checks each against the one before.
func (d *draft) orderVersions(drafts []tariffDraft) (versions []Tariff) {
	slices.SortStableFunc(drafts, func(a, b tariffDraft) int { return cmp.Compare(a.From, b.From) })
	for i := range drafts {
		next, previous := &drafts[i], &drafts[max(0, i-1)]
		versions = append(versions, next.Tariff)
		if next.faulty || previous.faulty {
			continue
		}
		at := placeOf(next.table, "from")
		if i > 0 && next.From == previous.From {
			d.fault(at, "the version of %q on line %d has the same from; give each version its own", next.Name, previous.table.line)
		} else if why := whyMonthStart(&previous.Tariff, &next.Tariff); why != "" && !d.startsMonth(next.From) {
			d.faultMidMonth(at, next.From, why)
		}
		for _, key := range []string{"per", "pool", "fee", "fee_basis", "prorate", "evidence"} {
			if previous.table.child(key) != nil && next.table.child(key) == nil {
				d.warn(next.table.place(), "this version of %q has no %s, and takes none from the version before", next.Name, key)
			}
		}
	}
	return versions
}

// whyMonthStart says why a version may begin only with a month, or nothing if it may begin at any time.
func whyMonthStart(previous, next *Tariff) string {
	switch {
	case next.Monthly || previous.Monthly:
		return "for a monthly tariff"
	case !next.Fee.Equal(previous.Fee):
		return "to change the fee"
	case next.Currency != previous.Currency:
		return "to change the currency"
	case next.SilentPay != previous.SilentPay || next.Prorate != previous.Prorate:
		return "to change fee_basis or prorate"
	}
	return ""
}

func (d *draft) faultMidMonth(at place, from int64, why string) {
	d.fault(at, "from %s is not the start of a month in %s, as it must be %s", d.format(from), d.zone, why)
}

// startsMonth takes any instant for a month's start where the zone is at fault.
func (d *draft) startsMonth(instant int64) bool {
	return instant == Always || d.head.Zone == "" || books.Grouping{Period: books.Month, Zone: d.zone}.PeriodStart(instant) == instant
}
