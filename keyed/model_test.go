package keyed_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

const modelKeys = 12

// declared is one state of the job under test.
type declared struct {
	kind                        string
	expires, refreshes, keyless bool
}

func (d declared) options() (options []state.Option) {
	if d.expires {
		options = append(options, ttl100)
	}
	if d.refreshes {
		options = append(options, state.RefreshOnRead())
	}
	if d.keyless {
		options = append(options, state.Keyless())
	}
	return options
}

type (
	cellID struct {
		declared
		key string
	}
	item  struct{ n, stamp int64 }
	timer struct {
		event bool
		at    int64
		key   string
	}
)

// model is what the engine should hold, in plain maps. Its slices are never changed in place.
type model struct {
	now, watermark int64
	cells          map[cellID][]item
	timers         map[timer]bool
	output         []string
}

func (m model) clone() model {
	return model{m.now, m.watermark, maps.Clone(m.cells), maps.Clone(m.timers), slices.Clone(m.output)}
}

func (m *model) live(id cellID) []item {
	return slices.DeleteFunc(slices.Clone(m.cells[id]), func(i item) bool { return id.expires && m.now-i.stamp >= 100 })
}

func (m *model) add(id cellID, n int64) {
	items := m.live(id)
	switch id.kind {
	case "list":
		items = append(items, item{n, m.now})
	case "map":
		items = append(slices.DeleteFunc(items, func(i item) bool { return i.n == n }), item{n, m.now})
		slices.SortFunc(items, func(a, b item) int { return cmp.Compare(a.n, b.n) })
	default:
		if id.kind != "value" && len(items) > 0 {
			n += items[0].n
		}
		items = []item{{n, m.now}}
	}
	m.cells[id] = items
}

func (m *model) read(id cellID, refresh bool) (values []int64) {
	items := m.live(id)
	for i := range items {
		if values = append(values, items[i].n); refresh {
			items[i].stamp = m.now
		}
	}
	m.cells[id] = items
	return values
}

func (m *model) fire(event bool, upTo int64) {
	for _, due := range slices.SortedFunc(maps.Keys(m.timers), func(a, b timer) int {
		return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.key, b.key))
	}) {
		if due.event == event && due.at <= upTo {
			delete(m.timers, due)
			m.output = append(m.output, fmt.Sprint(due))
		}
	}
}

// trial drives the engine and the model side by side.
type trial struct {
	*testing.T
	random     *rand.Rand
	model      model
	checkpoint model
	states     []declared
	handles    map[declared]numbers
	world      ledger
	dir        string
	store      *checkpoint.Store
	pipeline   *keyed.Pipeline[step]
}

func TestTheEngineAgreesWithAModel(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			empty := model{now: -200, watermark: -200, cells: map[cellID][]item{}, timers: map[timer]bool{}}
			tr := &trial{T: t, random: rand.New(rand.NewPCG(seed, 0)), checkpoint: empty, handles: map[declared]numbers{}, dir: t.TempDir()}
			for _, kind := range slices.Sorted(maps.Keys(kinds)) {
				tr.states = append(tr.states, declared{kind, true, false, false}, declared{kind, true, true, false}, declared{kind, true, false, true})
				if seed%2 == 0 { // In the other trials, whole rows keep expiring.
					tr.states = append(tr.states, declared{kind: kind})
				}
			}
			defer tr.close()
			tr.restore()
			for range 3000 {
				tr.step()
			}
			tr.compareAll()
		})
	}
}

func (tr *trial) step() {
	switch roll := tr.random.IntN(300); {
	case roll < 1:
		tr.restore()
	case roll < 10:
		tr.takeCheckpoint()
	case roll < 13:
		require.NoError(tr, tr.pipeline.Sweep())
	case roll < 30:
		tr.model.now += tr.random.Int64N(40)
		tr.model.fire(false, tr.model.now)
		require.NoError(tr, tr.pipeline.Advance(at(tr.model.now)))
	case roll < 40:
		tr.model.watermark += tr.random.Int64N(60)
		tr.model.fire(true, tr.model.watermark)
		require.NoError(tr, tr.pipeline.AdvanceWatermark(at(tr.model.watermark)))
	default:
		tr.processRecord()
	}
}

func cellOf(d declared, key string) cellID {
	if d.keyless {
		key = ""
	}
	return cellID{d, key}
}

func modelKey(n int) string { return []string{"", "k", "\xff"}[n%3] + "\x00\x01abc"[:n/3] }

