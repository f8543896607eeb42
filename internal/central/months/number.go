package months

import (
	"crypto/rand"

	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/storage/kv"
)

// markIn holds the mark that ends the numbers of a restored central. It is empty until the first restore.
func markIn(db *kv.DB) kv.Record[string] { return kv.NewRecord[string](db, "books/number_mark") }

// Restored gives the records that a backup has put in db a new mark. The backup cannot tell which numbers were given
// after it, nor how often it was restored before, and the clock may be wrong. So the mark is random.
func Restored(db *kv.DB) error {
	const length = 8 // 40 bits
	return markIn(db).Put(rand.Text()[:length])
}

// number numbers a month's new documents, after those that it was given before.
// It stores nothing, so a failure or a crash leaves no gap.
func (m *Months) number(documents []invoice.Invoice, given int) error {
	mark, err := markIn(m.db).Get()
	if err == nil {
		invoice.Number(documents, given, mark)
	}
	return err
}
