package keyed_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// failTimes returns a function that fails on its first calls with the record "bad".
func failTimes(times int, fail func() error) func(record string) error {
	return func(record string) error {
		if record != "bad" {
			return nil
		}
		if times--; times < 0 {
			return nil
		}
		return fail()
	}
}

func TestARestartLosesAndRepeatsNothing(t *testing.T) {
	for name, test := range map[string]struct {
		inCodec bool
		fail    func() error
	}{
		"error":              {false, func() error { return errInjected }},
		"panic":              {false, func() error { panic(errInjected) }},
		"panic in the codec": {true, func() error { panic(errInjected) }},
	} {
		t.Run(name, func(t *testing.T) {
			onBothBackendsInFakeTime(t, func(t *testing.T, options keyed.Options) {
				world, codec, check := &ledger{}, state.String(), failTimes(2, test.fail)
				f := hooks[string]{}
				if test.inCodec {
					codec.Append = func(dst []byte, record string) ([]byte, error) { return append(dst, record...), check(record) }
				} else {
					f.process = func(c callback, record string) error { c.Emit(record); return check(record) }
				}
				task := run(t, byText("op", f, world.sink()), config{Options: options, Codec: codec, Restarts: 2})
				var acked []string
				for _, record := range []string{"before", "bad", "after"} {
					require.NoError(t, task.Submit(t.Context(), func() { acked = append(acked, record) }, record+"'s companion", record))
				}
				task.checkpoint()

				assert.Equal(t, []string{"before", "bad", "after"}, acked)
				assert.Equal(t, []string{"before's companion", "before", "bad's companion", "bad", "after's companion", "after"}, world.seen())
				status := task.Status()
				assert.Equal(t, keyed.Running, status.State)
				assert.Equal(t, 2, status.Restarts)
				assert.ErrorContains(t, status.Failure, errInjected.Error())
			})
		})
	}
}

func TestRestartsBackOffAndRunOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts []time.Time
		task := run(t, byText("op", hooks[string]{process: func(callback, string) error {
			attempts = append(attempts, time.Now())
			return errInjected
		}}, new(ledger).sink()), config{Restarts: 12, RestartDelay: time.Second})
		task.submit("bad")
		require.ErrorIs(t, task.wait(), errInjected)

		require.Len(t, attempts, 13)
		assert.InDelta(t, 1, attempts[1].Sub(attempts[0]).Seconds(), 0.51, "the delay has a jitter of half")
		assert.InDelta(t, 30, attempts[12].Sub(attempts[11]).Seconds(), 15.01)
		assert.Equal(t, keyed.Failed, task.Status().State)
	})
}

func TestAMinuteOfRunningForgivesFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failNext atomic.Bool
		task := run(t, byText("op", hooks[string]{process: func(callback, string) error {
			if failNext.Swap(false) {
				return errInjected
			}
			return nil
		}}, new(ledger).sink()), config{Restarts: 1})
		for range 3 {
			failNext.Store(true)
			task.submit("bad")
			time.Sleep(2 * time.Minute)
		}
		assert.Equal(t, keyed.Running, task.Status().State)
		assert.Equal(t, 3, task.Status().Restarts)
	})
}

func TestACheckpointThatTakesTooLongFailsAndIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		world, disk := &ledger{}, make(gate)
		task := run(t, relay(world), config{Store: &memoryStore{beforeCommit: disk.passOrAbort},
			Checkpoints: keyed.CheckpointPolicy{Interval: time.Hour, Timeout: time.Minute, Tolerance: 1}})
		task.submit("a")
		require.ErrorIs(t, task.Checkpoint(t.Context()), context.DeadlineExceeded)
		assert.Empty(t, world.seen())
		close(disk)
		time.Sleep(2 * time.Second)
		assert.Equal(t, []string{"a"}, world.seen())
	})
}

