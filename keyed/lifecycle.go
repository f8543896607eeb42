package keyed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// attempt takes the task from recovery to its end. A curable failure is one that a restart may fix.
func (t *Task[In]) attempt(ctx context.Context) (curable bool, err error) {
	t.become(Initializing)
	m, err := t.recover(ctx)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		t.become(Canceled)
		return false, nil
	}
	if err != nil {
		return false, err
	}
	t.become(Running)
	select {
	case <-t.started:
	default:
		close(t.started)
	}

	end := Canceled
	err = guard(func() error { return m.loop(ctx) })
	switch {
	case errors.Is(err, errFinished):
		end, err = Finished, guard(func() error { return m.finish(ctx) })
	case err == nil:
		t.become(Canceling)
		err = guard(m.cancel)
	}
	settled, closeErr := m.close(err)
	if err = cmp.Or(err, closeErr); err == nil {
		t.become(end)
	}
	return settled && end != Finished, err
}

// finish gives the last checkpoint as long as it needs, but after a cancel only StopTimeout.
func (m *mailbox[In]) finish(ctx context.Context) error {
	if err := m.pipeline.Finish(); err != nil {
		return err
	}
	grace, expire := context.WithCancel(context.Background())
	defer expire()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(m.config.StopTimeout, expire) })()
	return m.lastCheckpoint(grace)
}

// cancel takes what is already queued, and checkpoints. Running out of time for that is no
// failure: whatever was acknowledged is in the journal.
func (m *mailbox[In]) cancel() error {
	ctx, stop := context.WithTimeout(context.Background(), m.config.StopTimeout)
	defer stop()
	for queued := len(m.input); queued > 0 && ctx.Err() == nil; queued-- {
		if err := m.handle(<-m.input); err != nil && !errors.Is(err, errFinished) {
			return err
		}
	}
	err := m.lastCheckpoint(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		m.logger.Warn("stopping without a last checkpoint; the next start replays the journal")
		return nil
	}
	return err
}

func (m *mailbox[In]) lastCheckpoint(ctx context.Context) error {
	if err := m.drain(ctx); err != nil {
		return err
	}
	if err := m.awaitCheckpoint(ctx); err != nil {
		return err
	}
	if err := m.beginAlignment(stopTrigger); err != nil {
		return err
	}
	if err := m.drain(ctx); err != nil { // Operators may emit when a checkpoint completes.
		return err
	}
	if err := m.beginCheckpoint(); err != nil {
		return err
	}
	return m.awaitCheckpoint(ctx)
}

func (m *mailbox[In]) drain(ctx context.Context) error {
	for m.pipeline.busy() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := m.pipeline.front.work(); err != nil {
			return err
		}
	}
	return nil
}

func (m *mailbox[In]) awaitCheckpoint(ctx context.Context) error {
	if m.schedule.running == nil {
		return nil
	}
	m.journal.flush(ctx.Done())
	select {
	case result := <-m.schedule.running:
		return m.endCheckpoint(result)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// close syncs what was processed, and closes the operators. It is settled if the store is then
// left alone and whole, so that a restart may use it.
func (m *mailbox[In]) close(cause error) (settled bool, err error) {
	ctx, stop := context.WithTimeout(context.Background(), m.config.StopTimeout)
	defer stop()
	answer(m.schedule.requests, cmp.Or(cause, ErrStopped))
	if m.peek != nil {
		m.peek(m.pipeline, cmp.Or(cause, ErrStopped))
	}
	if m.pipeline.busy() && m.journal.open.data != nil {
		m.unwritten, m.journal.open = m.journal.open, batch{}
	}
	// Operators and journal close side by side, so that one that is stuck does not hold up the other.
	closed := make(chan error, 1)
	go func() {
		if m.schedule.running != nil {
			m.schedule.abort()
			answer((<-m.schedule.running).requests, cmp.Or(cause, ErrStopped))
		}
		closed <- m.pipeline.Close()
	}()
	m.journal.flush(ctx.Done())
	close(m.journal.writer)
	select {
	case <-m.journal.done:
		select {
		case err := <-closed:
			return m.journal.err == nil && len(m.journal.sealed) == 0, cmp.Or(m.journal.err, err)
		case <-ctx.Done():
		}
	case <-ctx.Done():
	}
	return false, fmt.Errorf("closing took over %v", m.config.StopTimeout)
}
