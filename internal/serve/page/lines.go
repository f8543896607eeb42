package page

import (
	"cmp"

	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/invoicepage"
	"github.com/meterd/meterd/internal/serve/api"
)

// invoiceLine is a line, and the invoice that it is on.
type invoiceLine struct {
	*invoice.Line
	invoice *invoice.Invoice
	// behind counts a carried line's devices, once they are known. The line's own count is a difference.
	behind int
}

func linesOf(v *invoice.Invoice) (lines []invoiceLine) {
	for i := range v.Lines {
		lines = append(lines, invoiceLine{Line: &v.Lines[i], invoice: v})
	}
	return lines
}

var lineTitles = map[invoice.Kind]string{
	invoice.Fee: "Fee", invoice.Usage: "Usage", invoice.Discount: "Discount", invoice.Charge: "Charge", invoice.Tax: "Tax",
}

// title says what the line charges for, and how its amount comes about.
func (l invoiceLine) title() cell {
	title := text(lineTitles[l.Kind])
	if l.Kind == invoice.CarriedOver {
		title = text("Carried over from " + l.Month).to(carriedLink(l.invoice.Customer.ID, l.invoice.Month, l.Month))
	}
	return title.noting(invoicepage.Working(api.InvoiceLine(l.Line, l.invoice.Currency)))
}

var lineColumns = []column[invoiceLine]{
	{"", "kind", plain, func(l invoiceLine) cell { return text(string(l.Kind)) }},
	{"", "month", plain, func(l invoiceLine) cell { return text(cmp.Or(l.Month, l.invoice.Month)) }},
	{"Line", "", plain, invoiceLine.title},
	{"Tariff", "tariff", wide, func(l invoiceLine) cell { return text(l.Tariff) }},
	{"Devices", "devices", wideNumeric, func(l invoiceLine) cell {
		if l.Kind == invoice.Fee || l.Kind == invoice.Usage {
			return count(l.Devices)
		} else if l.behind > 0 {
			return count(l.behind)
		}
		return cell{exact: "0"}
	}},
	{"Traffic", "bytes", numeric, func(l invoiceLine) cell {
		if l.Kind != invoice.Usage && l.Bytes == 0 {
			return cell{exact: "0"}
		}
		return traffic(l.Bytes)
	}},
	{"Amount", "amount", numeric, func(l invoiceLine) cell { return price(money{l.Amount, l.invoice.Currency}) }},
	{"", "currency", plain, func(l invoiceLine) cell { return text(l.invoice.Currency) }},
	{"", "text", plain, func(l invoiceLine) cell { return text(l.Text) }},
}
