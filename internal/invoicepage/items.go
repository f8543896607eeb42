package invoicepage

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/charging/invoice"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// item is a line in words. Its amount is the sum of its products, rounded once.
type item struct {
	Name, Tariff string
	// Details say where the quantities come from.
	Details  []string
	Products []product
	Amount   string
}

type product struct{ Quantity, Price string }

// Items are the lines but for the tax, which stands below their sum.
func (d *document) Items() (items []item) {
	w := d.Words
	for _, line := range d.GetLines() {
		var it item
		switch invoice.Kind(line.GetKind()) {
		case invoice.Tax:
			continue
		case invoice.Fee:
			it = d.fee(line)
		case invoice.Usage:
			it = d.usage(line)
		case invoice.CarriedOver:
			it = d.carried(line)
		case invoice.Discount:
			it = item{Name: w.Discount, Products: []product{{w.percent("-" + line.GetPercent()), w.Figure(line.GetBase())}}}
		default:
			it = item{Name: line.GetText(), Products: d.once(line)}
		}
		if period := w.days(line.GetFirstDay(), line.GetLastDay()); period != "" && period != d.Period() {
			it.Details = slices.Insert(it.Details, 0, period)
		}
		it.Tariff, it.Amount = line.GetTariff(), w.Figure(line.GetAmount())
		items = append(items, it)
	}
	return items
}

// sign is -1 on a credit note. Its quantities are negative, and its prices and details are those of the invoice that it cancels.
func (d *document) sign() int64 {
	if d.GetCancels() != "" {
		return -1
	}
	return 1
}

func (d *document) signed(n decimal.Decimal) decimal.Decimal {
	return n.Mul(decimal.NewFromInt(d.sign()))
}

// once is the product of a line that is one thing.
func (d *document) once(line *pb.InvoiceLine) []product {
	return []product{{d.Words.count(d.sign()), d.money(d.signed(number(line.GetAmount())))}}
}

func (d *document) devices(line *pb.InvoiceLine) string {
	return fmt.Sprintf(d.Words.Devices, d.Words.count(d.sign()*line.GetDevices()))
}

func (d *document) bytes(line *pb.InvoiceLine) string {
	return d.Words.size(decimal.NewFromInt(d.sign() * line.GetBytes()))
}

func (d *document) perGB(pricePerMB string) string {
	return fmt.Sprintf(d.Words.PerGB, d.money(number(pricePerMB).Shift(3)))
}

// fee gives a part of a month as a fraction, since 11/30 has no exact decimal.
func (d *document) fee(line *pb.InvoiceLine) item {
	w, days, month := d.Words, line.GetDays(), line.GetDaysInMonth()
	it := item{Name: w.Fee, Details: []string{d.devices(line)}}
	if month == 0 { // An earlier release closed it, and stored no price.
		return it
	}
	months := w.count(days / month)
	if days != line.GetDevices()*month {
		months = w.count(days) + "/" + w.count(month)
		it.Details = append(it.Details, fmt.Sprintf(w.DeviceDays, w.count(d.sign()*days), w.count(month)))
	}
	it.Products = []product{{fmt.Sprintf(w.Months, months), fmt.Sprintf(w.PerMonth, w.Figure(line.GetUnitPrice()))}}
	return it
}

func (d *document) usage(line *pb.InvoiceLine) item {
	w := d.Words
	it := item{Name: w.Usage, Details: []string{d.devices(line), fmt.Sprintf(w.Used, d.bytes(line))}}
	if allowance := line.GetAllowanceBytes(); allowance > 0 {
		it.Details = append(it.Details, fmt.Sprintf(d.included(line), w.size(decimal.NewFromUint64(allowance))))
	}
	for _, tier := range line.GetTiers() {
		price := d.perGB(tier.GetPricePerMb())
		it.Products = append(it.Products, product{w.size(d.signed(decimal.NewFromUint64(tier.GetBytes()))), price})
		if step := tier.GetIncrementBytes(); step > 0 {
			it.Details = append(it.Details, fmt.Sprintf(w.Increment, price, w.size(decimal.NewFromUint64(step))))
		}
	}
	// Where windows had several prices, only the sum of their priced megabytes is known.
	if it.Products == nil && line.GetQuantity() != "" {
		it.Products = []product{{Quantity: w.size(number(line.GetQuantity()).Shift(6))}}
	}
	for _, prices := range line.GetWindowPrices() {
		it.Details = append(it.Details, d.windowPrices(prices))
	}
	return it
}

// included warns that the charged bytes are not the used less the included, where one device cannot use what another leaves.
func (d *document) included(line *pb.InvoiceLine) string {
	switch {
	case line.GetPooled():
		return d.Words.IncludedInPool
	case d.sign()*line.GetDevices() > 1:
		return d.Words.IncludedEach
	}
	return d.Words.Included
}

func (d *document) windowPrices(prices *pb.WindowPrices) string {
	w, lead := d.Words, d.Words.WindowPrices
	if from := prices.GetFrom(); from != nil {
		lead = fmt.Sprintf(w.WindowPricesFrom, w.instant(from.AsTime().In(d.zone)))
	}
	var tiers []string
	for _, tier := range prices.GetTiers() {
		tiers = append(tiers, fmt.Sprintf(w.WindowTier, d.perGB(tier.GetPricePerMb()), w.size(decimal.NewFromUint64(tier.GetAboveBytes()))))
	}
	return lead + " " + strings.Join(tiers, "; ")
}

func (d *document) carried(line *pb.InvoiceLine) item {
	w, name := d.Words, d.Words.Carried
	// A month that closed without a catalog has no tariffs either, and nothing that was invoiced.
	if line.GetTariff() == "" && line.GetInvoiced() != "" {
		name = w.CarriedDiscount
	}
	it := item{Name: fmt.Sprintf(name, w.month(line.GetMonth())), Products: d.once(line)}
	if line.GetBytes() != 0 {
		it.Details = append(it.Details, fmt.Sprintf(w.UsageChange, d.bytes(line)))
	}
	if line.GetInvoiced() != "" {
		invoiced := number(line.GetInvoiced())
		it.Details = append(it.Details, fmt.Sprintf(w.Repriced, d.money(d.signed(invoiced.Add(number(line.GetAmount())))), d.money(d.signed(invoiced))))
	}
	return it
}
