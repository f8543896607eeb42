package keyed

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// checkpointAfterBytes of journal trigger a checkpoint, which bounds the replay after a crash.
// A minute of 100,000 devices fits: a checkpoint in mid-window is four times the size of one at its end.
const checkpointAfterBytes = 32 << 20

// retryAfter keeps output that a failed checkpoint held from waiting a whole interval.
const retryAfter = time.Second

const stopTrigger = "stop"

// schedule is what the mailbox knows of checkpoints.
type schedule struct {
	// running delivers the outcome of the checkpoint in progress. It is nil when there is none.
	running   chan outcome
	abort     context.CancelFunc
	requests  []chan<- error
	lastStart time.Time
	lastEnd   time.Time
	failures  int
}

type outcome struct {
	CheckpointReport
	barrier  barrier
	requests []chan<- error
}

func (s *schedule) periodicAt(policy CheckpointPolicy) time.Time {
	if s.failures > 0 {
		return s.lastStart.Add(min(policy.Interval, retryAfter))
	}
	due, rested := s.lastStart.Add(policy.Interval), s.lastEnd.Add(policy.MinPause)
	if due.After(rested) {
		return due
	}
	return rested
}

func (m *mailbox[In]) changed() bool {
	return m.journal.grown > 0 || m.journal.open.data != nil || m.pipeline.store.Changed() || m.schedule.failures > 0
}

// checkpointDue names the reason for a checkpoint now, if there is one.
func (m *mailbox[In]) checkpointDue(now time.Time) string {
	switch {
	case m.schedule.running != nil:
		return ""
	case len(m.schedule.requests) > 0:
		return "request"
	case m.pipeline.requested:
		return "operator"
	case m.journal.grown > checkpointAfterBytes:
		return "journal"
	case m.pipeline.OutputFull():
		return "output"
	case m.changed() && !now.Before(m.schedule.periodicAt(m.config.Checkpoints)):
		return "interval"
	}
	return ""
}

// beginCheckpoint cuts the barrier, and leaves the writing to another goroutine.
func (m *mailbox[In]) beginCheckpoint(trigger string) error {
	started := time.Now()
	b, err := m.pipeline.cutBarrier()
	if err != nil {
		return err
	}
	synced := m.journal.cut()
	result := outcome{CheckpointReport{Started: started, Trigger: trigger, OnMailbox: time.Since(started)}, b, m.schedule.requests}
	ctx, abort := context.WithTimeout(context.Background(), m.config.Checkpoints.Timeout)
	running := make(chan outcome, 1)
	m.schedule.running, m.schedule.abort, m.schedule.requests, m.schedule.lastStart = running, abort, nil, started
	go func() {
		defer abort()
		result.Failure = guard(func() (err error) {
			result.Bytes, err = m.writeCheckpoint(ctx, b, synced)
			return err
		})
		result.OffMailbox = time.Since(started) - result.OnMailbox
		running <- result
	}()
	return nil
}

func (m *mailbox[In]) writeCheckpoint(ctx context.Context, b barrier, synced <-chan uint64) (int64, error) {
	if err := b.prepare(); err != nil {
		return 0, fmt.Errorf("prepare output: %w", err)
	}
	select {
	case position := <-synced:
		return m.config.Store.Commit(ctx, b.snapshot, position)
	case <-m.journal.done:
		return 0, cmp.Or(m.journal.err, ErrStopped)
	case <-ctx.Done():
		return 0, fmt.Errorf("wait for the journal: %w", ctx.Err())
	}
}

func (m *mailbox[In]) endCheckpoint(result outcome) error {
	began := time.Now()
	m.schedule.running = nil
	err := m.pipeline.endBarrier(result.barrier, result.Failure == nil)
	result.OnMailbox += time.Since(began)
	m.record(result.CheckpointReport)
	if result.Failure == nil {
		m.schedule.failures, m.schedule.lastEnd = 0, time.Now()
		answer(result.requests, err)
		return err
	}
	answer(result.requests, result.Failure)
	if result.Trigger == stopTrigger { // No later one will make up for it.
		return fmt.Errorf("last checkpoint: %w", result.Failure)
	}
	m.logger.Warn("checkpoint failed", "cause", result.Failure)
	if m.schedule.failures++; m.schedule.failures > m.config.Checkpoints.Tolerance {
		return fmt.Errorf("%d checkpoints failed in a row: %w", m.schedule.failures, result.Failure)
	}
	return err
}

func answer(requests []chan<- error, err error) {
	for _, request := range requests {
		request <- err
	}
}
