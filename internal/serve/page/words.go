package page

import (
	"html/template"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/shopspring/decimal"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// words put values as a person reads them. An entry's own page has the exact ones.
var words = template.FuncMap{
	"count":  humanize.Comma,
	"ucount": func(n uint64) string { return humanize.Comma(int64(n)) },
	"bytes":  humanize.Bytes,
	"size":   func(n int64) string { return humanize.Bytes(uint64(n)) },
	"sum":    func(a, b uint64) uint64 { return a + b },
	"span":   span,
	"seconds": func(d *durationpb.Duration) string {
		return span(durationpb.New(d.AsDuration().Truncate(time.Second) + time.Second))
	},
	"clock":  func(at *timestamppb.Timestamp) string { return at.AsTime().Format(time.TimeOnly) },
	"moment": func(at *timestamppb.Timestamp) string { return at.AsTime().Format("2006-01-02 15:04:05.999") },
	"ago": func(at *timestamppb.Timestamp) string {
		if at == nil {
			return "never"
		}
		return humanize.Time(at.AsTime())
	},
	"money": money,
	"kind":  func(k pb.EntryKind) string { return strings.ToLower(strings.TrimPrefix(k.String(), "ENTRY_KIND_")) },
	"lower": strings.ToLower,
}

func span(d *durationpb.Duration) string {
	switch exact := d.AsDuration(); {
	case exact >= time.Minute:
		return strings.Replace(exact.Round(time.Second).String(), "m0s", "m", 1)
	case exact >= time.Second:
		return humanize.FtoaWithDigits(exact.Seconds(), 1) + " s"
	default:
		return humanize.FtoaWithDigits(exact.Seconds()*1000, 1) + " ms"
	}
}

// money rounds to cents, unless that would hide a charge.
func money(amount string) string {
	exact, err := decimal.NewFromString(amount)
	if err != nil || exact.Round(2).IsZero() {
		return amount
	}
	return exact.StringFixed(2)
}
