package keyed_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

var mebibyte = strings.Repeat("x", 1<<20)

func TestTheQueueIsBoundedByBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		stuck := hooks[string]{process: func(callback, string) error { <-gate; return nil }}
		task := run(t, byText("op", stuck, new(ledger).sink()), config{Codec: state.String(), Size: func(s string) int { return len(s) }})
		var submitted atomic.Int32
		go func() {
			for submitted.Load() < 10 && task.Submit(t.Context(), nil, mebibyte) == nil {
				submitted.Add(1)
			}
		}()
		synctest.Wait()
		waiting := submitted.Load()
		close(gate)
		require.EqualValues(t, 4, waiting)
		synctest.Wait()
		require.EqualValues(t, 10, submitted.Load())
		require.NoError(t, task.Submit(t.Context(), nil, strings.Repeat(mebibyte, 5)), "larger than the whole queue")
		task.checkpoint()
	})
}

// heavySink counts each record as a mebibyte, and prepares only once its gate is open.
type heavySink struct {
	gate    chan struct{}
	written atomic.Int32
}

func (*heavySink) Restore([]byte) error { return nil }
func (*heavySink) Commit([]byte) error  { return nil }
func (*heavySink) Size(string) int      { return 1 << 20 }
func (s *heavySink) Write(string) error { s.written.Add(1); return nil }

func (s *heavySink) Barrier() func() ([]byte, error) {
	return func() ([]byte, error) { <-s.gate; return []byte("token"), nil }
}

func TestOutputThatWaitsForACheckpointIsBoundedByBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := &heavySink{gate: make(chan struct{})}
		task := run(t, byText("op", hooks[string]{}, keyed.Into[string]("out", sink)), config{Codec: state.String()})
		for range 100 {
			require.NoError(t, task.Submit(t.Context(), nil, "tiny"))
		}
		synctest.Wait()
		held := sink.written.Load()
		close(sink.gate)
		require.LessOrEqual(t, held, int32(10), "one checkpoint's worth, and the next one's")
		synctest.Wait()
		require.EqualValues(t, 100, sink.written.Load())
	})
}
