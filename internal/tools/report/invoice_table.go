package report

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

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
	if v.GetClosed() {
		parts[2] = strings.TrimSpace("closed " + v.GetNumber())
	}
	if !v.GetComplete() {
		parts = append(parts, "incomplete")
	}
	return fmt.Sprintf("%s: %s %s", strings.Join(parts, ", "), v.GetTotal(), Printable(v.GetCurrency()))
}

func lineTable(out io.Writer, v *pb.Invoice) error {
	carries := slices.ContainsFunc(v.GetLines(), func(line *pb.InvoiceLine) bool { return line.GetMonth() != "" })
	return WriteAll(NewWriter(out, Table, nil), v.GetLines(), func(line *pb.InvoiceLine) Row {
		if carries {
			return lineCells(line)
		}
		return lineCells(line).Without("carried_from")
	})
}

func deviceCells(device *pb.InvoiceDevice) Row {
	if device.GetPooled() {
		device = &pb.InvoiceDevice{DeviceId: device.GetDeviceId(), Tariff: device.GetTariff(), Bytes: device.GetBytes(), Amount: "pooled", Fee: device.GetFee()}
	}
	return Proto(device).Without("pooled")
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
