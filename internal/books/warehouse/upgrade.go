package warehouse

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/entrypack"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// Format 1 has a row for each entry. No later format uses its prefixes.
const (
	rowPrefix       = "l" // gateway, epoch, seq
	rowTariffPrefix = "t" // hash of its JSON
)

// The suffixes of the directories beside a store that is being converted. Both get deleted, so neither
// is one that people give a copy of their own, as they do ".old".
const (
	draftSuffix = ".draft"
	oldSuffix   = ".replaced"
)

// convert replaces a store of format 1 with a copy in the current format. The old store is only read until the copy is
// whole, and renaming it to dir.replaced is the moment of the change. After a crash before that, the work starts again.
func convert(dir string, logger *slog.Logger) error {
	dir = followLinks(dir) // A store that was put on another disk stays there.
	if err := finishSwap(dir); err != nil {
		return err
	}
	if format, err := kv.StoredFormat(dir); err != nil || format != 1 {
		return nil //nolint:nilerr // Opening the store reports what is wrong with it.
	}
	if isMountPoint(dir) {
		return fmt.Errorf("%s is a mount point, so a converted copy cannot take its place; it is unchanged. "+
			"Mount that disk elsewhere, move the store's files into a new directory on it, and make store/entries a symbolic link to that directory", dir)
	}
	logger.Info("converting the entry store to a newer format; this happens once", "dir", dir)
	old, err := kv.Open(dir, kv.Options{Format: 1})
	if err != nil {
		return err
	}
	count, err := copyRows(old, dir+draftSuffix, logger)
	if err = cmp.Or(err, old.Close()); err != nil {
		_ = os.RemoveAll(dir + draftSuffix) // This only frees room; the next attempt removes the draft too.
		return fmt.Errorf("convert %s, which is unchanged: %w", dir, err)
	}
	if err := renameSynced(dir, dir+oldSuffix); err != nil {
		return err
	}
	logger.Info("converted the entry store", "entries", count)
	return finishSwap(dir)
}

// finishSwap puts a whole draft in the place of a store that was renamed away, and deletes that store.
func finishSwap(dir string) error {
	if !kv.Exists(dir + oldSuffix) {
		return nil
	}
	if kv.Exists(dir + draftSuffix) {
		// An older build that started in between has made an empty store here, and then refused to use it.
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		if err := renameSynced(dir+draftSuffix, dir); err != nil {
			return err
		}
	}
	return os.RemoveAll(dir + oldSuffix)
}

func renameSynced(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return kv.SyncDir(filepath.Dir(to))
}

// copyRows fills a new store at draft, and checks that it holds as many entries as were read.
func copyRows(old *kv.DB, draft string, logger *slog.Logger) (count int64, err error) {
	const logEvery = 5_000_000
	if err := os.RemoveAll(draft); err != nil {
		return 0, err
	}
	store, err := openBadger(draft)
	if err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, store.Close()) }()
	rows := rowReader{old, map[uint64]*billing.Tariff{}}
	var entries []billing.Entry
	var weight int64
	for pair, err := range old.Scan(kv.Range{Prefix: rowPrefix}) {
		if err != nil {
			return 0, err
		}
		e, err := rows.decode(pair.Value)
		if err != nil {
			return 0, kv.Damaged(fmt.Sprintf("row %q: %v", pair.Key, err))
		}
		entries = append(entries, e)
		weight += weightOf(&e)
		if weight >= fullWeight {
			if err := store.Insert(context.Background(), entries); err != nil {
				return 0, err
			}
			entries, weight = entries[:0], 0
		}
		count++
		if count%logEvery == 0 {
			logger.Info("still converting the entry store", "entries", count)
		}
	}
	if err := store.Insert(context.Background(), entries); err != nil {
		return 0, err
	}
	if stored := store.count(); stored != count {
		return 0, kv.Damaged(fmt.Sprintf("its %d rows hold %d different entries", count, stored))
	}
	return count, nil
}

func (b *Badger) count() (entries int64) {
	for _, t := range b.trees {
		entries += countEntries(t[0])
	}
	return entries
}

type rowReader struct {
	db      *kv.DB
	tariffs map[uint64]*billing.Tariff
}

func (rows rowReader) decode(row []byte) (e billing.Entry, _ error) {
	r := wire.Read(row)
	e.ID.Gateway, e.Device, e.Reason = r.Text(), r.Text(), r.Text()
	hash := r.Uint()
	e.ID.Epoch, e.ID.Seq, e.Kind = r.Uint(), r.Uint(), billing.Kind(r.Uint())
	e.Up, e.Down, e.Billable, e.Heartbeats = r.Uint(), r.Uint(), r.Uint(), r.Uint()
	e.Flags, e.Stamps.Boot = billing.Flags(r.Uint()), uint32(r.Uint())
	r.Ints(&e.Window.Start, &e.Window.Length, &e.Window.Lap, (*int64)(&e.Amount))
	e.Stamps.First, e.Stamps.Last = e.Window.Start+r.Int(), e.Window.Start+r.Int()
	if err := r.Close(); err != nil {
		return e, err
	}
	if rows.tariffs[hash] == nil {
		data, err := rows.db.Get(kv.Key(rowTariffPrefix, hash))
		if err != nil {
			return e, fmt.Errorf("its tariff: %w", err)
		}
		if rows.tariffs[hash], err = entrypack.ParseTariff(string(data)); err != nil {
			return e, err
		}
	}
	e.Tariff = rows.tariffs[hash]
	return e, nil
}
