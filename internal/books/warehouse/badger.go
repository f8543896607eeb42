package warehouse

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/entrypack"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

const badgerFormat = 1

// Each entry is stored whole under two keys, which makes inserting it again harmless.
const (
	listPrefix   = "d" // device, window start, gateway, epoch, seq
	logPrefix    = "l" // gateway, epoch, seq
	tariffPrefix = "t" // hash of its JSON
)

// Badger is a Store in a directory of central's own.
type Badger struct {
	db      *kv.DB
	tariffs *lru.Cache[uint64, *billing.Tariff]
}

// OpenBadger opens or creates the store.
func OpenBadger(dir string) (*Badger, error) {
	db, err := kv.Open(dir, kv.Options{Format: badgerFormat})
	if err != nil {
		return nil, err
	}
	tariffs, _ := lru.New[uint64, *billing.Tariff](256) // New fails only on a size below 1.
	return &Badger{db, tariffs}, nil
}

// Prepare has nothing to do.
func (*Badger) Prepare(context.Context) error { return nil }

// Close closes the store.
func (b *Badger) Close() error { return b.db.Close() }

func windowKey(device string, start int64) []byte {
	return kv.Key(listPrefix+device+"\x00", kv.Ordered(start))
}

func listKey(k Key) []byte {
	return append(windowKey(k.Device, k.Start), kv.Key(k.ID.Gateway+"\x00", k.ID.Epoch, k.ID.Seq)...)
}

func logOf(id billing.EntryID) string { return string(kv.Key(logPrefix+id.Gateway+"\x00", id.Epoch)) }

// Insert implements Store.
func (b *Badger) Insert(_ context.Context, entries []billing.Entry) error {
	batch, hashes := b.db.Batch(), map[*billing.Tariff]uint64{}
	for i := range entries {
		e := &entries[i]
		hash, known := hashes[e.Tariff]
		if !known {
			data := entrypack.TariffJSON(e.Tariff)
			hash = xxhash.Sum64(data)
			hashes[e.Tariff] = hash
			batch.Put(kv.Key(tariffPrefix, hash), data)
		}
		value := wire.Text(wire.Text(wire.Text(make([]byte, 0, 96), e.ID.Gateway), e.Device), e.Reason)
		value = wire.Uints(value, hash, e.ID.Epoch, e.ID.Seq, uint64(e.Kind), e.Up, e.Down, e.Billable, e.Heartbeats, uint64(e.Flags), uint64(e.Stamps.Boot))
		value = wire.Ints(value, e.Window.Start, e.Window.Length, e.Window.Lap, int64(e.Amount), e.Stamps.First-e.Window.Start, e.Stamps.Last-e.Window.Start)
		if !fitsPlainRow(e) {
			value = append([]byte{packedRow}, entrypack.Encode(entries[i:i+1])...)
		}
		// A crash must not leave an entry listed but missing from its log, so the two keys share a transaction.
		batch.PutTogether(kv.Pair{Key: listKey(KeyOf(e)), Value: value}, kv.Pair{Key: kv.Key(logOf(e.ID), e.ID.Seq), Value: value})
	}
	return batch.Flush()
}

// packedRow starts a row that is a pack, which has a version. A plain row starts with the length of a gateway's id.
const packedRow = 0

// fitsPlainRow reports whether an entry has only the first release's fields, for which plain rows are smaller.
func fitsPlainRow(e *billing.Entry) bool {
	return *e == billing.Entry{
		ID: e.ID, Device: e.Device, Window: e.Window, Kind: e.Kind, Up: e.Up, Down: e.Down, Billable: e.Billable,
		Heartbeats: e.Heartbeats, Amount: e.Amount, Tariff: e.Tariff, Flags: e.Flags, Stamps: e.Stamps, Reason: e.Reason,
	}
}

