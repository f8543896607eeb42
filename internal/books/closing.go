package books

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/storage/kv"
)

// ClosingsRecord is where a server keeps its closed months.
type ClosingsRecord = kv.Record[closings]

// ClosingsIn names that record in a store.
func ClosingsIn(db *kv.DB) ClosingsRecord { return kv.NewRecord[closings](db, "closings") }

// Closing freezes a month: its statement holds the entries within the frontier, for ever.
type Closing struct {
	BillingMonth
	At       time.Time `json:"at"`
	Frontier Frontier  `json:"frontier"`
	// Rules is nil in a month that the first release closed.
	Rules *rules `json:"rules,omitempty"`
	// CatalogVersion is that of the month's invoices, or 0 if it has none.
	CatalogVersion int `json:"catalog_version,omitempty"`
	// Simulated says that the invoices count simulated devices.
	Simulated bool `json:"simulated,omitempty"`
	// Credits counts central's credits at the closing. Any later one may still change the month.
	Credits int `json:"credits,omitempty"`
	// HasSums says that central has stored each device's sums within the frontier. Earlier releases did not.
	HasSums bool `json:"has_sums,omitempty"`
}

// closings are the closed months, in order. Each starts where the one before it ends.
type closings []Closing

func (s *Statements) closings() (closings, error) { return s.record.Get() }

// Closings returns the closed months, in order.
func (s *Statements) Closings() ([]Closing, error) { return s.closings() }

// find returns the closing of a month, or nil while the month is open.
func (cs closings) find(name string) *Closing {
	if i := slices.IndexFunc(cs, func(c Closing) bool { return c.Name == name }); i >= 0 {
		return &cs[i]
	}
	return nil
}

// fit gives a closed month the edges that it was closed with, and makes an open month meet its closed neighbour.
// So the hours between two zones' midnights are in exactly one month.
func (cs closings) fit(month BillingMonth) (BillingMonth, error) {
	if closed := cs.find(month.Name); closed != nil {
		if closed.Zone != month.Zone {
			return month, fmt.Errorf("%w: %s was closed in %s and stays so; leave out --tz to see it. A later month may close in %s",
				ErrRefused, month.Name, closed.Zone, month.Zone)
		}
		return closed.BillingMonth, nil
	}
	if before := cs.find(month.nameAfter(-1)); before != nil {
		month.From = before.To
	}
	if after := cs.find(month.nameAfter(1)); after != nil {
		month.To = after.From
	}
	return month, nil
}

// Month reads a month as its statement has it. Without a zone, a closed month is in its own, and an open month
// is in that of the last one closed, or in UTC.
func (s *Statements) Month(name, zone string) (BillingMonth, error) {
	month, err := ParseMonth(name, zone)
	if err != nil {
		return month, err
	}
	closed, err := s.closings()
	if err != nil {
		return month, err
	}
	if zone == "" && len(closed) > 0 {
		zone = cmp.Or(closed.find(month.Name), &closed[len(closed)-1]).Zone
		if month, err = ParseMonth(name, zone); err != nil {
			return month, err
		}
	}
	return closed.fit(month)
}

// Close freezes a month, and returns the causes of the objections that force overrode. Closing it again changes nothing.
func (s *Statements) Close(ctx context.Context, month BillingMonth, force bool) (overrode []string, _ error) {
	return s.CloseWith(ctx, month, force, func(*Closing) ([]Objection, func() error, error) { return nil, func() error { return nil }, nil })
}

// Documents draws up what closes together with a statement, and may amend the closing to match.
// store runs only if the month closes, and before the closing that makes the documents count.
type Documents func(*Closing) (_ []Objection, store func() error, _ error)

// CloseWith is [Statements.Close] for a month that has other documents too.
func (s *Statements) CloseWith(ctx context.Context, month BillingMonth, force bool, draw Documents) (overrode []string, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	closed, err := s.closings()
	if err != nil {
		return nil, err
	}
	if month, err = closed.fit(month); err != nil || closed.find(month.Name) != nil {
		return nil, err
	}
	objections, err := s.objections(ctx, month, closed)
	if err != nil {
		return nil, err
	}
	closing := Closing{BillingMonth: month, At: time.Now().UTC(), Frontier: s.books.Frontier(), Rules: currentRules()}
	further, store, err := draw(&closing)
	if err != nil {
		return nil, err
	}
	if overrode, err = overrule(month, append(objections, further...), force); err != nil {
		return nil, err
	}
	if err := store(); err != nil {
		return nil, err
	}
	return overrode, s.record.Put(append(closed, closing))
}
