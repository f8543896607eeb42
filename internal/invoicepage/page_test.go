package invoicepage

import (
	"fmt"
	"math/big"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/html"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/tools/rate"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// contract has every kind of line that a month makes by itself. It takes the language.
const contract = `time_zone = "Europe/Berlin"
default_tariff = "steps"

[seller]
name = "Example Networks GmbH"
address = "Beispielweg 1\n12345 Musterstadt"
tax_id = "DE000000000"
tax = "19%%"
due_days = 14
payment = "IBAN DE00 0000"
language = %q

[[tariff]]
name = "steps"
currency = "EUR"
per = "month"
fee = "10.00"
tiers = [{ above = "5GB", price_per_gb = "4.00", increment = "1GB" }, { above = "10GB", price_per_gb = "1.255" }]

[[tariff]]
name = "pool"
currency = "EUR"
per = "month"
pool = "per_device"
fee = "8.00"
tiers = [{ above = "5GB", price_per_mb = "0.002" }]

[[tariff]]
name = "burst"
currency = "EUR"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]

[[customer]]
id = "acme"
name = "Acme AG"
address = "Hauptstraße 2\n54321 Neustadt"
tax_id = "DE111111111"
reference = "PO 4411"
note = "Thank you"
discount = "2.5%%"
charges = [{ date = 2026-04-05, text = "Router", amount = "1200.00", currency = "EUR" }]
devices = [{ match = "s1" }, { match = "s2", from = 2026-04-20 }, { match = "truck-*", tariff = "pool" }, { match = "cam", tariff = "burst" }]
`

var (
	languages = []string{"en", "de", "zh"}
	closedAt  = time.Date(2026, 5, 2, 12, 0, 0, 0, time.UTC)
)

// april rates and closes a month of the contract.
func april(t *testing.T, language string) *invoice.Month {
	c, _, err := catalog.Read(catalog.Files{TOML: strings.NewReader(fmt.Sprintf(contract, language))})
	require.NoError(t, err)
	month, err := books.ParseMonth("2026-04", c.Zone().String())
	require.NoError(t, err)
	invoicer := rate.NewInvoicer(rating.Basis{Month: month, Catalog: c, Breakdown: true})
	window, tariff := billing.Window{Start: month.To.Add(-time.Hour).UnixMilli()}, &billing.Tariff{Currency: "EUR"}
	for device, bytes := range map[string]uint64{"s1": 13_812_345_678, "s2": 2e9, "truck-1": 13.8e9, "truck-2": 0} {
		invoicer.Add(&billing.Entry{Device: device, Window: window, Up: bytes, Tariff: tariff})
	}
	invoicer.Add(&billing.Entry{Device: "cam", Window: window, Up: 150e6, Amount: 5e8, Tariff: tariff})
	closed := invoicer.Finish(false)
	closed.ClosedAt, closed.CatalogVersion = closedAt, 1
	invoice.Number(closed.Invoices, 0, "")
	invoice.Issue(closed.Invoices, closedAt, nil)
	return closed
}

// reissued has the credit note and the replacement that follow from a change of the customer's address.
func reissued(t *testing.T, language string) *invoice.Month {
	month, today := april(t, language), april(t, language).Invoices
	today[0].Buyer.Address = "Neuer Weg 3"
	month.Invoices = invoice.Reissue(month.Invoices, today)
	invoice.Number(month.Invoices, 1, "")
	invoice.Issue(month.Invoices, closedAt.AddDate(0, 0, 7), nil)
	return month
}

func write(t *testing.T, month *pb.ListInvoicesResponse) *html.Node {
	var out strings.Builder
	require.NoError(t, Write(&out, month))
	require.NotRegexp(t, `src=|href=|url\(|%!`, out.String(), "the page loads nothing, and every phrase has its values")
	page, err := html.Parse(strings.NewReader(out.String()))
	require.NoError(t, err)
	return page
}

func all(within *html.Node, tag string) (found []*html.Node) {
	for node := range within.Descendants() {
		if node.Type == html.ElementNode && node.Data == tag {
			found = append(found, node)
		}
	}
	return found
}

// text has one space between any two words or elements.
func text(within *html.Node) string {
	var words []string
	for node := range within.Descendants() {
		if node.Type == html.TextNode {
			words = append(words, strings.Fields(node.Data)...)
		}
	}
	return strings.Join(words, " ")
}

func requireShows(t *testing.T, page *html.Node, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		require.Contains(t, text(page), phrase)
	}
}

