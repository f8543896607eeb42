package keyed_test

// The engine's specification: the fifteen rules of Flink that it keeps, each on both backends.
// Rules 6 to 9, on TTL, are in rules_ttl_test.go, and those of parallel tasks in rules_parallel_test.go.

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/keyed/keyedtest"
	"github.com/meterd/meterd/state"
)

func TestRule01_OneTimerForEachKeyDomainAndTime(t *testing.T) {
	onBothBackends(t, func(t *testing.T, options keyed.Options) {
		var owner state.Value[string]
		h := newHarness(t, options, hooks[step]{
			declare: func(r *state.Registry) { owner = state.NewValue(r, "owner", state.String()) },
			timer: func(c callback, _ time.Time) {
				name, _ := owner.Get(c)
				c.Emit(fmt.Sprintf("%s event=%t", name, c.InEventTimer()))
			},
		})
		for range 2 {
			h.onEach(func(c callback) {
				owner.Set(c, c.Key())
				c.SetTimer(at(10))
				c.SetEventTimer(at(10))
			})
		}

		h.AdvanceTo(at(9))
		h.Watermark(at(9))
		assert.Empty(t, h.Output())

		h.AdvanceTo(at(10))
		assert.Equal(t, []string{"a event=false", "b event=false", "c event=false"}, h.Output())
		h.Watermark(at(10))
		assert.Equal(t, []string{"a event=true", "b event=true", "c event=true"}, h.Output())

		h.AdvanceTo(at(99))
		h.Watermark(at(99))
		assert.Empty(t, h.Output())
	})
}

func TestRule02_TimersFireByTimeThenKeyAndDeletingAnAbsentOneDoesNothing(t *testing.T) {
	onBothBackends(t, func(t *testing.T, options keyed.Options) {
		h := newHarness(t, options, hooks[step]{})
		h.on("c", func(c callback) { c.SetTimer(at(20)); c.SetTimer(at(5)) })
		h.on("b", func(c callback) { c.SetTimer(at(1)); c.SetTimer(at(20)) })
		h.on("a", func(c callback) { c.SetTimer(at(30)); c.SetTimer(at(20)) })
		h.on("b", func(c callback) { c.DeleteTimer(at(1)) })
		h.on("a", func(c callback) { c.DeleteTimer(at(5)); c.DeleteEventTimer(at(20)) })
		h.on("unknown", func(c callback) { c.DeleteTimer(at(20)) })

		h.AdvanceTo(at(30))
		assert.Equal(t, []string{"c@5", "a@20", "b@20", "c@20", "a@30"}, h.Output())
	})
}

func TestRule03_ADueTimerSetInOnTimerFiresInTheSamePass(t *testing.T) {
	onBothBackends(t, func(t *testing.T, options keyed.Options) {
		h := newHarness(t, options, hooks[step]{timer: func(c callback, due time.Time) {
			c.Emit(fmt.Sprintf("%s@%d", c.Key(), due.UnixMilli()))
			if next := due.Add(10 * time.Millisecond); c.InEventTimer() {
				c.SetEventTimer(next)
			} else {
				c.SetTimer(next)
			}
		}})
		h.on("a", func(c callback) { c.SetTimer(at(10)); c.SetEventTimer(at(1)) })
		h.on("b", func(c callback) { c.SetTimer(at(15)) })

		h.AdvanceTo(at(30))
		assert.Equal(t, []string{"a@10", "b@15", "a@20", "b@25", "a@30"}, h.Output())
		h.Watermark(at(11))
		assert.Equal(t, []string{"a@1", "a@11"}, h.Output())
	})
}

func TestRule04_OverdueTimersFireAfterOpeningAndReplay(t *testing.T) {
	onBothBackendsInFakeTime(t, func(t *testing.T, options keyed.Options) {
		var events []string
		logOpen := func(name string) func(callback) error {
			return func(callback) error { events = append(events, "open "+name); return nil }
		}
		chain := byText("head", hooks[string]{
			open: logOpen("head"),
			process: func(c callback, key string) error {
				events = append(events, "process "+key)
				c.SetTimer(c.Now().Add(time.Minute))
				return nil
			},
			timer: func(c callback, _ time.Time) { events = append(events, "timer "+c.Key()) },
		}, byText("tail", hooks[string]{open: logOpen("tail")}, new(ledger).sink()))

		store := &memoryStore{}
		task := run(t, chain, config{Options: options, Store: store})
		task.submit("checkpointed")
		task.checkpoint()
		store.beforeCommit = func(context.Context) error { return errInjected }
		task.submit("journaled")
		require.ErrorIs(t, task.stop(), errInjected)

		time.Sleep(time.Hour)
		events, store.beforeCommit = nil, nil
		run(t, chain, config{Options: options, Store: store}).checkpoint()
		assert.Equal(t, []string{"open tail", "open head", "process journaled", "timer checkpointed", "timer journaled"}, events)
	})
}

