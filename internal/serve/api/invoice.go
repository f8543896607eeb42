package api

import (
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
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
	return &pb.Invoice{
		CustomerId: v.Customer.ID, CustomerName: v.Customer.Name, Month: v.Month, Currency: v.Currency, Total: exact(v.Total(), v.Currency),
		Closed: !m.ClosedAt.IsZero(), Number: v.Number, Complete: len(m.WaitingFor) == 0, WaitingFor: m.WaitingFor,
		Lines: Map(v.Lines, func(l *invoice.Line) *pb.InvoiceLine {
			return &pb.InvoiceLine{Kind: string(l.Kind), Tariff: l.Tariff, Devices: l.Devices, Bytes: l.Bytes, Amount: exact(l.Amount, v.Currency), Month: l.Month}
		}),
		Devices: Map(v.Devices, func(d *invoice.Device) *pb.InvoiceDevice {
			device := &pb.InvoiceDevice{DeviceId: d.ID, Tariff: d.Tariff, Bytes: d.Bytes, Fee: exact(d.Fee, v.Currency), Pooled: d.Pooled}
			if !d.Pooled {
				device.Amount = exact(d.Amount, v.Currency)
			}
			return device
		}),
		Credits: Map(v.Credits, func(c *rating.Credit) *pb.InvoiceCredit {
			return &pb.InvoiceCredit{DeviceId: c.Device, From: Timestamp(time.UnixMilli(c.From)), To: Timestamp(time.UnixMilli(c.To)), Reason: c.Reason}
		}),
	}
}

// InvoiceDifference converts a difference.
func InvoiceDifference(d *invoice.Difference) *pb.InvoiceDifference {
	return &pb.InvoiceDifference{
		CustomerId: d.Customer.ID, Month: d.Month, Currency: d.Currency,
		TotalBefore: exact(d.Before, d.Currency), TotalAfter: exact(d.After, d.Currency), Difference: exact(d.After.Sub(d.Before), d.Currency),
	}
}

// exact writes an amount with its currency's places, or with more if it has more.
func exact(amount decimal.Decimal, currency string) string {
	if places := billing.CurrencyPlaces(currency); amount.Equal(amount.Truncate(places)) {
		return amount.StringFixed(places)
	}
	return amount.String()
}
