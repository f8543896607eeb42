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
	// aligning is the checkpoint whose barrier waits behind queued records, if there is one.
	aligning *CheckpointReport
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
	return m.journal.grown > 0 || m.journal.open.data != nil || m.pipeline.store.Changed() || m.pipeline.overtook || m.schedule.failures > 0
}

// checkpointDue names the reason for a checkpoint now, if there is one.
func (m *mailbox[In]) checkpointDue(now time.Time) string {
	switch {
	case m.schedule.running != nil || m.schedule.aligning != nil || m.pipeline.behind:
		return ""
	case len(m.schedule.requests) > 0:
		return "request"
	case m.pipeline.requested.Load():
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

// beginAlignment puts a barrier behind what is queued for the subtasks. No input is taken until it is cut.
func (m *mailbox[In]) beginAlignment(trigger string) error {
	if m.schedule.aligning != nil {
		m.schedule.aligning.Trigger = trigger
		return nil
	}
	m.schedule.aligning = &CheckpointReport{Started: time.Now(), Trigger: trigger}
	for _, s := range m.pipeline.stages {
		if err := s.beginAlignment(); err != nil {
			return err
		}
	}
	return nil
}

// mayOvertake reports that the barrier need wait no longer for queued records.
func (m *mailbox[In]) mayOvertake() bool {
	policy := &m.config.Checkpoints
	return policy.Unaligned && len(m.schedule.requests) == 0 && time.Since(m.schedule.aligning.Started) >= policy.AlignFor
}

// beginCheckpoint cuts the barrier, and leaves the writing to another goroutine.
func (m *mailbox[In]) beginCheckpoint() error {
	started, report := time.Now(), *m.schedule.aligning
	m.schedule.aligning, report.Unaligned = nil, m.pipeline.busy()
	b, err := m.pipeline.cutBarrier(!report.Unaligned)
	if err != nil {
		return err
	}
	if len(m.pipeline.stages) > 0 {
		report.Alignment, report.subtasks = started.Sub(report.Started), new([]SubtaskReport)
	}
	for _, s := range m.pipeline.stages {
		*report.subtasks = append(*report.subtasks, s.endAlignment()...)
	}
	synced := m.journal.cut()
	report.OnMailbox, m.sealing = time.Since(started), false
	result := outcome{report, b, m.schedule.requests}
	ctx, abort := context.WithTimeout(context.Background(), m.config.Checkpoints.Timeout)
	running := make(chan outcome, 1)
	m.schedule.running, m.schedule.abort, m.schedule.requests, m.schedule.lastStart = running, abort, nil, report.Started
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
