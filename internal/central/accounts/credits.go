package accounts

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// maxDeviceLength is past any id that a gateway takes.
const maxDeviceLength = 4 << 10

// Credited is what a credit does to the usage so far.
type Credited struct {
	// Adjustments have no ids in a dry run.
	Adjustments []billing.Entry
	// Differences are those of the open invoices.
	Differences []invoice.Difference
	// Known says that the device has an entry. It need not, since its gateway may be offline.
	Known bool
}

// Credit keeps a credit, or with dryRun only says what it would do.
func (a *Accounts) Credit(ctx context.Context, credit rating.Credit, dryRun bool) (done Credited, _ error) {
	err := a.exclusively(ctx, func() (err error) {
		if a.current().catalog == nil {
			return errNoCatalog
		}
		if err := a.settle(ctx); err != nil {
			return err
		}
		if done.Known, err = a.hasEntries(ctx, books.Filter{Device: credit.Device, Within: a.fleet.Frontier()}); err != nil {
			return err
		}
		if !done.Known && (strings.ContainsAny(credit.Device, "*?[") || len(credit.Device) > maxDeviceLength) {
			return fmt.Errorf("%w: central knows no device %.100q; a credit takes one exact id, not a pattern", books.ErrInvalid, credit.Device)
		}
		if a.current().credits.Covers(credit) {
			return nil
		}
		if done.Adjustments, err = a.planCredit(ctx, credit); err != nil {
			return err
		}
		if done.Differences, err = a.creditChanges(ctx, credit, done.Adjustments); err != nil || dryRun {
			return err
		}
		done.Adjustments, err = a.makeCredit(ctx, credit)
		return err
	})
	a.Hurry()
	slices.SortStableFunc(done.Adjustments, func(a, b billing.Entry) int { return a.Window.Begins().Compare(b.Window.Begins()) })
	return done, err
}

func (a *Accounts) planCredit(ctx context.Context, credit rating.Credit) (planned []billing.Entry, _ error) {
	s := *a.current()
	s.credits = s.credits.With(credit)
	err := a.eachWindow(ctx, &s, spansOf([]rating.Credit{credit}), s.progress.Settled, func(rules rating.Rules, entries []billing.Entry) error {
		for _, e := range rules.Price(entries) {
			e.ID.Gateway = books.CentralID
			planned = append(planned, e)
		}
		return nil
	})
	return planned, err
}

func (a *Accounts) makeCredit(ctx context.Context, credit rating.Credit) (made []billing.Entry, _ error) {
	isNew := books.Filter{Gateway: books.CentralID, Past: a.fleet.Frontier()}.Matcher()
	if err := a.keepCredits(credit); err != nil {
		return nil, err
	}
	a.logger.Info("credited a device", "device", credit.Device, "reason", credit.Reason)
	if err := a.settle(ctx); err != nil {
		return nil, err
	}
	err := a.windows(ctx, spansOf([]rating.Credit{credit}), a.fleet.Frontier(), func(entries []billing.Entry) error {
		for i := range entries {
			if isNew(&entries[i]) {
				made = append(made, entries[i])
			}
		}
		return nil
	})
	return made, err
}

func (a *Accounts) keepCredits(credits ...rating.Credit) error {
	if len(credits) == 0 {
		return nil
	}
	s := a.current()
	number := s.progress.Credits + uint64(len(s.freshCredits))
	nextName := func(rating.Credit) string {
		number++
		return recordName(number)
	}
	if err := a.records.credits.Put(nextName, credits...); err != nil {
		return err
	}
	all := s.credits.With(credits...)
	a.publish(func(s *state) { s.credits, s.freshCredits = all, slices.Concat(s.freshCredits, credits) })
	return nil
}

func (a *Accounts) hasEntries(ctx context.Context, f books.Filter) (found bool, _ error) {
	err := a.store.Sums(ctx, f, noCuts, func(string, []books.Sum) error {
		found = true
		return nil
	})
	return found, err
}
