package central

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// creditDecision gives a credit at central, or revokes one there.
type creditDecision struct {
	modelCredit
	revokes bool
}

func (c modelCredit) given() rating.Credit {
	return rating.Credit{Device: c.device, From: c.from.UnixMilli(), To: c.to.UnixMilli(), Reason: c.reason}
}

// standing returns central's credits and some of the gateways', less those that are revoked.
func (s *story) standing(atGateways []modelCredit) []modelCredit {
	credits := slices.Clone(atGateways)
	for _, d := range s.credits {
		if credits = slices.DeleteFunc(credits, func(c modelCredit) bool { return c.given() == d.given() }); !d.revokes {
			credits = append(credits, d.modelCredit)
		}
	}
	return credits
}

func (s *story) creditAtGateway() {
	gateway := pick(s.Rand, slices.Sorted(maps.Keys(s.logs))...)
	e := pick(s.Rand, s.logs[gateway]...)
	if _, charged := s.billedAt(gateway, e.Device, e.Window); charged > 0 {
		reason := fmt.Sprint("ticket ", len(s.gatewayCredits))
		s.record(gateway, billing.Entry{Device: e.Device, Window: e.Window, Kind: billing.Adjustment, Amount: -charged, Flags: billing.FlagCredit, Reason: reason})
		s.gatewayCredits = append(s.gatewayCredits, modelCredit{e.Device, reason, e.Window.Begins(), e.Window.Ends()})
		s.deliver()
	}
}

// credit mostly starts at a window that has usage, and sometimes repeats an earlier credit, which may be revoked.
func (s *story) credit() {
	e := pick(s.Rand, s.logs[pick(s.Rand, slices.Sorted(maps.Keys(s.logs))...)]...)
	from := pick(s.Rand, e.Window.Begins(), e.Window.Begins(), randomMinute(s.Rand))
	c := modelCredit{e.Device, pick(s.Rand, "outage", "goodwill"), from, from.Add(pick(s.Rand, time.Second, 2*time.Minute, 300*time.Hour, 900*time.Hour))}
	if len(s.credits) > 0 && s.IntN(4) == 0 {
		earlier := pick(s.Rand, s.credits...)
		c.device, c.from, c.to = earlier.device, earlier.from, earlier.to
	}
	s.foreseeAndDecide(creditDecision{c, false})
}

func (s *story) revoke() {
	// Central keeps no record of a gateway's credit in a month without a catalog.
	known := slices.DeleteFunc(slices.Clone(s.gatewayCredits), func(c modelCredit) bool { return s.catalogAt(c.from) == nil })
	if standing := s.standing(known); len(standing) > 0 {
		s.foreseeAndDecide(creditDecision{pick(s.Rand, standing...), true})
	}
}

// tell makes one attempt at a decision.
func (s *story) tell(d creditDecision, dryRun bool) (months.CreditChanges, error) {
	if !d.revokes {
		done, err := s.central.months.Credit(s.t.Context(), d.given(), dryRun)
		return done.CreditChanges, err
	}
	if err := s.central.settler.Settle(s.t.Context()); err != nil {
		return months.CreditChanges{}, err
	}
	listed := slices.DeleteFunc(s.central.settler.Current().KeptCredits(), func(k settling.KeptCredit) bool { return k.Credit != d.given() })
	require.NotEmpty(s.t, listed, "central does not list %v", d)
	done, err := s.central.months.RevokeCredits(s.t.Context(), []string{listed[len(listed)-1].ID}, dryRun)
	return done.CreditChanges, err
}

func (s *story) decide(d creditDecision) {
	s.insist(func() error { _, err := s.tell(d, false); return err })
	s.credits = append(slices.Clip(s.credits), d)
}

func (s *story) foreseeAndDecide(d creditDecision) {
	if s.IntN(3) == 0 {
		s.decide(d)
		return
	}
	foreseen, err := s.tell(d, true)
	require.NoError(s.t, err)
	before := s.openInvoices()
	s.decide(d)
	var differences []invoice.Difference
	for i, after := range s.openInvoices() {
		differences = append(differences, invoice.Compare(before[i], after)...)
	}
	require.Equal(s.t, fmt.Sprint(differences), fmt.Sprint(foreseen.Differences), "the changes that a dry run foresaw")
}

func (s *story) openInvoices() (months [][]invoice.Invoice) {
	for i := len(s.closed); i < len(modelMonths); i++ {
		months = append(months, s.invoices(nameOf(i)).Invoices)
	}
	return months
}
