package fleet

import (
	"testing"
	"testing/synctest"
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

func TestAGatewayIsOutOfContactOnceItsOwnPulsesStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &Member{ID: "gw", Logs: []Log{{Epoch: 1, Instance: "own"}}, SendsPulses: true, LastContact: time.Now()}
		roster := &Roster{members: map[string]*Member{m.ID: m}, pulses: map[string]time.Time{}}
		time.Sleep(time.Minute)
		roster.Pulse("gw", "own")
		time.Sleep(22 * time.Second)
		require.False(t, roster.OutOfContact(m))
		roster.Pulse("gw", "a double's")
		roster.Pulse("unknown", "own")
		time.Sleep(5 * time.Second)
		require.True(t, roster.OutOfContact(m), "a page that refreshes must show it within 30 s")
		require.Len(t, roster.pulses, 1)

		earlierBuild, retired := m.Clone(), m.Clone()
		earlierBuild.SendsPulses, retired.Retired = false, true
		require.False(t, roster.OutOfContact(earlierBuild))
		require.False(t, roster.OutOfContact(retired))
	})
}
