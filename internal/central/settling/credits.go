package settling

import (
	"context"
	"fmt"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/rating"
)

// PlanCredits returns the adjustments that more records in the credit log would bring, without ids.
func (a *Settler) PlanCredits(ctx context.Context, records ...CreditRecord) (planned []billing.Entry, _ error) {
	s := a.Current().WithCredits(records...)
	err := a.eachWindow(ctx, s, spansOf(records), s.Progress.Settled, func(rules rating.Rules, entries []billing.Entry) error {
		for _, e := range rules.Price(entries) {
			e.ID.Gateway = books.CentralID
			planned = append(planned, e)
		}
		return nil
	})
	return planned, err
}

// ChangeCredits adds records to the credit log, and settles them. The caller holds the lock.
func (a *Settler) ChangeCredits(ctx context.Context, records ...CreditRecord) (made []billing.Entry, _ error) {
	isNew := books.Filter{Gateway: books.CentralID, Past: a.fleet.Frontier()}.Matcher()
	if err := a.keepCredits(records); err != nil {
		return nil, err
	}
	for _, r := range records {
		did := "credited a device"
		if r.Revoked {
			did = "revoked a credit"
		}
		a.logger.Info(did, "device", r.Device, "reason", r.Reason)
	}
	if err := a.Finish(ctx); err != nil {
		return nil, err
	}
	err := a.Windows(ctx, spansOf(records), a.fleet.Frontier(), func(entries []billing.Entry) error {
		for i := range entries {
			if isNew(&entries[i]) {
				made = append(made, entries[i])
			}
		}
		return nil
	})
	return made, err
}

func (a *Settler) keepCredits(records []CreditRecord) error {
	if len(records) == 0 {
		return nil
	}
	s := a.Current()
	number := len(s.CreditLog)
	nextName := func(CreditRecord) string {
		number++
		return fmt.Sprintf("%012d", number)
	}
	if err := a.records.credits.Put(nextName, records...); err != nil {
		return err
	}
	next := s.WithCredits(records...)
	a.publish(func(s *State) { s.Credits, s.CreditLog = next.Credits, next.CreditLog })
	return nil
}
