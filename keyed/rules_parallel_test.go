package keyed_test

// The rules of parallel tasks, which follow the fifteen in rules_test.go.

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/keyed/keyedtest"
	"github.com/meterd/meterd/state"
)

// inParallel is an operator whose records are their own keys. Each subtask calls build for itself.
func inParallel(uid string, build func(*state.Registry) hooks[string], next keyed.Chain[string]) keyed.Chain[string] {
	return keyed.Parallel(uid, func(record string) string { return record }, state.String(), build, next)
}

// slow takes so long over each record, and emits it with how often it has come.
func slow(each time.Duration, next keyed.Chain[string]) keyed.Chain[string] {
	return inParallel("slow", func(r *state.Registry) hooks[string] {
		count := state.NewValue(r, "count", state.Int64())
		return hooks[string]{process: func(c callback, record string) error {
			time.Sleep(each)
			n, _ := count.Get(c)
			count.Set(c, n+1)
			c.Emit(fmt.Sprint(record, "#", n+1))
			return nil
		}}
	}, next)
}

func numerals(count int, suffix string) (records []string) {
	for n := range count {
		records = append(records, strconv.Itoa(n)+suffix)
	}
	return records
}

func subtasks(count int) keyed.Options { return keyed.Options{Parallelism: count} }

// behindSlowOperator floods a job, and returns it once a checkpoint that met the flood has completed.
func behindSlowOperator(t *testing.T, world *ledger, store keyed.Store, policy keyed.CheckpointPolicy) (running, keyed.CheckpointReport) {
	policy.Interval = 100 * time.Millisecond
	task := run(t, slow(10*time.Millisecond, world.sink()), config{Options: subtasks(2), Store: store, Checkpoints: policy, StopTimeout: time.Minute})
	require.NoError(t, task.Submit(t.Context(), nil, numerals(1000, "")...))
	for len(task.Status().Checkpoints) == 0 {
		time.Sleep(time.Millisecond)
	}
	report := task.Status().Checkpoints[0]
	require.NoError(t, report.Failure)
	return task, report
}

func duration(r keyed.CheckpointReport) time.Duration {
	return r.Alignment + r.OnMailbox + r.OffMailbox
}

func TestRule16_EachSubtaskOwnsARangeOfKeyGroupsAndTheyRunSideBySide(t *testing.T) {
	owners := func(count int) (owners []int) {
		h := keyedtest.New(t, subtasks(count), func(sink keyed.Chain[string]) keyed.Chain[string] {
			return inParallel("op", hooks[string]{process: func(c callback, _ string) error {
				index, of := c.Subtask()
				assert.Equal(t, count, of)
				c.Emit(strconv.Itoa(index))
				return nil
			}}.build, sink)
		})
		h.Process(numerals(500, "")...)
		for _, text := range h.Output() {
			index, _ := strconv.Atoi(text)
			owners = append(owners, index)
		}
		return owners
	}
	groups, sevenths := owners(keyed.MaxParallelism), owners(7)
	require.Len(t, groups, 500)
	for i, group := range groups {
		require.Equal(t, group*7/keyed.MaxParallelism, sevenths[i])
	}

	synctest.Test(t, func(t *testing.T) {
		p, began := start(t, slow(time.Millisecond, new(ledger).sink()), subtasks(2), nil), time.Now()
		for _, record := range numerals(1000, "") {
			require.NoError(t, p.Process(record))
		}
		require.NoError(t, p.Drain())
		assert.Less(t, time.Since(began), 700*time.Millisecond, "one subtask takes a second")
	})

	_, err := keyed.Start(slow(0, new(ledger).sink()), subtasks(129), nil)
	assert.ErrorContains(t, err, "a parallelism of 129 is not between 1 and 128")
}

func TestRule17_ChannelsAreBoundedSoASlowSubtaskHoldsUpTheSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var submitted, processed atomic.Int64
		task := run(t, inParallel("op", hooks[string]{process: func(callback, string) error {
			time.Sleep(time.Millisecond)
			processed.Add(1)
			return nil
		}}.build, new(ledger).sink()), config{Options: subtasks(2), Queue: 10, Linger: time.Hour, StopTimeout: time.Minute})
		for _, record := range numerals(20_000, "") {
			task.submit(record)
			require.LessOrEqual(t, submitted.Add(1)-processed.Load(), int64(8192+11))
		}
		assert.Positive(t, task.Status().BackPressure)
	})
}

