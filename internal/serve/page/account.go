package page

import (
	"cmp"
	"fmt"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// wholeMonth is also the share of each device on an invoice that was closed before there were shares.
var wholeMonth = rating.Share{Days: 1, Of: 1}

// account is one customer's devices on one tariff in one month.
type account struct {
	// Customer is nil on a statement.
	Customer       *customer
	name, currency string
	// version is nil where the gateways' prices stand.
	version *catalog.Tariff
	lines   []*deviceLine
	// used and shares are the sums of the lines'.
	used   int64
	shares rating.Share
}

func (a *account) add(device *invoice.Device) *deviceLine {
	d := &deviceLine{Device: device, account: a}
	a.lines, a.used = append(a.lines, d), books.AddNetBytes(a.used, d.Bytes)
	a.shares = rating.Share{Days: a.shares.Days + d.days().Days, Of: d.days().Of}
	return d
}

func (a *account) isMonthly() bool { return a.version != nil && a.version.Monthly }

// hasPool is false for the devices that no one owns, which share nothing.
func (a *account) hasPool() bool {
	return a.isMonthly() && a.version.Pool != catalog.NoPool && a.Customer.ID != ""
}

// pool is that of one device while the account has none.
func (a *account) pool() rating.Allowance {
	pool := rating.Pooled(a.version, cmp.Or(a.shares, wholeMonth))
	pool.Used = uint64(max(a.used, 0))
	return pool
}

// deviceLine is a device's part in an invoice, or its line of a statement.
type deviceLine struct {
	*invoice.Device
	*account
	// isUnheard says that it is on no invoice, and shows what the device will have once it is heard.
	isUnheard bool
}

func (d *deviceLine) days() rating.Share { return cmp.Or(d.Share, wholeMonth) }

// own is the device's allowance, which has no tariff if its usage is pooled or is priced for each window.
func (d *deviceLine) own() rating.Allowance {
	if !d.isMonthly() || d.Pooled {
		return rating.Allowance{}
	}
	return rating.Allowance{Tariff: d.version, Share: d.days(), Used: uint64(max(d.Bytes, 0))}
}

// Days says how much of the month the device pays for, unless that is all of it.
func (d *deviceLine) Days() string {
	if d.Share.Days == d.Share.Of {
		return ""
	}
	return fmt.Sprintf("%d of %d days", d.Share.Days, d.Share.Of)
}

// FeeOwed is the device's share of its tariff's fee.
func (d *deviceLine) FeeOwed() money { return money{d.Fee, d.currency} }

// Owed is the device's usage and fee.
func (d *deviceLine) Owed() money { return money{d.Amount.Add(d.Fee), d.currency} }

// unheardLine rates a device as if it had been heard at an instant, with no bytes, but charges it nothing.
func (b *monthBooks) unheardLine(id string, at int64) *deviceLine {
	rated := rating.NewMonth(rating.Basis{Month: b.month.BillingMonth, Catalog: b.terms, Breakdown: true})
	would := rated.Add(id, []books.Sum{{From: at}})[0]
	a := &account{Customer: &customer{Customer: would.Account.Customer}, name: would.Account.Tariff, currency: would.Account.Currency, version: would.Account.Version}
	if owner := b.customer(a.Customer.ID); owner != nil {
		a = cmp.Or(owner.account(a.name), a)
	}
	return &deviceLine{Device: &invoice.Device{ID: id, Tariff: a.name, Pooled: would.Pooled, Share: would.Share}, account: a, isUnheard: true}
}
