package keyed_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// crashingStore fails one write and every later one, as if the process had died there.
type crashingStore struct {
	keyed.Store
	// lands says that the fatal write reaches the disk, although no one hears of it.
	lands bool

	mu   sync.Mutex
	left int
}

func (s *crashingStore) write(do func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.left--; s.left > 0 {
		return do()
	}
	if s.left == 0 && s.lands {
		_ = do()
	}
	return errInjected
}

func (s *crashingStore) Append(batch []byte) (position uint64, err error) {
	err = s.write(func() error { position, err = s.Store.Append(batch); return err })
	return position, err
}

func (s *crashingStore) Commit(ctx context.Context, snapshot *state.Snapshot, position uint64) (size int64, err error) {
	err = s.write(func() error { size, err = s.Store.Commit(ctx, snapshot, position); return err })
	return size, err
}

// batching gathers each key's records for 5 ms. A record is a key's letter and a rising number.
// It drops a retry of the newest one only, so replaying any other twice would show.
func batching(world *ledger) keyed.Chain[string] {
	var newest state.Value[string]
	var open state.List[string]
	return keyed.Process("op", func(record string) string { return record[:1] }, hooks[string]{
		declare: func(r *state.Registry) {
			newest, open = state.NewValue(r, "newest", state.String()), state.NewList(r, "open", state.String())
		},
		process: func(c callback, record string) error {
			if last, _ := newest.Get(c); last == record {
				return nil
			}
			if newest.Set(c, record); open.Get(c) == nil {
				c.SetTimer(c.Now().Add(5 * time.Millisecond))
			}
			open.Add(c, fmt.Sprint(record, "@", c.Now().UnixMilli()))
			return nil
		},
		timer: func(c callback, _ time.Time) {
			c.Emit(fmt.Sprint(open.Get(c), " closed at ", c.Now().UnixMilli()))
			open.Clear(c)
			c.RequestCheckpoint()
		},
	}.build, world.sink())
}

// source sends a record each millisecond, and after a crash resends the one that was not acknowledged.
type source struct{ next atomic.Int64 }

func (s *source) feed(t *testing.T, world *ledger, options keyed.Options, store keyed.Store) error {
	const records = 15
	task := run(t, batching(world), config{Options: options, Store: store, CommitAfter: 1, StopTimeout: time.Minute,
		Clock: func(time.Time) (time.Time, []string) { return at(s.next.Load()), nil }})
	acked, ended := make(chan bool, 1), make(chan error, 1)
	go func() { ended <- task.wait() }()
	for ; s.next.Load() < records; s.next.Add(1) {
		n := s.next.Load()
		if task.Submit(t.Context(), func() { acked <- true }, fmt.Sprintf("%c%d", 'a'+n%3, n)) != nil {
			return <-ended
		}
		select {
		case <-acked:
		case err := <-ended:
			return err
		}
	}
	s.next.Store(100)
	_ = task.Finish(t.Context()) // If it has crashed, ended says so.
	return <-ended
}

func TestRecoveryFromACrashAtEachWriteIsExact(t *testing.T) {
	var want ledger
	require.NoError(t, new(source).feed(t, &want, keyed.Options{}, &memoryStore{}))
	require.Len(t, want.seen(), 9)

	onBothBackends(t, func(t *testing.T, options keyed.Options) {
		for _, lands := range []bool{false, true} {
			for fatal, crashed := 1, true; crashed; fatal++ {
				var world ledger
				var input source
				dir := t.TempDir()
				life := func(wrap func(keyed.Store) keyed.Store) error {
					store, err := checkpoint.Open(dir)
					require.NoError(t, err)
					defer func() { require.NoError(t, store.Close()) }()
					return input.feed(t, &world, options, wrap(store))
				}
				err := life(func(s keyed.Store) keyed.Store { return &crashingStore{Store: s, lands: lands, left: fatal} })
				if crashed = err != nil; crashed {
					require.ErrorIs(t, err, errInjected)
					require.NoError(t, life(func(s keyed.Store) keyed.Store { return s }))
				}
				require.True(t, crashed || fatal > 15, "each record takes a write")
				require.Equal(t, want.seen(), world.seen(), "write %d is fatal, lands=%t", fatal, lands)
			}
		}
	})
}
