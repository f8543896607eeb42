package alert

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/meterd/meterd/billing"
)

// Alert is a rule that has fired. Its JSON is what is stored, and what is delivered.
type Alert struct {
	ID          string    `json:"id"`
	Name        string    `json:"alert"`
	Device      string    `json:"device_id"`
	Customer    string    `json:"customer_id"`
	PeriodStart time.Time `json:"period_start"`
	At          time.Time `json:"at"`
	Bytes       uint64    `json:"bytes"`
	Amount      string    `json:"amount"`
	// Currency is empty for a silence, and for traffic in several. Alerts that an earlier release stored end before it.
	Currency string  `json:"currency"`
	Measure  Measure `json:"measure"`
	// Threshold is a decimal: an amount, bytes, a percentage of Allowance, or seconds.
	Threshold string `json:"threshold"`
	// Per is "hour", "day" or "month", or empty for a silence.
	Per       string `json:"per"`
	Allowance uint64 `json:"allowance_bytes"`
}

// Measure is the key of a rule that says when it fires.
type Measure string

// The measures.
const (
	OfAmount    Measure = "amount"
	OfBytes     Measure = "bytes"
	OfAllowance Measure = "allowance"
	OfSilence   Measure = "silent"
)

func (r *Rule) threshold() (Measure, string) {
	switch {
	case r.Bytes > 0:
		return OfBytes, strconv.FormatUint(r.Bytes, 10)
	case r.Amount.IsPositive():
		return OfAmount, billing.FormatAmount(r.Amount)
	case r.Allowance.IsPositive():
		return OfAllowance, r.Allowance.String()
	}
	return OfSilence, strconv.FormatFloat(r.Silent.Seconds(), 'f', -1, 64)
}

// Subject is what an alert is about: a device if one is named, or else a customer's pool on a tariff, or else a customer.
type Subject struct{ Device, Customer, Pool string }

// escape leaves no dot, which a webhook's id must not have, and no colon.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), ".", "%2E") }

// String leaves out a device's owner, since a gateway does not know it.
func (s Subject) String() string {
	switch {
	case s.Device != "":
		return escape(s.Device)
	case s.Pool != "":
		return "pool=" + escape(s.Customer) + "," + escape(s.Pool)
	}
	return "customer=" + escape(s.Customer)
}

// IDSuffix ends an alert's id, so that another allowance or another owner raises another.
func (u Usage) IDSuffix() (id string) {
	if u.Allowance > 0 {
		id = fmt.Sprintf(":%s=%d", escape(u.Tariff), u.Allowance)
	}
	if u.EqualsBefore > 0 {
		id += fmt.Sprintf(":%d", u.EqualsBefore+1)
	}
	return id
}

// Raise makes the rule's alert for the period that starts at an instant, in Unix milliseconds.
func (r *Rule) Raise(about Subject, periodStart int64, used Usage, now time.Time) Alert {
	const lastMillis = 253402300799999 // A broken clock may show a time past the year 9999, which JSON cannot.
	start := time.UnixMilli(min(max(periodStart, 0), lastMillis)).UTC()
	measure, threshold := r.threshold()
	return Alert{
		ID: r.ID() + ":" + about.String() + ":" + start.Format("20060102T150405Z") + used.IDSuffix(), Name: r.Name,
		Device: about.Device, Customer: about.Customer, PeriodStart: start, At: now.UTC().Truncate(time.Millisecond),
		Bytes: used.Bytes, Amount: billing.FormatAmount(used.Amount), Currency: used.Currency,
		Measure: measure, Threshold: threshold, Per: periodNames[r.Per], Allowance: used.Allowance,
	}
}
