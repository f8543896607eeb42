package ledger

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAResumedScanSelectsWhatTheIndexDoes(t *testing.T) {
	f := newFixture(t)
	for _, window := range []int64{1, 2, 3, 1, 3, 4, 2, 5, 2} { // Late usage goes back to earlier windows.
		f.add("a", window)
		f.add("b", window)
		f.checkpoint()
	}
	require.Equal(t, "b@2 a@3 b@3 a@3 b@3 a@2 b@2 a@2 b@2", f.list(Query{After: 3, Timed: true, From: 2 * minute, To: 4 * minute, Resumed: true}))
	for after := range f.Extent().End + 1 {
		for from := range int64(6) {
			for to := from; to <= 6; to++ {
				q := Query{After: after, Timed: true, From: from * minute, To: to * minute, Evidence: true}
				want := f.list(q)
				q.Resumed, q.Reuse = true, true
				require.Equal(t, want, f.list(q), "%+v", q)
			}
		}
	}
}
