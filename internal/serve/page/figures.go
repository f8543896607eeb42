package page

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/format"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// money is an exact amount. Pages never round one, so their figures add up to their totals.
type money struct {
	Amount   decimal.Decimal
	Currency string
}

// moneyOf reads an amount of the API's. One that is empty is zero.
func moneyOf(amount, currency string) money {
	exact, _ := decimal.NewFromString(cmp.Or(amount, "0")) // The API writes nothing but decimals.
	return money{exact, currency}
}

func (m money) exact() string { return billing.FormatIn(m.Amount, m.Currency) }

// Figure is the amount with its thousands marked.
func (m money) Figure() string {
	return strings.Replace(format.Thousands(m.exact()), "-", "−", 1)
}

// purse is a sum in each of some currencies, in their order.
type purse []money

func (p *purse) add(m money) {
	i, held := slices.BinarySearchFunc(*p, m, func(a, b money) int { return cmp.Compare(a.Currency, b.Currency) })
	if held {
		(*p)[i].Amount = (*p)[i].Amount.Add(m.Amount)
	} else {
		*p = slices.Insert(*p, i, m)
	}
}

// figure is the traffic and the charge of some entries, in one currency. Bytes that central took back are left out.
type figure struct {
	money
	start           time.Time
	bytes           int64
	entries         int
	flags, gateways []string
	// creditReason is set only on a window.
	creditReason string
}

func entryFigure(e *pb.Entry) figure {
	return figure{
		money: moneyOf(e.GetAmount(), e.GetCurrency()), start: e.GetWindowStart().AsTime(), bytes: netBytes(e),
		entries: 1, flags: e.GetFlags(), gateways: []string{e.GetGatewayId()},
	}
}

func totalFigure(t *pb.Total) figure {
	return figure{money: moneyOf(t.GetAmount(), t.GetCurrency()), start: t.GetPeriodStart().AsTime(), bytes: netBytes(t), entries: int(t.GetEntries())}
}

func netBytes(of interface {
	GetUpBytes() uint64
	GetDownBytes() uint64
	GetWithdrawnUpBytes() uint64
	GetWithdrawnDownBytes() uint64
},
) int64 {
	return books.NetBytes(books.AddBytes(of.GetUpBytes(), of.GetDownBytes()), books.AddBytes(of.GetWithdrawnUpBytes(), of.GetWithdrawnDownBytes()))
}

// merge adds up the figures of each period and currency, and returns them in that order.
func merge(figures []figure, periodOf func(time.Time) time.Time) (merged []figure) {
	figures = slices.Clone(figures)
	for i := range figures {
		figures[i].start = periodOf(figures[i].start)
	}
	order := func(a, b figure) int { return cmp.Or(a.start.Compare(b.start), cmp.Compare(a.Currency, b.Currency)) }
	slices.SortStableFunc(figures, order)
	for _, f := range figures {
		if len(merged) == 0 || order(merged[len(merged)-1], f) != 0 {
			merged = append(merged, f)
			continue
		}
		sum := &merged[len(merged)-1]
		sum.Amount = sum.Amount.Add(f.Amount)
		sum.bytes = books.AddNetBytes(sum.bytes, f.bytes)
		sum.entries += f.entries
		sum.flags, sum.gateways = union(sum.flags, f.flags), union(sum.gateways, f.gateways)
	}
	return merged
}

func sameStart(start time.Time) time.Time { return start }

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// usage is the sum of some figures.
type usage struct {
	Charged purse
	Bytes   int64
}

func usageOf(figures []figure) (u usage) {
	for _, f := range figures {
		u.Charged.add(f.money)
		u.Bytes = books.AddNetBytes(u.Bytes, f.bytes)
	}
	return u
}

func between(figures []figure, from, to time.Time) []figure {
	return filter(figures, func(f figure) bool { return !f.start.Before(from) && f.start.Before(to) })
}

func filter[T any](all []T, keep func(T) bool) (kept []T) {
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func convert[From, To any](all []From, one func(From) To) []To {
	converted := make([]To, len(all))
	for i, item := range all {
		converted[i] = one(item)
	}
	return converted
}

func newestFirst[T any](all []T) []T {
	all = slices.Clone(all)
	slices.Reverse(all)
	return all
}
