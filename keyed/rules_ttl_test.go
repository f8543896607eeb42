package keyed_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

var ttl100 = state.TTL(100 * time.Millisecond)

// numbers is any kind of state, seen as something to add numbers to.
type numbers struct {
	add   func(state.Context, int64)
	read  func(state.Context) []int64
	clear func(state.Context)
}

func single(get func(state.Context) (int64, bool)) func(state.Context) []int64 {
	return func(c state.Context) []int64 {
		if n, ok := get(c); ok {
			return []int64{n}
		}
		return nil
	}
}

func sum(a, b int64) int64 { return a + b }

// kinds declares each kind of state under its own name.
var kinds = map[string]func(r *state.Registry, name string, options ...state.Option) numbers{
	"value": func(r *state.Registry, name string, options ...state.Option) numbers {
		s := state.NewValue(r, name, state.Int64(), options...)
		return numbers{s.Set, single(s.Get), s.Clear}
	},
	"list": func(r *state.Registry, name string, options ...state.Option) numbers {
		s := state.NewList(r, name, state.Int64(), options...)
		return numbers{s.Add, func(c state.Context) []int64 { return slices.Clone(s.Get(c)) }, s.Clear}
	},
	"map": func(r *state.Registry, name string, options ...state.Option) numbers {
		s := state.NewMap(r, name, state.Int64(), state.Int64(), options...)
		return numbers{func(c state.Context, n int64) { s.Set(c, n, n) }, func(c state.Context) (all []int64) {
			for _, n := range s.All(c) {
				all = append(all, n)
			}
			return all
		}, s.Clear}
	},
	"reducing": func(r *state.Registry, name string, options ...state.Option) numbers {
		s := state.NewReducing(r, name, state.Int64(), sum, options...)
		return numbers{s.Add, single(s.Get), s.Clear}
	},
	"aggregating": func(r *state.Registry, name string, options ...state.Option) numbers {
		s := state.NewAggregating(r, name, state.Int64(), sum, func(n int64) int64 { return n }, options...)
		return numbers{s.Add, single(s.Get), s.Clear}
	},
}

// expiring is one kind of state under test, for three keys alike.
type expiring struct {
	harness
	t       *testing.T
	kind    string
	options []state.Option
	state   numbers
}

func onEveryKind(t *testing.T, options []state.Option, test func(*testing.T, *expiring)) {
	onBothBackends(t, func(t *testing.T, backend keyed.Options) {
		for kind, declare := range kinds {
			t.Run(kind, func(t *testing.T) {
				s := &expiring{t: t, kind: kind, options: options}
				s.harness = newHarness(t, backend, hooks[step]{declare: func(r *state.Registry) { s.state = declare(r, "numbers", s.options...) }})
				test(t, s)
			})
		}
	})
}

func (s *expiring) addAt(millis, n int64) {
	s.AdvanceTo(at(millis))
	s.onEach(func(c callback) { s.state.add(c, n) })
}

func (s *expiring) holdsAt(millis int64, want ...int64) {
	s.t.Helper()
	s.AdvanceTo(at(millis))
	s.onEach(func(c callback) { assert.Equal(s.t, want, s.state.read(c), "key %s at %d", c.Key(), millis) })
}

// liveRows counts the rows in the backend, expired or not.
func (s *expiring) liveRows() (live int) {
	require.ErrorIs(s.t, s.Pipeline().Checkpoint(func(snapshot *state.Snapshot) error {
		live = snapshot.Live
		return errInjected
	}), errInjected)
	return live
}

func storedItems(t *testing.T, snapshot *state.Snapshot) (items int) {
	for record, err := range snapshot.Records {
		require.NoError(t, err)
		row, err := rows.Parse(record.Value)
		require.NoError(t, err)
		for _, cell := range row.Cells {
			items += len(cell.Items)
		}
	}
	return items
}

func TestRule06_StateIsLiveAt99AndGoneAt100AndDowntimeCounts(t *testing.T) {
	onEveryKind(t, []state.Option{ttl100}, func(_ *testing.T, s *expiring) {
		s.addAt(0, 1)
		before := s.Snapshot()
		s.holdsAt(99, 1)
		s.holdsAt(100)

		s.Restore(before)
		s.holdsAt(99, 1)
		s.holdsAt(100)
	})
}

