package ledger

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEntriesThatArePackedEarlyAreInHistoryOnceAndStoredInOrder(t *testing.T) {
	f := newFixture(t)
	f.options.PackAfter = 4
	var want []string
	f.add("d17", 1) // It closes ahead of its turn.
	for n := range 20 {
		if want = append(want, fmt.Sprintf("d%02d@1", n)); n != 17 {
			f.add(fmt.Sprintf("d%02d", n), 1)
		}
	}
	require.Less(t, len(f.pending.closed), 8)
	require.Equal(t, 20, f.Uncommitted())
	for _, next := range []func(){func() {}, func() { f.firstPhase() }, func() { f.checkpoint() }} {
		require.Empty(t, f.list(Query{}))
		next()
		for _, name := range want {
			found, err := f.Closed(name[:3], minute, minute, true)
			require.NoError(t, err)
			require.Len(t, found, 1)
			require.EqualValues(t, "\x00"+name, found[0].Evidence)
		}
	}
	require.Zero(t, f.Uncommitted())
	require.Equal(t, strings.Join(want, " "), f.list(Query{Evidence: true}))
}

func TestEntriesThatArePackedDuringACheckpointBelongToTheNext(t *testing.T) {
	f := newFixture(t)
	f.options.PackAfter = 1
	f.add("a", 1)
	prepare := f.Barrier()
	f.add("b", 1)
	token, err := prepare()
	require.NoError(t, err)
	require.NoError(t, f.Commit(token))
	require.Equal(t, "a@1", f.list(Query{}))
	f.checkpoint()
	require.Equal(t, "a@1 b@1", f.list(Query{Evidence: true}))

	f.restart(token)
	f.options.PackAfter = 1
	f.add("c", 1)
	f.checkpoint()
	require.Equal(t, "a@1 c@1", f.list(Query{Evidence: true}))
}

func TestAStragglerDoesNotKeepAMinuteFromBeingPacked(t *testing.T) {
	f := newFixture(t)
	f.options.PackAfter = 4
	f.add("late", 0)
	for n := range 40 {
		f.add(fmt.Sprintf("d%02d", n), 1)
	}
	require.Less(t, len(f.pending.closed), 8)
	f.checkpoint()
	require.EqualValues(t, 41, f.Extent().End)
	require.True(t, strings.HasPrefix(f.list(Query{Evidence: true}), "late@0 d00@1 d01@1 "), "an older window goes first")
}