func TestAGermanInvoiceHasWhatTheLawAsks(t *testing.T) {
	page := write(t, api.Invoices(april(t, "de")))
	for clause, phrases := range map[string][]string{
		"§ 14 (4) 1 UStG: both parties": {"Example Networks GmbH Beispielweg 1 12345 Musterstadt", "Acme AG Hauptstraße 2 54321 Neustadt"},
		"2: the seller's tax number":    {"USt-IdNr./St.-Nr. DE000000000"},
		"3: the date of issue":          {"Rechnungsdatum 02.05.2026"},
		"4: a number":                   {"Rechnungsnummer 2026-04-0001"},
		"5: what, and how much":         {"Grundgebühr · pool", "2 Mon. 8,00 / Mon. 16,00", "Verbraucht: 13,8 GB Inklusive im Pool: 10 GB 3,8 GB 2,00 / GB 7,60"},
		"6: when":                       {"Leistungszeitraum 01.04.2026 – 30.04.2026", "Router 05.04.2026 1 1.200,00 1.200,00"},
		"7: the net, and any discount":  {"Nettobetrag 1.264,89", "-2,5 % 66,55 -1,66"},
		"8: the rate and the tax":       {"Umsatzsteuer 19 % 240,33 Gesamtbetrag 1.505,22 EUR"},
		"§ 14a: for a reverse charge":   {"DE111111111", "Thank you"},
		"and how to pay":                {"PO 4411", "Fällig am 16.05.2026 Zahlung IBAN DE00 0000"},
	} {
		t.Run(clause, func(t *testing.T) { requireShows(t, page, phrases...) })
	}
}

func TestLacksNamesTheKeysToAdd(t *testing.T) {
	month := api.Invoices(april(t, "de"))
	month.Invoices = append(month.Invoices, &pb.Invoice{}) // No one is sent the invoice for devices without an owner.
	require.Empty(t, Lacks(month))
	month.Invoices[0].CustomerAddress, month.Invoices[0].TaxPercent = "", ""
	require.Equal(t, []string{"customer.address", "seller.tax"}, Lacks(month))
}

func TestEachDocumentHasItsOwnLanguage(t *testing.T) {
	month := api.Invoices(april(t, "en"))
	month.Invoices = append(month.Invoices, api.Invoices(april(t, "zh")).GetInvoices()...)
	documents := all(write(t, month), "article")
	requireShows(t, documents[0], "Invoice 2026-04-0001", "1 Apr 2026 – 30 Apr 2026", "Tax at 19% 240.33 Total 1,505.22 EUR")
	requireShows(t, documents[1], "账单 2026-04-0001", "2026年4月1日至2026年4月30日", "合计 1,505.22 EUR")
	require.Equal(t, []html.Attribute{{Key: "lang", Val: "zh"}}, documents[1].Attr)

	month.Invoices[0].Language = "xx"
	require.ErrorContains(t, Write(&strings.Builder{}, month), `the language "xx"`)
}

func TestEachLanguageHasEveryPhrase(t *testing.T) {
	english, err := readLanguage("en")
	require.NoError(t, err)
	values := regexp.MustCompile(`%(\[\d])?s`)
	for _, code := range languages {
		words, err := readLanguage(code)
		require.NoError(t, err)
		for field, phrase := range reflect.ValueOf(*words).Fields() {
			require.NotEmpty(t, phrase.String(), "%s: %s", code, field.Name)
			inEnglish := reflect.ValueOf(*english).FieldByName(field.Name).String()
			require.Len(t, values.FindAllString(phrase.String(), -1), len(values.FindAllString(inEnglish, -1)), "%s: %s", code, field.Name)
		}
	}
}

// figure reads the number that a cell begins with, as a reader of the language would.
func figure(t *testing.T, language string, cell *html.Node) *big.Rat {
	shown := strings.ReplaceAll(text(cell), ",", "")
	if language == "de" {
		shown = strings.NewReplacer(".", "", ",", ".").Replace(text(cell))
	}
	n, ok := new(big.Rat).SetString(regexp.MustCompile(`^[-\d./]+`).FindString(shown))
	require.True(t, ok, shown)
	if strings.HasSuffix(shown, "%") {
		n.Quo(n, big.NewRat(100, 1))
	}
	return n
}

func TestAReaderCanWorkOutEachLine(t *testing.T) {
	for _, language := range languages {
		for _, document := range all(write(t, api.Invoices(reissued(t, language))), "article") {
			bodies, net := all(document, "tbody"), new(big.Rat)
			require.Len(t, all(bodies[0], "tr"), 7)
			for _, row := range all(bodies[0], "tr") {
				cells, sum := all(row, "td"), new(big.Rat)
				for i, quantity := range all(cells[1], "div") {
					sum.Add(sum, new(big.Rat).Mul(figure(t, language, quantity), figure(t, language, all(cells[2], "div")[i])))
				}
				amount := figure(t, language, cells[3])
				require.Equal(t, amount.FloatString(2), sum.FloatString(2), text(row))
				net.Add(net, amount)
			}
			require.Equal(t, net.String(), figure(t, language, all(bodies[1], "td")[0]).String())
		}
	}
	requireShows(t, write(t, api.Invoices(april(t, "en"))),
		"Device days: 41, in a month of 30 days 41/30 mo.", "At 4.00 / GB, rounded up to steps of 1 GB", "10.00 / GB above 0.1 GB", "s2 steps 11/30 2 1.833333334 4.00 3.6667")
}

