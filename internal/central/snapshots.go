package central

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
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

func (r *round) keepChunk(m *member, p *parcel) error {
	return r.db.Write(kv.Pair{Key: []byte(chunksOf(m.ID) + string(p.Chunk)), Value: p.body})
}

// keepSnapshot adds an offered snapshot if its chunks are all here and whole, and otherwise names the rest.
func (r *round) keepSnapshot(m *member, p *parcel, receipt *exchange.Receipt) error {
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
func (r *round) collect(m *member, offered []checkpoint.ChunkID) error {
	needed, kept := map[string]bool{}, slices.Clone(m.Snapshots)
	if published := r.member(m.ID); published != nil {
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
		for pair, err := range r.db.Scan(kv.Range{Prefix: prefix, KeysOnly: true}) {
			if err != nil {
				return err
			}
			if !needed[string(pair.Key)] {
				batch.Delete(pair.Key)
			}
		}
	}
	return batch.Flush()
}

// serveFetches answers replacements until stop is called.
func (s *Central) serveFetches(ctx context.Context, conn *nats.Conn) (stop func(), _ error) {
	requests := make(chan *nats.Msg, 64)
	if _, err := conn.ChanSubscribe(s.subjects.Fetch("*"), requests); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case request := <-requests:
				gateway := lastToken(request.Subject)
				// Central may publish anywhere, so it must not lend that right to whoever names a reply subject.
				if !strings.HasPrefix(request.Reply, s.subjects.Inbox(gateway)+".") {
					continue
				}
				var answer []byte
				if problem := s.currentProblem(); problem != nil {
					// A takeover would wait in the log without a word, and fence the gateway at some later time.
					answer = exchange.Encode(exchange.Holdings{Error: "not taking entries: " + problem.Error()}, nil)
				} else {
					answer = s.Answer(ctx, gateway, request.Data)
				}
				_ = request.Respond(answer) // The replacement asks again.
			}
		}
	})
	return func() { cancel(); serving.Wait() }, nil
}

func lastToken(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }

// Answer returns the encoded answer to a replacement's fetch.
func (s *Central) Answer(ctx context.Context, gateway string, request []byte) []byte {
	holdings, body, err := s.fetch(ctx, gateway, request)
	if err != nil {
		holdings = exchange.Holdings{Error: err.Error(), Damaged: errors.Is(err, kv.ErrDamaged) || errors.Is(err, kv.ErrNotFound)}
	}
	return exchange.Encode(holdings, body)
}

func (s *Central) fetch(ctx context.Context, gateway string, data []byte) (holdings exchange.Holdings, body []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	request, _, err := exchange.Decode[exchange.Fetch](data)
	switch m := s.member(gateway); {
	case err != nil || m == nil:
	case request.Manifest != "":
		if body, err = s.db.Get([]byte(manifestsOf(gateway) + request.Manifest)); err != nil {
			err = fmt.Errorf("manifest: %w", err)
		}
	case request.Chunk != "":
		if body, err = s.db.Get([]byte(chunksOf(gateway) + string(request.Chunk))); err != nil {
			err = fmt.Errorf("chunk %s: %w", request.Chunk, err)
		}
	case request.Entries != nil:
		var entries []billing.Entry
		span := request.Entries
		entries, err = s.entries.Log(ctx, billing.EntryID{Gateway: gateway, Epoch: span.Epoch, Seq: span.After}, span.Last, exchange.BatchEntries)
		body, _ = exchange.Pack(entries)
	default:
		holdings = exchange.Holdings{Snapshots: m.Snapshots, Mark: m.Mark}
		for _, log := range m.Logs {
			holdings.Logs = append(holdings.Logs, exchange.Span{Epoch: log.Epoch, After: log.Base, Last: log.Stored.Seq, Handed: log.Handed})
		}
	}
	return holdings, body, err
}
