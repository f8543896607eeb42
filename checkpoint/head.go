package checkpoint

import (
	"bytes"
	"maps"
	"slices"

	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/rows"
)

// maxInlineToken keeps the manifest to a size that Badger takes in one write, and later reclaims.
const maxInlineToken = 64 << 10

var manifestKey = []byte("manifest")

// head is a manifest as the store holds it. A sink's token may carry much output,
// so large ones move to a segment of their own.
type head struct {
	manifest
	Tokens segment `json:"tokens,omitzero"`
}

// writeHead stores m, and returns the chunks of its large tokens.
func (s *Store) writeHead(m manifest) ([]ChunkID, error) {
	h := head{manifest: m}
	h.Meta.Sinks = maps.Clone(m.Meta.Sinks)
	var large []rows.Record
	for _, uid := range slices.Sorted(maps.Keys(m.Meta.Sinks)) {
		if token := m.Meta.Sinks[uid]; len(token) > maxInlineToken {
			large, h.Meta.Sinks[uid] = append(large, rows.Record{Key: []byte(uid), Value: token}), nil
		}
	}
	var err error
	h.Tokens, err = writeSegment(rows.Stream(large), func(id ChunkID, chunk []byte) error {
		return s.db.Write(kv.Pair{Key: chunkKey(id), Value: chunk})
	})
	if err != nil {
		return nil, err
	}
	return h.Tokens.Chunks, kv.PutJSON(s.db, manifestKey, h)
}

// readHead returns the stored manifest, which has number 0 if there is none.
func (s *Store) readHead() (manifest, error) {
	h, err := kv.GetJSON[head](s.db, manifestKey)
	if err != nil || h.Number == 0 {
		return manifest{}, err
	}
	if err := h.check(); err != nil {
		return manifest{}, err
	}
	for record, err := range h.Tokens.records(s.chunk) {
		if err != nil {
			return manifest{}, err
		}
		h.Meta.Sinks[string(record.Key)] = bytes.Clone(record.Value)
	}
	return h.manifest, nil
}
