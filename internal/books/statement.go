package books

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/shopspring/decimal"
)

// Statements makes and closes monthly statements. Closed months follow each other without a gap,
// so each late entry is carried over to exactly one statement.
type Statements struct {
	books  Books
	record ClosingsRecord
	mu     sync.Mutex
}

// NewStatements makes statements of the books.
func NewStatements(books Books, record ClosingsRecord) *Statements {
	return &Statements{books: books, record: record}
}

// Line is one device's total in one currency.
type Line struct {
	Total
	CarriedOver decimal.Decimal
	places      int32
}

// Rounded is the amount due, rounded once, half away from zero, to the currency's places.
func (l Line) Rounded() string { return l.Amount.Add(l.CarriedOver).StringFixed(l.places) }

// Statement is a month's lines, by device and currency.
type Statement struct {
	// Month has the edges that were used.
	Month BillingMonth
	Lines []Line
	// Simulated lists the devices that were left out, in order.
	Simulated []string
	// ClosedAt is zero while the month is open.
	ClosedAt time.Time
	// LacksPruned says that entries which may belong on it are pruned, and have no sums.
	LacksPruned bool
}

// Statement adds up a month.
func (s *Statements) Statement(ctx context.Context, month BillingMonth, includeSimulated bool) (Statement, error) {
	closed, err := s.closings()
	if err != nil {
		return Statement{}, err
	}
	if month, err = closed.fit(month); err != nil {
		return Statement{}, err
	}
	statement, rules := Statement{Month: month}, currentRules()
	own := Filter{From: month.From, To: month.To, Within: s.books.Frontier()}
	if c := closed.find(month.Name); c != nil {
		statement.ClosedAt, own.Within, rules = c.At, c.Frontier, cmp.Or(c.Rules, firstReleaseRules())
	}
	var late *Filter
	if before := closed.find(month.nameAfter(-1)); before != nil {
		late = &Filter{From: closed[0].From, To: month.From, Past: before.Frontier, Within: own.Within}
	}
	totals, carried, err := s.sum(ctx, own, late)
	if statement.LacksPruned, err = AllowPruned(err); err != nil {
		return Statement{}, err
	}
	leftOut := func(string) bool { return false }
	if !includeSimulated {
		if leftOut, err = s.simulatedTest(ctx, rules, totals, own); err != nil {
			return Statement{}, err
		}
	}
	for _, total := range totals {
		if leftOut(total.Device) {
			statement.Simulated = append(statement.Simulated, total.Device)
		} else {
			statement.Lines = append(statement.Lines, Line{total, carried[total.Key], rules.places(total.Currency)})
		}
	}
	statement.Simulated = slices.Compact(statement.Simulated)
	return statement, nil
}

// sum totals a month's own entries and any late ones by device. The late entries' amounts are kept apart, in carried.
// Like [Books.Totals], it may return [ErrPruned] along with them.
func (s *Statements) sum(ctx context.Context, own Filter, late *Filter) (totals []Total, carried map[Key]decimal.Decimal, _ error) {
	byDevice := Grouping{Device: true}
	totals, ownErr := s.books.Totals(ctx, own, byDevice)
	if _, err := AllowPruned(ownErr); err != nil || late == nil {
		return totals, nil, ownErr
	}
	lateTotals, lateErr := s.books.Totals(ctx, *late, byDevice)
	if _, err := AllowPruned(lateErr); err != nil {
		return nil, nil, err
	}
	all, carried := NewTally(byDevice), map[Key]decimal.Decimal{}
	for _, total := range totals {
		all.Add(total)
	}
	for _, total := range lateTotals {
		carried[total.Key], total.Amount = total.Amount, decimal.Zero
		all.Add(total)
	}
	return all.Totals(), carried, cmp.Or(ownErr, lateErr)
}
