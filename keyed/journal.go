package keyed

import (
	"fmt"
	"time"

	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/state"
)

// maxBatch seals a batch early, to bound memory and the size of a write. It leaves room for one more
// message within what the store keeps in its tree, where space is reclaimed.
const maxBatch = 128 << 10

// A batch is the input codec's version and then steps, each starting with one of these.
const (
	stepAdvance   = iota // the milliseconds since the batch's previous advance, or since 1970
	stepRecord           // the framed record
	stepWatermark        // the watermark
	stepSlice            // the time as in an advance, and the most timers to fire
)

// batch is one group commit.
type batch struct {
	data   []byte
	acks   []func()
	opened time.Time
	time   int64
	// synced, if set, receives the journal's end after this batch.
	synced chan uint64
}

// journal gathers what the mailbox did into batches, which its own goroutine syncs and acknowledges.
type journal[In any] struct {
	codec state.Codec[In]
	open  batch
	// sealed waits for the writer. The mailbox takes no input while it is not empty.
	sealed []batch
	writer chan batch
	done   chan struct{}
	err    error // set before done is closed
	// grown counts the bytes since the last barrier.
	grown int
	// room is a little more than the last batch took, so that the next is seldom copied as it grows.
	room int
}

func startJournal[In any](store Store, codec state.Codec[In]) *journal[In] {
	j := &journal[In]{codec: codec, writer: make(chan batch, 1), done: make(chan struct{})}
	go func() {
		defer close(j.done)
		j.err = guard(func() error { return writeBatches(store, j.writer) })
	}()
	return j
}

func writeBatches(store Store, batches <-chan batch) error {
	for b := range batches {
		position, err := store.Append(b.data)
		if err != nil {
			return fmt.Errorf("write journal: %w", err)
		}
		for _, ack := range b.acks {
			ack()
		}
		if b.synced != nil {
			b.synced <- position
		}
	}
	return nil
}

// advance records that timers fired up to now.
func (j *journal[In]) advance(now int64) { j.tick(stepAdvance, now) }

// slice records that only so many timers fired.
func (j *journal[In]) slice(now int64, timers int) {
	j.tick(stepSlice, now)
	j.open.data = wire.Len(j.open.data, timers)
}

// tick starts a step that has a time. It also opens the batch.
func (j *journal[In]) tick(kind byte, now int64) {
	b := &j.open
	if b.data == nil {
		b.data, b.opened = wire.Len(make([]byte, 0, j.room), j.codec.Version), time.Now()
	}
	b.data, b.time = wire.Ints(append(b.data, kind), now-b.time), now
}

// records records all of the records, or nothing. A step with their time must come first.
func (j *journal[In]) records(records []In, ack func()) error {
	data := j.open.data
	for _, record := range records {
		var start int
		var err error
		data, start = wire.Begin(append(data, stepRecord))
		if data, err = j.codec.Append(data, record); err != nil {
			return fmt.Errorf("encode input: %w", err)
		}
		data = wire.End(data, start)
	}
	if j.open.data = data; ack != nil {
		j.open.acks = append(j.open.acks, ack)
	}
	return nil
}

func (j *journal[In]) watermark(now, at int64) {
	j.advance(now)
	j.open.data = wire.Ints(append(j.open.data, stepWatermark), at)
}

func (j *journal[In]) seal() {
	j.grown, j.room = j.grown+len(j.open.data), len(j.open.data)*9/8
	j.sealed, j.open = append(j.sealed, j.open), batch{}
}

// cut seals the journal at a barrier. The channel gets the position when that much is synced.
func (j *journal[In]) cut() <-chan uint64 {
	synced := make(chan uint64, 1)
	j.open.synced = synced
	j.seal()
	j.grown = 0
	return synced
}

// flush hands everything to the writer, unless that fails or the deadline passes.
func (j *journal[In]) flush(deadline <-chan struct{}) {
	if j.open.data != nil {
		j.seal()
	}
	for ; len(j.sealed) > 0; j.sealed = j.sealed[1:] {
		select {
		case j.writer <- j.sealed[0]:
		case <-j.done:
			return
		case <-deadline:
			return
		}
	}
}

// replay does again what one batch recorded.
func replay[In any](p *Pipeline[In], codec state.Codec[In], data []byte) error {
	r := wire.Read(data)
	version := int(r.Uint())
	err := checkVersion(codec, version)
	for now := int64(0); err == nil && r.More(); {
		switch r.Uint() {
		case stepAdvance:
			now += r.Int()
			_, err = p.advance(now)
		case stepSlice:
			now += r.Int()
			_, _, err = p.slice(now, int(r.Uint()))
		case stepRecord:
			var record In
			if record, err = codec.Decode(version, r.Bytes()); err == nil {
				err = p.Process(record)
			}
		case stepWatermark:
			err = p.raiseWatermark(r.Int())
		default:
			r.Fail()
		}
	}
	if err != nil {
		return err
	}
	return r.Close()
}

func checkVersion[T any](codec state.Codec[T], stored int) error {
	switch {
	case stored < 1:
		return kv.Damaged(fmt.Sprintf("%s is stored at version %d", codec.Type, stored))
	case stored > codec.Version:
		return fmt.Errorf("%w: %s is stored at version %d, and this build reads up to %d", kv.ErrNewer, codec.Type, stored, codec.Version)
	}
	return nil
}
