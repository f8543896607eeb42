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

// maxDeviceLength is past any id that a gateway takes.
const maxDeviceLength = 4 << 10

// Credited is what came of giving a credit.
type Credited struct {
	CreditChanges
	// ID is empty in a dry run, unless the same credit stands already.
	ID string
	// Known says that the device has an entry. It need not, since its gateway may be offline.
	Known bool
}

// Credit keeps a credit, or with dryRun only says what it would do. Giving the same one again changes nothing.
// One whose windows are free already is kept, since the credit that frees them may be revoked.
func (m *Months) Credit(ctx context.Context, credit rating.Credit, dryRun bool) (done Credited, _ error) {
	err := m.whenSettled(ctx, func(s *settling.State) (err error) {
		if done.Known, err = m.hasEntries(ctx, books.Filter{Device: credit.Device, Within: m.fleet.Frontier()}); err != nil {
			return err
		}
		if !done.Known && (strings.ContainsAny(credit.Device, "*?[") || len(credit.Device) > maxDeviceLength) {
			return fmt.Errorf("%w: central knows no device %.100q; a credit takes one exact id, not a pattern", books.ErrInvalid, credit.Device)
		}
		if !s.Credits.Has(credit) {
			if _, reaches := prunedPart(s, credit); reaches {
				return s.Pruned.Refuse("start the credit then or later, and refund the rest with meterd charge and a negative amount")
			}
			done.CreditChanges, err = m.changeCredits(ctx, dryRun, settling.CreditRecord{Credit: credit, At: time.Now().UTC()})
		}
		kept := m.settler.Current().KeptCredits()
		if i := slices.IndexFunc(kept, func(k settling.KeptCredit) bool { return k.Credit == credit && !k.Revoked }); i >= 0 {
			done.ID = kept[i].ID
		}
		return err
	})
	return done, err
}

// prunedPart cuts a credit to the pruned months. Their sums cannot be divided or priced anew, so their credits stay as they are.
func prunedPart(s *settling.State, credit rating.Credit) (_ rating.Credit, reaches bool) {
	credit.From, credit.To = max(credit.From, s.Pruned.From.UnixMilli()), min(credit.To, s.Pruned.To.UnixMilli())
	return credit, credit.From < credit.To
}

func (m *Months) hasEntries(ctx context.Context, f books.Filter) (found bool, _ error) {
	err := m.store.Sums(ctx, f, books.NoCuts, func(string, []books.Sum) error {
		found = true
		return nil
	})
	return found, err
}