func TestRule05_TimerOutputPrecedesItsWatermarkWhichSurvivesARestore(t *testing.T) {
	onBothBackends(t, func(t *testing.T, options keyed.Options) {
		h := harness{keyedtest.New(t, options, func(sink keyed.Chain[string]) keyed.Chain[step] {
			return scripted("head", hooks[step]{}, byText("tail", hooks[string]{process: func(c callback, record string) error {
				c.Emit(fmt.Sprintf("%s at watermark %d", record, c.Watermark().UnixMilli()))
				return nil
			}}, sink))
		})}
		h.Watermark(at(5))
		h.on("a", func(c callback) { c.SetEventTimer(at(10)) })
		h.on("b", func(c callback) { c.SetEventTimer(at(20)) })
		h.Watermark(at(20))
		assert.Equal(t, []string{"a@10 at watermark 5", "b@20 at watermark 5"}, h.Output())

		h.Restore(h.Snapshot())
		h.Watermark(at(7))
		h.on("a", func(c callback) { c.Emit("record") })
		assert.Equal(t, []string{"record at watermark 20"}, h.Output())
	})
}

func TestRule10_Lifecycle(t *testing.T) {
	// traced chains three operators, which log each phase and fail those that are named.
	traced := func(events *[]string, failing ...string) keyed.Chain[string] {
		chain := new(ledger).sink()
		for _, name := range []string{"tail", "middle", "head"} {
			log := func(phase string) error {
				event := phase + " " + name
				*events = append(*events, event)
				for _, f := range failing {
					if f == event {
						return errors.New("cannot " + event)
					}
				}
				return nil
			}
			chain = byText(name, hooks[string]{
				open:   func(callback) error { return log("open") },
				finish: func(callback) error { return log("finish") },
				close:  func() error { return log("close") },
			}, chain)
		}
		return chain
	}
	opens, closes := []string{"open tail", "open middle", "open head"}, []string{"close head", "close middle", "close tail"}

	onBothBackends(t, func(t *testing.T, options keyed.Options) {
		t.Run("state is restored before Open", func(t *testing.T) {
			var note state.Value[string]
			var atOpen string
			h := newHarness(t, options, hooks[step]{
				declare: func(r *state.Registry) { note = state.NewValue(r, "note", state.String(), state.Keyless()) },
				open:    func(c callback) error { atOpen, _ = note.Get(c); return nil },
			})
			h.on("a", func(c callback) { note.Set(c, "kept") })
			h.Restore(h.Snapshot())
			assert.Equal(t, "kept", atOpen)
		})
		t.Run("open from the tail, finish from the head", func(t *testing.T) {
			var events []string
			task := run(t, traced(&events), config{Options: options})
			require.NoError(t, task.Finish(t.Context()))
			require.NoError(t, task.wait())
			assert.Equal(t, [][]string{opens, {"finish head", "finish middle", "finish tail"}, closes}, [][]string{events[:3], events[3:6], events[6:]})
			assert.Equal(t, keyed.Finished, task.Status().State)
		})
		t.Run("a cancel closes without finishing", func(t *testing.T) {
			var events []string
			task := run(t, traced(&events), config{Options: options})
			require.NoError(t, task.stop())
			assert.Equal(t, [][]string{opens, closes}, [][]string{events[:3], events[3:]})
			assert.Equal(t, keyed.Canceled, task.Status().State)
		})
		t.Run("a failed Open closes only what was opened", func(t *testing.T) {
			var events []string
			task := run(t, traced(&events, "open middle", "close tail"), config{Options: options})
			require.EqualError(t, task.wait(), "operator middle: cannot open middle")
			assert.Equal(t, []string{"open tail", "open middle", "close tail"}, events)
		})
		t.Run("all close after an error, and the first is reported", func(t *testing.T) {
			var events []string
			task := run(t, traced(&events, "finish head", "close head", "close middle"), config{Options: options})
			require.NoError(t, task.Finish(t.Context()))
			require.EqualError(t, task.wait(), "operator head: cannot finish head")
			assert.Equal(t, [][]string{opens, {"finish head"}, closes}, [][]string{events[:3], events[3:4], events[4:]})
		})
	})
}

