package keyed

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/state"
)

// Start builds the chain's operators, restores them from a snapshot if one is given, and opens them.
func Start[In any](chain Chain[In], options Options, from *state.Snapshot) (*Pipeline[In], error) {
	p := &Pipeline[In]{job: job{timing: timing{beginningOfTime, new(atomic.Bool)}, parallelism: cmp.Or(options.Parallelism, 1), watermark: beginningOfTime}}
	if p.parallelism < 1 || p.parallelism > MaxParallelism {
		return nil, fmt.Errorf("a parallelism of %d is not between 1 and %d", p.parallelism, MaxParallelism)
	}
	err := guard(func() error {
		if err := p.startBackend(options.Backend); err != nil {
			return fmt.Errorf("start state backend: %w", err)
		}
		p.head = chain.attach(&p.job)
		p.front = p.sectionFrom(0)
		if len(p.stages) == 0 && len(p.operators) > 0 {
			p.sliced, _ = p.operators[0].(slicing[In])
		}
		if err := p.store.Seal(); err != nil {
			return err
		}
		if err := p.restore(from, options.DropUnmatched); err != nil {
			return fmt.Errorf("restore: %w", err)
		}
		if err := p.open(); err != nil || from == nil {
			return err
		}
		return p.resume(from.Sinks)
	})
	if err != nil {
		return nil, cmp.Or(err, p.Close())
	}
	return p, nil
}

func (j *job) startBackend(backend state.Backend) (err error) {
	if j.store, err = newStore(backend); err != nil || j.parallelism == 1 {
		return err
	}
	if backend.Dir != "" {
		backend.CachedKeys = cmp.Or(backend.CachedKeys, rows.DefaultCapacity)
	}
	share := state.Backend{CachedKeys: (backend.CachedKeys + j.parallelism - 1) / j.parallelism}
	for index := range j.parallelism {
		if backend.Dir != "" { // Inside the store's own folder, so that its next start clears them all.
			share.Dir = filepath.Join(backend.Dir, rows.SpillFolder, strconv.Itoa(index))
		}
		shard, err := newStore(share)
		if err != nil {
			return err
		}
		j.store.AddShard(shard)
	}
	return nil
}

func newStore(backend state.Backend) (*rows.Store, error) {
	if backend.Dir == "" {
		return rows.NewMemory(backend.CachedKeys), nil
	}
	return rows.NewSpilling(backend.Dir, backend.CachedKeys)
}

func (j *job) restore(from *state.Snapshot, dropUnmatched bool) error {
	if from == nil {
		return j.sink.Restore(nil)
	}
	if uid, found := j.unmatchedToken(from.Sinks); found && !dropUnmatched {
		return fmt.Errorf("%w: sink %q", state.ErrUnmatched, uid)
	}
	if err := j.store.Restore(from, dropUnmatched); err != nil {
		return err
	}
	j.now, j.watermark = from.Time, from.Watermark
	for _, op := range j.operators {
		op.setWatermark(j.watermark)
	}
	for _, s := range j.stages {
		s.setTime(j.now)
	}
	return j.sink.Restore(from.Sinks[j.sinkUID])
}

func (j *job) open() error {
	for _, op := range slices.Backward(j.operators) {
		err := op.enter(opening)
		// A stage closes those of its subtasks that opened.
		if _, parallel := op.(queueing); err == nil || parallel {
			j.opened = append(j.opened, op)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