func (b *Badger) decode(value []byte) (e billing.Entry, err error) {
	if pack, isPacked := bytes.CutPrefix(value, []byte{packedRow}); isPacked {
		entries, err := entrypack.Decode(pack)
		if len(entries) != 1 {
			return e, cmp.Or(err, wire.ErrMalformed)
		}
		return entries[0], nil
	}
	r := wire.Read(value)
	e.ID.Gateway, e.Device, e.Reason = r.Text(), r.Text(), r.Text()
	hash := r.Uint()
	e.ID.Epoch, e.ID.Seq, e.Kind = r.Uint(), r.Uint(), billing.Kind(r.Uint())
	e.Up, e.Down, e.Billable, e.Heartbeats, e.Flags, e.Stamps.Boot = r.Uint(), r.Uint(), r.Uint(), r.Uint(), billing.Flags(r.Uint()), uint32(r.Uint())
	r.Ints(&e.Window.Start, &e.Window.Length, &e.Window.Lap, (*int64)(&e.Amount))
	e.Stamps.First, e.Stamps.Last = e.Window.Start+r.Int(), e.Window.Start+r.Int()
	if err := r.Close(); err != nil {
		return e, err
	}
	var known bool
	if e.Tariff, known = b.tariffs.Get(hash); known {
		return e, nil
	}
	data, err := b.db.Get(kv.Key(tariffPrefix, hash))
	if err != nil {
		return e, kv.Damaged(fmt.Sprintf("the tariff of entry %s: %v", e.ID, err))
	}
	if e.Tariff, err = entrypack.ParseTariff(string(data)); err == nil {
		b.tariffs.Add(hash, e.Tariff)
	}
	return e, err
}

// scan visits the entries in a range until visit returns false.
func (b *Badger) scan(ctx context.Context, r kv.Range, visit func(*billing.Entry) bool) error {
	for pair, err := range b.db.Scan(r) {
		var e billing.Entry
		if err == nil {
			e, err = b.decode(pair.Value)
		}
		if err != nil || ctx.Err() != nil || !visit(&e) {
			return cmp.Or(err, ctx.Err())
		}
	}
	return nil
}

// each visits the entries that match in the order of their keys. It seeks past each device's windows that are out of bounds.
func (b *Badger) each(ctx context.Context, f books.Filter, after *Key, visit func(*billing.Entry) bool) error {
	r := kv.Range{Prefix: listPrefix}
	if f.Device != "" {
		r.Prefix += f.Device + "\x00"
	}
	if after != nil {
		r.From = append(listKey(*after), 0)
	}
	from, to := f.Bounds()
	matches := f.Matcher()
	for seeking := true; seeking; {
		seeking = false
		err := b.scan(ctx, r, func(e *billing.Entry) bool {
			switch {
			case e.Window.Start < from:
				r.From, seeking = windowKey(e.Device, from), true
			case e.Window.Start >= to:
				r.From, seeking = []byte(listPrefix+e.Device+"\x01"), true
			default:
				return !matches(e) || visit(e)
			}
			return false
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// List implements Store.
func (b *Badger) List(ctx context.Context, f books.Filter, after *Key, limit int) (entries []billing.Entry, err error) {
	err = b.each(ctx, f, after, func(e *billing.Entry) bool {
		entries = append(entries, *e)
		return len(entries) < limit
	})
	return entries, err
}

// Log implements Store.
func (b *Badger) Log(ctx context.Context, after billing.EntryID, last uint64, limit int) (entries []billing.Entry, err error) {
	err = b.scan(ctx, kv.Range{Prefix: logOf(after), From: kv.Key(logOf(after), after.Seq+1)}, func(e *billing.Entry) bool {
		if e.ID.Seq <= last {
			entries = append(entries, *e)
		}
		return e.ID.Seq < last && len(entries) < limit
	})
	return entries, err
}

// Totals implements Store.
func (b *Badger) Totals(ctx context.Context, f books.Filter, by books.Grouping) ([]books.Total, error) {
	tally := books.NewTally(by)
	if err := b.each(ctx, f, nil, func(e *billing.Entry) bool { tally.AddEntry(e); return true }); err != nil {
		return nil, err
	}
	return tally.Totals()
}

// Overlaps implements Store.
func (b *Badger) Overlaps(ctx context.Context, f books.Filter) (overlaps []Overlap, err error) {
	var current Overlap
	involved := f.Gateway
	f.Gateway = ""
	keep := func() {
		if len(current.Gateways) > 1 && (involved == "" || slices.Contains(current.Gateways, involved)) && len(overlaps) < MaxOverlaps {
			overlaps = append(overlaps, current)
		}
	}
	err = b.each(ctx, f, nil, func(e *billing.Entry) bool {
		if e.Device != current.Device || e.Window.Start != current.Start {
			keep()
			current = Overlap{Device: e.Device, Start: e.Window.Start}
		}
		if !slices.Contains(current.Gateways, e.ID.Gateway) {
			current.Gateways = append(current.Gateways, e.ID.Gateway)
		}
		return len(overlaps) < MaxOverlaps
	})
	keep()
	return overlaps, err
}