func TestACreditNoteNamesWhatItCancelsAndAsksForNoPayment(t *testing.T) {
	month := api.Invoices(reissued(t, "de"))
	month.Invoices[0].Reason = "Neue Anschrift"
	documents := all(write(t, month), "article")
	requireShows(t, documents[0], "Stornorechnung 2026-04-0002", "die Rechnung 2026-04-0001 vom 02.05.2026", "Neue Anschrift", "-240,33 Gesamtbetrag -1.505,22 EUR")
	require.NotRegexp(t, "IBAN|Fällig|Geräte: -", text(documents[0]))
	requireShows(t, documents[1], "Rechnung 2026-04-0003", "ersetzt die stornierte Rechnung 2026-04-0001", "Neuer Weg 3", "Fällig am 23.05.2026")
}

func TestADraftSaysSoAndNamesNoGateway(t *testing.T) {
	month := api.Invoices(april(t, "en"))
	v := month.GetInvoices()[0]
	v.Number, v.Closed, v.Complete, v.WaitingFor = "", false, false, []string{"gateway gw-1"}
	page := write(t, month)
	requireShows(t, page, "Invoice (draft)", "incomplete")
	require.NotContains(t, text(page), "gw-1")
}

func TestCarriedLinesCreditsAndLinesOfAnEarlierRelease(t *testing.T) {
	month := api.Invoices(april(t, "en"))
	month.Invoices = []*pb.Invoice{{
		Currency: "JPY", Total: "-1100", TaxPercent: "0",
		Lines: []*pb.InvoiceLine{
			{Kind: "fee", Tariff: "fleet", Devices: 3, Amount: "24"},
			{Kind: "carried_over", Tariff: "fleet", Month: "2026-02", Bytes: -5e8, Amount: "-1250", Invoiced: "2000"},
			{Kind: "carried_over", Month: "2026-02", Amount: "126", Invoiced: "-200"},
		},
		Credits: []*pb.InvoiceCredit{{DeviceId: "cam", From: month.GetPeriodStart(), To: api.Timestamp(closedAt), Reason: "Our fault"}},
	}}
	requireShows(t, write(t, month),
		"Monthly fee · fleet Devices: 3 24",
		"Correction for February 2026 · fleet Change in usage: -0.5 GB Now 750, less 2,000 already invoiced",
		"Correction of the discount for February 2026",
		"Net amount -1,100 Tax at 0% 0 Total -1,100 JPY",
		"cam 1 Apr 2026 00:00 – 2 May 2026 14:00 Our fault")
}

func TestALongListOfDevicesIsAWholeAnnex(t *testing.T) {
	month := api.Invoices(april(t, "en"))
	v := month.GetInvoices()[0]
	for i := len(v.GetDevices()); i < 2500; i++ {
		v.Devices = append(v.Devices, &pb.InvoiceDevice{DeviceId: fmt.Sprint("truck-", i)})
	}
	annex := all(write(t, month), "section")[0]
	require.Equal(t, []html.Attribute{{Key: "class", Val: "annex long"}}, annex.Attr)
	require.Len(t, all(all(annex, "tbody")[0], "tr"), 2500)
	requireShows(t, all(annex, "thead")[0], "Invoice 2026-04-0001")
}

func TestEveryTextStaysText(t *testing.T) {
	const typed = `</title><i lang="x">%d{{.}}&amp;`
	month := api.Invoices(april(t, "en"))
	v := month.GetInvoices()[0]
	v.Credits = []*pb.InvoiceCredit{{}}
	for _, field := range []*string{
		&v.CustomerId, &v.CustomerName, &v.CustomerAddress, &v.CustomerTaxId, &v.CustomerReference, &v.Note, &v.Reason,
		&v.SellerName, &v.SellerAddress, &v.SellerTaxId, &v.Payment, &v.Lines[0].Tariff, &v.Lines[6].Text,
		&v.Devices[0].DeviceId, &v.Devices[0].Tariff, &v.Credits[0].DeviceId, &v.Credits[0].Reason,
	} {
		was := *field
		*field = typed
		page := write(t, month)
		require.Empty(t, all(page, "i"), was)
		requireShows(t, page, typed)
		*field = was
	}
}
