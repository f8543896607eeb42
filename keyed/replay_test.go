package keyed_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// numberedStore is a memoryStore that lets a replay take checkpoints.
type numberedStore struct{ *memoryStore }

func (s numberedStore) JournalStart() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.position
}

// tallying emits each record's number, and asks for a checkpoint at every third.
// It tells waiting how many records are emitted and not yet committed.
func tallying(world *ledger, waiting func(int)) keyed.Chain[string] {
	var count state.Value[int64]
	return keyed.Process("op", func(string) string { return "all" }, hooks[string]{
		declare: func(r *state.Registry) { count = state.NewValue(r, "count", state.Int64()) },
		process: func(c callback, record string) error {
			n, _ := count.Get(c)
			count.Set(c, n+1)
			c.Emit(fmt.Sprint(record, "=", n))
			if n%3 == 2 {
				c.RequestCheckpoint()
			}
			waiting(int(n+1) - len(world.seen()))
			return nil
		},
	}.build, world.sink())
}

// journalOf returns one batch for each record.
func journalOf(t *testing.T, records ...string) [][]byte {
	store := &memoryStore{beforeCommit: func(context.Context) error { return errInjected }}
	ignore := hooks[string]{process: func(callback, string) error { return nil }}
	task := run(t, byText("op", ignore, new(ledger).sink()), config{Store: store, CommitAfter: 1, Checkpoints: keyed.CheckpointPolicy{Tolerance: 1000}})
	for _, record := range records {
		acked := make(gate)
		require.NoError(t, task.Submit(t.Context(), func() { close(acked) }, record))
		<-acked
	}
	require.ErrorIs(t, task.stop(), errInjected)
	require.Len(t, store.batches, len(records))
	return store.batches
}

// tenRecords returns a journal, and what tallying makes of it.
func tenRecords(t *testing.T) (journal [][]byte, want []string) {
	var records []string
	for n := range 10 {
		records, want = append(records, strconv.Itoa(n)), append(want, fmt.Sprint(n, "=", n))
	}
	return journalOf(t, records...), want
}

func TestAReplayTakesCheckpointsSoThatLittleOutputWaits(t *testing.T) {
	journal, want := tenRecords(t)
	replay := func(store keyed.Store) (most int, triggers []string) {
		var world ledger
		task := run(t, tallying(&world, func(waiting int) { most = max(most, waiting) }), config{Store: store})
		<-task.Started()
		task.checkpoint()
		assert.Equal(t, want, world.seen())
		return most, task.triggers()
	}

	most, triggers := replay(numberedStore{&memoryStore{batches: journal}})
	assert.Equal(t, 3, most)
	assert.Equal(t, []string{"replay", "replay", "replay", "request"}, triggers)

	most, triggers = replay(&memoryStore{batches: journal})
	assert.Equal(t, 10, most, "a store that does not number its batches is replayed in one go")
	assert.NotContains(t, triggers, "replay")
}

func TestAReplayTakesACheckpointAfterMuchJournal(t *testing.T) {
	batch := journalOf(t, strings.Repeat("x", 1<<20))[0]
	store := numberedStore{&memoryStore{}}
	for range 40 {
		store.batches = append(store.batches, batch)
	}
	task := run(t, byText("op", hooks[string]{process: func(callback, string) error { return nil }}, new(ledger).sink()), config{Store: store})
	<-task.Started()
	assert.Equal(t, []string{"replay"}, task.triggers())
	assert.EqualValues(t, 32, store.JournalStart())
}

func TestAReplayOutlivesACheckpointThatFails(t *testing.T) {
	journal, want := tenRecords(t)
	var world ledger
	failures := []error{errInjected}
	store := numberedStore{&memoryStore{batches: journal, beforeCommit: func(context.Context) (err error) {
		if len(failures) > 0 {
			err, failures = failures[0], nil
		}
		return err
	}}}
	task := run(t, tallying(&world, func(int) {}), config{Store: store})
	task.checkpoint()
	assert.ErrorIs(t, task.Status().Checkpoints[0].Failure, errInjected)
	assert.Equal(t, want, world.seen())
}

// interruptedStore lets a test end a task inside one of its commits.
type interruptedStore struct {
	keyed.NumberedStore
	commit func(write func() error) error
}

func (s interruptedStore) Commit(ctx context.Context, snapshot *state.Snapshot, position uint64) (size int64, err error) {
	err = s.commit(func() error { size, err = s.NumberedStore.Commit(ctx, snapshot, position); return err })
	return size, err
}

func TestAReplayThatIsCutOffAtAnyCheckpointIsExact(t *testing.T) {
	journal, want := tenRecords(t)
	for name, interrupt := range map[string]func(cancel func(), write func() error) error{
		"killed before the write": func(cancel func(), _ func() error) error { cancel(); return errInjected },
		"killed after it":         func(cancel func(), write func() error) error { _ = write(); cancel(); return errInjected },
		"canceled before it":      func(cancel func(), write func() error) error { cancel(); return write() },
		"canceled after it":       func(cancel func(), write func() error) error { defer cancel(); return write() },
	} {
		t.Run(name, func(t *testing.T) {
			for fatal := 1; fatal <= 3; fatal++ {
				var world ledger
				dir := t.TempDir()
				store, err := checkpoint.Open(dir)
				require.NoError(t, err)
				for _, batch := range journal {
					_, err := store.Append(batch)
					require.NoError(t, err)
				}
				ctx, cancel := context.WithCancel(t.Context())
				commits := 0
				first := keyed.NewTask(tallying(&world, func(int) {}), config{Codec: state.String(), Logger: quiet, Store: interruptedStore{store, func(write func() error) error {
					if commits++; commits < fatal {
						return write()
					}
					return interrupt(cancel, write)
				}}})
				require.NoError(t, first.Run(ctx))
				require.Equal(t, fatal, commits)
				require.NoError(t, store.Close())

				store, err = checkpoint.Open(dir)
				require.NoError(t, err)
				second := run(t, tallying(&world, func(int) {}), config{Store: store})
				second.checkpoint()
				require.NoError(t, second.stop())
				require.NoError(t, store.Close())
				require.Equal(t, want, world.seen(), "checkpoint %d", fatal)
			}
		})
	}
}