func TestRule18_AnAlignedBarrierHoldsAllThatCameBeforeItAndNothingAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var world ledger
		store := &memoryStore{}
		task := run(t, slow(10*time.Millisecond, world.sink()), config{Options: subtasks(2), Store: store, Checkpoints: keyed.CheckpointPolicy{Interval: 100 * time.Millisecond, MinPause: time.Hour}})
		require.NoError(t, task.Submit(t.Context(), nil, numerals(100, "")...))
		time.Sleep(200 * time.Millisecond) // The barrier is in, and the subtasks have about half a second of work.
		task.submit("late")
		for len(world.seen()) == 0 {
			time.Sleep(time.Millisecond)
		}
		assert.Equal(t, numerals(100, "#1"), world.seen())
		synctest.Wait()

		report := task.Status().Checkpoints[0]
		assert.False(t, report.Unaligned)
		require.Len(t, report.Subtasks(), 2)
		for index, subtask := range report.Subtasks() {
			assert.Equal(t, index, subtask.Index)
			assert.Positive(t, subtask.QueuedBytes)
			assert.Greater(t, subtask.BackPressure, 300*time.Millisecond)
			assert.Greater(t, subtask.Alignment, 300*time.Millisecond)
			assert.LessOrEqual(t, subtask.Alignment, report.Alignment)
		}
	})
}

func TestRule19_AnUnalignedBarrierOvertakesRecordsWhichARestoreProcessesFirst(t *testing.T) {
	for _, parallelism := range []int{1, 2, 7} {
		synctest.Test(t, func(t *testing.T) {
			var world ledger
			store := &memoryStore{}
			_, report := behindSlowOperator(t, &world, store, keyed.CheckpointPolicy{Unaligned: true})
			require.True(t, report.Unaligned)
			require.Less(t, len(world.seen()), 100)

			// The journal is left behind, so the records can only come from the checkpoint.
			latest, _ := store.Latest()
			restored := &ledger{records: world.seen()}
			task := run(t, slow(0, restored.sink()), config{Options: subtasks(parallelism), Store: &memoryStore{latest: latest}})
			task.submit("999")
			task.checkpoint()
			assert.Equal(t, append(numerals(1000, "#1"), "999#2"), restored.seen())

			_, err := keyed.Start(byText("slow", hooks[string]{}, restored.sink()), keyed.Options{}, latest)
			assert.ErrorContains(t, err, "queued for/slow")
		})
	}
}

func TestRule20_ACheckpointStartsAlignedAndSwitchesAfterATimeOut(t *testing.T) {
	for alignFor, switches := range map[time.Duration]bool{time.Second: true, time.Minute: false} {
		synctest.Test(t, func(t *testing.T) {
			_, report := behindSlowOperator(t, new(ledger), nil, keyed.CheckpointPolicy{Unaligned: true, AlignFor: alignFor})
			assert.Equal(t, switches, report.Unaligned)
			if switches {
				assert.InDelta(t, alignFor, report.Alignment, float64(50*time.Millisecond))
			}
		})
	}
}

func TestRule21_SavepointsAreAlwaysAligned(t *testing.T) {
	var periodic, requested *state.Snapshot
	synctest.Test(t, func(t *testing.T) {
		var world ledger
		store := &memoryStore{}
		task, _ := behindSlowOperator(t, &world, store, keyed.CheckpointPolicy{Unaligned: true})
		periodic, _ = store.Latest()
		task.checkpoint()
		assert.Equal(t, numerals(1000, "#1"), world.seen())
		requested, _ = store.Latest()
	})
	assert.ErrorContains(t, checkpoint.WriteSavepoint(new(bytes.Buffer), periodic, nil), "needs an aligned checkpoint")
	assert.NoError(t, checkpoint.WriteSavepoint(new(bytes.Buffer), requested, nil))
}

func TestRule22_OutputCommitsOnlyWhenEverySubtaskHasReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var world ledger
		stuck, store := make(gate), &memoryStore{}
		task := run(t, inParallel("op", hooks[string]{process: func(c callback, record string) error {
			if index, _ := c.Subtask(); index == 1 {
				<-stuck
			}
			c.Emit(record)
			return nil
		}}.build, world.sink()), config{Options: subtasks(2), Store: store, Checkpoints: keyed.CheckpointPolicy{Interval: time.Second}})
		require.NoError(t, task.Submit(t.Context(), nil, numerals(20, "")...))
		time.Sleep(time.Hour)
		latest, _ := store.Latest()
		assert.Nil(t, latest)
		assert.Empty(t, world.seen())

		close(stuck)
		synctest.Wait()
		assert.Equal(t, numerals(20, ""), world.seen())
	})
}

