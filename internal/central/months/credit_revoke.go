package months

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Revocation is what came of revoking credits.
type Revocation struct {
	CreditChanges
	// Revoked leaves out those that were revoked before.
	Revoked []settling.KeptCredit
	// Overlapping are the credits that still free some of their time.
	Overlapping []settling.KeptCredit
}

// RevokeCredits charges some credits' windows again, or with dryRun only says what that would do.
// If any id is unknown, it revokes none.
func (m *Months) RevokeCredits(ctx context.Context, ids []string, dryRun bool) (done Revocation, _ error) {
	err := m.whenSettled(ctx, func(s *settling.State) (err error) {
		kept := s.KeptCredits()
		named, err := standingCredits(kept, ids)
		if err != nil {
			return err
		}
		var records []settling.CreditRecord
		revoking, now := rating.Credits{}.With(named...), time.Now().UTC()
		for _, k := range kept {
			switch {
			case k.Revoked:
			case revoking.Has(k.Credit) || isRemnant(k, named):
				done.Revoked, records = append(done.Revoked, k), append(records, settling.CreditRecord{Credit: k.Credit, Revoked: true, At: now})
			case revoking.EverFreed(k.Device, k.From, k.To):
				done.Overlapping = append(done.Overlapping, k)
			}
		}
		if records, err = keepingPrunedParts(s, records); err != nil {
			return err
		}
		done.Overlapping = append(done.Overlapping, s.WithCredits(records...).KeptCredits()[len(kept):]...)
		for i := 0; i < len(done.Revoked) && !dryRun; i++ {
			done.Revoked[i].Revoked, done.Revoked[i].RevokedAt = true, now
		}
		if len(records) > 0 {
			done.CreditChanges, err = m.changeCredits(ctx, dryRun, records...)
		}
		return err
	})
	return done, err
}

// keepingPrunedParts adds to some revocations a credit for the part that each has in the pruned months.
func keepingPrunedParts(s *settling.State, revocations []settling.CreditRecord) ([]settling.CreditRecord, error) {
	records := slices.Clone(revocations)
	for _, r := range revocations {
		part, reaches := prunedPart(s, r.Credit)
		if reaches && part == r.Credit {
			return nil, s.Pruned.Refuse("a credit there stays, so none was revoked; bill its amount with meterd charge")
		}
		if record := (settling.CreditRecord{Credit: part, At: r.At}); reaches && !s.Credits.Has(part) && !slices.Contains(records, record) {
			records = append(records, record)
		}
	}
	return records, nil
}

// standingCredits returns the credits with some ids, but for those that are revoked.
func standingCredits(kept []settling.KeptCredit, ids []string) (credits []rating.Credit, _ error) {
	if len(ids) == 0 {
		return nil, fmt.Errorf("%w: ids must name a credit", books.ErrInvalid)
	}
	byID := map[string]*settling.KeptCredit{}
	for i := range kept {
		byID[kept[i].ID] = &kept[i]
	}
	for _, id := range ids {
		k := byID[strings.ToLower(strings.TrimSpace(id))]
		if k == nil {
			return nil, fmt.Errorf("%w: no credit has the id %.100q, so none was revoked; meterd credit list shows the ids", books.ErrNotFound, id)
		}
		if !k.Revoked {
			credits = append(credits, k.Credit)
		}
	}
	return credits, nil
}

// isRemnant reports that a credit is only what a restore has left of one of some others, which was then given again.
func isRemnant(k settling.KeptCredit, of []rating.Credit) bool {
	return k.Entry.Gateway == books.CentralID && slices.ContainsFunc(of, func(c rating.Credit) bool {
		return c.Device == k.Device && c.Reason == k.Reason && c.From <= k.From && k.From < c.To
	})
}
