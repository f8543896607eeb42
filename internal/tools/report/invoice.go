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
func (InvoiceFormat) Type() string { return "table|json|csv|html" }

// Set checks a typed format.
func (f InvoiceFormat) Set(typed string) error {
	if f.Format.Set(typed) != nil && *f.Format != HTML {
		return errors.New("it must be table, json, csv or html")
	}
	return nil
}

// Invoices prints a month's invoices. With breakdown, it prints their devices and credits too;
// CSV then has a row for each of those, and otherwise one for each line.
func Invoices(out io.Writer, format Format, month *pb.ListInvoicesResponse, breakdown bool) error {
	switch format {
	case HTML:
		return invoicepage.Write(out, month)
	case Table:
		return invoiceTables(out, month.GetInvoices())
	}
	shape, rowsOf := lineRow(nil, nil), lineRows
	if format == JSON {
		rowsOf = func(v *pb.Invoice) []Row { return []Row{invoiceObject(v, breakdown)} }
	} else if breakdown {
		shape, rowsOf = breakdownRow(nil, "", nil, nil), breakdownRows
	}
	w := NewWriter(out, format, shape)
	for _, v := range month.GetInvoices() {
		for _, row := range rowsOf(v) {
			if err := w.Write(row); err != nil {
				return err
			}
		}
	}
	return w.Flush()
}

// invoiceObject leaves out the fields that say nothing about this invoice or line.
func invoiceObject(v *pb.Invoice, breakdown bool) Row {
	row := Proto(v)
	lines := row[slices.IndexFunc(row, func(f Field) bool { return f.name == "lines" })].parts
	for i, line := range v.GetLines() {
		if line.GetMonth() == "" {
			lines[i].parts = lines[i].parts.Without("month")
		}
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

func lineCells(line *pb.InvoiceLine) Row {
	return append(Proto(line).Without("month"), Text("carried_from", line.GetMonth()))
}

func lineRow(v *pb.Invoice, line *pb.InvoiceLine) Row {
	return append(invoiceCells(v), lineCells(line)...)
}

func lineRows(v *pb.Invoice) (rows []Row) {
	for _, line := range v.GetLines() {
		rows = append(rows, lineRow(v, line))
	}
	return rows
}

func breakdownRow(v *pb.Invoice, kind string, device *pb.InvoiceDevice, credit *pb.InvoiceCredit) Row {
	return slices.Concat(invoiceCells(v), Row{Text("kind", kind)}, Proto(device), Proto(credit).Without("device_id"))
}

func breakdownRows(v *pb.Invoice) (rows []Row) {
	for _, device := range v.GetDevices() {
		rows = append(rows, breakdownRow(v, "device", device, nil))
	}
	for _, credit := range v.GetCredits() {
		rows = append(rows, breakdownRow(v, "credit", &pb.InvoiceDevice{DeviceId: credit.GetDeviceId()}, credit))
	}
	return rows
}
