package keyed_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// packedRig appends to a text for each key, on a backend that packs, and counts how its values are decoded.
type packedRig struct {
	*keyed.Pipeline[step]
	t             *testing.T
	text          state.Value[[]byte]
	decoded, over int
}

func newPackedRig(t *testing.T, cachedKeys int) *packedRig {
	r := &packedRig{t: t}
	codec := state.Codec[[]byte]{
		Type: "text", Version: 1,
		Append: func(dst, v []byte) ([]byte, error) { return append(dst, v...), nil },
		Decode: func(_ int, src []byte) ([]byte, error) { return append([]byte(nil), src...), nil },
		DecodeOver: func(old []byte, _ int, src []byte) ([]byte, error) {
			if r.decoded++; old != nil {
				r.over++
			}
			return append(old[:0], src...), nil
		},
	}
	declare := func(registry *state.Registry) { r.text = state.NewValue(registry, "text", codec) }
	var err error
	r.Pipeline, err = keyed.Start(scripted("op", hooks[step]{declare: declare}, new(ledger).sink()), keyed.Options{Backend: state.Backend{CachedKeys: cachedKeys}}, nil)
	require.NoError(t, err)
	require.NoError(t, r.Advance(at(1_000_000)))
	return r
}

// add lets some time pass, and returns the key's new text.
func (r *packedRig) add(after time.Duration, key, more string) (whole string) {
	require.NoError(r.t, r.Advance(r.Now().Add(after)))
	require.NoError(r.t, r.Process(step{key, func(c callback) {
		text, _ := r.text.Get(c)
		text = append(text, more...)
		r.text.Set(c, text)
		whole = string(text)
	}}))
	return whole
}

func (r *packedRig) checkpoint() {
	require.NoError(r.t, r.Checkpoint(func(*state.Snapshot) error { return nil }))
}

func TestKeysThatComeInTurnAreDecodedOverEachOtherAndKeepTheirOwnValues(t *testing.T) {
	r := newPackedRig(t, 10)
	for round := 1; round <= 5; round++ {
		for _, key := range []string{"a", "bb", "c"} {
			require.Equal(t, strings.Repeat(key, round), r.add(time.Second, key, key))
		}
	}
	assert.Equal(t, 4*3, r.decoded)
	assert.Equal(t, r.decoded, r.over)
}

func TestOnlySoManyBusyKeysStayUnpackedAndOnlyUntilACheckpoint(t *testing.T) {
	r := newPackedRig(t, 2)
	inTurn := func(rounds int) (decoded int) {
		before := r.decoded
		for n := range 3 * rounds {
			r.add(time.Millisecond, fmt.Sprint(n%3), "x")
		}
		return r.decoded - before
	}
	inTurn(3)
	assert.Equal(t, 10, inTurn(10), "one key of the three has no room")
	r.checkpoint()
	assert.Equal(t, 3, inTurn(1))
}

func TestALargeValueIsNotDecodedAtEachUse(t *testing.T) {
	r := newPackedRig(t, 1)
	for range 10 {
		r.add(time.Minute, "a", strings.Repeat("x", 3000))
		r.add(time.Minute, "b", strings.Repeat("y", 3000))
		r.checkpoint()
	}
	assert.Zero(t, r.decoded)
}
