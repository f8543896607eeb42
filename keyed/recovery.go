package keyed

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"time"
)

// recover restores the last checkpoint and replays the journal. Overdue timers fire after that, in the loop.
// All that it writes is whole checkpoints, so a cancel or a kill may end it anywhere.
func (t *Task[In]) recover(ctx context.Context) (*mailbox[In], error) {
	if err := t.config.check(); err != nil {
		return nil, err
	}
	latest, err := t.config.Store.Latest()
	if err != nil {
		return nil, fmt.Errorf("read checkpoint: %w", err)
	}
	if latest != nil {
		interruptible := *latest
		interruptible.Records = until(ctx, latest.Records)
		latest = &interruptible
	}
	pipeline, err := Start(t.chain, t.config.Options, latest)
	if err != nil {
		return nil, err
	}
	m := &mailbox[In]{Task: t, pipeline: pipeline}
	var grown int
	err = guard(func() (err error) {
		grown, err = m.replayJournal(ctx)
		return err
	})
	if err != nil {
		return nil, cmp.Or(fmt.Errorf("replay journal: %w", err), pipeline.Close())
	}
	m.journal = startJournal(t.config.Store, t.config.Codec)
	m.journal.grown, m.schedule.lastStart = grown, time.Now()
	return m, nil
}

// replayJournal returns the bytes that it replayed after its last checkpoint.
// A checkpoint that is due after the last batch is left to the loop, which need not wait for it.
func (m *mailbox[In]) replayJournal(ctx context.Context) (grown int, _ error) {
	var position uint64
	store, numbered := m.config.Store.(NumberedStore)
	if numbered {
		position = store.JournalStart()
	}
	for data, err := range until(ctx, m.config.Store.Journal()) {
		if err != nil {
			return 0, err
		}
		due := m.pipeline.requested.Load() || m.pipeline.OutputFull() || grown > checkpointAfterBytes
		if due && numbered && m.schedule.failures == 0 {
			if err := m.checkpointReplayed(ctx, position); err != nil {
				return 0, err
			}
			grown = 0
		}
		if err := replay(m.pipeline, m.config.Codec, data); err != nil {
			return 0, err
		}
		position++
		grown += len(data)
	}
	return grown, m.pipeline.Drain()
}

// checkpointReplayed takes a checkpoint that holds the journal up to position, and waits for it.
// If the store fails it, the replay goes on without checkpoints, and the loop tries again.
func (m *mailbox[In]) checkpointReplayed(ctx context.Context, position uint64) error {
	report := CheckpointReport{Started: time.Now(), Trigger: "replay"}
	b, err := m.pipeline.cutBarrier(true)
	if err != nil {
		return err
	}
	timely, stop := context.WithTimeout(ctx, m.config.Checkpoints.Timeout)
	defer stop()
	report.Failure = guard(func() (err error) {
		if err := b.prepare(); err != nil {
			return fmt.Errorf("prepare output: %w", err)
		}
		report.Bytes, err = m.config.Store.Commit(timely, b.snapshot, position)
		return err
	})
	err = m.pipeline.endBarrier(b, report.Failure == nil)
	report.OnMailbox = time.Since(report.Started)
	m.record(report)
	if err = cmp.Or(err, ctx.Err()); err == nil && report.Failure != nil {
		m.logger.Warn("checkpoint failed", "cause", report.Failure)
		m.schedule.failures++
	}
	return err
}

// redoUnwritten runs again the batch that a failure kept out of the journal, and makes it the open one.
func (m *mailbox[In]) redoUnwritten() error {
	if m.unwritten.data == nil {
		return nil
	}
	if err := replay(m.pipeline, m.config.Codec, m.unwritten.data); err != nil {
		return err
	}
	m.journal.open, m.unwritten = m.unwritten, batch{}
	return m.pipeline.Drain()
}

// until ends a stream with ctx's error, once that has one.
func until[T any](ctx context.Context, stream iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for item, err := range stream {
			if err = cmp.Or(err, ctx.Err()); !yield(item, err) || err != nil {
				return
			}
		}
	}
}