func TestRule23_TheWatermarkIsTheLeastOfTheInputsThatAreNotIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen []string
		last := byText("last", hooks[string]{process: func(c callback, record string) error {
			seen = append(seen, fmt.Sprint(record, " behind ", c.Watermark().UnixMilli()))
			return nil
		}}, new(ledger).sink())
		task := run(t, inParallel("op", hooks[string]{process: func(c callback, record string) error {
			due, _ := strconv.Atoi(record)
			c.SetEventTimer(at(int64(due)))
			return nil
		}}.build, last), config{Options: subtasks(7), Sources: 2, IdleAfter: time.Minute})
		mark := func(source int, millis int64) { require.NoError(t, task.Watermark(t.Context(), source, at(millis))) }
		mark(0, 0)
		mark(1, 0)
		task.submit("30", "20", "10", "40")
		mark(0, 35)
		mark(1, 25)
		task.checkpoint()
		// No subtask's watermark goes on before every subtask has fired its timers, and those without any hold nothing back.
		assert.Equal(t, []string{"10@10 behind 0", "20@20 behind 0"}, seen)

		time.Sleep(50 * time.Second)
		mark(0, 35)
		time.Sleep(20 * time.Second)
		task.checkpoint()
		assert.Equal(t, []string{"30@30 behind 25"}, seen[2:])
	})
}

func TestRule24_KeyedStateAndTimersFollowTheirGroupsAtARestore(t *testing.T) {
	remember := func(r *state.Registry) hooks[string] {
		count := state.NewValue(r, "count", state.Int64())
		return hooks[string]{
			process: func(c callback, _ string) error {
				n, _ := count.Get(c)
				count.Set(c, n+1)
				c.SetTimer(at(100))
				return nil
			},
			timer: func(c callback, _ time.Time) {
				n, _ := count.Get(c)
				c.Emit(fmt.Sprint(c.Key(), "#", n))
			},
		}
	}
	onBothBackends(t, func(t *testing.T, options keyed.Options) {
		// The first checkpoint is of an operator that is not parallel at all.
		h := keyedtest.New(t, options, func(sink keyed.Chain[string]) keyed.Chain[string] {
			return keyed.Process("op", func(record string) string { return record }, remember, sink)
		})
		h.Process(numerals(20, "")...)
		for _, options.Parallelism = range []int{3, 2, 1} {
			snapshot := h.Snapshot()
			require.NoError(t, h.Pipeline().Close())
			h = keyedtest.New(t, options, func(sink keyed.Chain[string]) keyed.Chain[string] { return inParallel("op", remember, sink) })
			h.Restore(snapshot)
			h.Process(numerals(20, "")...)
		}
		h.AdvanceTo(at(100))
		assert.ElementsMatch(t, numerals(20, "#4"), h.Output())
	})
}

func TestRule25_KeylessListsAreSplitEvenlyOrGivenWholeToEachSubtask(t *testing.T) {
	restored := func(from *state.Snapshot, parallelism int, records []string, options ...state.Option) ([][]string, *state.Snapshot) {
		lists := make([][]string, parallelism)
		h := keyedtest.New(t, subtasks(parallelism), func(sink keyed.Chain[string]) keyed.Chain[string] {
			return inParallel("op", func(r *state.Registry) hooks[string] {
				list := state.NewList(r, "list", state.String(), append(options, state.Keyless())...)
				return hooks[string]{
					process: func(c callback, record string) error { list.Add(c, record); return nil },
					open: func(c callback) error {
						index, _ := c.Subtask()
						lists[index] = slices.Clone(list.Get(c))
						return nil
					},
				}
			}, sink)
		})
		h.Restore(from)
		h.Process(records...)
		return lists, h.Snapshot()
	}
	_, snapshot := restored(nil, 2, numerals(10, ""))

	split, again := restored(snapshot, 3, nil)
	assert.ElementsMatch(t, numerals(10, ""), slices.Concat(split...))
	assert.Equal(t, []int{3, 3, 4}, []int{len(split[0]), len(split[1]), len(split[2])})
	joined, _ := restored(again, 1, nil)
	assert.ElementsMatch(t, numerals(10, ""), joined[0])

	whole, _ := restored(snapshot, 3, nil, state.Union())
	for _, list := range whole {
		assert.ElementsMatch(t, numerals(10, ""), list)
	}
}

