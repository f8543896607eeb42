// Package shelf keeps a gateway's copies of what central publishes.
//
// They are too large for the task's state, which checkpoints rewrite as they compact it. A shelf is in
// the ledger's store instead, so it is written once and travels in savepoints. Pieces are stored
// first, and mean nothing until their edition is, so a fetch that is cut off changes nothing and resumes.
package shelf

import (
	"context"
	"errors"
	"fmt"

	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/kv"
)

// Shelf holds the editions of one series. Any goroutine may read it, and one at a time may change it.
type Shelf struct {
	db     *kv.DB
	prefix string
	series exchange.Series
}

// New keeps a series under a prefix that all shelves share.
func New(db *kv.DB, prefix string, series exchange.Series) Shelf {
	return Shelf{db, prefix + string(series) + "/", series}
}

func (s Shelf) newestKey() []byte             { return []byte(s.prefix + "newest") }
func (s Shelf) editionKey(name string) []byte { return []byte(s.prefix + "edition/" + name) }
func (s Shelf) pieceKey(id exchange.PieceID) []byte {
	return []byte(s.prefix + "piece/" + string(id))
}

// Newest names the edition that came last, or is empty.
func (s Shelf) Newest() (string, error) { return kv.GetJSON[string](s.db, s.newestKey()) }

// Read returns an edition's content, or [kv.ErrNotFound] if the shelf lacks the edition.
func (s Shelf) Read(name string) ([]byte, error) {
	view := s.db.View()
	defer view.Close()
	edition, err := kv.FindJSON[*exchange.Edition](view, s.editionKey(name))
	if err != nil {
		return nil, err
	}
	return s.content(view, edition)
}

func (s Shelf) content(from kv.Getter, edition *exchange.Edition) (content []byte, _ error) {
	for _, id := range edition.Pieces {
		piece, err := from.Get(s.pieceKey(id))
		if err == nil {
			piece, err = id.Expand(piece)
		}
		if err != nil {
			return nil, kv.Damaged(fmt.Sprintf("%s %s: %v", s.series, edition.Name, err))
		}
		content = append(content, piece...)
	}
	return content, nil
}

// Delivery is an edition whose pieces are all stored, and which is not on the shelf yet.
type Delivery struct {
	*exchange.Edition
	Content []byte
}

// Fetch gets central's edition, or returns nil if there is none to replace the newest.
// It asks only for the pieces that are not stored. Before each write it calls room, whose error ends it.
func (s Shelf) Fetch(ctx context.Context, link exchange.Link, room func() error) (*Delivery, error) {
	held, err := s.Newest()
	if err != nil {
		return nil, err
	}
	edition, err := exchange.FetchEdition(ctx, link, s.series, held)
	if err != nil || edition == nil {
		return nil, err
	}
	for _, id := range edition.Pieces {
		if _, err = s.db.Get(s.pieceKey(id)); errors.Is(err, kv.ErrNotFound) {
			err = s.fetchPiece(ctx, link, id, room)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := room(); err != nil {
		return nil, err
	}
	content, err := s.content(s.db, edition)
	return &Delivery{edition, content}, err
}

func (s Shelf) fetchPiece(ctx context.Context, link exchange.Link, id exchange.PieceID, room func() error) error {
	if err := room(); err != nil {
		return err
	}
	compressed, err := exchange.FetchPiece(ctx, link, s.series, id)
	if err != nil {
		return err
	}
	if _, err := id.Expand(compressed); err != nil {
		return err
	}
	return s.db.Write(kv.Pair{Key: s.pieceKey(id), Value: compressed})
}

// Put makes a delivery the newest edition. Those before it stay until Sweep.
func (s Shelf) Put(d *Delivery) error {
	if err := kv.PutJSON(s.db, s.editionKey(d.Name), d.Edition); err != nil {
		return err
	}
	return kv.PutJSON(s.db, s.newestKey(), d.Name)
}

// Sweep deletes all but the newest edition.
func (s Shelf) Sweep() error {
	name, err := s.Newest()
	if err != nil || name == "" {
		return err
	}
	newest, err := kv.FindJSON[*exchange.Edition](s.db, s.editionKey(name))
	if err != nil {
		return err
	}
	needed := map[string]bool{string(s.newestKey()): true, string(s.editionKey(name)): true}
	for _, id := range newest.Pieces {
		needed[string(s.pieceKey(id))] = true
	}
	// Editions sort before pieces, so a crash never leaves an edition without its pieces.
	batch := s.db.Batch()
	batch.DeleteRange(kv.Range{Prefix: s.prefix}, needed)
	return batch.Flush()
}
