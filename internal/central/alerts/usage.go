package alerts

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/charging/alert"
	"github.com/meterd/meterd/internal/charging/rating"
)

// period is one hour, day or month, by its start in Unix milliseconds.
type period struct {
	per  books.Period
	from int64
}

func periodAround(per books.Period, at int64, zone *time.Location) period {
	return period{per, books.Grouping{Period: per, Zone: zone}.PeriodStart(at)}
}

func (p period) end(zone *time.Location) int64 {
	// Half a period past the usual end lies in the next one, whatever the clocks do.
	past := map[books.Period]time.Duration{books.Hour: 90 * time.Minute, books.Day: 36 * time.Hour, books.Month: 45 * 24 * time.Hour}[p.per]
	return periodAround(p.per, p.from+past.Milliseconds(), zone).from
}

// meter names one figure that a rule is held against. Currencies are never added up.
type meter struct {
	rule    *alert.Rule
	about   alert.Subject
	from    int64
	inMoney string
}

// figure is what a meter has counted.
type figure struct {
	bytes  int64
	amount decimal.Decimal
	// currency is empty if there are several.
	currency string
	// since is when its first charge begins.
	since int64
}

func (f figure) usage() alert.Usage {
	return alert.Usage{Bytes: uint64(max(f.bytes, 0)), Amount: f.amount, Currency: f.currency}
}

// judgement holds one month's rating against the rules. It keeps no figures for a device past its visit.
type judgement struct {
	*rating.Month
	// changed has the end of each period that is to be judged.
	changed   map[period]int64
	fullPools map[fullPool]uint64
	// shared has the figures of customers and pools, and own those of the device in hand.
	shared, own map[meter]figure
	// poolRules has the rules that cover any of a pool's devices.
	poolRules map[*rating.Account][]*alert.Rule
	alerts    []alert.Alert
}

// fullPool is a pool that stands past a rule's line in one month.
type fullPool struct {
	rule      string
	about     alert.Subject
	from      int64
	perDevice uint64
}

func (j *judgement) judge(ctx context.Context, store warehouse.Store, within books.Frontier) ([]alert.Alert, error) {
	j.shared, j.own, j.poolRules = map[meter]figure{}, map[meter]figure{}, map[*rating.Account][]*alert.Rule{}
	month := books.Filter{From: j.Basis.Month.From, To: j.Basis.Month.To, Within: within}
	var edges []int64
	for p, end := range j.changed {
		edges = append(edges, p.from, end)
	}
	edges = slices.DeleteFunc(rating.MergeCuts(edges), func(at int64) bool { return at <= month.From.UnixMilli() || at >= month.To.UnixMilli() })
	cuts := func(device string) []int64 { return rating.MergeCuts(edges, j.Cuts(device)) }
	if err := store.Sums(ctx, month, cuts, j.addDevice); err != nil {
		return nil, err
	}
	j.countPools()
	j.raise(j.shared)
	slices.SortFunc(j.alerts, func(a, b alert.Alert) int {
		return cmp.Or(a.PeriodStart.Compare(b.PeriodStart), cmp.Compare(a.ID, b.ID))
	})
	return j.alerts, nil
}

func (j *judgement) addDevice(device string, sums []books.Sum) error {
	for _, part := range j.Add(device, sums) {
		for i, rules := 0, j.Catalog.Alerts(); i < len(rules); i++ {
			rule, account := &rules[i], part.Account
			if rule.Silent > 0 || !rule.Covers(device, account.Customer.ID) {
				continue
			}
			j.count(j.own, rule, alert.Subject{Device: device, Customer: account.Customer.ID}, account.Currency, &part.Usage)
			if part.Pooled && rule.Bytes == 0 && !slices.Contains(j.poolRules[account], rule) {
				j.poolRules[account] = append(j.poolRules[account], rule)
			}
		}
	}
	j.raise(j.own)
	clear(j.own)
	return nil
}

