package page

import (
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/alert"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// alertInWords says what was used and what the threshold was, such as "2.50 CNY, over 2.00 a day".
func alertInWords(a *pb.Alert) string {
	charged, bytes := moneyOf(a.GetAmount(), a.GetCurrency()), decimal.NewFromUint64(a.GetBytes())
	used, threshold := size(books.NetBytes(a.GetBytes(), 0)), moneyOf(a.GetThreshold(), a.GetCurrency())
	passing := func(figure, line decimal.Decimal) string {
		if figure.Equal(line) {
			return ", reaching "
		}
		return ", over "
	}
	each := " a " + a.GetPer()
	if alert.PeriodOf(a.GetPer()) == books.Hour {
		each = " an hour"
	}
	switch alert.Measure(a.GetMeasure()) {
	case alert.OfAmount:
		return charged.Figure() + " " + charged.Currency + passing(charged.Amount, threshold.Amount) + threshold.Figure() + each
	case alert.OfBytes:
		return used + passing(bytes, threshold.Amount) + size(threshold.Amount.IntPart()) + each
	case alert.OfAllowance:
		line := decimal.NewFromUint64(a.GetAllowanceBytes()).Mul(threshold.Amount).Shift(-2)
		return used + passing(bytes, line) + threshold.Amount.String() + "% of the month's " + size(a.GetAllowanceBytes())
	case alert.OfSilence:
		return "Silent for " + lasting(time.Duration(threshold.Amount.Shift(9).IntPart()))
	}
	// An earlier release stored no threshold, period or currency.
	if a.GetBytes() == 0 && charged.Amount.IsZero() {
		return "Silent"
	}
	return used + ", costing " + charged.Figure()
}

// alertPeriod names the time that an alert's usage was counted over.
func (v *visit) alertPeriod(a *pb.Alert) string {
	start := a.GetPeriodStart().AsTime().In(v.Zone)
	switch alert.PeriodOf(a.GetPer()) {
	case books.Hour:
		return start.Format("2006-01-02 15:04") + " to " + start.Add(time.Hour).Format("15:04")
	case books.Day:
		return start.Format(time.DateOnly)
	case books.Month:
		return start.Format("January 2006")
	}
	return "since " + v.Moment(start)
}
