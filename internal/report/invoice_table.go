package report

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shopspring/decimal"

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
		return append(row, Text("working", working(line)))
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

// working says how a line's amount comes about.
func working(line *pb.InvoiceLine) string {
	switch {
	case line.GetPercent() != "":
		return line.GetPercent() + "% of " + line.GetBase()
	case line.GetDaysInMonth() > 0:
		return months(line.GetDays(), line.GetDaysInMonth()) + " × " + line.GetUnitPrice()
	case line.GetInvoiced() != "" && line.GetTariff() == "":
		return "a change to the discount of " + line.GetInvoiced()
	case line.GetInvoiced() != "":
		return "a change to the " + line.GetInvoiced() + " invoiced"
	case line.GetKind() == "usage":
		return usageWorking(line)
	}
	return line.GetText()
}

func usageWorking(line *pb.InvoiceLine) string {
	var tiers []string
	for _, tier := range line.GetTiers() {
		charged := megabytes(tier.GetBytes())
		if step := tier.GetIncrementBytes(); step > 0 {
			charged += " (in steps of " + megabytes(step) + ")"
		}
		tiers = append(tiers, charged+" × "+tier.GetPricePerMb())
	}
	var free string
	switch allowance := line.GetAllowanceBytes(); {
	case len(line.GetWindowPrices()) > 0:
		free = "priced for each window"
	case allowance > 0 && line.GetPooled():
		free = "a pool of " + megabytes(allowance) + " free"
	case allowance > 0 && line.GetDevices() == 1:
		free = megabytes(allowance) + " free"
	case allowance > 0:
		free = megabytes(allowance) + " free, counted for each device"
	}
	return strings.Trim(strings.Join(tiers, " + ")+", "+free, ", ")
}

func megabytes(bytes uint64) string { return decimal.NewFromUint64(bytes).Shift(-6).String() + " MB" }

// months writes days as whole months if they are, and otherwise as a fraction.
func months(days, daysInMonth int64) string {
	if days%daysInMonth == 0 {
		return strconv.FormatInt(days/daysInMonth, 10)
	}
	return fmt.Sprintf("%d/%d", days, daysInMonth)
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
