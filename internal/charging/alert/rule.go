// Package alert says what an alert is, and when a rule raises one.
// Gateways and central judge usage by the same [Rule], and so arrive at the same id.
package alert

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/parse"
)

// MaxRules bounds the alerts of one file, since each entry is held against them all.
const MaxRules = 100

// Rule is one [[alert]]. Exactly one of Bytes, Amount, Allowance and Silent is set.
type Rule struct {
	Name string `json:"name"`
	// Devices are patterns, and Customers are ids. With neither, the rule is about every device.
	Devices   []string     `json:"devices,omitempty"`
	Customers []string     `json:"customers,omitempty"`
	Per       books.Period `json:"per,omitempty"`

	Bytes  uint64          `json:"bytes,omitempty"`
	Amount decimal.Decimal `json:"amount,omitzero"`
	// Allowance is a percentage of a monthly tariff's free bytes.
	Allowance decimal.Decimal `json:"allowance,omitzero"`
	Silent    time.Duration   `json:"silent,omitempty"`

	// suffix tells a rule of the settings from a different one of the same name in the catalog.
	suffix string
}

// ID starts the id of each of the rule's alerts.
func (r *Rule) ID() string { return escape(r.Name) + r.suffix }

// Join returns the rules of a gateway's settings and of the catalog, so that none hides another.
// The catalog's keep their ids, since central raises them too.
func Join(settings, catalog []Rule) []Rule {
	all := slices.Concat(settings, catalog)
	for i, own := range settings {
		if slices.ContainsFunc(catalog, func(r Rule) bool { return r.Name == own.Name && !r.firesLike(&own) }) {
			all[i].suffix = "@settings"
		}
	}
	return all
}

func (r *Rule) firesLike(other *Rule) bool {
	return r.Per == other.Per && r.Bytes == other.Bytes && r.Silent == other.Silent && r.Amount.Equal(other.Amount) && r.Allowance.Equal(other.Allowance)
}

// Keys are those of an [[alert]] that have one value.
var Keys = []string{"name", "per", "amount", "bytes", "allowance", "silent"}

var (
	safeName    = regexp.MustCompile(`^[\pL\pN][\pL\pN _.-]{0,63}$`)
	plain       = regexp.MustCompile(`^\d{1,15}(\.\d{1,9})?$`)
	periodNames = [...]string{books.Hour: "hour", books.Day: "day", books.Month: "month"}
)

// PeriodOf returns the period that a rule's or an alert's per names, or 0.
func PeriodOf(per string) books.Period {
	return books.Period(max(slices.Index(periodNames[:], strings.ToLower(per)), 0))
}

// Parse makes a rule of a table's values, as they were typed. Its name must differ from those of the earlier rules.
func Parse(values map[string]string, devices, customers []string, earlier []Rule) (Rule, error) {
	r := Rule{Name: values["name"], Devices: devices, Customers: customers, Per: PeriodOf(values["per"])}
	switch {
	case len(earlier) >= MaxRules:
		return r, fmt.Errorf("a file may have up to %d alerts", MaxRules)
	case !safeName.MatchString(r.Name):
		return r, errors.New("an alert needs a name of up to 64 letters, digits, spaces, dots, - and _")
	case slices.ContainsFunc(earlier, func(other Rule) bool { return other.Name == r.Name }):
		return r, fmt.Errorf("another alert is called %q too; the name is part of each id, so give each its own", r.Name)
	case devices != nil && customers != nil:
		return r, errors.New("an alert takes devices or customers, not both")
	}
	for _, pattern := range devices {
		if !parse.WellFormed(pattern) {
			return r, fmt.Errorf("device pattern %.100q is malformed", pattern)
		}
	}
	if err := r.readLine(values); err != nil {
		return r, err
	}
	_, hasPer := values["per"]
	if !hasPer && r.Allowance.IsPositive() {
		r.Per = books.Month
	}
	switch {
	case r.Silent > 0 && hasPer:
		return r, errors.New("silent has no per; leave that out")
	case r.Silent == 0 && r.Per == 0:
		return r, errors.New(`per must be "hour", "day" or "month"`)
	case r.Allowance.IsPositive() && r.Per != books.Month:
		return r, errors.New(`an allowance is a month's, so per must be "month"`)
	}
	return r, nil
}

// readLine reads the one key that says when the alert fires.
func (r *Rule) readLine(values map[string]string) (err error) {
	given := slices.DeleteFunc([]string{"amount", "bytes", "allowance", "silent"}, func(key string) bool { _, has := values[key]; return !has })
	if len(given) != 1 {
		return errors.New("an alert needs exactly one of amount, bytes, allowance and silent")
	}
	key, text := given[0], values[given[0]]
	switch key {
	case "amount":
		r.Amount, err = parseDecimal(text, "", `a decimal with a point and no currency, such as "50.00"`)
	case "allowance":
		r.Allowance, err = parseDecimal(text, "%", `a percentage, such as "80%"`)
	case "bytes":
		r.Bytes, err = parse.Size(text)
	default:
		r.Silent, err = parse.Duration(text)
	}
	if err == nil && r.Bytes == 0 && r.Silent < time.Second && r.Amount.IsZero() && r.Allowance.IsZero() {
		err = errors.New("it must be above zero, and a silence at least 1s")
	}
	if err != nil {
		return fmt.Errorf("%s %.100q: %w", key, text, err)
	}
	return nil
}

func parseDecimal(text, suffix, hint string) (decimal.Decimal, error) {
	number, hasSuffix := strings.CutSuffix(text, suffix)
	if number = strings.TrimSpace(number); !hasSuffix || !plain.MatchString(number) {
		return decimal.Zero, errors.New("it must be " + hint)
	}
	return decimal.NewFromString(number)
}

// Covers reports whether the rule is about a device, which has that owner or none.
func (r *Rule) Covers(device, customer string) bool {
	if r.Customers != nil {
		return slices.Contains(r.Customers, customer)
	}
	return r.Devices == nil || parse.MatchAny(r.Devices, device)
}

// Usage is what a subject has used in one period.
type Usage struct {
	Bytes    uint64
	Amount   decimal.Decimal
	Currency string
	// Tariff and Allowance, its free bytes, are set only for a rule about an allowance.
	Tariff    string
	Allowance uint64
	// EqualsBefore counts the device's earlier owners whose alert would have the same id:
	// those with the same allowance in the month or, under other rules, those who crossed the line in the period.
	EqualsBefore int
}

// IsCrossedBy reports whether usage has reached the rule's line.
func (r *Rule) IsCrossedBy(u Usage) bool {
	switch {
	case r.Bytes > 0:
		return u.Bytes >= r.Bytes
	case r.Amount.IsPositive():
		return u.Amount.IsPositive() && u.Amount.GreaterThanOrEqual(r.Amount)
	}
	return u.Allowance > 0 && decimal.NewFromUint64(u.Bytes).Shift(2).GreaterThanOrEqual(decimal.NewFromUint64(u.Allowance).Mul(r.Allowance))
}
