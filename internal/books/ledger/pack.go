package ledger

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/entrypack"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// A block ends once it has this many entries, or this many bytes of evidence.
const (
	blockEntries  = 256
	blockEvidence = 256 << 10
)

// packedBlock is a block as it will be stored.
type packedBlock struct {
	block
	start        int64
	parts        [2][]byte
	fingerprints []fingerprinted
	// bulkyBytes is the share of the compressed evidence that is bulky.
	bulkyBytes int64
}

type fingerprinted struct{ fingerprint, position uint64 }

// Get makes a packed block, which is not stored yet, a [kv.Getter].
func (b *packedBlock) Get(key []byte) ([]byte, error) { return b.parts[kv.Number(key)], nil }

// A stable sort keeps a window's bill before its adjustments.
func sorted(closed []*billing.Closed) []*billing.Closed {
	slices.SortStableFunc(closed, func(a, b *billing.Closed) int {
		if a.Window.Start != b.Window.Start {
			return cmp.Compare(a.Window.Start, b.Window.Start)
		}
		return strings.Compare(a.Device, b.Device)
	})
	return closed
}

// pack numbers sorted entries from after a position.
func (l *Ledger) pack(closed []*billing.Closed, position uint64) (blocks []packedBlock) {
	var entries []billing.Entry
	var evidence []byte
	var fingerprints []fingerprinted
	var bulky int64
	for i, c := range closed {
		position++
		entries = append(entries, c.Entry)
		evidence = wire.Text(evidence, c.Evidence)
		if isBulky(&c.Entry, c.Evidence) {
			bulky += int64(len(c.Evidence))
		}
		if c.ID.Seq == 0 {
			entries[len(entries)-1].ID = billing.EntryID{Gateway: l.issuer.Gateway, Epoch: l.issuer.Epoch, Seq: position}
		}
		for _, fingerprint := range c.Evidence.Fingerprints(&c.Entry) {
			fingerprints = append(fingerprints, fingerprinted{fingerprint, position})
		}
		endsWindow := i == len(closed)-1 || closed[i+1].Window.Start != c.Window.Start
		if endsWindow || len(entries) == blockEntries || len(evidence) >= blockEvidence {
			parts := [2][]byte{entriesPart: entrypack.Encode(entries), evidencePart: wire.Compress(evidence)}
			bulky = bulky * int64(len(parts[evidencePart])) / int64(len(evidence))
			blocks = append(blocks, packedBlock{block{position, entries[0].Device, c.Device}, c.Window.Start, parts, fingerprints, bulky})
			entries, evidence, fingerprints, bulky = entries[:0], evidence[:0], nil, 0
		}
	}
	return blocks
}

// packEarly packs the first half of the entries since the last barrier, if most of that is of one window.
// A device's windows keep their order, which a replacement relies on when central has only some of them.
// Windows close in the order of their devices, but for a few that are ahead. Those stay in the second half until their turn.
func (l *Ledger) packEarly() {
	p := &l.pending
	waiting := sorted(p.closed[p.cut.closed:])
	p.index = index{}
	half := waiting[:(len(waiting)+1)/2]
	if half[len(half)/2].Window.Start != half[len(half)-1].Window.Start {
		return // Blocks of a few entries each would save little, and History would have many to search.
	}
	p.packed = append(p.packed, l.pack(half, l.numbered)...)
	l.numbered += uint64(len(half))
	p.closed = slices.Delete(p.closed, p.cut.closed, p.cut.closed+len(half))
}

// writeGroups stores blocks that follow the position in t. Neighbours with one window start make a group.
func writeGroups(batch *kv.Batch, t *token, blocks []packedBlock) {
	for len(blocks) > 0 {
		size := 1
		for size < len(blocks) && blocks[size].start == blocks[0].start {
			size++
		}
		writeGroup(batch, t, blocks[:size])
		blocks = blocks[size:]
	}
}

// writeGroup puts the group's record first and its index last, so a write that was cut short can be found and undone.
func writeGroup(batch *kv.Batch, t *token, blocks []packedBlock) {
	g := &group{start: blocks[0].start, first: t.End + 1, running: t.Running, written: time.Now().UnixMilli()}
	for i := range blocks {
		g.blocks = append(g.blocks, blocks[i].block)
	}
	batch.Put(kv.Key(groupPrefix, g.last()), g.encode())
	for _, b := range blocks {
		for _, f := range b.fingerprints {
			batch.Put(kv.Key(fingerprintPrefix, f.fingerprint), wire.Uints(wire.Ints(nil, g.start), f.position))
		}
		for p, data := range b.parts {
			batch.Put(part(p).key(b.last), data)
			t.Bytes += int64(len(data))
		}
	}
	indexBulky(batch, g, blocks)
	batch.Put(g.windowKey(), []byte{})
	t.End = g.last()
}
