package checkpoint

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"

	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/internal/storage/wire"
)

const (
	// chunkSize is a chunk's size before compression, and keeps it within a NATS message.
	chunkSize = 256 << 10
	// maxField bounds a key, a row or a token, and so what a small file can make its reader gather.
	maxField = 64 << 20
)

// ChunkID is the SHA-256 of a chunk, in hexadecimal.
type ChunkID string

func identify(chunk []byte) ChunkID {
	sum := sha256.Sum256(chunk)
	return ChunkID(hex.EncodeToString(sum[:]))
}

// Names reports whether the id is that of the chunk.
func (id ChunkID) Names(chunk []byte) bool { return identify(chunk) == id }

type (
	chunkSource = func(ChunkID) ([]byte, error)
	chunkSink   = func(ChunkID, []byte) error
)

// segment is a stream of framed keys and values in key order, cut into chunks wherever the size falls.
type segment struct {
	Records int       `json:"records"`
	Chunks  []ChunkID `json:"chunks"`
}

func writeSegment(records rows.Records, put chunkSink) (s segment, err error) {
	var pending []byte
	drain := func(atLeast int) error {
		rest := pending
		for len(rest) >= atLeast {
			size := min(len(rest), chunkSize)
			chunk := wire.Compress(rest[:size])
			id := identify(chunk)
			s.Chunks, rest = append(s.Chunks, id), rest[size:]
			if err := put(id, chunk); err != nil {
				return err
			}
		}
		pending = append(pending[:0], rest...)
		return nil
	}
	for record, err := range records {
		if err != nil {
			return s, err
		}
		if size := max(len(record.Key), len(record.Value)); size > maxField {
			return s, fmt.Errorf("%.40q takes %d bytes, and a checkpoint holds up to %d under one key", record.Key, size, maxField)
		}
		s.Records++
		if pending = wire.Text(wire.Text(pending, record.Key), record.Value); len(pending) >= chunkSize {
			if err := drain(chunkSize); err != nil {
				return s, err
			}
		}
	}
	err = drain(1)
	return s, err
}

func (s segment) records(get chunkSource) rows.Records {
	return func(yield func(rows.Record, error) bool) {
		var pending, previous []byte
		count := 0
		for _, id := range s.Chunks {
			data, err := expandChunk(id, get)
			if err != nil {
				yield(rows.Record{}, err)
				return
			}
			for pending = append(pending, data...); ; count++ {
				r := wire.Read(pending)
				if claimsTooMuch(r) {
					yield(rows.Record{}, kv.Damaged(fmt.Sprintf("a record claims over %d bytes", maxField)))
					return
				}
				record := rows.Record{Key: r.Bytes(), Value: r.Bytes()}
				if r.Failed() {
					break // The rest of it is in the next chunk.
				}
				if count > 0 && bytes.Compare(previous, record.Key) >= 0 {
					yield(rows.Record{}, kv.Damaged("a segment's records are out of order"))
					return
				}
				if pending, previous = r.Rest(), record.Key; !yield(record, nil) {
					return
				}
			}
		}
		if len(pending) > 0 || count != s.Records {
			yield(rows.Record{}, kv.Damaged(fmt.Sprintf("a segment holds %d of its %d records", count, s.Records)))
		}
	}
}

// claimsTooMuch judges the next record by its lengths, before the rest of it is gathered.
func claimsTooMuch(r wire.Reader) bool {
	for range 2 {
		ahead := r
		if size := ahead.Uint(); size > maxField || ahead.Failed() && len(r.Rest()) >= binary.MaxVarintLen64 {
			return true
		}
		r.Bytes()
	}
	return false
}

func checkedChunk(id ChunkID, get chunkSource) ([]byte, error) {
	chunk, err := get(id)
	if err == nil && !id.Names(chunk) {
		return nil, kv.Damaged(fmt.Sprintf("chunk %s does not match its hash", id))
	}
	return chunk, err
}

func expandChunk(id ChunkID, get chunkSource) ([]byte, error) {
	chunk, err := checkedChunk(id, get)
	if err != nil {
		return nil, err
	}
	data, err := wire.Expand(chunk)
	if err != nil || len(data) > chunkSize {
		return nil, kv.Damaged(fmt.Sprintf("chunk %s does not expand to %d bytes or fewer", id, chunkSize))
	}
	return data, nil
}
