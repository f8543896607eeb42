package api

import (
	"cmp"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Invoices converts a month's invoices.
func Invoices(m *invoice.Month) *pb.ListInvoicesResponse {
	return &pb.ListInvoicesResponse{
		PeriodStart: Timestamp(m.From), PeriodEnd: Timestamp(m.To), TimeZone: m.Zone,
		ClosedAt: Timestamp(m.ClosedAt), CatalogVersion: int64(m.CatalogVersion), WaitingFor: m.WaitingFor,
		SimulatedDevicesLeftOut: uint64(m.SimulatedLeftOut),
		Invoices:                Map(m.Invoices, func(v *invoice.Invoice) *pb.Invoice { return oneInvoice(v, m) }),
	}
}

func oneInvoice(v *invoice.Invoice, m *invoice.Month) *pb.Invoice {
	kind, waitingFor := "invoice", m.WaitingFor
	if v.Cancels != "" {
		kind = "credit_note"
	}
	// A later reissue changes what the month waits for, but no document that is issued.
	if v.Date != "" {
		waitingFor = v.WaitingFor
	}
	return &pb.Invoice{
		CustomerId: v.Customer.ID, CustomerName: v.Customer.Name, Month: v.Month, Currency: v.Currency, Total: billing.FormatIn(v.Total(), v.Currency),
		Closed: !m.ClosedAt.IsZero(), Number: v.Number, Complete: len(waitingFor) == 0, WaitingFor: waitingFor,
		Kind: kind, Date: string(v.Date), DueDate: string(v.DueDate),
		Cancels: v.Cancels, Replaces: v.Replaces, CancelledDate: string(v.CancelledDate), Reason: v.Reason,
		Language: string(cmp.Or(v.Buyer.Language, catalog.English)), TaxPercent: numberIfSet(v.Tax),
		SellerName: v.Seller.Name, SellerAddress: v.Seller.Address, SellerTaxId: v.Seller.TaxID, Payment: v.Seller.Payment,
		CustomerAddress: v.Buyer.Address, CustomerTaxId: v.Buyer.TaxID, CustomerReference: v.Buyer.Reference, Note: v.Buyer.Note,
		Lines:   Map(v.Lines, func(l *invoice.Line) *pb.InvoiceLine { return InvoiceLine(l, v.Currency) }),
		Devices: Map(v.Devices, func(d *invoice.Device) *pb.InvoiceDevice { return invoiceDevice(d, v.Currency) }),
		Credits: Map(v.Credits, func(c *rating.Credit) *pb.InvoiceCredit {
			return &pb.InvoiceCredit{DeviceId: c.Device, From: Timestamp(time.UnixMilli(c.From)), To: Timestamp(time.UnixMilli(c.To)), Reason: c.Reason}
		}),
	}
}

// InvoiceLine converts a line.
func InvoiceLine(l *invoice.Line, currency string) *pb.InvoiceLine {
	return &pb.InvoiceLine{
		Kind: string(l.Kind), Tariff: l.Tariff, Devices: l.Devices, Bytes: l.Bytes, Amount: billing.FormatIn(l.Amount, currency), Month: l.Month,
		Text: l.Text, FirstDay: string(l.Period.First), LastDay: string(l.Period.Last),
		Quantity: numberIfSet(l.Quantity), Unit: string(l.Unit), UnitPrice: amountIfSet(l.UnitPrice, currency),
		Days: l.Share.Days, DaysInMonth: l.Share.Of, AllowanceBytes: l.Allowance, Pooled: l.Pooled,
		Percent: numberIfSet(l.Percent), Base: amountIfSet(l.Base, currency), Invoiced: amountIfSet(l.Invoiced, currency),
		Tiers: Map(l.Tiers, func(t *invoice.Tier) *pb.InvoiceTier {
			return &pb.InvoiceTier{Bytes: t.Bytes, PricePerMb: t.PricePerMB.String(), IncrementBytes: t.Increment}
		}),
		WindowPrices: Map(l.WindowPrices, func(p *invoice.WindowPrices) *pb.WindowPrices {
			return &pb.WindowPrices{From: Timestamp(p.From), Tiers: Map(p.Tiers, Tier)}
		}),
	}
}

func invoiceDevice(d *invoice.Device, currency string) *pb.InvoiceDevice {
	return &pb.InvoiceDevice{
		DeviceId: d.ID, Tariff: d.Tariff, Bytes: d.Bytes, Pooled: d.Pooled,
		Amount: amountIfSet(decimal.NullDecimal{Decimal: d.Amount, Valid: !d.Pooled}, currency), Fee: billing.FormatIn(d.Fee, currency),
		Days: d.Share.Days, DaysInMonth: d.Share.Of, AllowanceBytes: d.Allowance,
	}
}

func numberIfSet(number decimal.NullDecimal) string {
	if !number.Valid {
		return ""
	}
	return number.Decimal.String()
}

func amountIfSet(amount decimal.NullDecimal, currency string) string {
	if !amount.Valid {
		return ""
	}
	return billing.FormatIn(amount.Decimal, currency)
}

// InvoiceDifference converts a difference.
func InvoiceDifference(d *invoice.Difference) *pb.InvoiceDifference {
	return &pb.InvoiceDifference{
		CustomerId: d.Customer.ID, Month: d.Month, Currency: d.Currency,
		TotalBefore: billing.FormatIn(d.Before, d.Currency), TotalAfter: billing.FormatIn(d.After, d.Currency), Difference: billing.FormatIn(d.After.Sub(d.Before), d.Currency),
	}
}
