package upload

import (
	"context"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/exchange"
)

// progressMark is how complete a gateway's entries are. See the fields of [exchange.Message].
type progressMark struct{ until, unbilled time.Time }

func (p progressMark) equal(other progressMark) bool {
	return p.until.Equal(other.until) && p.unbilled.Equal(other.unbilled)
}

func (p progressMark) message() exchange.Message {
	return exchange.Message{Mark: p.until, Unbilled: p.unbilled}
}

// currentMark returns the outbox's mark, and the last entry that central must have for it to be true.
func (s *session) currentMark(ctx context.Context) (mark progressMark, last uint64) {
	mark.until, last = s.outbox.Mark(ctx)
	since, end := s.outbox.Unbilled(ctx)
	return mark.holding(since), max(last, end)
}

// holding adds usage that is unbilled from some time on. That is no news if the mark has not got so far.
func (p progressMark) holding(since time.Time) progressMark {
	if p.until.IsZero() || since.Before(p.until) {
		p.unbilled = books.Earlier(p.unbilled, since)
	}
	return p
}

// amid is the mark for a batch that more entries follow. They are likely to be as old as its own.
func (p progressMark) amid(batch []billing.Entry) progressMark {
	for i := range batch {
		p = p.holding(batch[i].Window.Begins())
	}
	return p
}
