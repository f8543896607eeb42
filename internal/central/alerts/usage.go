package alerts

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/alert"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

// period is one hour, day or month. Its instants are in Unix milliseconds.
type period struct {
	per      books.Period
	from, to int64
}

func periodAround(per books.Period, at int64, zone *time.Location) period {
	// Half a period past the usual end lies in the next one, whatever the clocks do.
	past := map[books.Period]time.Duration{books.Hour: 90 * time.Minute, books.Day: 36 * time.Hour, books.Month: 45 * 24 * time.Hour}[per]
	calendar := books.Grouping{Period: per, Zone: zone}
	from := calendar.PeriodStart(at)
	return period{per, from, calendar.PeriodStart(from + past.Milliseconds())}
}

// changedMonth is a month, and those of its periods that have new entries and a rule.
type changedMonth struct {
	period
	changed []period
}

// changes gathers the periods that must be judged again.
type changes struct {
	catalog *catalog.Catalog
	months  map[int64]*changedMonth
	starts  map[int64]bool
}

func newChanges(c *catalog.Catalog) *changes {
	return &changes{c, map[int64]*changedMonth{}, map[int64]bool{}}
}

func (c *changes) add(windowStart int64) {
	if c.starts[windowStart] {
		return
	}
	c.starts[windowStart] = true
	month := periodAround(books.Month, windowStart, c.catalog.Zone())
	for _, rule := range c.catalog.Alerts() {
		if rule.Silent > 0 {
			continue
		}
		m := cmp.Or(c.months[month.from], &changedMonth{period: month})
		c.months[month.from] = m
		if p := periodAround(rule.Per, windowStart, c.catalog.Zone()); !slices.Contains(m.changed, p) {
			m.changed = append(m.changed, p)
		}
	}
}

// meter names one figure that a rule is held against. Currencies are never added up.
type meter struct {
	rule    *alert.Rule
	about   alert.Subject
	from    int64
	inMoney string
}

// share is some usage from one instant until the next cut.
type share struct {
	from     int64
	currency string
	alert.Usage
}

// pool is a customer's devices on one pooled tariff.
type pool struct {
	tariff  *catalog.Tariff
	devices int
	bytes   map[int64]uint64 // by the start of a stretch
	// rules are those that cover any of its devices.
	rules map[*alert.Rule]bool
}

// judgement adds up one month. It keeps nothing for a device past its visit, but its alerts.
type judgement struct {
	*changedMonth
	catalog *catalog.Catalog
	credits rating.Credits
	// shared has the figures of customers and pools, and own those of the device in hand.
	shared, own map[meter]alert.Usage
	pools       map[alert.Subject]*pool
	alerts      []alert.Alert
}

func newJudgement(c *catalog.Catalog, credits rating.Credits, month *changedMonth) *judgement {
	return &judgement{
		changedMonth: month, catalog: c, credits: credits,
		shared: map[meter]alert.Usage{}, own: map[meter]alert.Usage{}, pools: map[alert.Subject]*pool{},
	}
}

func (j *judgement) judge(ctx context.Context, store Store, within books.Frontier) ([]alert.Alert, error) {
	var edges []int64
	for _, p := range j.changed {
		edges = append(edges, p.from, p.to)
	}
	slices.Sort(edges)
	edges = slices.DeleteFunc(slices.Compact(edges), func(at int64) bool { return at <= j.from || at >= j.to })
	cuts := func(device string) []int64 {
		return rating.MergeCuts(edges, rating.MergeCuts(j.credits.Cuts(device, j.from, j.to), j.catalog.Cuts(device, j.from, j.to)))
	}
	month := books.Filter{From: time.UnixMilli(j.from), To: time.UnixMilli(j.to), Within: within}
	if err := store.Sums(ctx, month, cuts, j.addDevice); err != nil {
		return nil, err
	}
	for about, p := range j.pools {
		j.addPool(about, p)
	}
	j.raise(j.shared)
	slices.SortFunc(j.alerts, func(a, b alert.Alert) int {
		return cmp.Or(a.PeriodStart.Compare(b.PeriodStart), cmp.Compare(a.ID, b.ID))
	})
	return j.alerts, nil
}