func (tr *trial) processRecord() {
	require.NoError(tr, tr.pipeline.Process(step{modelKey(tr.random.IntN(modelKeys)), func(c callback) {
		for range 1 + tr.random.IntN(3) {
			tr.operate(c)
		}
	}}))
}

func (tr *trial) operate(c callback) {
	m, d := &tr.model, tr.states[tr.random.IntN(len(tr.states))]
	id, handle := cellOf(d, c.Key()), tr.handles[d]
	tm, set, unset := timer{false, m.now, c.Key()}, c.SetTimer, c.DeleteTimer
	if tr.random.IntN(2) == 0 {
		tm, set, unset = timer{true, m.watermark, c.Key()}, c.SetEventTimer, c.DeleteEventTimer
	}
	tm.at = tm.at/20*20 + 20*tr.random.Int64N(4) // Coarse, so that they collide.
	switch roll := tr.random.IntN(20); {
	case roll < 7:
		n := tr.random.Int64N(5)
		m.add(id, n)
		handle.add(c, n)
	case roll < 12:
		require.Equal(tr, m.read(id, d.refreshes), handle.read(c), "%+v at %d", id, m.now)
	case roll < 14:
		delete(m.cells, id)
		handle.clear(c)
	case roll < 15:
		for _, d := range tr.states {
			delete(m.cells, cellOf(d, c.Key()))
			tr.handles[d].clear(c)
		}
	case roll < 17:
		m.timers[tm] = true
		set(at(tm.at))
	case roll < 19:
		delete(m.timers, tm)
		unset(at(tm.at))
	default:
		m.output = append(m.output, c.Key())
		c.Emit(c.Key())
	}
}

// takeCheckpoint completes, aborts, or stores one and then reports failure.
func (tr *trial) takeCheckpoint() {
	outcome := tr.random.IntN(6)
	stored, completed := outcome > 0, outcome > 1
	atBarrier := tr.model.clone()
	err := tr.pipeline.Checkpoint(func(snapshot *state.Snapshot) error {
		for range tr.random.IntN(8) { // As on a task's mailbox, work goes on during the write.
			tr.processRecord()
		}
		if stored {
			_, err := tr.store.Commit(tr.Context(), snapshot, 0)
			require.NoError(tr, err)
			tr.checkpoint = atBarrier
		}
		if !completed {
			return errInjected
		}
		return nil
	})
	if !completed {
		require.ErrorIs(tr, err, errInjected)
		return
	}
	require.NoError(tr, err)
	require.Equal(tr, atBarrier.output, tr.world.seen())
}

func (tr *trial) close() {
	if tr.pipeline != nil {
		require.NoError(tr, tr.pipeline.Close())
	}
	if tr.store != nil {
		require.NoError(tr, tr.store.Close())
	}
}

// restore goes back to the last stored checkpoint, on either backend.
func (tr *trial) restore() {
	tr.close()
	var err error
	tr.store, err = checkpoint.Open(tr.dir + "/checkpoints")
	require.NoError(tr, err)
	latest, err := tr.store.Latest()
	require.NoError(tr, err)
	var options keyed.Options
	if kind := tr.random.IntN(3); kind > 0 {
		options.Backend = state.Backend{Dir: []string{"", tr.dir}[kind-1], CachedKeys: 1 + tr.random.IntN(modelKeys/2)}
	}
	tr.pipeline, err = keyed.Start(scripted("op", hooks[step]{
		declare: func(r *state.Registry) {
			for _, d := range tr.states {
				tr.handles[d] = kinds[d.kind](r, fmt.Sprint(d), d.options()...)
			}
		},
		timer: func(c callback, due time.Time) { c.Emit(fmt.Sprint(timer{c.InEventTimer(), due.UnixMilli(), c.Key()})) },
	}, byText("relay", hooks[string]{}, tr.world.sink())), options, latest)
	require.NoError(tr, err)
	if tr.model = tr.checkpoint.clone(); latest == nil {
		require.NoError(tr, tr.pipeline.Advance(at(tr.model.now)))
	}
	require.Equal(tr, tr.model.output, tr.world.seen())
	tr.compareAll()
}

func (tr *trial) compareAll() {
	for n := range modelKeys {
		require.NoError(tr, tr.pipeline.Peek("op", modelKey(n), func(c state.Context) {
			for _, d := range tr.states {
				id := cellOf(d, modelKey(n))
				require.Equal(tr, tr.model.read(id, false), tr.handles[d].read(c), "%+v at %d", id, tr.model.now)
			}
		}))
	}
}
