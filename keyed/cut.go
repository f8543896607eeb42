package keyed

import (
	"errors"
	"fmt"

	"github.com/meterd/meterd/state"
)

// Checkpoint takes a checkpoint through store, and commits the output if that succeeds.
// If it fails, nothing is lost: the next checkpoint holds the same changes.
func (p *Pipeline[In]) Checkpoint(store func(*state.Snapshot) error) error {
	b, err := p.cutBarrier(true)
	if err != nil {
		return err
	}
	if err = b.prepare(); err == nil {
		err = store(b.snapshot)
	}
	return errors.Join(err, p.endBarrier(b, err == nil))
}

// barrier is a checkpoint between its cut and its end.
type barrier struct {
	snapshot *state.Snapshot
	// prepare is the sink's first phase. It may run off the mailbox.
	prepare func() error
}

// cutBarrier takes every operator's snapshot. An unaligned barrier overtakes what is queued, and holds that too.
func (j *job) cutBarrier(aligned bool) (barrier, error) {
	if err := j.enterAll(snapshotting, aligned); err != nil {
		return barrier{}, err
	}
	tokens, err := j.overtaken()
	if err != nil {
		return barrier{}, err
	}
	now, watermark := j.settled()
	snapshot, err := j.store.Snapshot(now)
	if err != nil {
		return barrier{}, err
	}
	snapshot.Watermark, j.written, j.overtook = watermark, 0, len(tokens) > 0
	j.requested.Store(false)
	prepare := j.sink.Barrier()
	return barrier{snapshot, func() (err error) {
		snapshot.Sinks = tokens
		tokens[j.sinkUID], err = prepare()
		return err
	}}, nil
}

func (j *job) endBarrier(b barrier, completed bool) error {
	if err := j.store.Finish(completed); err != nil || !completed {
		return err
	}
	if err := j.sink.Commit(b.snapshot.Sinks[j.sinkUID]); err != nil {
		return fmt.Errorf("commit output: %w", err)
	}
	return j.enterAll(completing, false)
}