func TestStoppingHasATimeLimit(t *testing.T) {
	// Each case holds up one thing. What does not depend on it must still happen.
	for name, test := range map[string]struct {
		stall          func(stuck gate, store *memoryStore, f *hooks[string])
		finish         bool
		failure        string
		synced, closed bool
	}{
		"a slow checkpoint": {synced: true, closed: true,
			stall: func(stuck gate, store *memoryStore, _ *hooks[string]) { store.beforeCommit = stuck.passOrAbort }},
		"a slow checkpoint after Finish": {finish: true, failure: "context canceled", synced: true, closed: true,
			stall: func(stuck gate, store *memoryStore, _ *hooks[string]) { store.beforeCommit = stuck.passOrAbort }},
		"a stuck checkpoint": {failure: "closing took over 1s", synced: true,
			stall: func(stuck gate, store *memoryStore, _ *hooks[string]) {
				store.beforeCommit = func(context.Context) error { return stuck.pass() }
			}},
		"a stuck journal": {failure: "closing took over 1s", closed: true,
			stall: func(stuck gate, store *memoryStore, _ *hooks[string]) { store.beforeAppend = stuck.pass }},
		"a stuck Close": {failure: "closing took over 1s", synced: true,
			stall: func(stuck gate, _ *memoryStore, f *hooks[string]) { f.close = stuck.pass }},
		"a long queue of slow records": {synced: true, closed: true,
			stall: func(_ gate, _ *memoryStore, f *hooks[string]) {
				f.process = func(callback, string) error { time.Sleep(100 * time.Millisecond); return nil }
			}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var closed atomic.Bool
				var acks atomic.Int64
				stuck, store := make(gate), &memoryStore{}
				defer close(stuck)
				f := hooks[string]{close: func() error { closed.Store(true); return nil }}
				test.stall(stuck, store, &f)
				task := run(t, byText("op", f, new(ledger).sink()), config{Store: store, StopTimeout: time.Second})
				task.submitCounted(&acks, 500)
				if test.finish {
					require.NoError(t, task.Finish(t.Context()))
					synctest.Wait()
				}

				began := time.Now()
				if err := task.stop(); test.failure == "" {
					assert.NoError(t, err)
				} else {
					assert.ErrorContains(t, err, test.failure)
				}
				assert.LessOrEqual(t, time.Since(began), 2*time.Second)
				assert.Equal(t, test.synced, acks.Load() > 0, "synced")
				assert.Equal(t, test.closed, closed.Load(), "closed")
			})
		})
	}
}

func TestACancelCommitsWhatWasQueued(t *testing.T) {
	world := &ledger{}
	task := run(t, relay(world), config{})
	task.submit("a", "b", "c")
	require.NoError(t, task.stop())
	assert.Equal(t, []string{"a", "b", "c"}, world.seen())
	assert.Equal(t, []string{"stop"}, task.triggers())
	assert.ErrorIs(t, task.Checkpoint(t.Context()), keyed.ErrStopped)
	assert.ErrorIs(t, task.Peek(t.Context(), "op", "a", func(state.Context) {}), keyed.ErrStopped)
}

func TestPeekSeesThePresentAndChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen state.Value[string]
		task := run(t, byText("op", hooks[string]{
			declare: func(r *state.Registry) { seen = state.NewValue(r, "seen", state.String(), ttl100) },
			process: func(c callback, key string) error { seen.Set(c, key); return nil },
		}, new(ledger).sink()), config{})
		present := func() (ok bool) {
			require.NoError(t, task.Peek(t.Context(), "op", "a", func(c state.Context) { _, ok = seen.Get(c) }))
			return ok
		}
		<-task.Started()
		task.submit("a")
		time.Sleep(99 * time.Millisecond)
		assert.ErrorContains(t, task.Peek(t.Context(), "op", "a", seen.Clear), "op/seen is written during a Peek")
		assert.ErrorContains(t, task.Peek(t.Context(), "other", "a", seen.Clear), `no operator "other"`)
		assert.True(t, present())
		time.Sleep(time.Millisecond)
		assert.False(t, present())
	})
}

func TestATaskWithoutAStoreSaysSo(t *testing.T) {
	err := keyed.NewTask(relay(new(ledger)), config{Logger: quiet}).Run(t.Context())
	assert.EqualError(t, err, "a task needs a Store and a Codec")
}

func TestFlushAcknowledgesWithoutLingering(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		task := run(t, byText("op", hooks[string]{process: func(callback, string) error { return nil }}, new(ledger).sink()), config{Linger: time.Hour})
		var acked atomic.Bool
		require.NoError(t, task.Submit(t.Context(), func() { acked.Store(true) }, "record"))
		synctest.Wait()
		require.False(t, acked.Load())
		require.NoError(t, task.Flush(t.Context()))
		synctest.Wait()
		require.True(t, acked.Load())
	})
}
