package ledger

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
)

// namedSums count entries by device@minute.
type namedSums struct {
	counts map[string]int64
	read   int
}

func (s *namedSums) Reset() { clear(s.counts) }

func (s *namedSums) Count(e *billing.Entry, sign int64) {
	s.counts[fmt.Sprint(e.Device, "@", e.Window.Start/minute)] += sign
	s.read++
}

func (s *namedSums) String() string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(s.counts)) {
		names = append(names, slices.Repeat([]string{name}, int(s.counts[name]))...)
	}
	return strings.Join(names, " ")
}

func TestATailReadsOnlyWhatJoinsOrLeavesIt(t *testing.T) {
	f, sums := newFixture(t), &namedSums{counts: map[string]int64{}}
	tail := f.Follow(sums)
	expect := func(fromMinute int64, want string, read int) {
		t.Helper()
		sums.read = 0
		require.NoError(t, tail.MoveTo(t.Context(), fromMinute*minute))
		require.Equal(t, want, sums.String())
		require.Equal(t, read, sums.read)
	}
	f.add("a", 1)
	f.add("a", 2)
	f.add("b", 2)
	token := f.firstPhase()
	expect(2, "", 0)
	require.NoError(t, f.Commit(token))
	expect(2, "a@2 b@2", 2)
	expect(2, "a@2 b@2", 0)

	f.add("late", 1)
	f.add("late", 2)
	f.add("a", 3)
	f.checkpoint()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, tail.MoveTo(ended, 2*minute), context.Canceled)
	expect(2, "a@2 a@3 b@2 late@2", 2)
	expect(3, "a@3", 3)
	expect(2, "a@2 a@3 b@2 late@2", 3) // The clock was set back.

	f.pruneAll()
	f.add("a", 4)
	f.checkpoint()
	expect(2, "a@4", 1)
}

func TestATailThatFailsWithinAGroupCountsNothingTwice(t *testing.T) {
	f, sums := newFixture(t), &namedSums{counts: map[string]int64{}}
	for d := range blockEntries + 1 {
		f.add(fmt.Sprintf("%03d", d), 1)
	}
	f.checkpoint()
	tail, key := f.Follow(sums), entriesPart.key(blockEntries+1)
	secondBlock, err := f.db.Get(key)
	require.NoError(t, err)
	require.NoError(t, f.db.Write(kv.Pair{Key: key}))
	require.ErrorIs(t, tail.MoveTo(t.Context(), 0), kv.ErrDamaged)

	require.NoError(t, f.db.Write(kv.Pair{Key: key, Value: secondBlock}))
	require.NoError(t, tail.MoveTo(t.Context(), 0))
	require.Equal(t, f.list(Query{}), sums.String())
}