func TestRule11_WritesAfterABarrierDoNotAlterItsCheckpoint(t *testing.T) {
	onBothBackendsInFakeTime(t, func(t *testing.T, options keyed.Options) {
		var counts state.Value[[]int]
		chain := byText("op", hooks[string]{
			declare: func(r *state.Registry) { counts = state.NewValue(r, "counts", state.JSON[[]int]("counts")) },
			process: func(c callback, _ string) error {
				shared, ok := counts.Get(c)
				if !ok {
					shared = []int{0}
				}
				shared[0]++ // In place, which would show through a shallow copy.
				counts.Set(c, shared)
				return nil
			},
		}, new(ledger).sink())
		disk := make(gate)
		store := &memoryStore{beforeCommit: disk.passOrAbort}
		task := run(t, chain, config{Options: options, Store: store})
		task.submit("a", "b", "c")
		done := make(chan error)
		go func() { done <- task.Checkpoint(t.Context()) }()
		synctest.Wait()
		task.submit("a", "b", "c", "d")
		synctest.Wait()
		close(disk)
		require.NoError(t, <-done)

		restored := start(t, chain, keyed.Options{}, store.latest)
		for key, want := range map[string][]int{"a": {1}, "b": {1}, "c": {1}, "d": nil} {
			require.NoError(t, restored.Peek("op", key, func(c state.Context) {
				got, _ := counts.Get(c)
				assert.Equal(t, want, got, key)
			}))
		}
	})
}

func TestRule12_OutputCommitsWithItsCheckpoint(t *testing.T) {
	onBothBackends(t, func(t *testing.T, options keyed.Options) {
		world, store := &ledger{}, &memoryStore{}
		chain := byText("op", hooks[string]{}, world.sink())
		p := start(t, chain, options, nil)

		require.NoError(t, p.Process("a"))
		require.ErrorIs(t, p.Checkpoint(func(*state.Snapshot) error { return errInjected }), errInjected)
		assert.Empty(t, world.seen(), "an aborted checkpoint shows nothing")
		require.NoError(t, p.Process("b"))
		require.NoError(t, p.Checkpoint(store.save))
		assert.Equal(t, []string{"a", "b"}, world.seen(), "and discards nothing")

		require.NoError(t, p.Process("c"))
		world.refuse = errInjected
		require.ErrorIs(t, p.Checkpoint(store.save), errInjected)
		world.refuse = nil
		require.NoError(t, p.Checkpoint(store.save))
		assert.Equal(t, []string{"a", "b", "c"}, world.seen(), "a later checkpoint commits all output up to it")

		require.NoError(t, p.Process("d"))
		world.refuse = errInjected
		require.ErrorIs(t, p.Checkpoint(store.save), errInjected)
		require.NoError(t, p.Process("in no checkpoint"))
		require.NoError(t, p.Close())
		world.refuse = nil
		require.NoError(t, start(t, chain, options, store.latest).Checkpoint(store.save))
		assert.Equal(t, []string{"a", "b", "c", "d"}, world.seen(), "a restore commits what was never notified")
	})
}

func TestRule13_OneCheckpointAtATimeWithAPauseThatRequestsBypass(t *testing.T) {
	onBothBackendsInFakeTime(t, func(t *testing.T, options keyed.Options) {
		store := &memoryStore{beforeCommit: func(context.Context) error { time.Sleep(3 * time.Second); return nil }}
		chain := byText("op", hooks[string]{process: func(c callback, record string) error {
			if record == "window closes" {
				c.RequestCheckpoint()
			}
			return nil
		}}, new(ledger).sink())
		began := time.Now()
		sleepUntil := func(second time.Duration) { time.Sleep(time.Until(began.Add(second * time.Second))) }
		task := run(t, chain, config{Options: options, Store: store, StopTimeout: time.Minute,
			Checkpoints: keyed.CheckpointPolicy{Interval: time.Second, MinPause: 10 * time.Second}})

		task.submit("a") // The first runs from 1 to 4.
		sleepUntil(2)
		task.submit("b") // The next waits for 4 + 10, and runs to 17.
		sleepUntil(15)
		task.submit("window closes") // This waits only for that one to end.
		sleepUntil(21)
		task.checkpoint()
		sleepUntil(60) // Nothing has changed, so none runs.

		var got []string
		for _, report := range task.Status().Checkpoints {
			got = append(got, fmt.Sprint(report.Trigger, " at ", report.Started.Sub(began)))
		}
		assert.Equal(t, []string{"interval at 1s", "interval at 14s", "operator at 17s", "request at 21s"}, got)
	})
}

