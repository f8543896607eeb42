package central

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/archive"
)

// inMonths returns a gateway's first entries, one in each of some months of 2024.
func inMonths(gateway string, months ...time.Month) *draft {
	d := newDraft(gateway, len(months))
	d.each(func(i int, e *billing.Entry) {
		e.Window.Start = time.Date(2024, months[i], 9, 0, 0, 0, 0, time.UTC).UnixMilli()
	})
	return d
}

func dropBefore(t *testing.T, s *Central, month time.Month) error {
	from := time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC)
	return s.dropEntries(t.Context(), books.Pruned{From: from, To: from.AddDate(0, int(month)-1, 0), Within: s.Frontier()})
}

func TestALogWhoseLastEntryIsDroppedIsStillCheckedAndGoesOn(t *testing.T) {
	onEitherStore(t, func(t *testing.T, s *Central) {
		all := inMonths("gw", time.January, time.February, time.March, time.January, time.April)
		first := *all
		first.entries = all.entries[:4]
		take(t, s, first.letter(t))
		empty, err := warehouse.OpenBadger(t.TempDir(), quiet)
		require.NoError(t, err)
		defer func() { require.NoError(t, empty.Close()) }()
		for month, left := range []int{2, 1} {
			require.NoError(t, dropBefore(t, s, time.February+time.Month(month)))
			require.Equal(t, left, storedCount(t, s, "gw"))
			require.NoError(t, s.CheckStore(t.Context()))
			own := s.entries
			s.entries = empty
			require.ErrorIs(t, dropBefore(t, s, time.April), config.ErrInvalid, "another store is refused")
			s.entries = own
		}
		require.NoError(t, dropBefore(t, s, time.April))
		require.NoError(t, s.CheckStore(t.Context()))

		var backup bytes.Buffer
		require.NoError(t, s.backUp(t.Context(), archive.NewWriter(&backup, backupKind)))
		c := &config.Config{DataDir: t.TempDir()}
		_, err = Restore(t.Context(), c, bytes.NewReader(backup.Bytes()), quiet)
		require.NoError(t, err)
		restored, err := Open(c, quiet)
		require.NoError(t, err)
		defer func() { require.NoError(t, restored.Close()) }()
		for _, s := range []*Central{s, restored} {
			require.NoError(t, s.CheckStore(t.Context()))
			take(t, s, all.letter(t))
			require.Equal(t, 1, storedCount(t, s, "gw"), "only the new entry is stored")
			require.Equal(t, exchange.Position{}.After(all.entries), s.Member("gw").Logs[0].Stored)
		}
	})
}

func TestOnlySnapshotsFromBeforeADroppedEntryAreForgotten(t *testing.T) {
	s := openCentral(t, "")
	take(t, s, inMonths("gw", time.January, time.January, time.February).letter(t))
	snapshots := []exchange.Snapshot{{ID: "before", Epoch: 1, End: 1}, {ID: "after", Epoch: 1, End: 2}}
	_, err := s.inRound(t.Context(), func(r *round) error {
		r.edit("gw").Snapshots = snapshots
		return nil
	})
	require.NoError(t, err)
	require.NoError(t, dropBefore(t, s, time.February))
	require.Equal(t, snapshots[1:], s.Member("gw").Snapshots)
}
