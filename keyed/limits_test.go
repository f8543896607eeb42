package keyed_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

func TestTheBadgerBackendNamesAKeyOrARowThatIsTooLarge(t *testing.T) {
	var text state.Value[string]
	chain := scripted("op", hooks[step]{declare: func(r *state.Registry) { text = state.NewValue(r, "text", state.String()) }}, new(ledger).sink())
	fill := func(key string, size int) step {
		return step{key, func(c callback) { text.Set(c, strings.Repeat("x", size)) }}
	}
	p := start(t, chain, spilling(t), nil)
	require.NoError(t, p.Process(fill(strings.Repeat("k", 64_990), 15<<20-100)))
	require.NoError(t, p.Checkpoint(new(memoryStore).save))
	require.ErrorContains(t, p.Process(fill(strings.Repeat("k", 65_000), 1)), "takes 65003 bytes, and the Badger backend holds 65000")

	p = start(t, chain, spilling(t), nil)
	require.NoError(t, p.Process(fill("large", 15<<20)))
	require.ErrorContains(t, p.Checkpoint(new(memoryStore).save), `the state of key "large" of operator op takes`)

	p = start(t, chain, keyed.Options{}, nil)
	require.NoError(t, p.Process(fill(strings.Repeat("k", 65_000), 15<<20)))
	require.NoError(t, p.Checkpoint(new(memoryStore).save))
}

func TestAFinishedJobResumesAtItsLastRealWatermark(t *testing.T) {
	chain, store := scripted("op", hooks[step]{}, new(ledger).sink()), &memoryStore{}
	p := start(t, chain, keyed.Options{}, nil)
	require.NoError(t, p.AdvanceWatermark(at(100)))
	require.NoError(t, p.Finish())
	require.NoError(t, p.Checkpoint(store.save))

	var watermark time.Time
	require.NoError(t, start(t, chain, keyed.Options{}, store.latest).Process(step{"a", func(c callback) { watermark = c.Watermark() }}))
	require.Equal(t, at(100), watermark)
}

func TestACancelEndsRecoveryAndLosesNothing(t *testing.T) {
	for _, stage := range []string{"restore", "replay"} {
		t.Run(stage, func(t *testing.T) {
			store, out, steps := &memoryStore{}, &ledger{}, 0
			onStep := func(string) {}
			codec := state.String()
			codec.Decode = func(_ int, src []byte) (string, error) { onStep("restore"); return string(src), nil }
			var last state.Value[string]
			chain := byText("op", hooks[string]{
				declare: func(r *state.Registry) { last = state.NewValue(r, "last", codec) },
				process: func(c callback, record string) error {
					onStep("replay")
					last.Set(c, record)
					c.Emit(record)
					return nil
				},
			}, out.sink())

			first := run(t, chain, config{Store: store, CommitAfter: 1})
			first.submit("a", "b", "c")
			first.checkpoint()
			store.beforeCommit = func(context.Context) error { return errInjected }
			for _, record := range []string{"d", "e", "f"} {
				require.NoError(t, first.Submit(t.Context(), func() {}, record))
			}
			require.ErrorIs(t, first.stop(), errInjected)
			store.beforeCommit = nil

			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			onStep = func(at string) {
				if at == stage {
					steps++
					cancel()
				}
			}
			task := keyed.NewTask(chain, config{Store: store, Codec: state.String(), Logger: quiet})
			require.NoError(t, task.Run(ctx))
			require.Equal(t, 1, steps)
			require.Equal(t, keyed.Canceled, task.Status().State)

			run(t, chain, config{Store: store}).checkpoint()
			require.Equal(t, []string{"a", "b", "c", "d", "e", "f"}, out.seen())
		})
	}
}
