// Package retention drops the entries of central's old closed months, and answers for them from each device's sums.
//
// A pruning stores the sums, and then one record that makes them count in place of the entries. Only then are the entries
// dropped. No sum reads them after the record, so it does not matter how many of them a crash leaves.
package retention

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/wait"
)

// record says what is pruned, and which layers of sums stand for it.
type record struct {
	books.Pruned
	// Months are the first of the closed months.
	Months []month `json:"months"`
}

type month struct {
	books.BillingMonth
	Layers []layer `json:"layers,omitempty"`
}

// view is a record, and the count of those who read by it.
type view struct {
	record
	readers int
}

// Store is an entry store whose Totals and Sums count the pruned entries too. It is safe for concurrent use.
type Store struct {
	warehouse.Store
	db     *kv.DB
	stored kv.Record[record]

	mu     sync.Mutex
	newest *view
	// readers counts those of all views.
	readers int
}

// Open reads from db what has been pruned of the entries.
func Open(db *kv.DB, entries warehouse.Store) (*Store, error) {
	stored := kv.NewRecord[record](db, "books/pruned")
	r, err := stored.Get()
	return &Store{Store: entries, db: db, stored: stored, newest: &view{record: r}}, err
}

// Pruned returns what is pruned by now.
func (s *Store) Pruned() books.Pruned { return s.current().Pruned }

func (s *Store) current() *record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &s.newest.record
}

// read keeps the entries that its record has no sums of from being dropped, until release is called.
func (s *Store) read() (_ *record, release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.newest
	v.readers, s.readers = v.readers+1, s.readers+1
	return &v.record, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		v.readers, s.readers = v.readers-1, s.readers-1
	}
}

func (s *Store) publish(r record) error {
	if err := s.stored.Put(r); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.newest = &view{record: r}
	return nil
}

// awaitOlderReaders returns once no one reads by a record from before the newest.
func (s *Store) awaitOlderReaders(ctx context.Context) error {
	remain := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.readers > s.newest.readers
	}
	for remain() {
		if !wait.Sleep(ctx, 50*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

// unpruned divides a filter into those that select its entries which are not pruned.
func (r *record) unpruned(f books.Filter) []books.Filter {
	before, during, after := f, f, f
	from, to := f.Bounds()
	during.Past = f.Past.Join(r.Within)
	var parts []books.Filter
	if from < r.From.UnixMilli() {
		before.To, during.From = r.From, r.From
		parts = append(parts, before)
	}
	if to > r.To.UnixMilli() {
		during.To, after.From = r.To, r.To
		parts = append(parts, after)
	}
	return append(parts, during)
}

// layersIn returns the prefixes of the month's layers that a filter's period and frontiers select.
func (m *month) layersIn(f books.Filter) (prefixes []string) {
	from, to := f.Bounds()
	for number, l := range m.Layers {
		if from < m.To.UnixMilli() && m.From.UnixMilli() < to && l.isIn(f) {
			prefixes = append(prefixes, layerPrefix(m.Name, number))
		}
	}
	return prefixes
}

// eachAccount visits the accounts of a filter's device, or of all devices, in the layers that it selects of some months.
func (s *Store) eachAccount(ctx context.Context, f books.Filter, visit func(*account), months ...month) error {
	for _, m := range months {
		for _, prefix := range m.layersIn(f) {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := readLayer(s.db, prefix, f.Device, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// Totals counts a pruned month only whole. It returns [books.ErrPruned] along with totals that would need a part of one.
func (s *Store) Totals(ctx context.Context, f books.Filter, by books.Grouping) (_ []books.Total, lacks error) {
	r, release := s.read()
	defer release()
	if !r.Reaches(f) {
		return s.Store.Totals(ctx, f, by)
	}
	tally := books.NewTally(by)
	for _, part := range r.unpruned(f) {
		totals, err := s.Store.Totals(ctx, part, by)
		if err != nil {
			return nil, err
		}
		for _, total := range totals {
			tally.Add(total)
		}
	}
	from, to := f.Bounds()
	for _, m := range r.Months {
		first, last := m.From.UnixMilli(), m.To.UnixMilli()-1
		if f.Charged || first < from || last >= to || by.PeriodStart(first) != by.PeriodStart(last) {
			if len(m.layersIn(f)) > 0 {
				lacks = books.ErrPruned
			}
			continue
		}
		add := func(a *account) {
			for _, total := range a.totals {
				switch total.PeriodStart = first; {
				case f.Gateway != "" && f.Gateway != total.Gateway:
				case f.Spans.Covers(a.device, first, last):
					tally.Add(total)
				case f.Spans.Touches(a.device, first, last):
					lacks = books.ErrPruned
				}
			}
		}
		if err := s.eachAccount(ctx, f, add, m); err != nil {
			return nil, err
		}
	}
	return tally.Totals(), lacks
}

// Sums counts a stored sum where its stretch starts. That is exact at the cuts of every catalog and credit that its month has had.
// Stored sums are selected only by device, period and frontiers.
func (s *Store) Sums(ctx context.Context, f books.Filter, cuts func(string) []int64, visit func(string, []books.Sum) error) error {
	r, release := s.read()
	defer release()
	if !r.Reaches(f) {
		return s.Store.Sums(ctx, f, cuts, visit)
	}
	from, to := f.Bounds()
	gathered := map[string][]books.Sum{}
	gather := func(device string, sums []books.Sum) {
		own := cuts(device)
		for _, sum := range sums {
			if from <= sum.From && sum.From < to {
				sum.From = books.StretchStart(from, own, sum.From)
				gathered[device] = addSum(gathered[device], sum)
			}
		}
	}
	for _, part := range r.unpruned(f) {
		from, to := part.Bounds()
		inner := func(device string) []int64 {
			return slices.DeleteFunc(slices.Clone(cuts(device)), func(cut int64) bool { return cut <= from || cut >= to })
		}
		err := s.Store.Sums(ctx, part, inner, func(device string, sums []books.Sum) error {
			gather(device, sums)
			return nil
		})
		if err != nil {
			return err
		}
	}
	if err := s.eachAccount(ctx, f, func(a *account) { gather(a.device, a.sums) }, r.Months...); err != nil {
		return err
	}
	for device, sums := range gathered {
		if err := visit(device, sums); err != nil {
			return err
		}
	}
	return nil
}

func addSum(sums []books.Sum, more books.Sum) []books.Sum {
	i := slices.IndexFunc(sums, func(s books.Sum) bool { return s.From == more.From && s.Currency == more.Currency })
	if i < 0 {
		return append(sums, more)
	}
	s := &sums[i]
	s.Bytes, s.Withdrawn, s.Amount = books.AddBytes(s.Bytes, more.Bytes), books.AddBytes(s.Withdrawn, more.Withdrawn), s.Amount.Add(more.Amount)
	return sums
}

// HadEntries reports whether a filter's gateway had entries of its device in any pruned month that its period reaches.
func (s *Store) HadEntries(ctx context.Context, f books.Filter) (had bool, _ error) {
	err := s.eachAccount(ctx, f, func(a *account) {
		had = had || slices.ContainsFunc(a.totals, func(t books.Total) bool { return t.Gateway == f.Gateway })
	}, s.current().Months...)
	return had, err
}
