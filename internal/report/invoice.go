package report

import (
	"errors"
	"io"
	"slices"

	"github.com/meterd/meterd/internal/invoicepage"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// HTML is a page that needs no other file. Only invoices have it.
const HTML Format = "html"

// InvoiceFormat is a [Format] flag that also takes [HTML].
type InvoiceFormat struct{ *Format }

// Type names the choices in a command's help.
func (InvoiceFormat) Type() string { return "table|json|csv|excel|html" }

// Set checks a typed format.
func (f InvoiceFormat) Set(typed string) error {
	if f.Format.Set(typed) != nil && *f.Format != HTML {
		return errors.New("it must be table, json, csv or html, or excel for a spreadsheet")
	}
	return nil
}

// Invoices prints a month's invoices. With breakdown, it prints their devices and credits too;
// CSV then has a row for each of those, and otherwise one for each line.
func Invoices(out io.Writer, format Format, month *pb.ListInvoicesResponse, breakdown bool) error {
	invoices := month.GetInvoices()
	switch {
	case format == HTML:
		return invoicepage.Write(out, month)
	case format == Table:
		return invoiceTables(out, invoices)
	case format == JSON:
		return SheetOf(nil, invoices, func(v *pb.Invoice) Row { return invoiceObject(v, breakdown) }).Write(out, format)
	case breakdown:
		return InvoiceBreakdown(invoices).Write(out, format)
	}
	return InvoiceLines(invoices).Write(out, format)
}

// InvoiceLines has a row for each line of some invoices.
func InvoiceLines(invoices []*pb.Invoice) Sheet {
	return Sheet{lineRow(nil, nil), func(yield func(Row) bool) {
		for _, v := range invoices {
			for _, line := range v.GetLines() {
				if !yield(lineRow(v, line)) {
					return
				}
			}
		}
	}}
}

// InvoiceBreakdown has a row for each device and each credit of some invoices.
func InvoiceBreakdown(invoices []*pb.Invoice) Sheet {
	return Sheet{breakdownRow(nil, "", nil, nil), func(yield func(Row) bool) {
		for _, v := range invoices {
			for _, device := range v.GetDevices() {
				if !yield(breakdownRow(v, "device", device, nil)) {
					return
				}
			}
			for _, credit := range v.GetCredits() {
				if !yield(breakdownRow(v, "credit", &pb.InvoiceDevice{DeviceId: credit.GetDeviceId()}, credit)) {
					return
				}
			}
		}
	}}
}

// invoiceObject leaves out the fields that say nothing about this invoice or line.
func invoiceObject(v *pb.Invoice, breakdown bool) Row {
	row := Proto(v).withoutBlanksFrom("kind")
	lines := row[row.index("lines")].parts
	for i := range lines {
		lines[i].parts = lines[i].parts.withoutBlanksFrom("month")
	}
	if v.GetComplete() {
		row = row.Without("waiting_for")
	}
	if !breakdown {
		row = row.Without("devices").Without("credits")
	}
	return row
}

// invoiceCells begin each CSV row. They leave out the total, so that a column's sum counts nothing twice.
func invoiceCells(v *pb.Invoice) Row {
	return Row{
		Text("customer_id", v.GetCustomerId()), Text("customer_name", v.GetCustomerName()), Text("month", v.GetMonth()),
		Text("currency", v.GetCurrency()), Bool("closed", v.GetClosed()), Text("number", v.GetNumber()), Bool("complete", v.GetComplete()),
	}
}

// documentCells say which document a row is on. Their names differ from the API's where a row has a kind and a reason of its own.
func documentCells(v *pb.Invoice) Row {
	return Row{
		Text("document", v.GetKind()), Text("date", v.GetDate()), Text("due_date", v.GetDueDate()), Text("cancels", v.GetCancels()),
		Text("replaces", v.GetReplaces()), Text("cancelled_date", v.GetCancelledDate()), Text("reissue_reason", v.GetReason()),
	}
}

func partyCells(v *pb.Invoice) Row {
	return Row{
		Text("language", v.GetLanguage()), Amount("tax_percent", v.GetTaxPercent()),
		Text("seller_name", v.GetSellerName()), Text("seller_address", v.GetSellerAddress()), Text("seller_tax_id", v.GetSellerTaxId()), Text("payment", v.GetPayment()),
		Text("customer_address", v.GetCustomerAddress()), Text("customer_tax_id", v.GetCustomerTaxId()), Text("customer_reference", v.GetCustomerReference()), Text("note", v.GetNote()),
	}
}

func lineRow(v *pb.Invoice, line *pb.InvoiceLine) Row {
	figures, working := Proto(line).Without("month").cut("text")
	return slices.Concat(invoiceCells(v), figures, Row{Text("carried_from", line.GetMonth())}, working, documentCells(v), partyCells(v))
}

func breakdownRow(v *pb.Invoice, kind string, device *pb.InvoiceDevice, credit *pb.InvoiceCredit) Row {
	figures, share := Proto(device).cut("days")
	return slices.Concat(invoiceCells(v), Row{Text("kind", kind)}, figures, Proto(credit).Without("device_id"), share, documentCells(v))
}