func TestRule07_WritesRefreshAndReadsOnlyIfAskedButNeverRevive(t *testing.T) {
	t.Run("by default", func(t *testing.T) {
		onEveryKind(t, []state.Option{ttl100}, func(_ *testing.T, s *expiring) {
			s.addAt(0, 0)
			s.addAt(50, 0)
			s.holdsAt(149, 0)
			s.holdsAt(150)
		})
	})
	t.Run("on read", func(t *testing.T) {
		onEveryKind(t, []state.Option{ttl100, state.RefreshOnRead()}, func(t *testing.T, s *expiring) {
			s.addAt(0, 1)
			s.Snapshot()
			s.holdsAt(99, 1)
			s.Restore(s.Snapshot())
			s.holdsAt(198, 1)

			s.AdvanceTo(at(297))
			require.NoError(t, s.Pipeline().Peek("op", "a", func(c state.Context) {
				assert.Len(t, s.state.read(c), 1) // A query is no read.
			}))
			s.holdsAt(298)
			s.holdsAt(299)
		})
	})
}

func TestRule08_ElementsExpireOneByOneAndAccumulatorsStartAfresh(t *testing.T) {
	onEveryKind(t, []state.Option{ttl100}, func(_ *testing.T, s *expiring) {
		s.addAt(0, 1)
		s.addAt(50, 2)
		switch s.kind {
		case "list", "map":
			s.holdsAt(99, 1, 2)
			s.holdsAt(100, 2)
		case "reducing", "aggregating":
			s.holdsAt(149, 3)
		}
		s.addAt(150, 4)
		s.holdsAt(150, 4)
	})
}

func TestRule09_ExpiredStateIsDropped(t *testing.T) {
	for name, drop := range map[string]func(*testing.T, *expiring){
		"on read": func(_ *testing.T, s *expiring) { s.holdsAt(100) },
		"by the sweep when idle": func(t *testing.T, s *expiring) {
			require.NoError(t, s.Pipeline().Sweep())
		},
		"by the sweep as other keys are processed": func(_ *testing.T, s *expiring) {
			for range 256 {
				s.on("other", func(callback) {})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryKind(t, []state.Option{ttl100}, func(t *testing.T, s *expiring) {
				s.addAt(0, 1)
				s.Snapshot()
				s.AdvanceTo(at(100))
				require.Equal(t, 3, s.liveRows())
				drop(t, s)
				assert.Zero(t, s.liveRows())
			})
		})
	}
	t.Run("from snapshots, changed or not", func(t *testing.T) {
		onEveryKind(t, []state.Option{ttl100}, func(t *testing.T, s *expiring) {
			s.addAt(0, 1)
			require.Equal(t, 3, storedItems(t, s.Snapshot()))
			s.on("changed", func(c callback) { s.state.add(c, 1) })
			s.AdvanceTo(at(100))
			assert.Zero(t, storedItems(t, s.Snapshot()))
		})
	})
	t.Run("by an idle task", func(t *testing.T) {
		onBothBackendsInFakeTime(t, func(t *testing.T, options keyed.Options) {
			var seen state.Value[string]
			task := run(t, byText("op", hooks[string]{
				declare: func(r *state.Registry) { seen = state.NewValue(r, "seen", state.String(), state.TTL(5*time.Second)) },
				process: func(c callback, key string) error { seen.Set(c, key); return nil },
			}, new(ledger).sink()), config{Options: options})
			task.submit("a", "b", "c")
			time.Sleep(4 * time.Second)
			require.Equal(t, 3, task.Status().Keys)
			time.Sleep(3 * time.Second)
			synctest.Wait()
			assert.Zero(t, task.Status().Keys)
		})
	})
}

func TestATTLAddedAtARestoreRunsFromTheCheckpoint(t *testing.T) {
	onEveryKind(t, nil, func(_ *testing.T, s *expiring) {
		s.addAt(0, 1)
		s.AdvanceTo(at(1000))
		s.options = []state.Option{ttl100}
		s.Restore(s.Snapshot())
		s.AdvanceTo(at(1050))
		s.Restore(s.Snapshot())
		s.holdsAt(1099, 1)
		s.holdsAt(1100)
	})
}
