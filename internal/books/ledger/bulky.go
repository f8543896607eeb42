package ledger

import (
	"cmp"
	"context"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// An entry's evidence is bulky past bulkyPerMinute bytes for each minute of its window, which is some 400 heartbeats,
// and past leastBulky. A full budget takes such evidence first, so that one device cannot push out that of the others.
const bulkyPerMinute, leastBulky = 8 << 10, 2 << 10

func isBulky(e *billing.Entry, evidence billing.Evidence) bool {
	return int64(len(evidence)) > max(leastBulky, bulkyPerMinute*e.Window.Length/time.Minute.Milliseconds())
}

// indexBulky notes a group that has bulky evidence, with its running time and about how many stored bytes that takes.
func indexBulky(batch *kv.Batch, g *group, blocks []packedBlock) {
	var bytes int64
	for i := range blocks {
		bytes += blocks[i].bulkyBytes
	}
	if bytes > 0 {
		batch.Put(kv.Key(bulkyPrefix, g.last()), wire.Ints(nil, int64(g.running), bytes))
	}
}

// planBulky moves the mark for bulky evidence on while there is an excess, and returns the excess that others must bear.
// What is too new to prune is left out of that as well, since its turn will come.
func (l *Ledger) planBulky(view kv.View, next *marks, policy Retention, excess int64) (int64, error) {
	for pair, err := range view.Scan(kv.Range{Prefix: bulkyPrefix, From: kv.Key(bulkyPrefix, next.Bulky+1)}) {
		if err != nil {
			return 0, err
		}
		last, r := kv.Number(pair.Key), wire.Read(pair.Value)
		if excess <= 0 || last > next.End {
			break
		}
		if l.running()-time.Duration(r.Int()) > min(minKept, policy.Evidence) {
			next.Bulky = last
		}
		excess -= r.Int()
	}
	return excess, nil
}

// deleteBulky deletes the bulky evidence up to a position.
func (l *Ledger) deleteBulky(ctx context.Context, view kv.View, upTo uint64) error {
	// A group whose entries are pruned may have left its index behind, until finishPrune.
	for pair, err := range view.Scan(kv.Range{Prefix: bulkyPrefix, From: kv.Key(bulkyPrefix, l.pruned().Entries+1), KeysOnly: true}) {
		if err != nil || kv.Number(pair.Key) > upTo {
			return err
		}
		g, err := l.group(view, kv.Number(pair.Key))
		if err == nil {
			err = l.pruneBulky(g)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// pruneBulky deletes the group's index last, so that the next prune finishes what a crash leaves.
func (l *Ledger) pruneBulky(g *group) error {
	l.pruning.Lock()
	defer l.pruning.Unlock()
	changes, freed, err := l.thin(g, func(e *billing.Entry, evidence billing.Evidence) bool { return !isBulky(e, evidence) })
	if err != nil {
		return err
	}
	if err := l.rewrite(append(changes, kv.Pair{Key: kv.Key(bulkyPrefix, g.last())})); err != nil {
		return err
	}
	next := l.pruned()
	next.Freed += freed
	return l.retain(next)
}
