package books

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shopspring/decimal"
	"golang.org/x/text/currency"

	"github.com/meterd/meterd/internal/kv"
)

// SimulatedPrefix starts the id of every simulated device.
const SimulatedPrefix = "sim-"

var closingsKey = []byte("closings")

// closing freezes a month: its statement holds the entries within the frontier, for ever.
type closing struct {
	BillingMonth
	At       time.Time `json:"at"`
	Frontier Frontier  `json:"frontier"`
}

// Statements makes and closes monthly statements. Closed months follow each other without a gap,
// so each late entry is carried over to exactly one statement.
type Statements struct {
	books Books
	db    *kv.DB
	mu    sync.Mutex
}

// NewStatements keeps its closings in db.
func NewStatements(books Books, db *kv.DB) *Statements { return &Statements{books: books, db: db} }

// Line is one device's total in one currency.
type Line struct {
	Total
	CarriedOver decimal.Decimal
}

// Rounded is the amount due, rounded once, half away from zero, to the currency's usual places.
func (l Line) Rounded() string {
	places := 2
	if unit, err := currency.ParseISO(l.Currency); err == nil {
		places, _ = currency.Standard.Rounding(unit)
	}
	return l.Amount.Add(l.CarriedOver).StringFixed(int32(places))
}

// Statement is a month's lines, by device and currency.
type Statement struct {
	Lines []Line
	// ClosedAt is zero while the month is open.
	ClosedAt time.Time
}

func (s *Statements) closings(month BillingMonth) ([]closing, error) {
	closings, err := kv.GetJSON[[]closing](s.db, closingsKey)
	if err == nil && len(closings) > 0 && closings[0].Zone != month.Zone {
		err = fmt.Errorf("%w: months here are closed in %s, so statements must use that zone", ErrRefused, closings[0].Zone)
	}
	return closings, err
}

// Statement adds up a month.
func (s *Statements) Statement(ctx context.Context, month BillingMonth, simulated bool) (Statement, error) {
	closings, err := s.closings(month)
	if err != nil {
		return Statement{}, err
	}
	var statement Statement
	within := s.books.Frontier()
	if i := slices.IndexFunc(closings, func(c closing) bool { return c.Name == month.Name }); i >= 0 {
		statement.ClosedAt, within = closings[i].At, closings[i].Frontier
	}
	byDevice := Grouping{Device: true}
	own, err := s.books.Totals(ctx, Filter{From: month.From, To: month.To, Within: within}, byDevice)
	if err != nil {
		return Statement{}, err
	}
	var late []Total
	if i := slices.IndexFunc(closings, func(c closing) bool { return c.To.Equal(month.From) }); i >= 0 {
		if late, err = s.books.Totals(ctx, Filter{From: closings[0].From, To: month.From, Past: closings[i].Frontier, Within: within}, byDevice); err != nil {
			return Statement{}, err
		}
	}
	all, carried := NewTally(byDevice), map[Key]decimal.Decimal{}
	for _, total := range own {
		all.Add(total)
	}
	for _, total := range late {
		carried[total.Key], total.Amount = total.Amount, decimal.Zero
		all.Add(total)
	}
	totals, err := all.Totals()
	for _, total := range totals {
		if simulated || !strings.HasPrefix(total.Device, SimulatedPrefix) {
			statement.Lines = append(statement.Lines, Line{total, carried[total.Key]})
		}
	}
	return statement, err
}

// Close freezes a month. Unless forced, it refuses while a gateway has not reported up to the month's end.
func (s *Statements) Close(month BillingMonth, force bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	closings, err := s.closings(month)
	if err != nil || slices.ContainsFunc(closings, func(c closing) bool { return c.Name == month.Name }) {
		return err
	}
	if n := len(closings); n > 0 && !closings[n-1].To.Equal(month.From) {
		return fmt.Errorf("%w: months close in order, and the last one closed is %s", ErrRefused, closings[n-1].Name)
	}
	if complete := s.books.Completeness("", month.To); !force && (len(complete.Behind) > 0 || time.Now().Before(month.To)) {
		return fmt.Errorf("%w: %s is not complete, waiting for %s; wait, retire a gateway that is gone, or use --force",
			ErrRefused, month.Name, cmp.Or(strings.Join(complete.Behind, ", "), "its end"))
	}
	return kv.PutJSON(s.db, closingsKey, append(closings, closing{month, time.Now().UTC(), s.books.Frontier()}))
}
