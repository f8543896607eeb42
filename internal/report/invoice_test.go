package report

import (
	"encoding/csv"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func printInvoice(t *testing.T, format Format, breakdown bool, v *pb.Invoice) string {
	from, to := timestamppb.New(time.Date(2026, 2, 28, 16, 0, 0, 0, time.UTC)), timestamppb.New(time.Date(2026, 3, 31, 16, 0, 0, 0, time.UTC))
	var out strings.Builder
	month := &pb.ListInvoicesResponse{Invoices: []*pb.Invoice{v}, PeriodStart: from, PeriodEnd: to, TimeZone: "Asia/Shanghai"}
	require.NoError(t, Invoices(&out, format, month, breakdown))
	return out.String()
}

func TestAnInvoiceInEachFormat(t *testing.T) {
	v := &pb.Invoice{
		CustomerId: "acme", CustomerName: "Acme", Month: "2026-03", Currency: "CNY", Total: "-1230.00", Complete: true,
		Kind: "invoice", Language: "en", TaxPercent: "0", SellerName: "Networks", CustomerAddress: "Quay 1\nHull",
		Lines: []*pb.InvoiceLine{{
			Kind: "usage", Tariff: "fleet", Devices: 3, Bytes: 17e9, Amount: "4.00", FirstDay: "2026-03-01", LastDay: "2026-03-31",
			Quantity: "2000", Unit: "MB", UnitPrice: "0.002", AllowanceBytes: 15e9, Pooled: true, Tiers: []*pb.InvoiceTier{{Bytes: 2e9, PricePerMb: "0.002", IncrementBytes: 1e9}},
		}, {Kind: "carried_over", Tariff: "fleet", Bytes: -5, Amount: "-1234.00", Month: "2026-02", Invoiced: "2000.00"}},
	}
	require.JSONEq(t, `{"customer_id":"acme","customer_name":"Acme","month":"2026-03","currency":"CNY","total":"-1230.00","closed":false,"number":"","complete":true,
		"kind":"invoice","language":"en","tax_percent":"0","seller_name":"Networks","customer_address":"Quay 1\nHull","lines":[
		{"kind":"usage","tariff":"fleet","devices":3,"bytes":17000000000,"amount":"4.00","first_day":"2026-03-01","last_day":"2026-03-31","quantity":"2000","unit":"MB",
		 "unit_price":"0.002","allowance_bytes":15000000000,"pooled":true,"tiers":[{"bytes":2000000000,"price_per_mb":"0.002","increment_bytes":1000000000}]},
		{"kind":"carried_over","tariff":"fleet","devices":0,"bytes":-5,"amount":"-1234.00","month":"2026-02","invoiced":"2000.00"}]}`, printInvoice(t, JSON, false, v))

	rows, err := csv.NewReader(strings.NewReader(printInvoice(t, CSV, false, v))).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 3)
	for column, want := range map[string][]string{
		"kind": {"usage", "carried_over"}, "amount": {"4.00", "-1234.00"}, "carried_from": {"", "2026-02"}, "quantity": {"2000", ""},
		"document": {"invoice", "invoice"}, "customer_address": {"Quay 1\nHull", "Quay 1\nHull"},
	} {
		i := slices.Index(rows[0], column)
		require.Equal(t, want, []string{rows[1][i], rows[2][i]}, column)
	}

	require.Equal(t, `Acme (acme), 2026-03, open: -1230.00 CNY
KIND          TARIFF  DEVICES  BYTES        AMOUNT    PERIOD   WORKING
usage         fleet   3        17000000000  4.00      2026-03  2000 MB (in steps of 1000 MB) × 0.002, a pool of 15000 MB free
carried_over  fleet   0        -5           -1234.00  2026-02  a change to the 2000.00 invoiced
`, printInvoice(t, Table, false, v))
	require.Contains(t, printInvoice(t, HTML, true, v), "1,230.00")
}

func TestACreditNoteNamesWhatItCancelsAndKeepsItsNumbersNumbers(t *testing.T) {
	v := &pb.Invoice{
		CustomerId: "acme", CustomerName: "acme", Month: "2026-04", Currency: "EUR", Total: "-4.37", Closed: true, Complete: true,
		Kind: "credit_note", Number: "2026-04-0002", Date: "2026-05-09", Cancels: "2026-04-0001", Reason: "wrong fee",
		Lines: []*pb.InvoiceLine{
			{Kind: "fee", Tariff: "small", Devices: -1, Amount: "-3.67", Quantity: "-0.366667", UnitPrice: "10.00", Days: -11, DaysInMonth: 30, FirstDay: "2026-04-20", LastDay: "2026-04-30"},
			{Kind: "tax", Amount: "-0.70", Percent: "19", Base: "-3.67"},
		},
	}
	require.Equal(t, `acme, 2026-04, credit note 2026-04-0002: -4.37 EUR
dated 2026-05-09, cancels 2026-04-0001, reason: wrong fee
KIND  TARIFF  DEVICES  BYTES  AMOUNT  PERIOD                    WORKING
fee   small   -1       0      -3.67   2026-04-20 to 2026-04-30  -11/30 × 10.00
tax   -       0        0      -0.70   -                         19% of -3.67
`, printInvoice(t, Table, false, v))
	require.NotContains(t, printInvoice(t, CSV, false, v), "'")
}

// withText returns an invoice that has the same text in each field that a user fills.
func withText(text string) *pb.Invoice {
	at := timestamppb.New(time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC))
	return &pb.Invoice{
		CustomerId: text, CustomerName: text, Month: "2026-03", Currency: "CNY", Total: "1.00", Language: "en", Reason: text, Note: text, Payment: text,
		SellerName: text, SellerAddress: text, SellerTaxId: text, CustomerAddress: text, CustomerTaxId: text, CustomerReference: text,
		Lines:   []*pb.InvoiceLine{{Kind: "charge", Tariff: text, Text: text, Amount: "1.00"}},
		Devices: []*pb.InvoiceDevice{{DeviceId: text, Tariff: text, Fee: "8.00", Pooled: true}},
		Credits: []*pb.InvoiceCredit{{DeviceId: text, From: at, To: at, Reason: text}},
	}
}

func TestTextOnAnInvoiceStaysText(t *testing.T) {
	require.NotContains(t, printInvoice(t, HTML, true, withText("<i>x</i>")), "<i>")
	require.NotContains(t, printInvoice(t, Table, true, withText("\x1b[2J")), "\x1b")
	for breakdown, cells := range map[bool]int{false: 13, true: 10} {
		rows := printInvoice(t, CSV, breakdown, withText("=1+1"))
		require.Equal(t, cells, strings.Count(rows, "=1+1"))
		require.Equal(t, cells, strings.Count(rows, "'=1+1"))
	}
}
