package rate

import (
	"context"
	"io"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/books/ledger"
)

const (
	// A batch is handed over once it holds batchSize records or batchBytes, and batchesAhead batches may wait.
	batchSize    = 512
	batchBytes   = 512 << 10
	batchesAhead = 4
)

// kind is what a file's records are. The first one that shows it decides.
type kind string

const (
	bare     kind = "a bare payload"
	captured kind = "a captured message"
)

// decoded is one record of a file: a fault, a message on another topic, or inputs for a meter.
type decoded struct {
	line       int
	fault      error
	otherTopic bool
	skipped    int
	kind       kind
	arrived    time.Time
	inputs     []billing.Input
}

// batch is some records in a row. An error means that the file cannot be read past them.
type batch struct {
	records []decoded
	inputs  []billing.Input // backs those of the records
	bytes   int
	err     error
}

// decodeAhead reads and decodes a file on a goroutine of its own, since that is nearly half the work.
// A batch is good until the next one is received. The goroutine ends with the file, or after ctx does.
func decodeAhead(ctx context.Context, file io.Reader, router *ingest.Router) <-chan *batch {
	out := make(chan *batch, batchesAhead)
	go func() {
		defer close(out)
		var ring [batchesAhead + 2]batch // Besides the batches that wait, one is being filled and one billed.
		b, sent := &ring[0], 0
		send := func() {
			select {
			case out <- b:
				sent++
				b = &ring[sent%len(ring)]
				b.reset()
			case <-ctx.Done():
			}
		}
		for r, err := range records(file) {
			if b.err = err; err != nil || ctx.Err() != nil {
				break
			}
			if b.add(r, router); len(b.records) >= batchSize || b.bytes >= batchBytes {
				send()
			}
		}
		send()
	}()
	return out
}

// reset empties the batch. It clears the slices, or a shorter batch would keep old payloads in memory.
func (b *batch) reset() {
	clear(b.records)
	clear(b.inputs)
	b.records, b.inputs, b.bytes = b.records[:0], b.inputs[:0], 0
}

func (b *batch) add(r record, router *ingest.Router) {
	d, m := decoded{line: r.line, fault: r.fault, kind: bare}, message{payload: r.text}
	if d.fault == nil {
		if found, isCapture, err := parseCapture(r.text); isCapture {
			m, d.kind, d.arrived, d.fault = found, captured, found.arrived, err
			_, taken := router.Match(m.topic)
			d.otherTopic = err == nil && (!taken || m.topic == "")
		}
	}
	if first := len(b.inputs); d.fault == nil && !d.otherTopic {
		var receipt ingest.Receipt
		b.inputs, receipt = router.Decode(b.inputs, m.topic, m.payload)
		d.inputs, d.skipped = b.inputs[first:], receipt.Skipped
		if m.retained {
			ingest.MarkRetained(d.inputs)
		}
	}
	for i := range d.inputs {
		b.bytes += ledger.InputSize(d.inputs[i])
	}
	b.records = append(b.records, d)
}