// countPools follows the last device, since a pool's size takes in those that were not heard.
func (j *judgement) countPools() {
	if len(j.poolRules) == 0 {
		return
	}
	for _, account := range j.Accounts() {
		pool := account.Pool()
		for _, rule := range j.poolRules[account] {
			j.count(j.shared, rule, alert.Subject{Customer: account.Customer.ID, Pool: account.Tariff}, account.Currency, &pool)
		}
	}
}

// count adds a device's or a pool's charges to the figures of a rule.
func (j *judgement) count(figures map[meter]figure, rule *alert.Rule, about alert.Subject, currency string, u *rating.Usage) {
	if rule.Allowance.IsPositive() {
		j.judgeAllowance(rule, about, u)
		return
	}
	m := meter{rule: rule, about: about}
	if rule.Customers != nil {
		figures, m.about = j.shared, alert.Subject{Customer: about.Customer}
	}
	if rule.Amount.IsPositive() {
		m.inMoney = currency
	}
	for _, c := range u.Charges {
		p := periodAround(rule.Per, c.From, j.Catalog.Zone())
		if _, changed := j.changed[p]; !changed {
			continue
		}
		if about.Pool != m.about.Pool {
			c.Bytes = 0 // The pool's devices have added them to the customer's.
		}
		m.from = p.from
		sum, begun := figures[m]
		if !begun {
			sum.currency, sum.since = currency, c.From
		} else if sum.currency != currency {
			sum.currency = ""
		}
		figures[m] = figure{books.AddNetBytes(sum.bytes, c.Bytes), sum.amount.Add(c.Amount), sum.currency, min(sum.since, c.From)}
	}
}

// judgeAllowance holds each allowance against a rule by itself, since a customer has none of its own.
func (j *judgement) judgeAllowance(rule *alert.Rule, about alert.Subject, u *rating.Usage) {
	month, a := period{books.Month, j.Basis.Month.From.UnixMilli()}, u.Allowance
	if _, changed := j.changed[month]; !changed || a.Size() == 0 || a.Used == 0 {
		return
	}
	used := alert.Usage{Bytes: a.Used, Amount: u.Amount, Currency: a.Tariff.Currency, Tariff: a.Tariff.Name, Allowance: a.Size()}
	pool := fullPool{rule.Name, about, month.from, a.Tariff.Allowance()}
	if !rule.IsCrossedBy(used) {
		delete(j.fullPools, pool)
		return
	}
	if about.Pool != "" {
		// A pool that grows and stays past the line keeps its alert's id. Otherwise each new device would raise one.
		used.Allowance = cmp.Or(j.fullPools[pool], used.Allowance)
		j.fullPools[pool] = used.Allowance
	} else {
		used.EqualsBefore = j.Calendar.EqualsBefore(about.Device, u.Charges[0].From)
	}
	j.alerts = append(j.alerts, rule.Raise(about, month.from, used, time.Now()))
}

// raise numbers the owners of a device who cross one line in one period, since an id does not name the owner.
func (j *judgement) raise(figures map[meter]figure) {
	var crossed []meter
	for m, sum := range figures {
		if m.rule.IsCrossedBy(sum.usage()) {
			crossed = append(crossed, m)
		}
	}
	slices.SortFunc(crossed, func(a, b meter) int { return cmp.Compare(figures[a].since, figures[b].since) })
	owners := map[meter][]string{}
	for _, m := range crossed {
		used := figures[m].usage()
		if m.about.Device != "" {
			line := meter{rule: m.rule, from: m.from}
			if !slices.Contains(owners[line], m.about.Customer) {
				owners[line] = append(owners[line], m.about.Customer)
			}
			used.EqualsBefore = slices.Index(owners[line], m.about.Customer)
		}
		j.alerts = append(j.alerts, m.rule.Raise(m.about, m.from, used, time.Now()))
	}
}
