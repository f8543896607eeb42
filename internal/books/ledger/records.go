package ledger

import (
	"cmp"
	"context"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/alertlist"
	"github.com/meterd/meterd/internal/storage/kv"
)

// Identity is the gateway's record of itself. Like the other records here, it travels in savepoints.
func Identity[T any](l *Ledger) kv.Record[T] { return kv.NewRecord[T](l.db, "identity") }

// Credentials are those that the gateway has issued.
func Credentials[T any](l *Ledger) kv.Table[T] { return kv.NewTable[T](l.db, "access/") }

// Sessions are those of the clients of the gateway's listener.
func Sessions[T any](l *Ledger) kv.Table[T] { return kv.NewTable[T](l.db, "session/") }

// Closings are the gateway's closed months.
func (l *Ledger) Closings() books.ClosingsRecord { return books.ClosingsIn(l.db) }

// Shelves are the keys under which the gateway keeps its copies of what central publishes.
func (l *Ledger) Shelves() (db *kv.DB, prefix string) { return l.db, "shelf/" }

// Alerts opens the list of those that the gateway has raised.
func (l *Ledger) Alerts() (*alertlist.List, error) { return alertlist.Open(l.db) }

// Load fills an empty ledger with the pairs of another ledger's [Ledger.View].
func (l *Ledger) Load(fill func(put func(key, value []byte)) error) error {
	batch := l.db.Batch()
	return cmp.Or(fill(batch.Put), batch.Flush(), l.readRetained())
}

// Verify reads every record, which tests its checksum.
func (l *Ledger) Verify(ctx context.Context) error { return l.db.Verify(ctx) }

// Levels describes the store's tree, for metrics.
func (l *Ledger) Levels() []kv.Level { return l.db.Levels() }
