package report

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/meterd/meterd/internal/invoicepage"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const unowned = "Devices that no one owns"

func invoiceTables(out io.Writer, invoices []*pb.Invoice) error {
	buffered := bufio.NewWriter(out)
	for i, v := range invoices {
		if i > 0 {
			fmt.Fprintln(buffered)
		}
		fmt.Fprintln(buffered, invoiceHeading(v))
		if about := documentLine(v); about != "" {
			fmt.Fprintln(buffered, about)
		}
		err := cmp.Or(lineTable(buffered, v), subTable(buffered, v.GetDevices(), deviceCells), subTable(buffered, v.GetCredits(), creditCells))
		if err != nil {
			return err
		}
	}
	return buffered.Flush()
}

func invoiceHeading(v *pb.Invoice) string {
	who := Printable(cmp.Or(v.GetCustomerName(), unowned))
	if v.GetCustomerId() != v.GetCustomerName() {
		who += " (" + Printable(v.GetCustomerId()) + ")"
	}
	parts := []string{who, v.GetMonth(), "open"}
	if v.GetCancels() != "" {
		parts[2] = strings.TrimSpace("credit note " + v.GetNumber())
	} else if v.GetClosed() {
		parts[2] = strings.TrimSpace("closed " + v.GetNumber())
	}
	if !v.GetComplete() {
		parts = append(parts, "incomplete")
	}
	return fmt.Sprintf("%s: %s %s", strings.Join(parts, ", "), v.GetTotal(), Printable(v.GetCurrency()))
}

// documentLine gives an issued document's dates, and the invoice that it cancels or replaces.
func documentLine(v *pb.Invoice) string {
	var parts []string
	for _, part := range [][2]string{
		{"dated", v.GetDate()}, {"due", v.GetDueDate()}, {"cancels", v.GetCancels()}, {"replaces", v.GetReplaces()}, {"reason:", v.GetReason()},
	} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+Printable(part[1]))
		}
	}
	return strings.Join(parts, ", ")
}

// lineTable has a column for periods only if a line is not for the invoice's whole month.
func lineTable(out io.Writer, v *pb.Invoice) error {
	hasPeriods := slices.ContainsFunc(v.GetLines(), func(line *pb.InvoiceLine) bool { return cmp.Or(linePeriod(line), v.GetMonth()) != v.GetMonth() })
	return WriteAll(NewWriter(out, Table, nil), v.GetLines(), func(line *pb.InvoiceLine) Row {
		row, _ := Proto(line).cut("month")
		if hasPeriods {
			row = append(row, Text("period", linePeriod(line)))
		}
		return append(row, Text("working", invoicepage.Working(line)))
	})
}

// linePeriod writes a line's days, or a whole month by its name.
func linePeriod(line *pb.InvoiceLine) string {
	first, last := line.GetFirstDay(), line.GetLastDay()
	if first == last {
		return cmp.Or(first, line.GetMonth())
	}
	if day, err := time.Parse(time.DateOnly, first); err == nil && day.Day() == 1 && day.AddDate(0, 1, -1).Format(time.DateOnly) == last {
		return day.Format("2006-01")
	}
	return first + " to " + last
}

func deviceCells(device *pb.InvoiceDevice) Row {
	row := Proto(device).Without("pooled").Without("days_in_month")
	if device.GetPooled() {
		return row.With(Text("amount", "pooled")).With(Text("allowance_bytes", "pooled"))
	}
	return row
}

func creditCells(credit *pb.InvoiceCredit) Row {
	return append(Row{Text("credited", credit.GetDeviceId())}, Proto(credit).Without("device_id")...)
}

// subTable prints a table after an empty line, unless it would have no rows.
func subTable[T any](out io.Writer, items []T, row func(T) Row) error {
	if len(items) == 0 {
		return nil
	}
	fmt.Fprintln(out)
	return WriteAll(NewWriter(out, Table, nil), items, row)
}
