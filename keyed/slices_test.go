package keyed_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

const manyKeys = 5000

// closingTogether has each key's first record set a timer for the same instant. Each timer takes 100 µs.
func closingTogether(due time.Time, calls *[]string) keyed.Chain[string] {
	return inParallel("op", hooks[string]{
		process: func(c callback, record string) error {
			if c.Now().Before(due) {
				c.SetTimer(due)
			} else {
				c.Emit(fmt.Sprint("record ", record, " at ", c.Now().Sub(due)))
			}
			return nil
		},
		timer: func(c callback, _ time.Time) {
			time.Sleep(100 * time.Microsecond)
			c.Emit(fmt.Sprint("timer ", c.Key(), " at ", c.Now().Sub(due)))
			c.RequestCheckpoint()
		},
	}.build, byText("log", hooks[string]{process: func(_ callback, call string) error {
		*calls = append(*calls, call)
		return nil
	}}, new(ledger).sink()))
}

// duringTheTimers starts a job, and returns it once its timers have begun to fire.
func duringTheTimers(t *testing.T, c config, calls *[]string) (running, time.Time) {
	due := time.Now().Add(time.Second)
	task := run(t, closingTogether(due, calls), c)
	require.NoError(t, task.Submit(t.Context(), nil, numerals(manyKeys, "")...))
	time.Sleep(time.Until(due) + time.Millisecond)
	return task, due
}

func indexOf(calls []string, prefix string) int {
	return slices.IndexFunc(calls, func(call string) bool { return strings.HasPrefix(call, prefix) })
}

func TestSlicedTimersLetARecordInAfterThoseOfItsOwnKey(t *testing.T) {
	for slice, want := range map[int]int{0: manyKeys, 512: 513} {
		synctest.Test(t, func(t *testing.T) {
			var calls []string
			task, _ := duringTheTimers(t, config{TimerSlice: slice}, &calls)
			task.submit("999") // Its timer is the last in order.
			time.Sleep(time.Second)
			synctest.Wait()
			require.Len(t, calls, manyKeys+1)
			assert.GreaterOrEqual(t, indexOf(calls, "record 999 "), want)
			assert.LessOrEqual(t, indexOf(calls, "record 999 "), want+512)
			assert.Equal(t, indexOf(calls, "timer 999 ")+1, indexOf(calls, "record 999 "))
			assert.Equal(t, []string{"operator"}, task.triggers(), "the checkpoint waits for the last slice")
		})
	}
}

func TestWhatConcernsEveryKeyWaitsForAllSlices(t *testing.T) {
	for name, meet := range map[string]func(task running, look func()){
		"a checkpoint": func(task running, look func()) { task.checkpoint(); look() },
		"a peek": func(task running, look func()) {
			require.NoError(task.t, task.Peek(task.t.Context(), "op", "1", func(state.Context) { look() }))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var calls []string
			task, _ := duringTheTimers(t, config{TimerSlice: 512}, &calls)
			meet(task, func() { assert.Len(t, calls, manyKeys, name) })
		})
	}
	synctest.Test(t, func(t *testing.T) {
		var calls []string
		task, _ := duringTheTimers(t, config{TimerSlice: 512}, &calls)
		task.submit("")
		task.checkpoint()
		assert.Equal(t, manyKeys, indexOf(calls, "record  "), "a record without a key")
	})
}

func TestAReplayFiresSlicedTimersAsTheFirstRunDid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var first []string
		store := &memoryStore{beforeCommit: func(context.Context) error { return errInjected }}
		task, due := duringTheTimers(t, config{TimerSlice: 512, Store: store, Checkpoints: keyed.CheckpointPolicy{Tolerance: 10}}, &first)
		for _, record := range numerals(30, "77") {
			task.submit(record)
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(time.Second)
		require.ErrorIs(t, task.stop(), errInjected)

		var again, inParallel []string
		run(t, closingTogether(due, &again), config{Store: &memoryStore{batches: store.batches}}).checkpoint()
		assert.Equal(t, first, again)

		run(t, closingTogether(due, &inParallel), config{Store: &memoryStore{batches: store.batches}, Options: subtasks(2)}).checkpoint()
		assert.Len(t, inParallel, len(first))
	})
}

func TestALaterOperatorsTimersKeepTheirPlaceAmongSlicedOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls []string
		due := time.Now().Add(time.Second)
		later := byText("later", hooks[string]{
			process: func(c callback, record string) error {
				if calls = append(calls, record); record == "0" {
					c.SetTimer(due.Add(-time.Millisecond))
					c.SetTimer(due)
				}
				return nil
			},
			timer: func(_ callback, at time.Time) { calls = append(calls, fmt.Sprint("later ", at.Sub(due))) },
		}, new(ledger).sink())
		first := byText("first", hooks[string]{
			process: func(c callback, record string) error {
				c.SetTimer(due)
				c.Emit(record)
				return nil
			},
			timer: func(c callback, _ time.Time) { c.Emit("first " + c.Key()) },
		}, later)
		bySeconds := func(time.Time) (time.Time, []string) { return time.Now().Truncate(time.Second), nil }
		run(t, first, config{TimerSlice: 1, Clock: bySeconds}).submit("0", "1", "2")
		time.Sleep(2 * time.Second)
		synctest.Wait()
		assert.Equal(t, []string{"0", "1", "2", "later -1ms", "first 0", "first 1", "first 2", "later 0s"}, calls)
	})
}
