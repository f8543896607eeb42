package central

import (
	"context"
	"fmt"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// owners says whose a device's windows are. It is what [scope.Rule] knows of central.
type owners struct{ *Central }

func (o owners) Catalog() *catalog.Catalog { return o.settler.Current().Catalog }

func (o owners) Owned(customer string, devices []string, from, to int64) (books.Spans, error) {
	return o.settler.Current().Owned(customer, devices, from, to)
}

func (o owners) Gateways() (ids []string) {
	members, _ := o.All()
	for _, m := range members {
		ids = append(ids, m.ID)
	}
	return ids
}

// listings keeps the spans of the listings that are under way, since finding them reads every device's sums.
type listings = lru.Cache[listing, books.Spans]

// listing is all that a customer's spans depend on, but for which devices have entries.
type listing struct {
	customer, device          string
	from, to                  int64
	version, closed, reissues int
}

func newListings() *listings {
	kept, _ := lru.New[listing, books.Spans](16) // New fails only on a size below 1.
	return kept
}

// withSpans gives a filter that names a customer the spans that the stores go by. A listing's later pages keep those of its first.
func (o owners) withSpans(ctx context.Context, f books.Filter, isLaterPage bool) (books.Filter, error) {
	if f.Customer == nil {
		return f, nil
	}
	s := o.settler.Current()
	from, to := f.Bounds()
	key := listing{*f.Customer, f.Device, from, to, s.Version(), len(s.Closed), books.CountReissues(s.Closed)}
	if spans, kept := o.listings.Get(key); kept && isLaterPage {
		f.Spans = spans
		return f, nil
	}
	devices, err := o.devicesIn(ctx, f)
	if err != nil {
		return f, err
	}
	if f.Spans, err = s.Owned(*f.Customer, devices, from, to); err != nil {
		return f, err
	}
	// A customer that the catalog has dropped still has its closed months.
	if len(f.Spans) == 0 {
		return f, checkCustomer(s, *f.Customer)
	}
	o.listings.Add(key, f.Spans)
	return f, nil
}

// devicesIn lists the devices that a filter may select. The catalog cannot, since a pattern lists none.
func (o owners) devicesIn(ctx context.Context, f books.Filter) (devices []string, _ error) {
	if f.Device != "" {
		return []string{f.Device}, nil
	}
	totals, err := o.kept.Totals(ctx, books.Filter{From: f.From, To: f.To}, books.Grouping{Device: true})
	for i := range totals {
		devices = append(devices, totals[i].Device)
	}
	// The answer says by itself that it lacks a part of a pruned month.
	_, err = books.AllowPruned(err)
	return slices.Compact(devices), err
}

// keepOwned leaves a customer's entries.
func keepOwned(s *settling.State, customer string, entries []billing.Entry) (owned []billing.Entry, _ error) {
	for i := range entries {
		e := &entries[i]
		spans, err := s.Owned(customer, []string{e.Device}, e.Window.Start, e.Window.Start+1)
		if err != nil {
			return nil, err
		}
		if len(spans) > 0 {
			owned = append(owned, *e)
		}
	}
	return owned, checkCustomer(s, customer)
}

// checkCustomer also takes the empty id, which is no one's.
func checkCustomer(s *settling.State, id string) error {
	if s.Catalog == nil {
		return catalogs.ErrNone
	}
	if _, listed := s.Catalog.Customer(id); !listed {
		return fmt.Errorf("%w: the catalog has no customer with the id %.100q", books.ErrNotFound, id)
	}
	return nil
}
