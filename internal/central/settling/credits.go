package settling

import (
	"context"
	"fmt"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/rating"
)

// PlanCredit returns the adjustments that a credit would bring, without ids.
func (a *Settler) PlanCredit(ctx context.Context, credit rating.Credit) (planned []billing.Entry, _ error) {
	s := a.Current().WithCredits(credit)
	err := a.eachWindow(ctx, s, spansOf([]rating.Credit{credit}), s.Progress.Settled, func(rules rating.Rules, entries []billing.Entry) error {
		for _, e := range rules.Price(entries) {
			e.ID.Gateway = books.CentralID
			planned = append(planned, e)
		}
		return nil
	})
	return planned, err
}

// MakeCredit keeps a credit and settles it. The caller holds the lock.
func (a *Settler) MakeCredit(ctx context.Context, credit rating.Credit) (made []billing.Entry, _ error) {
	isNew := books.Filter{Gateway: books.CentralID, Past: a.fleet.Frontier()}.Matcher()
	if err := a.keepCredits(credit); err != nil {
		return nil, err
	}
	a.logger.Info("credited a device", "device", credit.Device, "reason", credit.Reason)
	if err := a.Pass(ctx); err != nil {
		return nil, err
	}
	err := a.Windows(ctx, spansOf([]rating.Credit{credit}), a.fleet.Frontier(), func(entries []billing.Entry) error {
		for i := range entries {
			if isNew(&entries[i]) {
				made = append(made, entries[i])
			}
		}
		return nil
	})
	return made, err
}

func (a *Settler) keepCredits(credits ...rating.Credit) error {
	if len(credits) == 0 {
		return nil
	}
	s := a.Current()
	number := len(s.CreditLog)
	nextName := func(rating.Credit) string {
		number++
		return fmt.Sprintf("%012d", number)
	}
	if err := a.records.credits.Put(nextName, credits...); err != nil {
		return err
	}
	next := s.WithCredits(credits...)
	a.publish(func(s *State) { s.Credits, s.CreditLog = next.Credits, next.CreditLog })
	return nil
}
