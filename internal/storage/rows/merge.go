package rows

import (
	"bytes"
	"iter"
)

// Merge joins streams, given oldest first, into one in which each key has its newest record.
// Deletions are passed on only if keepDeletions is set.
func Merge(streams []Records, keepDeletions bool) Records {
	return func(yield func(Record, error) bool) {
		heads := make([]*head, len(streams))
		for i, stream := range streams {
			next, stop := iter.Pull2(stream)
			defer stop()
			heads[i] = &head{next: next}
			heads[i].advance()
		}
		for {
			var first *head
			for _, h := range heads {
				if h.err != nil {
					yield(Record{}, h.err)
					return
				}
				if h.ok && (first == nil || bytes.Compare(h.Key, first.Key) <= 0) {
					first = h
				}
			}
			if first == nil {
				return
			}
			record := first.Record
			if (len(record.Value) > 0 || keepDeletions) && !yield(record, nil) {
				return
			}
			for _, h := range heads {
				if h.ok && bytes.Equal(h.Key, record.Key) {
					h.advance()
				}
			}
		}
	}
}

type head struct {
	Record
	err  error
	ok   bool
	next func() (Record, error, bool)
}

func (h *head) advance() { h.Record, h.err, h.ok = h.next() }

// Stream yields records that are already in key order.
func Stream(records []Record) Records {
	return func(yield func(Record, error) bool) {
		for _, record := range records {
			if !yield(record, nil) {
				return
			}
		}
	}
}
