package ledger

import (
	"errors"
	"fmt"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/entrypack"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// group is the entries of one commit whose windows start at the same time.
type group struct {
	start   int64
	first   uint64
	running time.Duration
	written int64 // on the gateway's clock
	blocks  []block
}

type block struct {
	last                    uint64
	firstDevice, lastDevice string
}

func (g *group) last() uint64 { return g.blocks[len(g.blocks)-1].last }

func (g *group) windowKey() []byte { return kv.Key(windowPrefix, kv.Ordered(g.start), g.last()) }

func (b block) mayHold(device string) bool {
	return device == "" || b.firstDevice <= device && device <= b.lastDevice
}

func (g *group) encode() []byte {
	data := wire.Len(wire.Uints(wire.Ints(nil, g.start, int64(g.running), g.written), g.first), len(g.blocks))
	for _, b := range g.blocks {
		data = wire.Text(wire.Text(wire.Uints(data, b.last-g.first), b.firstDevice), b.lastDevice)
	}
	return data
}

func decodeGroup(data []byte) (*group, error) {
	r := wire.Read(data)
	g := &group{start: r.Int(), running: time.Duration(r.Int()), written: r.Int(), first: r.Uint()}
	g.blocks = wire.List(&r, func() block { return block{g.first + r.Uint(), r.Text(), r.Text()} })
	if g.blocks == nil {
		r.Fail()
	}
	return g, r.Close()
}

// readRecord reads and decodes a record that must exist.
func readRecord[T any](from kv.Getter, key []byte, last uint64, decode func([]byte) (T, error)) (value T, _ error) {
	data, err := from.Get(key)
	if err == nil {
		value, err = decode(data)
	}
	if errors.Is(err, kv.ErrNotFound) || errors.Is(err, wire.ErrMalformed) {
		return value, kv.Damaged(fmt.Sprintf("ledger record %c%d: %v", key[0], last, err))
	}
	return value, err
}

// cached is readRecord through a cache.
func cached[T any](from kv.Getter, cache *lru.Cache[uint64, T], key []byte, last uint64, decode func([]byte) (T, error)) (T, error) {
	if value, ok := cache.Get(last); ok {
		return value, nil
	}
	value, err := readRecord(from, key, last, decode)
	if err == nil {
		cache.Add(last, value)
	}
	return value, err
}

func (l *Ledger) group(view kv.View, last uint64) (*group, error) {
	return cached(view, l.groupCache, kv.Key(groupPrefix, last), last, decodeGroup)
}

func (l *Ledger) entries(from kv.Getter, b block) ([]billing.Entry, error) {
	return cached(from, l.entryCache, entriesPart.key(b.last), b.last, entrypack.Decode)
}

// entriesOver decodes a block in the memory of old entries. It reads past the cache, which is for the meter's look-ups.
func entriesOver(old []billing.Entry, from kv.Getter, b block) ([]billing.Entry, error) {
	return readRecord(from, entriesPart.key(b.last), b.last, func(pack []byte) ([]billing.Entry, error) { return entrypack.DecodeOver(old, pack) })
}

// evidence returns one element for each of the block's entries, nil where it is pruned.
func (l *Ledger) evidence(from kv.Getter, b block) ([]billing.Evidence, error) {
	return cached(from, l.evidenceCache, evidencePart.key(b.last), b.last, decodeEvidence)
}

func decodeEvidence(packed []byte) (all []billing.Evidence, _ error) {
	data, err := wire.Expand(packed)
	if err != nil {
		return nil, err
	}
	r := wire.Read(data)
	for r.More() {
		evidence := r.Bytes()
		if len(evidence) == 0 {
			evidence = nil
		}
		all = append(all, evidence)
	}
	return all, r.Close()
}
