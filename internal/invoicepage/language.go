package invoicepage

import (
	"embed"
	"fmt"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/format"
)

//go:embed words/*.toml
var wordFiles embed.FS

// language is a file in words/, whose keys are these names. en.toml says what each %s stands for.
type language struct {
	DecimalMark, GroupMark, Percent string
	DayLayout, MonthLayout, Span    string

	Invoice, CreditNote, Draft, Unowned                            string
	Number, Date, DueDate, Period                                  string
	CustomerID, Reference, CustomerTaxID, SellerTaxID              string
	Cancels, Replaces, Reason, MayLack, MayFollow, Payment, Rounds string

	Item, Quantity, UnitPrice, Amount, Net, Tax, Total string
	Fee, Usage, Discount, Carried, CarriedDiscount     string
	Months, PerMonth, PerGB                            string
	Devices, DeviceDays, Used, UsageChange, Repriced   string
	Included, IncludedEach, IncludedInPool, Increment  string
	WindowPrices, WindowPricesFrom, WindowTier         string

	Credits, CreditsNote, Annex, AnnexNote            string
	Device, Tariff, Days, UsedGB, IncludedGB, InAPool string
}

func readLanguage(code string) (*language, error) {
	data, err := wordFiles.ReadFile("words/" + code + ".toml")
	if err != nil {
		return nil, fmt.Errorf("this build cannot write an invoice in the language %q", code)
	}
	l := &language{}
	return l, toml.Unmarshal(data, l)
}

// Figure writes a decimal such as "-1234.50" with the language's marks. It never rounds.
func (l *language) Figure(number string) string {
	whole, fraction, found := strings.Cut(format.Thousands(number), ".")
	if whole = strings.ReplaceAll(whole, ",", l.GroupMark); found {
		return whole + l.DecimalMark + fraction
	}
	return whole
}

func (l *language) count(n int64) string { return l.Figure(fmt.Sprint(n)) }

func (l *language) percent(number string) string { return fmt.Sprintf(l.Percent, l.Figure(number)) }

// gigabytes writes a size to the byte, since a rounded one would not give its line's amount.
func (l *language) gigabytes(bytes decimal.Decimal) string { return l.Figure(bytes.Shift(-9).String()) }

func (l *language) size(bytes decimal.Decimal) string { return l.gigabytes(bytes) + "\u00a0GB" }

// Day writes a day such as "2026-04-05".
func (l *language) Day(day string) string { return relayout(day, time.DateOnly, l.DayLayout) }

func (l *language) month(name string) string { return relayout(name, "2006-01", l.MonthLayout) }

func relayout(text, from, to string) string {
	if at, err := time.Parse(from, text); err == nil {
		return at.Format(to)
	}
	return text
}

// days writes a period whose first and last day both count.
func (l *language) days(first, last string) string {
	if first == last {
		return l.Day(first)
	}
	return fmt.Sprintf(l.Span, l.Day(first), l.Day(last))
}

// span writes a period that ends before to: as days if it has whole days, and otherwise to the second.
func (l *language) span(from, to time.Time) string {
	if startsDay(from) && startsDay(to) {
		return l.days(from.Format(time.DateOnly), to.Add(-time.Millisecond).Format(time.DateOnly))
	}
	return fmt.Sprintf(l.Span, l.instant(from), l.instant(to))
}

func (l *language) instant(at time.Time) string {
	return strings.TrimSuffix(at.Format(l.DayLayout+" "+time.TimeOnly), ":00")
}

// startsDay also holds where summer time skips midnight.
func startsDay(at time.Time) bool { return at.Add(-time.Millisecond).Day() != at.Day() }
