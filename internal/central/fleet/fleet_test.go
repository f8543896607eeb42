package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
)

func TestAMarkThatWasOnItsWayUndoesNoRetirement(t *testing.T) {
	for name, c := range map[string]struct {
		after               time.Duration
		newEntries, retired bool
	}{
		"a mark in the next round": {time.Second, false, true},
		"a later mark":             {time.Minute, false, false},
		"new entries":              {time.Second, true, false},
	} {
		var m Member
		now := time.Now()
		m.Retire(now)
		m.Hear(now.Add(c.after), c.newEntries)
		require.Equal(t, c.retired, m.Retired, name)
	}
}

func TestAPeriodWaitsOnlyForGatewaysThatAreBehindItAndNotRetired(t *testing.T) {
	end, logs := time.Date(2024, time.June, 1, 0, 0, 0, 0, time.UTC), []Log{{Epoch: 1}}
	roster := &Roster{members: map[string]*Member{}}
	for _, m := range []*Member{
		{ID: "done", Logs: logs, Mark: end},
		{ID: "slow", Logs: logs, Mark: end.Add(-time.Hour)},
		{ID: "gone", Logs: logs, Retired: true},
		{ID: books.CentralID, Logs: logs},
	} {
		roster.members[m.ID] = m
	}
	require.Equal(t, books.Completeness{Until: end.Add(-time.Hour), Behind: []string{"slow"}}, roster.Completeness("", end))
	require.Empty(t, roster.Completeness("done", end).Behind)
}
