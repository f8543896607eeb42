// Package keyedtest runs a job in a test, with a manual clock, snapshots and restores.
package keyedtest

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// Job builds the chain under test in front of the harness's sink.
type Job[In, Out any] func(sink keyed.Chain[Out]) keyed.Chain[In]

// Harness drives one job. Any error from it fails the test.
type Harness[In, Out any] struct {
	t        testing.TB
	chain    keyed.Chain[In]
	options  keyed.Options
	pipeline *keyed.Pipeline[In]
	sink     *collector[Out]
	latest   *state.Snapshot
}

// New starts the job with its clock at the Unix epoch.
func New[In, Out any](t testing.TB, options keyed.Options, job Job[In, Out]) *Harness[In, Out] {
	t.Helper()
	sink := &collector[Out]{}
	h := &Harness[In, Out]{t: t, options: options, sink: sink, chain: job(keyed.Into[Out]("keyedtest", sink))}
	h.Restore(nil)
	h.AdvanceTo(time.Unix(0, 0))
	t.Cleanup(func() {
		if h.pipeline != nil {
			h.must(h.pipeline.Close())
		}
	})
	return h
}

func (h *Harness[In, Out]) must(err error) {
	if err != nil {
		h.t.Helper()
		h.t.Fatal(err)
	}
}

// Pipeline returns the running pipeline, for what the harness does not wrap.
func (h *Harness[In, Out]) Pipeline() *keyed.Pipeline[In] { return h.pipeline }

// Process feeds records at the current time.
func (h *Harness[In, Out]) Process(records ...In) {
	h.t.Helper()
	for _, record := range records {
		h.must(h.pipeline.Process(record))
	}
}

// AdvanceTo sets the clock, and fires the timers that are due.
func (h *Harness[In, Out]) AdvanceTo(now time.Time) {
	h.t.Helper()
	h.must(h.pipeline.Advance(now))
}

// Advance moves the clock by d.
func (h *Harness[In, Out]) Advance(d time.Duration) {
	h.t.Helper()
	h.AdvanceTo(h.pipeline.Now().Add(d))
}

// Watermark moves event time.
func (h *Harness[In, Out]) Watermark(at time.Time) {
	h.t.Helper()
	h.must(h.pipeline.AdvanceWatermark(at))
}

// Output returns what was emitted since the last call, without waiting for a checkpoint.
func (h *Harness[In, Out]) Output() []Out {
	h.t.Helper()
	h.must(h.pipeline.Drain())
	emitted := h.sink.records
	h.sink.records = nil
	return emitted
}

// Snapshot takes a checkpoint, and returns it in full for Restore in this harness or another.
func (h *Harness[In, Out]) Snapshot() *state.Snapshot {
	h.t.Helper()
	h.must(h.pipeline.Checkpoint(func(changes *state.Snapshot) error {
		layers := []rows.Records{changes.Records}
		if !changes.Full && h.latest != nil {
			layers = slices.Insert(layers, 0, h.latest.Records)
		}
		var records []rows.Record
		for record, err := range rows.Unexpired(rows.Merge(layers, false), changes.Meta) {
			if err != nil {
				return err
			}
			records = append(records, rows.Record{Key: bytes.Clone(record.Key), Value: bytes.Clone(record.Value)})
		}
		h.latest = &state.Snapshot{Meta: changes.Meta, Full: true, Live: len(records), Records: rows.Stream(records)}
		return nil
	}))
	return h.latest
}

// Restore replaces the job with a fresh one started from the snapshot, clock included.
func (h *Harness[In, Out]) Restore(from *state.Snapshot) {
	h.t.Helper()
	if h.pipeline != nil {
		h.must(h.pipeline.Close())
	}
	var err error
	h.pipeline, err = keyed.Start(h.chain, h.options, from)
	h.must(err)
	h.latest = from
}

type collector[T any] struct{ records []T }

func (c *collector[T]) Restore([]byte) error { return nil }
func (c *collector[T]) Commit([]byte) error  { return nil }

func (c *collector[T]) Write(record T) error {
	c.records = append(c.records, record)
	return nil
}

func (c *collector[T]) Barrier() func() ([]byte, error) {
	return func() ([]byte, error) { return nil, nil }
}