func TestRule14_TheThirdFailureInARowFailsATaskThatToleratesTwo(t *testing.T) {
	onBothBackendsInFakeTime(t, func(t *testing.T, options keyed.Options) {
		var failing atomic.Bool
		store := &memoryStore{beforeCommit: func(context.Context) error {
			if failing.Load() {
				return errInjected
			}
			return nil
		}}
		task := run(t, byText("op", hooks[string]{}, new(ledger).sink()),
			config{Options: options, Store: store, Checkpoints: keyed.CheckpointPolicy{Tolerance: 2}})
		for _, fail := range []bool{true, true, false, true, true} {
			failing.Store(fail)
			require.Equal(t, fail, task.Checkpoint(t.Context()) != nil)
			synctest.Wait()
			require.Equal(t, keyed.Running, task.Status().State)
		}
		require.ErrorIs(t, task.Checkpoint(t.Context()), errInjected)
		require.ErrorContains(t, task.wait(), "3 checkpoints failed in a row")
		assert.Equal(t, keyed.Failed, task.Status().State)
	})
}

func TestRule15_StateIsMatchedByOperatorAndName(t *testing.T) {
	onBothBackends(t, func(t *testing.T, options keyed.Options) {
		values := map[string]state.Value[string]{}
		job := func(uid string, names ...string) keyed.Chain[step] {
			return scripted(uid, hooks[step]{declare: func(r *state.Registry) {
				for _, name := range names {
					values[name] = state.NewValue(r, name, state.String())
				}
			}}, new(ledger).sink())
		}
		store := &memoryStore{}
		// reopen restores the job, reads its states for one key, and checkpoints.
		reopen := func(options keyed.Options, names ...string) (got []string) {
			p := start(t, job("op", names...), options, store.latest)
			require.NoError(t, p.Peek("op", "a", func(c state.Context) {
				for _, name := range names {
					value, _ := values[name].Get(c)
					got = append(got, value)
				}
			}))
			require.NoError(t, errors.Join(p.Checkpoint(store.save), p.Close()))
			return got
		}
		p := start(t, job("op", "x", "y"), options, nil)
		for _, key := range []string{"a", "b", "c"} {
			require.NoError(t, p.Process(step{key, func(c callback) { values["x"].Set(c, "X"); values["y"].Set(c, "Y") }}))
		}
		require.NoError(t, errors.Join(p.Checkpoint(store.save), p.Close()))

		assert.Equal(t, []string{"", "Y", "X"}, reopen(options, "new", "y", "x"), "the order of declaration does not count")

		_, err := keyed.Start(job("op", "x", "new"), options, store.latest)
		require.ErrorIs(t, err, state.ErrUnmatched)
		require.ErrorContains(t, err, `["op/y"]`)
		_, err = keyed.Start(job("renamed", "x", "y", "new"), options, store.latest)
		require.ErrorIs(t, err, state.ErrUnmatched)
		require.ErrorContains(t, err, "op/x")

		dropping := options
		dropping.DropUnmatched = true
		assert.Equal(t, []string{"X"}, reopen(dropping, "x"))
		assert.Equal(t, []string{"X", ""}, reopen(options, "x", "y"), "dropped state does not come back")
	})
}

// onBothBackendsInFakeTime runs the test where sleeping takes no time, and ends only when all else waits.
func onBothBackendsInFakeTime(t *testing.T, test func(*testing.T, keyed.Options)) {
	onBothBackends(t, func(t *testing.T, options keyed.Options) {
		synctest.Test(t, func(t *testing.T) { test(t, options) })
	})
}
