package warehouse

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sort"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// fold visits sums that count each selected entry once. It takes them from as high in each tree as it can.
type fold struct {
	filter books.Filter
	// keeps reports whether the caller can use a sum whole, or needs its windows apart.
	keeps func(*sum) bool
	visit func(gateway string, s *sum)
}

func always(*sum) bool { return true }

func (b *Badger) fold(ctx context.Context, f fold) error {
	s := b.snapshot()
	defer s.Close()
	wanted := devices{only: spansOf(f.filter).devices()}
	if f.filter.Spans != nil {
		f = f.within(f.filter.Spans)
	}
	for _, in := range s.selections(f.filter) {
		for level := range levels {
			if err := f.nodes(ctx, s, &in, in.uncovered(level), wanted); err != nil {
				return err
			}
		}
	}
	return nil
}

// within visits only what lies in some spans, and takes apart the sums that lie partly in one.
func (f fold) within(spans books.Spans) fold {
	touches := func(s *sum) bool { return spans.Touches(s.device, s.firstStart, s.lastStart) }
	keeps := func(s *sum) bool {
		return !touches(s) || spans.Covers(s.device, s.firstStart, s.lastStart) && f.keeps(s)
	}
	return fold{f.filter, keeps, func(gateway string, s *sum) {
		if touches(s) {
			f.visit(gateway, s)
		}
	}}
}

