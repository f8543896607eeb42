package report

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func printInvoice(t *testing.T, format Format, breakdown bool, name string) string {
	from, to := timestamppb.New(time.Date(2026, 2, 28, 16, 0, 0, 0, time.UTC)), timestamppb.New(time.Date(2026, 3, 31, 16, 0, 0, 0, time.UTC))
	v := &pb.Invoice{CustomerId: "acme", CustomerName: name, Month: "2026-03", Currency: "CNY", Total: "-1230.00", Complete: true, Lines: []*pb.InvoiceLine{
		{Kind: "usage", Tariff: "fleet", Devices: 3, Bytes: 17e9, Amount: "4.00"},
		{Kind: "carried_over", Tariff: "fleet", Bytes: -5, Amount: "-1234.00", Month: "2026-02"},
	}}
	if breakdown {
		v.Devices = []*pb.InvoiceDevice{{DeviceId: name, Tariff: "fleet", Bytes: 17e9, Fee: "8.00", Pooled: true}}
		v.Credits = []*pb.InvoiceCredit{{DeviceId: name, From: from, To: to, Reason: name}}
	}
	var out strings.Builder
	month := &pb.ListInvoicesResponse{Invoices: []*pb.Invoice{v}, PeriodStart: from, PeriodEnd: to, TimeZone: "Asia/Shanghai"}
	require.NoError(t, Invoices(&out, format, month, breakdown))
	return out.String()
}

func TestAnInvoiceInEachFormat(t *testing.T) {
	require.JSONEq(t, `{"customer_id":"acme","customer_name":"Acme","month":"2026-03","currency":"CNY","total":"-1230.00",
		"closed":false,"number":"","complete":true,"lines":[
		{"kind":"usage","tariff":"fleet","devices":3,"bytes":17000000000,"amount":"4.00"},
		{"kind":"carried_over","tariff":"fleet","devices":0,"bytes":-5,"amount":"-1234.00","month":"2026-02"}]}`, printInvoice(t, JSON, false, "Acme"))
	require.Equal(t, `customer_id,customer_name,month,currency,closed,number,complete,kind,tariff,devices,bytes,amount,carried_from
acme,Acme,2026-03,CNY,false,,true,usage,fleet,3,17000000000,4.00,
acme,Acme,2026-03,CNY,false,,true,carried_over,fleet,0,-5,-1234.00,2026-02
`, printInvoice(t, CSV, false, "Acme"))
	require.Equal(t, `Acme (acme), 2026-03, open: -1230.00 CNY
KIND          TARIFF  DEVICES  BYTES        AMOUNT    CARRIED_FROM
usage         fleet   3        17000000000  4.00      -
carried_over  fleet   0        -5           -1234.00  2026-02
`, printInvoice(t, Table, false, "Acme"))
	require.Contains(t, printInvoice(t, HTML, true, "Acme"), "-1,230.00 CNY")
}

func TestNamesOnAnInvoiceStayText(t *testing.T) {
	require.NotContains(t, printInvoice(t, HTML, true, "<i>x</i>"), "<i>")
	require.NotContains(t, printInvoice(t, Table, true, "\x1b[2J"), "\x1b")
	rows := printInvoice(t, CSV, true, "=1+1")
	require.NotContains(t, rows, ",=1+1")
	require.Equal(t, 5, strings.Count(rows, ",'=1+1"))
}
