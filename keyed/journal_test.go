package keyed_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

func relay(world *ledger) keyed.Chain[string] { return byText("op", hooks[string]{}, world.sink()) }

// submitCounted submits records whose acknowledgements add to acks, and lets the task settle.
func (r running) submitCounted(acks *atomic.Int64, count int) {
	for range count {
		require.NoError(r.t, r.Submit(r.t.Context(), func() { acks.Add(1) }, "record"))
	}
	synctest.Wait()
}

func TestNoAcknowledgementComesBeforeTheSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var acks atomic.Int64
		disk := make(gate)
		task := run(t, relay(new(ledger)), config{Store: &memoryStore{beforeAppend: disk.pass}, CommitAfter: 1})
		task.submitCounted(&acks, 1)
		time.Sleep(time.Hour)
		assert.Zero(t, acks.Load())
		close(disk)
		synctest.Wait()
		assert.EqualValues(t, 1, acks.Load())
	})
}

func TestAFailedSyncAcknowledgesNothingAndIsNotRetried(t *testing.T) {
	for name, fail := range map[string]func() error{"error": func() error { return errInjected }, "panic": func() error { panic(errInjected) }} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var acks atomic.Int64
				task := run(t, relay(new(ledger)), config{Store: &memoryStore{beforeAppend: fail}, Restarts: 5})
				task.submitCounted(&acks, 3)
				require.ErrorContains(t, task.wait(), errInjected.Error())
				assert.Zero(t, acks.Load())
				assert.Zero(t, task.Status().Restarts)
				assert.ErrorIs(t, task.Submit(t.Context(), nil, "late"), keyed.ErrStopped)
			})
		})
	}
}

func TestGroupCommitByCountAndByLinger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var acks atomic.Int64
		store := &memoryStore{}
		task := run(t, relay(new(ledger)), config{Store: store, CommitAfter: 20, Linger: 500 * time.Millisecond})
		expect := func(syncs, acknowledged int) {
			t.Helper()
			synctest.Wait()
			require.Equal(t, []int{syncs, acknowledged}, []int{store.syncs(), int(acks.Load())})
		}
		task.submitCounted(&acks, 19)
		expect(0, 0)
		task.submitCounted(&acks, 22)
		expect(2, 40)

		time.Sleep(499 * time.Millisecond)
		task.submitCounted(&acks, 1) // A later record does not put the sync off.
		expect(2, 40)
		time.Sleep(time.Millisecond)
		expect(3, 42)

		time.Sleep(time.Hour)
		expect(3, 42)
	})
}

func TestAFullQueueBlocksWhileTheTaskStillAnswers(t *testing.T) {
	const records = 50
	// congest stalls the disk and floods the task, whose first record sets a timer.
	congest := func(t *testing.T, disk gate, fired *atomic.Bool, acks chan int) running {
		task := run(t, byText("op", hooks[string]{
			process: func(c callback, _ string) error { c.SetTimer(c.Now().Add(time.Second)); return nil },
			timer:   func(callback, time.Time) { fired.Store(true) },
		}, new(ledger).sink()), config{Store: &memoryStore{beforeAppend: disk.pass}, Queue: 4, CommitAfter: 1})
		go func() {
			for n := range records {
				if task.Submit(t.Context(), func() { acks <- n }, "record") != nil {
					return
				}
			}
		}()
		time.Sleep(5 * time.Second)
		synctest.Wait()
		return task
	}

	t.Run("and drops nothing", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			var fired atomic.Bool
			disk, acks := make(gate), make(chan int, records)
			task := congest(t, disk, &fired, acks)

			status := task.Status()
			assert.Equal(t, 4, status.Queued)
			assert.Equal(t, 5*time.Second, status.BackPressure)
			assert.WithinDuration(t, time.Now(), status.Progress, time.Second)
			assert.True(t, fired.Load())
			assert.NoError(t, task.Peek(t.Context(), "op", "record", func(state.Context) {}))
			impatient, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			assert.ErrorIs(t, task.Submit(impatient, nil, "record"), context.DeadlineExceeded)

			close(disk)
			for n := range records {
				require.Equal(t, n, <-acks)
			}
			time.Sleep(time.Minute)
			assert.Equal(t, 6*time.Second, task.Status().BackPressure, "two that wait together count once")
		})
	})
	t.Run("to a cancel", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			disk, acks := make(gate), make(chan int, records)
			defer close(disk)
			task := congest(t, disk, new(atomic.Bool), acks)
			began := time.Now()
			assert.ErrorContains(t, task.stop(), "closing took over 2s")
			assert.Equal(t, 4*time.Second, time.Since(began))
			assert.Empty(t, acks)
		})
	})
}

func TestReplayFiresTimersInTheOrderOfTheFirstRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls []string
		chain := byText("op", hooks[string]{
			process: func(c callback, record string) error {
				calls = append(calls, record)
				c.SetTimer(c.Now().Add(-time.Second))
				return nil
			},
			timer: func(c callback, _ time.Time) { calls = append(calls, "timer of "+c.Key()) },
		}, new(ledger).sink())
		var notices []string
		store := &memoryStore{beforeCommit: func(context.Context) error { return errInjected }}
		task := run(t, chain, config{Store: store, Clock: func(time.Time) (now time.Time, due []string) {
			due, notices = notices, nil
			return time.Now(), due
		}})
		synctest.Wait()
		notices = []string{"notice"}
		task.submit("record")
		synctest.Wait()
		require.ErrorIs(t, task.stop(), errInjected)
		first := calls
		require.ElementsMatch(t, []string{"notice", "timer of notice", "record", "timer of record"}, first)

		calls, store.beforeCommit = nil, nil
		run(t, chain, config{Store: store}).checkpoint()
		assert.Equal(t, first, calls)
	})
}

func TestALongJournalTriggersACheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		task := run(t, byText("op", hooks[string]{process: func(callback, string) error { return nil }}, new(ledger).sink()), config{})
		for range 33 {
			task.submit(strings.Repeat("x", 1<<20))
		}
		synctest.Wait()
		assert.Equal(t, []string{"journal"}, task.triggers())
	})
}

func TestAJournalFromANewerCodecIsRefused(t *testing.T) {
	newer := state.String()
	newer.Version++
	store := &memoryStore{beforeCommit: func(context.Context) error { return errInjected }}
	task := run(t, relay(new(ledger)), config{Store: store, Codec: newer})
	task.submit("record")
	require.ErrorIs(t, task.stop(), errInjected)

	err := run(t, relay(new(ledger)), config{Store: store, Restarts: 3}).wait()
	assert.ErrorContains(t, err, fmt.Sprintf("string is stored at version %d", newer.Version))
}