func (j *judgement) addDevice(device string, sums []books.Sum) error {
	sums = slices.SortedFunc(slices.Values(sums), func(a, b books.Sum) int { return cmp.Compare(a.From, b.From) })
	counted := map[catalog.Terms]uint64{}
	for i := 0; i < len(sums); {
		terms := j.catalog.Terms(device, sums[i].From)
		s := share{from: sums[i].From, currency: terms.Tariff.Currency}
		var withdrawn uint64
		for ; i < len(sums) && sums[i].From == s.from; i++ {
			s.Bytes, withdrawn = books.AddBytes(s.Bytes, sums[i].Bytes), books.AddBytes(withdrawn, sums[i].Withdrawn)
			if sums[i].Currency == s.currency {
				s.Amount = s.Amount.Add(sums[i].Amount)
			}
		}
		s.Bytes -= min(withdrawn, s.Bytes)
		if _, credited := j.credits.Reason(device, s.from); credited {
			s.Usage = alert.Usage{}
		}
		before, active := counted[terms]
		counted[terms] = books.AddBytes(before, s.Bytes)
		if t := terms.Tariff; t.Monthly && t.Pool != catalog.NoPool && terms.Customer.ID != "" {
			j.joinPool(device, terms, &s, active)
		} else if t.Monthly {
			s.Usage = monthly(t, 1, before, s.Bytes)
		}
		j.addShare(device, terms.Customer.ID, &s)
	}
	j.raise(j.own)
	clear(j.own)
	return nil
}

// monthly is the usage of some bytes that come after others in a month.
func monthly(t *catalog.Tariff, devices int, before, bytes uint64) alert.Usage {
	u := alert.Usage{Bytes: bytes, Counted: bytes, Allowance: t.Allowance(devices), Amount: decimal.Zero}
	if after := books.AddBytes(before, bytes); after > u.Allowance {
		u.Amount = t.MonthPrice(after, devices).Sub(t.MonthPrice(before, devices))
	}
	return u
}

// addShare counts a device's usage for each rule. A customer has no allowance of its own, so there the subject stays the device.
func (j *judgement) addShare(device, owner string, s *share) {
	for i, rules := 0, j.catalog.Alerts(); i < len(rules); i++ {
		switch rule := &rules[i]; {
		case rule.Silent > 0 || !rule.Covers(device, owner):
		case rule.Customers != nil && rule.Allowance.IsZero():
			j.count(j.shared, rule, alert.Subject{Customer: owner}, s)
		default:
			j.count(j.own, rule, alert.Subject{Device: device, Customer: owner}, s)
		}
	}
}

func (j *judgement) joinPool(device string, terms catalog.Terms, s *share, alreadyIn bool) {
	about := alert.Subject{Customer: terms.Customer.ID, Pool: terms.Tariff.Name}
	p := j.pools[about]
	if p == nil {
		p = &pool{tariff: terms.Tariff, bytes: map[int64]uint64{}, rules: map[*alert.Rule]bool{}}
		j.pools[about] = p
	}
	p.bytes[s.from] = books.AddBytes(p.bytes[s.from], s.Bytes)
	if alreadyIn {
		return
	}
	p.devices++
	for i, rules := 0, j.catalog.Alerts(); i < len(rules); i++ {
		if rule := &rules[i]; rule.Silent == 0 && rule.Bytes == 0 && rule.Covers(device, about.Customer) {
			p.rules[rule] = true
		}
	}
}

// addPool counts what only the pool has: its price, and its allowance. Its devices have counted their bytes.
func (j *judgement) addPool(about alert.Subject, p *pool) {
	var before uint64
	for _, from := range slices.Sorted(maps.Keys(p.bytes)) {
		s := share{from, p.tariff.Currency, monthly(p.tariff, p.devices, before, p.bytes[from])}
		before = books.AddBytes(before, s.Bytes)
		for rule := range p.rules {
			if rule.Customers != nil && rule.Allowance.IsZero() {
				j.count(j.shared, rule, alert.Subject{Customer: about.Customer}, &share{from, s.currency, alert.Usage{Amount: s.Amount}})
			} else {
				j.count(j.shared, rule, about, &s)
			}
		}
	}
}

func (j *judgement) count(figures map[meter]alert.Usage, rule *alert.Rule, about alert.Subject, s *share) {
	i := slices.IndexFunc(j.changed, func(p period) bool { return p.per == rule.Per && p.from <= s.from && s.from < p.to })
	if i < 0 {
		return
	}
	m := meter{rule: rule, about: about, from: j.changed[i].from}
	if rule.Amount.IsPositive() {
		m.inMoney = s.currency
	}
	u := figures[m]
	figures[m] = alert.Usage{Bytes: books.AddBytes(u.Bytes, s.Bytes), Amount: u.Amount.Add(s.Amount), Counted: books.AddBytes(u.Counted, s.Counted), Allowance: cmp.Or(s.Allowance, u.Allowance)}
}

func (j *judgement) raise(figures map[meter]alert.Usage) {
	for m, used := range figures {
		if m.rule.IsCrossedBy(used) {
			j.alerts = append(j.alerts, m.rule.Raise(m.about, m.from, used))
		}
	}
}
