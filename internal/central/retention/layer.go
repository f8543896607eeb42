package retention

import (
	"fmt"
	"slices"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// layer is the sums of a month's entries between two frontiers, each that of a closing or of a pruning.
// Every frontier that is asked about holds all of a layer or none of it, so one sequence number stands for the layer.
type layer struct {
	Log string `json:"log"`
	Seq uint64 `json:"seq"`
}

// layerBetween finds none if the second frontier holds no more than the first.
func layerBetween(past, within books.Frontier) (l layer, found bool) {
	for log, last := range within {
		if last > past[log] && (!found || log < l.Log) {
			l, found = layer{log, last}, true
		}
	}
	return l, found
}

func (l layer) isIn(f books.Filter) bool {
	return f.Past[l.Log] < l.Seq && (f.Within == nil || l.Seq <= f.Within[l.Log])
}

// account is one device's part of a layer.
type account struct {
	device string
	// totals are by gateway and currency, and sums by currency and wherever the device's terms or credits have ever changed.
	totals []books.Total
	sums   []books.Sum
}

// blockSize is how many accounts share a key, which ends in the last one's device.
const blockSize = 256

func layerPrefix(month string, number int) string {
	return fmt.Sprintf("books/kept/%s/%d/", month, number)
}

// putLayer takes accounts in the order of their devices. They count only once the record names their layer.
func putLayer(db *kv.DB, prefix string, accounts []account) error {
	batch := db.Batch()
	// An attempt that crashed may have left other blocks.
	batch.DeleteRange(kv.Range{Prefix: prefix}, nil)
	if err := batch.Flush(); err != nil {
		return err
	}
	for block := range slices.Chunk(accounts, blockSize) {
		var data []byte
		for i := range block {
			data = block[i].encode(data)
		}
		batch.Put([]byte(prefix+block[len(block)-1].device), wire.Compress(data))
	}
	return batch.Flush()
}

// readLayer visits one device's account or, with "", all.
func readLayer(db *kv.DB, prefix, device string, visit func(*account)) error {
	for pair, err := range db.Scan(kv.Range{Prefix: prefix, From: []byte(prefix + device)}) {
		if err != nil {
			return err
		}
		block, err := decodeBlock(pair.Value)
		if err != nil {
			return kv.Damaged(fmt.Sprintf("record %q: %v", pair.Key, err))
		}
		for i := range block {
			if device == "" || block[i].device == device {
				visit(&block[i])
			}
		}
		if device != "" {
			break
		}
	}
	return nil
}

func (a *account) encode(data []byte) []byte {
	data = wire.Len(wire.Text(data, a.device), len(a.totals))
	for _, t := range a.totals {
		data = wire.Text(wire.Text(wire.Text(data, t.Gateway), t.Currency), t.Amount.String())
		data = wire.Uints(data, t.Entries, t.Up, t.Down, t.Billable, t.WithdrawnUp, t.WithdrawnDown)
	}
	data = wire.Len(data, len(a.sums))
	for _, s := range a.sums {
		data = wire.Text(wire.Text(wire.Ints(data, s.From), s.Currency), s.Amount.String())
		data = wire.Uints(data, s.Bytes, s.Withdrawn)
	}
	return data
}

func decodeBlock(compressed []byte) (block []account, _ error) {
	data, err := wire.Expand(compressed)
	if err != nil {
		return nil, err
	}
	r := wire.Read(data)
	amount := func() decimal.Decimal {
		d, err := decimal.NewFromString(r.Text())
		if err != nil {
			r.Fail()
		}
		return d
	}
	for r.More() {
		a := account{device: r.Text()}
		a.totals = wire.List(&r, func() books.Total {
			return books.Total{
				Key: books.Key{Device: a.device, Gateway: r.Text(), Currency: r.Text()}, Amount: amount(),
				Entries: r.Uint(), Up: r.Uint(), Down: r.Uint(), Billable: r.Uint(), WithdrawnUp: r.Uint(), WithdrawnDown: r.Uint(),
			}
		})
		a.sums = wire.List(&r, func() books.Sum {
			return books.Sum{From: r.Int(), Currency: r.Text(), Amount: amount(), Bytes: r.Uint(), Withdrawn: r.Uint()}
		})
		block = append(block, a)
	}
	return block, r.Close()
}
