package months

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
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
func (m *Months) Credit(ctx context.Context, credit rating.Credit, dryRun bool) (done Credited, _ error) {
	err := m.settler.Exclusively(ctx, func() (err error) {
		if m.settler.Current().Catalog == nil {
			return catalogs.ErrNone
		}
		if err := m.settler.Unheard(); err != nil {
			return fmt.Errorf("%w: %w; try again in half a minute", books.ErrRefused, err)
		}
		if err := m.settler.Pass(ctx); err != nil {
			return err
		}
		if done.Known, err = m.hasEntries(ctx, books.Filter{Device: credit.Device, Within: m.fleet.Frontier()}); err != nil {
			return err
		}
		if !done.Known && (strings.ContainsAny(credit.Device, "*?[") || len(credit.Device) > maxDeviceLength) {
			return fmt.Errorf("%w: central knows no device %.100q; a credit takes one exact id, not a pattern", books.ErrInvalid, credit.Device)
		}
		if m.settler.Current().Credits.Covers(credit) {
			return nil
		}
		if done.Adjustments, err = m.settler.PlanCredit(ctx, credit); err != nil {
			return err
		}
		if done.Differences, err = m.creditChanges(ctx, credit, done.Adjustments); err != nil || dryRun {
			return err
		}
		done.Adjustments, err = m.settler.MakeCredit(ctx, credit)
		return err
	})
	m.settler.Hurry()
	slices.SortStableFunc(done.Adjustments, func(a, b billing.Entry) int { return a.Window.Begins().Compare(b.Window.Begins()) })
	return done, err
}

func (m *Months) hasEntries(ctx context.Context, f books.Filter) (found bool, _ error) {
	err := m.store.Sums(ctx, f, books.NoCuts, func(string, []books.Sum) error {
		found = true
		return nil
	})
	return found, err
}
