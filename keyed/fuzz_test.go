package keyed_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

func echoWithTimers(out *ledger) keyed.Chain[string] {
	return byText("op", hooks[string]{process: func(c callback, record string) error {
		c.SetTimer(c.Now().Add(time.Second))
		c.SetEventTimer(at(int64(len(record))))
		c.Emit(record)
		return nil
	}}, out.sink())
}

// replayed recovers a task from one batch, and returns the output up to the batch's last time.
func replayed(t *testing.T, batch []byte) ([]string, error) {
	out := &ledger{}
	task := keyed.NewTask(echoWithTimers(out), config{
		Store: &memoryStore{batches: [][]byte{batch}}, Codec: state.String(), Logger: quiet, Queue: 1,
		Clock: func(last time.Time) (time.Time, []string) { return last, nil },
	})
	require.NoError(t, task.Finish(t.Context()))
	err := task.Run(t.Context())
	return out.seen(), err
}

// FuzzJournal demands that a batch replays the same way each time, or is refused whole, without a panic.
func FuzzJournal(f *testing.F) {
	const advance, record, watermark = 0, 1, 2
	whole := wire.Text(append(wire.Ints([]byte{1, advance}, 1_717_023_456_789), record), "a")
	whole = wire.Ints(append(wire.Ints(append(whole, advance), 1000), watermark), 5)
	f.Add(whole)
	f.Add(whole[:len(whole)-1])
	f.Add(wire.Ints([]byte{1, advance}, 1<<63-1))
	f.Fuzz(func(t *testing.T, batch []byte) {
		first, err := replayed(t, batch)
		if err != nil {
			require.NotContains(t, fmt.Sprint(err), "\ngoroutine ")
			require.Empty(t, first)
			return
		}
		second, err := replayed(t, batch)
		require.NoError(t, err)
		require.Equal(t, first, second)
	})
}

func TestAJournalRecordThatClaimsTooMuchIsRefusedInLittleMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	out, err := replayed(t, wire.Uints([]byte{1, 1}, 1<<30))
	runtime.ReadMemStats(&after)
	require.ErrorIs(t, err, wire.ErrMalformed)
	require.Empty(t, out)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}