func (f *fold) nodes(ctx context.Context, s snapshot, in *selection, nodes []*node, wanted devices) error {
	for _, n := range nodes {
		if !in.touches(n) || !wanted.between(n.firstDevice, n.lastDevice) {
			continue
		}
		rest, err := wanted, ctx.Err()
		if err == nil && n.hasSums() && !f.filter.Charged && in.firstSeq <= n.firstSeq && n.lastSeq <= in.lastSeq {
			rest.only, err = f.sums(s, in, n, wanted)
			if err == nil && rest.only == nil {
				continue
			}
		}
		switch {
		case err != nil:
		case n.level > 0:
			err = f.nodes(ctx, s, in, in.children(n), rest)
		default:
			err = f.entries(s, in, n, rest)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sums visits a node's sums, and returns the devices for which they will not do.
func (f *fold) sums(s snapshot, in *selection, n *node, wanted devices) (rest []string, _ error) {
	outside := func(s *sum) bool { return s.lastStart < in.from || s.firstStart >= in.to }
	usable := func(sums []sum) bool {
		for i := range sums {
			s := &sums[i]
			if !outside(s) && (s.inexact || s.firstStart < in.from || s.lastStart >= in.to || !f.keeps(s)) {
				return false
			}
		}
		return true
	}
	for block, err := range s.sumBlocks(n, wanted) {
		if err != nil {
			return nil, err
		}
		for len(block) > 0 {
			sums := leadingDevice(block)
			block = block[len(sums):]
			if !usable(sums) {
				rest = append(rest, sums[0].device)
				continue
			}
			for i := range sums {
				if !outside(&sums[i]) {
					f.visit(n.log.gateway, &sums[i])
				}
			}
		}
	}
	return rest, nil
}

func (f *fold) entries(s snapshot, in *selection, run *node, wanted devices) error {
	var single sum
	for block, err := range s.entryBlocks(run, wanted) {
		if err != nil {
			return err
		}
		for i := range block {
			e := &block[i]
			if in.holds(e.ID.Seq, e.Window.Start) && (!f.filter.Charged || e.Amount != 0) && wanted.has(e.Device) {
				single = sumOf(e)
				f.visit(run.log.gateway, &single)
			}
		}
	}
	return nil
}

// Totals implements Store.
func (b *Badger) Totals(ctx context.Context, f books.Filter, by books.Grouping) ([]books.Total, error) {
	tally := books.NewTally(by)
	inOnePeriod := func(s *sum) bool {
		return by.Period == 0 || by.PeriodStart(s.firstStart) == by.PeriodStart(s.lastStart)
	}
	err := b.fold(ctx, fold{f, inOnePeriod, func(gateway string, s *sum) {
		total := books.Total{
			Key:     books.Key{Device: s.device, Gateway: gateway, PeriodStart: s.firstStart, Currency: s.currency},
			Entries: s.counts[entryCount], Up: s.counts[upCount], Down: s.counts[downCount], Billable: s.counts[billableCount],
			WithdrawnUp: s.counts[withdrawnUpCount], WithdrawnDown: s.counts[withdrawnDownCount],
		}
		if s.amount != 0 {
			total.Amount = s.amount.Decimal()
		}
		tally.Add(total)
	}})
	if err != nil {
		return nil, err
	}
	return tally.Totals(), nil
}

// account gathers one device's answer to Sums.
type account struct {
	device string
	cuts   []int64
	sums   []books.Sum
	// pending holds what is still to be added to each sum's amount, since adding decimals allocates.
	pending []billing.Money
	// next is the account that was asked for after this one, last time.
	next *account
}

// stretch counts the cuts up to a window's start.
func stretch(cuts []int64, start int64) int {
	return sort.Search(len(cuts), func(i int) bool { return cuts[i] > start })
}

func (a *account) add(from int64, s *sum) {
	from = books.StretchStart(from, a.cuts, s.firstStart)
	i := 0
	for i < len(a.sums) && (a.sums[i].From != from || a.sums[i].Currency != s.currency) {
		i++
	}
	if i == len(a.sums) {
		a.sums = append(a.sums, books.Sum{From: from, Currency: s.currency})
		a.pending = append(a.pending, 0)
	}
	total := &a.sums[i]
	total.Bytes = books.AddBytes(total.Bytes, books.AddBytes(s.counts[upCount], s.counts[downCount]))
	total.Withdrawn = books.AddBytes(total.Withdrawn, books.AddBytes(s.counts[withdrawnUpCount], s.counts[withdrawnDownCount]))
	if overflows(a.pending[i], s.amount) {
		a.flush(i)
	}
	a.pending[i] += s.amount
}

func (a *account) flush(i int) {
	switch total := &a.sums[i]; {
	case a.pending[i] == 0:
	case total.Amount == decimal.Decimal{}:
		total.Amount = a.pending[i].Decimal()
	default:
		total.Amount = total.Amount.Add(a.pending[i].Decimal())
	}
	a.pending[i] = 0
}

// Sums implements Store.
func (b *Badger) Sums(ctx context.Context, f books.Filter, cuts func(string) []int64, visit func(string, []books.Sum) error) error {
	accounts, current := map[string]*account{}, &account{}
	// inOrder mostly follows the devices' ids, as a catalog does, so the visitor's look-ups stay in the cache.
	var inOrder []*account
	// A log's nodes mostly list the same devices in the same order, so following next spares most look-ups.
	find := func(device string) *account {
		if current.device == device {
			return current
		}
		if current.next == nil || current.next.device != device {
			if accounts[device] == nil {
				accounts[device] = &account{device: device, cuts: cuts(device)}
				inOrder = append(inOrder, accounts[device])
			}
			current.next = accounts[device]
		}
		current = current.next
		return current
	}
	inOneStretch := func(s *sum) bool {
		cuts := find(s.device).cuts
		return stretch(cuts, s.firstStart) == stretch(cuts, s.lastStart)
	}
	from, _ := f.Bounds()
	if err := b.fold(ctx, fold{f, inOneStretch, func(_ string, s *sum) { find(s.device).add(from, s) }}); err != nil {
		return err
	}
	for _, a := range inOrder {
		for i := range a.sums {
			a.flush(i)
		}
		if err := visit(a.device, a.sums); err != nil {
			return err
		}
	}
	return nil
}

// Touched implements Store.
func (b *Badger) Touched(ctx context.Context, past, within books.Frontier) ([]books.Span, error) {
	touched := DaySpans{}
	inOneDay := func(s *sum) bool { return dayOf(s.firstStart) == dayOf(s.lastStart) }
	err := b.fold(ctx, fold{books.Filter{Past: past, Within: within}, inOneDay, func(_ string, s *sum) {
		touched.Add(s.device, s.firstStart, s.lastStart)
	}})
	return touched.Sorted(), err
}

// Overlaps implements Store. The sums tell which devices several gateways have billed, and only their entries are read.
func (b *Badger) Overlaps(ctx context.Context, f books.Filter) (overlaps []Overlap, _ error) {
	involved := f.Gateway
	f.Gateway = ""
	firstGateway, shared := map[string]string{}, map[string]bool{}
	err := b.fold(ctx, fold{f, always, func(gateway string, s *sum) {
		switch first := firstGateway[s.device]; {
		case gateway == books.CentralID:
		case first == "":
			firstGateway[s.device] = gateway
		case first != gateway:
			shared[s.device] = true
		}
	}})
	if err != nil {
		return nil, err
	}
	var spans []books.Span
	from, to := f.Bounds()
	for _, device := range slices.Sorted(maps.Keys(shared)) {
		spans = append(spans, books.Span{Device: device, From: from, To: to})
	}
	errEnough := errors.New("enough overlaps")
	err = eachWindow(ctx, b, f, spans, func(entries []billing.Entry) error {
		var gateways []string
		for i := range entries {
			if gateway := entries[i].ID.Gateway; gateway != books.CentralID && !slices.Contains(gateways, gateway) {
				gateways = append(gateways, gateway)
			}
		}
		if len(gateways) > 1 && (involved == "" || slices.Contains(gateways, involved)) {
			overlaps = append(overlaps, Overlap{entries[0].Device, entries[0].Window.Start, gateways})
		}
		if len(overlaps) == MaxOverlaps {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return overlaps, nil
	}
	return overlaps, err
}
