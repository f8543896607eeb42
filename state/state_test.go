package state_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/keyed/keyedtest"
	"github.com/meterd/meterd/state"
)

// use is a record that says what to do with the state of the one key.
type use func(state.Context)

type runner struct{}

func (runner) Process(c *keyed.Context[string], do use) error  { do(c); return nil }
func (runner) OnTimer(*keyed.Context[string], time.Time) error { return nil }

func job(declare func(*state.Registry)) keyedtest.Job[use, string] {
	return func(sink keyed.Chain[string]) keyed.Chain[use] {
		return keyed.Process("op", func(use) string { return "key" }, func(r *state.Registry) runner {
			declare(r)
			return runner{}
		}, sink)
	}
}

// start builds a job whose sink has the harness's UID, so that it can restore the harness's snapshots.
func start(declare func(*state.Registry), from *state.Snapshot) (*keyed.Pipeline[use], error) {
	sink := keyed.Output("keyedtest", state.String(), func(uint64, []string) error { return nil })
	return keyed.Start(job(declare)(sink), keyed.Options{}, from)
}

func TestABadDeclarationFailsTheConstruction(t *testing.T) {
	for want, declare := range map[string]func(*state.Registry){
		"state op/s: declared twice": func(r *state.Registry) {
			state.NewValue(r, "s", state.String())
			state.NewValue(r, "s", state.String())
		},
		"state op/s: declared as value of string and again as value of int64": func(r *state.Registry) {
			state.NewValue(r, "s", state.String())
			state.NewValue(r, "s", state.Int64())
		},
		"state op/s: declared as value of string and again as list of string": func(r *state.Registry) {
			state.NewValue(r, "s", state.String())
			state.NewList(r, "s", state.String())
		},
		"state op/: its name must be text":           func(r *state.Registry) { state.NewList(r, "", state.String()) },
		"state op/s: its codec needs":                func(r *state.Registry) { state.NewValue(r, "s", state.Codec[int]{}) },
		"state op/s: its TTL is under a millisecond": func(r *state.Registry) { state.NewList(r, "s", state.String(), state.TTL(0)) },
		"state op/s: RefreshOnRead needs a TTL":      func(r *state.Registry) { state.NewList(r, "s", state.String(), state.RefreshOnRead()) },
	} {
		_, err := start(declare, nil)
		assert.ErrorContains(t, err, want)
	}
}

func TestStateIsRefusedOutsideItsOperator(t *testing.T) {
	var foreign state.Value[string]
	keyedtest.New(t, keyed.Options{}, job(func(r *state.Registry) { foreign = state.NewValue(r, "s", state.String()) }))
	p, err := start(func(*state.Registry) {}, nil)
	require.NoError(t, err)
	assert.ErrorContains(t, p.Process(foreign.Clear), "state op/s is used outside its operator's callback")
	assert.NoError(t, p.Close())
}

type reading struct{ Bytes int }

func kilobytesToBytes(r *reading) { r.Bytes *= 1000 }

func TestARestoreChecksTypesAndVersionsByName(t *testing.T) {
	stored := keyedtest.New(t, keyed.Options{}, job(func(r *state.Registry) {
		state.NewValue(r, "s", state.JSON("reading", kilobytesToBytes))
	})).Snapshot()
	for want, declare := range map[string]func(*state.Registry){
		"state op/s is stored at version 2, and this build reads up to 1": func(r *state.Registry) {
			state.NewValue(r, "s", state.JSON[reading]("reading"))
		},
		"state op/s is stored as value of json:reading, but declared as value of string": func(r *state.Registry) {
			state.NewValue(r, "s", state.String())
		},
		"but declared as list of json:reading": func(r *state.Registry) {
			state.NewList(r, "s", state.JSON("reading", kilobytesToBytes))
		},
		"but declared as keyless value of json:reading": func(r *state.Registry) {
			state.NewValue(r, "s", state.JSON("reading", kilobytesToBytes), state.Keyless())
		},
	} {
		_, err := start(declare, stored)
		assert.ErrorContains(t, err, want)
	}
}

func TestAnOlderVersionIsUpgradedOnce(t *testing.T) {
	for _, backend := range []state.Backend{state.Memory(), state.Badger(t.TempDir())} {
		var last state.Value[reading]
		codec := state.JSON[reading]("reading")
		h := keyedtest.New(t, keyed.Options{Backend: backend}, job(func(r *state.Registry) { last = state.NewValue(r, "s", codec) }))
		h.Process(func(c state.Context) { last.Set(c, reading{2}) })
		codec = state.JSON("reading", kilobytesToBytes)
		for range 2 {
			h.Restore(h.Snapshot())
			h.Process(func(c state.Context) {
				got, _ := last.Get(c)
				assert.Equal(t, reading{2000}, got)
			})
		}
	}
}

func TestListSetAndMapDeleteSurviveARestore(t *testing.T) {
	var list state.List[string]
	var entries state.Map[string, time.Time]
	h := keyedtest.New(t, keyed.Options{}, job(func(r *state.Registry) {
		list, entries = state.NewList(r, "list", state.String(), state.TTL(time.Hour)), state.NewMap(r, "map", state.String(), state.Time())
	}))
	long, instant := strings.Repeat("x", 20_000), time.Date(1969, 1, 2, 3, 4, 5, 6, time.UTC)
	h.Process(func(c state.Context) {
		list.Add(c, "replaced")
		entries.Set(c, "kept", instant)
		entries.Set(c, "deleted", instant)
	})
	h.Snapshot()
	h.Process(func(c state.Context) {
		list.Set(c, []string{"", long})
		entries.Delete(c, "deleted")
	})
	h.Restore(h.Snapshot())
	h.Process(func(c state.Context) {
		assert.Equal(t, []string{"", long}, list.Get(c))
		kept, _ := entries.Get(c, "kept")
		assert.Equal(t, instant, kept)
		_, ok := entries.Get(c, "deleted")
		assert.False(t, ok)
	})
}

func TestAValueThatCannotBeEncodedFailsTheCheckpointByName(t *testing.T) {
	var value state.Value[string]
	codec := state.String()
	codec.Append = func([]byte, string) ([]byte, error) { return nil, errors.New("no encoding") }
	h := keyedtest.New(t, keyed.Options{}, job(func(r *state.Registry) { value = state.NewValue(r, "s", codec) }))
	h.Process(func(c state.Context) { value.Set(c, "anything") })
	err := h.Pipeline().Checkpoint(func(*state.Snapshot) error { return nil })
	assert.EqualError(t, err, `encode state op/s of key "key": no encoding`)
}
