package central

import (
	"errors"
	"slices"

	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/kv"
)

func chunksOf(gateway string) string    { return chunkPrefix + gateway + "\x00" }
func manifestsOf(gateway string) string { return manifestPrefix + gateway + "\x00" }

func chunksIn(manifest []byte) ([]checkpoint.ChunkID, error) {
	image, err := checkpoint.NewImage(manifest, nil)
	if err != nil {
		return nil, err
	}
	return image.Chunks(), nil
}

func checkSnapshotPart(p *parcel) error {
	if p.Snapshot == nil {
		if !p.Chunk.Names(p.body) {
			return errors.New("damaged: a chunk does not match its hash")
		}
		return nil
	}
	if p.Snapshot.ID != exchange.SnapshotID(p.body) || p.Snapshot.End > p.Previous.Seq {
		return errors.New("damaged: a snapshot does not match its manifest, or comes before its entries")
	}
	_, err := chunksIn(p.body)
	return err
}

func (r *round) keepChunk(m *fleet.Member, p *parcel) error {
	return r.db.Write(kv.Pair{Key: []byte(chunksOf(m.ID) + string(p.Chunk)), Value: p.body})
}

// keepSnapshot adds an offered snapshot if its chunks are all here and whole, and otherwise names the rest.
func (r *round) keepSnapshot(m *fleet.Member, p *parcel, receipt *exchange.Receipt) error {
	if slices.ContainsFunc(m.Snapshots, func(s exchange.Snapshot) bool { return s.ID == p.Snapshot.ID }) {
		return nil
	}
	chunks, err := chunksIn(p.body)
	if err != nil {
		return err
	}
	receipt.Offered = p.Snapshot.ID
	for _, id := range chunks {
		if chunk, err := r.db.Get([]byte(chunksOf(m.ID) + string(id))); err != nil || !id.Names(chunk) {
			receipt.Missing = append(receipt.Missing, id)
		}
	}
	// Collecting before the snapshot is added, not after, spares all that the published member still lists.
	if err := r.collect(m, chunks); err != nil || len(receipt.Missing) > 0 {
		return err
	}
	m.Snapshots = append(m.Snapshots[max(0, len(m.Snapshots)-r.config.Snapshot.Keep+1):], *p.Snapshot)
	return r.db.Write(kv.Pair{Key: []byte(manifestsOf(m.ID) + p.Snapshot.ID), Value: p.body})
}

// collect deletes the gateway's manifests and chunks that neither a kept snapshot nor the offered snapshot needs.
func (r *round) collect(m *fleet.Member, offered []checkpoint.ChunkID) error {
	needed, kept := map[string]bool{}, slices.Clone(m.Snapshots)
	if published := r.Member(m.ID); published != nil {
		kept = append(kept, published.Snapshots...)
	}
	for _, s := range kept {
		key := manifestsOf(m.ID) + s.ID
		needed[key] = true
		// A damaged manifest needs no chunks. It is refused by name if anyone asks for it.
		manifest, _ := r.db.Get([]byte(key))
		chunks, _ := chunksIn(manifest)
		offered = append(slices.Clip(offered), chunks...)
	}
	for _, id := range offered {
		needed[chunksOf(m.ID)+string(id)] = true
	}
	batch := r.db.Batch()
	for _, prefix := range []string{manifestsOf(m.ID), chunksOf(m.ID)} {
		batch.DeleteRange(kv.Range{Prefix: prefix}, needed)
	}
	return batch.Flush()
}
