package central

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/storage/archive"
	"github.com/meterd/meterd/internal/testing/testenv"
)

var invoiceSeeds = flag.Int("invoice-seeds", 6, "how many seeds TestInvoicesEqualTheModel runs on the embedded store")

func TestInvoicesEqualTheModel(t *testing.T) {
	for seed := range *invoiceSeeds {
		t.Run(fmt.Sprint("badger/", seed), func(t *testing.T) { newStory(t, seed, nil).run(60) })
	}
	for seed := range max(1, *invoiceSeeds/6) {
		t.Run(fmt.Sprint("clickhouse/", seed), func(t *testing.T) { newStory(t, 1000+seed, testenv.StartClickHouse(t)).run(15) })
	}
}

// closedMonth is a month as it was closed, or last reissued.
type closedMonth struct {
	from, to time.Time
	// catalog is nil if there was none. The month's hundredths by currency are then in stated.
	catalog *modelCatalog
	stated  map[string]int64
	// documents are in the order of their issue, as JSON.
	documents []string
}

// decisions are what the operator has told central, and so what a restore takes back. Their lists are never changed in place.
type decisions struct {
	catalog *modelCatalog
	closed  []closedMonth
	credits []creditDecision
}

// run takes a backup and restores it twice in every story, and perhaps at other steps too.
func (s *story) run(steps int) {
	s.meter()
	if s.IntN(2) == 0 {
		s.closeMonth()
		s.meter()
	}
	s.apply()
	for step := range steps {
		if step%4 == 0 {
			s.keepSums()
		}
		switch step {
		case steps / 3:
			s.backUp()
		case steps * 2 / 3:
			s.restore()
			s.closeMonth()
			s.restore()
			s.closeMonth()
		}
		pick(s.Rand, s.meter, s.meter, s.meter, s.meter, s.apply, s.apply, s.apply, s.credit, s.credit, s.credit, s.creditAtGateway, s.revoke, s.revoke,
			s.settle, s.crashWhileSettling, s.crashWhileSettling, s.check, s.check, s.closeMonth, s.reissue, s.reissue, s.reissue, s.backUp, s.restore)()
	}
	s.check()
	s.checkViews()
}

// crashWhileSettling has more usage come before the next pass, which so has other adjustments to make.
func (s *story) crashWhileSettling() {
	s.meter()
	s.fuse = fuse{left: 1 + s.IntN(4), reaches: s.IntN(2) == 0}
	s.settle()
	s.meter()
	require.NoError(s.t, s.central.settler.Settle(s.t.Context()))
	s.checkWindows()
}

// edges returns those of the ith month, under a catalog if it is open.
func (s *story) edges(i int, zone *time.Location) (from, to time.Time) {
	if i < len(s.closed) {
		return s.closed[i].from, s.closed[i].to
	}
	from, to = time.Date(2025, modelMonths[i], 1, 0, 0, 0, 0, zone), time.Date(2025, modelMonths[i]+1, 1, 0, 0, 0, 0, zone)
	if i > 0 && i == len(s.closed) {
		from = s.closed[i-1].to
	}
	return from, to
}

func nameOf(month int) string { return fmt.Sprintf("2025-%02d", modelMonths[month]) }

// model is the ith month under a catalog.
func (s *story) model(i int, c *modelCatalog) modelMonth {
	from, to := s.edges(i, c.zone)
	return modelMonth{modelCatalog: c, month: modelMonths[i], from: from, to: to, megabytes: s.megabytes, credits: s.standing(s.gatewayCredits)}
}

// catalogOf returns the one that prices the ith month, or nil if that keeps the gateways' prices.
func (s *story) catalogOf(i int) *modelCatalog {
	if i < len(s.closed) {
		return s.closed[i].catalog
	}
	return s.catalog
}

// nextCatalog is a new one, or the last with a small change. Some of those are harmless: they never need backdating.
func (s *story) nextCatalog() (next *modelCatalog, harmless bool) {
	if s.zoneMoves {
		s.moveZone()
	}
	if s.catalog == nil || s.IntN(2) == 0 {
		return randomCatalog(s.Rand, s.zone, s.zoneMoves), false
	}
	next = s.catalog.clone()
	switch s.IntN(4) {
	case 0:
		next.assignments = next.assignments[min(1, len(next.assignments)):]
	case 1:
		next.customers[pick(s.Rand, modelCustomers...)] = randomCustomer(s.Rand)
	default:
		// The last pattern only takes time that had no owner.
		next.assignments = append(next.assignments, modelAssignment{"birch", pick(s.Rand, "odd*", "cam-*", "truck-1*"), "fleet", randomMinute(s.Rand), time.Time{}})
		harmless = true
	}
	return next, harmless
}

