package api

import (
	"time"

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
		CustomerId: v.Customer.ID, CustomerName: v.Customer.Name, Month: v.Month, Currency: v.Currency, Total: billing.FormatIn(v.Total(), v.Currency),
		Closed: !m.ClosedAt.IsZero(), Number: v.Number, Complete: len(m.WaitingFor) == 0, WaitingFor: m.WaitingFor,
		Lines: Map(v.Lines, func(l *invoice.Line) *pb.InvoiceLine {
			return &pb.InvoiceLine{Kind: string(l.Kind), Tariff: l.Tariff, Devices: l.Devices, Bytes: l.Bytes, Amount: billing.FormatIn(l.Amount, v.Currency), Month: l.Month}
		}),
		Devices: Map(v.Devices, func(d *invoice.Device) *pb.InvoiceDevice {
			device := &pb.InvoiceDevice{DeviceId: d.ID, Tariff: d.Tariff, Bytes: d.Bytes, Fee: billing.FormatIn(d.Fee, v.Currency), Pooled: d.Pooled}
			if !d.Pooled {
				device.Amount = billing.FormatIn(d.Amount, v.Currency)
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
		TotalBefore: billing.FormatIn(d.Before, d.Currency), TotalAfter: billing.FormatIn(d.After, d.Currency), Difference: billing.FormatIn(d.After.Sub(d.Before), d.Currency),
	}
}
