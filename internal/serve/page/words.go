package page

import (
	"html/template"
	"math"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/internal/format"
)

// words put values as a person reads them. A window's own page, and CSV, have the exact ones.
var words = template.FuncMap{
	"count":    commas[int64],
	"ucount":   commas[uint64],
	"number":   commas[int],
	"size":     size[int64],
	"usize":    size[uint64],
	"span":     span,
	"ago":      ago,
	"sentence": sentence,
	"address":  address,
	"plural":   plural[int],
	"uplural":  plural[uint64],
	"join":     strings.Join,
	"lower":    strings.ToLower,
}

func commas[N int | int64 | uint64](n N) string { return humanize.Comma(int64(n)) }

// size gives three or four digits, where humanize.Bytes would show 100.4 MB as if it were within 100 MB.
func size[N int64 | uint64](bytes N) string {
	if bytes < 0 {
		return "−" + size(uint64(-bytes))
	}
	value, prefix := humanize.ComputeSI(float64(bytes))
	steps := 10.0
	if value < 10 {
		steps = 100
	}
	return humanize.Ftoa(math.Round(value*steps)/steps) + " " + prefix + "B"
}

var byteCounts = regexp.MustCompile(`\b\d{4,}( bytes| free|, at)`)

// markThousands makes the byte counts in a line of arithmetic easy to read.
func markThousands(line string) string {
	return byteCounts.ReplaceAllStringFunc(line, func(match string) string {
		words := strings.TrimLeft(match, "0123456789")
		return format.Thousands(strings.TrimSuffix(match, words)) + words
	})
}

func span(d *durationpb.Duration) string { return lasting(d.AsDuration()) }

func lasting(d time.Duration) string {
	for _, unit := range []struct {
		length time.Duration
		name   string
	}{{24 * time.Hour, " d"}, {time.Hour, " h"}, {time.Minute, " min"}, {time.Second, " s"}} {
		if d >= unit.length {
			return humanize.Ftoa(math.Round(10*float64(d)/float64(unit.length))/10) + unit.name
		}
	}
	return humanize.FtoaWithDigits(d.Seconds()*1000, 1) + " ms"
}

// sentence gives a cause its capital and its full stop. One that starts with quoted text keeps that as it is.
func sentence(cause string) string {
	first, width := utf8.DecodeRuneInString(cause)
	return string(unicode.ToUpper(first)) + cause[width:] + "."
}

func ago(at *timestamppb.Timestamp) string {
	if at == nil {
		return "never"
	}
	return humanize.Time(at.AsTime())
}

func plural[N int | int64 | uint64](n N, one string) string {
	if n == 1 {
		return "1 " + one
	}
	return commas(n) + " " + one + "s"
}