func TestRule26_OneSubtasksFailureRestartsTheJobFromItsCheckpointAndJournal(t *testing.T) {
	for name, fail := range map[string]func() error{"error": func() error { return errInjected }, "panic": func() error { panic(errInjected) }} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var world ledger
				var failures, opened, closed, acks atomic.Int64
				task := run(t, inParallel("op", hooks[string]{
					open:  func(callback) error { opened.Add(1); return nil },
					close: func() error { closed.Add(1); return nil },
					process: func(c callback, record string) error {
						if record == "250" && failures.Add(1) <= 2 {
							return fail()
						}
						if strings.HasSuffix(record, "1") {
							c.TakeTurn() // Some wait for a turn when the failure comes.
						}
						c.Emit(record)
						return nil
					},
				}.build, world.sink()), config{Options: subtasks(3), Restarts: 2, CommitAfter: 70})
				for n, record := range numerals(300, "") {
					require.NoError(t, task.Submit(t.Context(), func() { acks.Add(1) }, record))
					if n == 100 {
						task.checkpoint()
					}
				}
				time.Sleep(time.Second)
				require.NoError(t, task.stop())
				assert.Equal(t, numerals(300, ""), world.seen())
				assert.Equal(t, []int64{2, 9, 9, 300}, []int64{int64(task.Status().Restarts), opened.Load(), closed.Load(), acks.Load()})
			})
		})
	}
}

func TestARecordThatAlwaysFailsInASubtaskStaysOutOfTheJournal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var world ledger
		var acked atomic.Bool
		store := &memoryStore{}
		chain := inParallel("op", hooks[string]{process: func(c callback, record string) error {
			if c.Emit(record); record == "poison" {
				return errInjected
			}
			return nil
		}}.build, world.sink())
		task := run(t, chain, config{Options: subtasks(2), Store: store, CommitAfter: 1, Restarts: 2})
		require.NoError(t, task.Submit(t.Context(), func() {}, "good"))
		require.NoError(t, task.Submit(t.Context(), func() { acked.Store(true) }, "poison"))
		require.ErrorIs(t, task.wait(), errInjected)
		assert.False(t, acked.Load())

		run(t, chain, config{Options: subtasks(2), Store: store}).checkpoint()
		assert.Equal(t, []string{"good"}, world.seen())
	})
}

func TestAStopBehindASlowSubtaskKeepsItsTimeLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var acked atomic.Bool
		task := run(t, slow(10*time.Millisecond, new(ledger).sink()), config{Options: subtasks(2)})
		require.NoError(t, task.Submit(t.Context(), func() { acked.Store(true) }, numerals(5000, "")...))
		synctest.Wait()
		began := time.Now()
		require.NoError(t, task.stop())
		assert.Less(t, time.Since(began), 2100*time.Millisecond)
		assert.False(t, acked.Load())
	})
}

func TestBehindASlowOperatorAnUnalignedCheckpointCompletesTenTimesSooner(t *testing.T) {
	var took [2]time.Duration
	for i, unaligned := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			disk := &memoryStore{beforeCommit: func(context.Context) error { time.Sleep(20 * time.Millisecond); return nil }}
			_, report := behindSlowOperator(t, new(ledger), disk, keyed.CheckpointPolicy{Unaligned: unaligned})
			took[i] = duration(report)
		})
	}
	t.Logf("aligned %v, unaligned %v", took[0], took[1])
	assert.Greater(t, took[0], 10*took[1])
}

func TestATurnSeesAllEarlierOutputAndNoOtherSubtask(t *testing.T) {
	var written int
	var running sync.Mutex
	counter := byText("count", hooks[string]{process: func(callback, string) error { written++; return nil }}, new(ledger).sink())
	p := start(t, inParallel("first", hooks[string]{process: func(c callback, record string) error {
		n, _ := strconv.Atoi(record)
		if c.Emit(record); n%37 == 0 {
			c.TakeTurn()
			if assert.True(t, running.TryLock()) {
				defer running.Unlock()
			}
			assert.Equal(t, n+1, written)
		}
		return nil
	}}.build, slow(0, counter)), subtasks(7), nil)
	for _, record := range numerals(20_000, "") {
		require.NoError(t, p.Process(record))
	}
	require.NoError(t, p.Then(func() error { assert.Equal(t, 20_000, written); written = -1; return nil }))
	require.NoError(t, p.Drain())
	assert.Equal(t, -1, written)
}
