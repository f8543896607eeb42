package ledger

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// journaled is a meter on a ledger, with the inputs and outputs since its last checkpoint.
type journaled struct {
	*fixture
	store    *checkpoint.Store
	pipeline *keyed.Pipeline[billing.Input]
	meter    *billing.Meter
	journal  []step
	outputs  []billing.Output
}

type step struct {
	at    time.Time
	input billing.Input
}

func newJournaled(t *testing.T) *journaled {
	store, err := checkpoint.Open(t.TempDir())
	require.NoError(t, err)
	j := &journaled{fixture: newFixture(t), store: store}
	j.options.Observe = func(out billing.Output) {
		if out.Warning == "" { // Each process gives its advice anew.
			j.outputs = append(j.outputs, out)
		}
	}
	j.start()
	t.Cleanup(func() {
		require.NoError(t, j.pipeline.Close())
		require.NoError(t, store.Close())
	})
	return j
}

func (j *journaled) start() {
	latest, err := j.store.Latest()
	require.NoError(j.t, err)
	j.pipeline, err = keyed.Start(j.Job(&j.meter, nil, keyed.Into[billing.Output](UID, j)), keyed.Options{}, latest)
	require.NoError(j.t, err)
}

func (j *journaled) take(at time.Time, input billing.Input) {
	require.NoError(j.t, j.pipeline.Advance(at))
	require.NoError(j.t, j.pipeline.Process(input))
	j.journal = append(j.journal, step{at, input})
}

func (j *journaled) commit() {
	require.NoError(j.t, j.pipeline.Checkpoint(func(s *state.Snapshot) error {
		_, err := j.store.Commit(j.t.Context(), s, 0)
		return err
	}))
	j.journal, j.outputs = nil, nil
}

// prune does what a gateway does each minute.
func (j *journaled) prune(policy Retention) {
	plan, err := j.Prune(j.t.Context(), policy, math.MaxUint64)
	require.NoError(j.t, err)
	for _, input := range plan {
		j.take(j.pipeline.Now(), input)
	}
}

func (j *journaled) requireTheSameReplay() {
	journal, outputs, counts, ran := j.journal, j.outputs, j.meter.Counts(), j.ranBefore
	require.NoError(j.t, j.pipeline.Close())
	j.journal, j.outputs = nil, nil
	j.start()
	j.ranBefore = ran
	for _, s := range journal {
		j.take(s.at, s.input)
	}
	require.Equal(j.t, counts, j.meter.Counts())
	require.Equal(j.t, outputs, j.outputs)
}

func TestAReplayGivesTheSameResultWhateverWasPrunedMeanwhile(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			j, random := newJournaled(t), rand.New(rand.NewPCG(seed, 0))
			now := time.Date(2024, 5, 1, 0, 0, 0, 0, time.UTC)
			j.take(now, billing.Control{Settings: new(billing.DefaultSettings())}.Input())
			var sent []billing.Heartbeat
			for range 600 {
				now, j.ranBefore = now.Add(10*time.Second), j.ranBefore+10*time.Second
				for _, device := range []string{"clock", "events"} {
					h := billing.Heartbeat{Device: device, Timestamp: now, Up: random.Uint64N(30e6)}
					if device == "events" {
						h.EventID = fmt.Sprint(len(sent))
					}
					// One that is left out may come later, and make a free window a flagged one.
					if sent = append(sent, h); random.IntN(15) > 0 {
						j.take(now, billing.Input{Heartbeat: h})
					}
				}
				for range 3 {
					j.take(now, billing.Input{Heartbeat: sent[len(sent)-1-random.IntN(min(len(sent), 150))]})
				}
				switch random.IntN(8) {
				case 0:
					j.commit()
				case 1, 2:
					j.prune(Retention{Evidence: 3 * time.Minute, Entries: 8 * time.Minute, Budget: math.MaxInt64})
				case 3:
					j.requireTheSameReplay()
				}
			}
			require.Positive(t, j.Extent().Pruned)
			require.Positive(t, j.meter.Counts().Duplicate)
			require.Positive(t, j.meter.Counts().Rejected)
		})
	}
}