func (s *story) apply() {
	next, harmless := s.nextCatalog()
	application := func(backdate, dryRun bool) *catalogs.Application {
		a := &catalogs.Application{Backdate: backdate, DryRun: dryRun}
		_, err := a.TOML.Write([]byte(next.toml()))
		require.NoError(s.t, err)
		return a
	}
	var foreseen months.Verdict
	foresees := s.IntN(2) == 0
	if foresees {
		var err error
		foreseen, err = s.central.months.Apply(s.t.Context(), application(false, true))
		require.NoError(s.t, err)
		if harmless {
			require.NotEqual(s.t, months.NeedsBackdate, foreseen.Outcome, "with %v", foreseen.Differences)
		} else if s.catalog != nil && s.backdates(next) {
			require.Equal(s.t, months.NeedsBackdate, foreseen.Outcome, "with %v", foreseen.Differences)
		}
	}
	s.insist(func() error {
		_, err := s.central.months.Apply(s.t.Context(), application(true, false))
		return err
	})
	if s.catalog = next; foresees {
		s.requireForeseen(foreseen.Differences)
	}
}

// backdates reports whether a catalog changes the price of an open month, other than by giving devices an owner.
func (s *story) backdates(next *modelCatalog) bool {
	gainsOwner := func(device string, at time.Time) bool {
		was, _ := s.catalog.owner(device, at, true)
		is, _ := next.owner(device, at, true)
		return was == "" && is != ""
	}
	for i := len(s.closed); i < len(modelMonths); i++ {
		before, after := s.model(i, s.catalog), s.model(i, next)
		before.leftOut, after.leftOut = gainsOwner, gainsOwner
		if before.hasUsage() && !maps.Equal(before.sums(), after.sums()) {
			return true
		}
	}
	return false
}

func (s *story) requireForeseen(differences []invoice.Difference) {
	for _, d := range differences {
		if d.Month > "2025-06" {
			continue // Fees go on until today, and are the same in each month.
		}
		total := "0"
		for _, v := range s.invoices(d.Month).Invoices {
			if v.Customer.ID == d.Customer.ID && v.Currency == d.Currency {
				total = v.Total().String()
			}
		}
		require.Equal(s.t, total, d.After.String(), "the total that apply foresaw for %+v", d)
	}
}

func (s *story) closeMonth() {
	i := len(s.closed)
	if i == len(modelMonths)-1 {
		return
	}
	month, request := closedMonth{catalog: s.catalog}, months.Closing{Month: nameOf(i), Force: true}
	if s.catalog == nil {
		request.Zone = s.zone.String()
		month.from, month.to = s.edges(i, s.zone)
		month.stated = s.atGatewayPrices(month)
	} else {
		month.from, month.to = s.edges(i, s.catalog.zone)
	}
	s.insist(func() error {
		_, err := s.central.months.Close(s.t.Context(), request)
		return err
	})
	s.closed = append(slices.Clip(s.closed), month)
	if s.catalog == nil {
		return
	}
	s.noteDocuments(i)
	s.requireOwnLinesPriced(i)
	for _, v := range s.invoices(nameOf(i + 1)).Invoices {
		require.False(s.t, slices.ContainsFunc(v.Lines, func(l invoice.Line) bool { return l.Kind == invoice.CarriedOver }), "nothing is new, yet %+v", v)
	}
}

func (s *story) reissue() {
	i := s.IntN(max(1, len(s.closed)))
	if i == len(s.closed) || s.closed[i].catalog == nil {
		return
	}
	reissue := func(dryRun bool) (documents []invoice.Invoice, _ error) {
		done, err := s.central.months.Reissue(s.t.Context(), months.Reissuing{Month: nameOf(i), Reason: "put right", DryRun: dryRun, Force: true})
		if err != nil {
			return nil, err
		}
		return done.Documents.Invoices, nil
	}
	foreseen, err := reissue(true)
	require.NoError(s.t, err)
	s.insist(func() error { _, err := reissue(false); return err })
	s.closed = slices.Clone(s.closed)
	s.closed[i].catalog = s.catalog
	require.Equal(s.t, outline(foreseen), outline(s.noteDocuments(i)), "the documents that a dry run foresaw")
	s.requireOwnLinesPriced(i)
	again, err := reissue(false)
	require.NoError(s.t, err)
	require.Empty(s.t, outline(again), "reissuing again")
	s.check()
}

func outline(documents []invoice.Invoice) (lines []string) {
	for _, v := range documents {
		lines = append(lines, fmt.Sprintf("%s %s %s, cancels %q, replaces %q", v.Customer.ID, v.Total(), v.Currency, v.Cancels, v.Replaces))
	}
	return lines
}

func (s *story) backUp() {
	var file bytes.Buffer
	require.NoError(s.t, s.central.backUp(s.t.Context(), archive.NewWriter(&file, backupKind)))
	s.backup, s.backedUp = file.Bytes(), s.decisions
}

// restore loses central's disk, though not ClickHouse. The operator then repeats the credits and revocations, as the manual says to.
func (s *story) restore() {
	if s.backup == nil {
		return
	}
	require.NoError(s.t, s.central.Close())
	s.config.DataDir = s.t.TempDir()
	_, err := Restore(s.t.Context(), &s.config, bytes.NewReader(s.backup), quiet)
	require.NoError(s.t, err)
	s.open()
	lost := s.credits[len(s.backedUp.credits):]
	s.decisions = s.backedUp
	s.deliver()
	for _, decision := range lost {
		s.decide(decision)
	}
}
