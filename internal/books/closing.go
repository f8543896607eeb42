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
	// CatalogVersion is the one that the month keeps, or 0 if it has no invoices. Only a reissue changes it.
	CatalogVersion int `json:"catalog_version,omitempty"`
	// Simulated says that the invoices count simulated devices.
	Simulated bool `json:"simulated,omitempty"`
	// Credits counts central's credits at the closing. Any later one may still change the month.
	Credits int `json:"credits,omitempty"`
	// HasSums says that central has stored each device's sums within the frontier. Earlier releases did not.
	HasSums bool `json:"has_sums,omitempty"`
	// Reissues are oldest first. They change the month's invoices, and never its statement.
	Reissues []Reissue `json:"reissues,omitempty"`
}

// Reissue records that a closed month's invoices were priced again.
type Reissue struct {
	// Number counts the reissues of all months, from 1.
	Number int `json:"number"`
	// FormerVersion is the catalog that the month had kept until then.
	FormerVersion int `json:"former_version"`
	// LastClosed names the last month that was closed by then.
	LastClosed string `json:"last_closed"`
}

// CountReissues counts those of all the closed months.
func CountReissues(closed []Closing) (count int) {
	for i := range closed {
		count += len(closed[i].Reissues)
	}
	return count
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

// RecordReissue makes a closed month keep another catalog, and its newest documents count. Those must be stored already.
func (s *Statements) RecordReissue(month string, catalogVersion int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	closed, err := s.closings()
	if err != nil {
		return err
	}
	c := closed.find(month)
	c.Reissues = append(c.Reissues, Reissue{Number: CountReissues(closed) + 1, FormerVersion: c.CatalogVersion, LastClosed: closed[len(closed)-1].Name})
	c.CatalogVersion = catalogVersion
	return s.record.Put(closed)
}

// Windows selects those that start in the month.
func (c *Closing) Windows() Filter { return Filter{From: c.From, To: c.To} }
