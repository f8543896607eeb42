package books

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/kv"
)

func TestEachHourIsOnOneStatementWhenTheZoneChanges(t *testing.T) {
	zones := []string{"UTC", "Pacific/Kiritimati", "Pacific/Pago_Pago", "Asia/Kathmandu"}
	for _, first := range zones {
		for _, second := range zones {
			s := newShelf(t, first)
			for at := utc(1, 20); at.Before(utc(4, 9)); at = at.Add(time.Hour) {
				s.charge(fmt.Sprint(at.Unix()), at, fen, "CNY")
			}
			require.NoError(t, s.close(s.month("2024-02"), true)) // January stays open.
			february := s.due("2024-02", false)
			s.zone = second
			march := s.due("2024-03", false)
			require.NoError(t, s.close(s.month("2024-03"), false))
			s.charge("late", utc(3, 1).Add(-time.Hour), fen, "CNY")
			s.zone = ""
			require.Equal(t, february, s.due("2024-02", false))
			require.Equal(t, march, s.due("2024-03", false))
			require.Equal(t, second, s.month("2024-04").Zone, "an open month takes the last zone")

			statements := map[string]int{}
			for _, month := range []string{"2024-01", "2024-02", "2024-03", "2024-04"} {
				for _, line := range s.due(month, false) {
					statements[line]++
					require.Equal(t, 1, statements[line], "%s, from %s to %s", line, first, second)
				}
			}
			require.Len(t, statements, len(s.entries), "from %s to %s", first, second)
		}
	}
}

func TestAMonthThatTheFirstReleaseClosedStaysAsItWas(t *testing.T) {
	s := newShelf(t, "America/New_York")
	november, december := time.Date(2026, 11, 9, 0, 0, 0, 0, time.UTC), time.Date(2026, 12, 9, 0, 0, 0, 0, time.UTC)
	for _, at := range []time.Time{november, december} {
		s.charge("d", at, 150*fen, "IDR")
		s.charge("d", at, 150*fen, "IQD")
		s.charge("sim-8986001", at, fen, "CNY")
	}
	// That release ended this month an hour early.
	s.charge("edge", time.Date(2026, 12, 1, 4, 30, 0, 0, time.UTC), fen, "CNY")
	require.NoError(t, s.db.Write(kv.Pair{Key: []byte("closings"), Value: []byte(`[{"name":"2026-11","zone":"America/New_York",
		"from":"2026-11-01T00:00:00-04:00","to":"2026-11-30T23:00:00-05:00","at":"2026-12-02T00:00:00Z","frontier":{"gw.1":7}}]`)}))

	for range 2 {
		require.Equal(t, []string{"d 2 IDR 0", "d 2 IQD 0"}, s.due("2026-11", false))
		require.Equal(t, []string{"d 1.50 IDR 0", "d 1.500 IQD 0", "edge 0.01 CNY 0", "sim-8986001 0.01 CNY 0"}, s.due("2026-12", false))
		require.NoError(t, s.close(s.month("2026-12"), true))
	}
}

func TestARefusalNamesAllThatForceThenOverrides(t *testing.T) {
	s := newShelf(t, "Asia/Shanghai")
	s.behind = []string{"gw-7"}
	s.charge("d", utc(2, 1).Add(-time.Hour), 0, "CNY") // In Shanghai that is February.
	_, refusal := s.Close(t.Context(), s.month("2024-03"), false)
	require.ErrorContains(t, refusal, "close 2024-02 first")

	overrode, err := s.Close(t.Context(), s.month("2024-03"), true)
	require.NoError(t, err)
	require.Len(t, overrode, 2)
	for _, cause := range overrode {
		require.ErrorContains(t, refusal, cause)
	}
}

func TestLateUsageBeforeTheFirstClosedMonthStopsOneClosing(t *testing.T) {
	s := newShelf(t, "UTC")
	require.NoError(t, s.close(s.month("2024-03"), false))
	s.charge("credited", utc(1, 9), -fen, "CNY")
	s.charge("d", utc(2, 9), 0, "CNY")
	s.entries[1].Up = 1
	require.ErrorContains(t, s.close(s.month("2024-04"), false), "late usage in 2024-02,")
	require.NoError(t, s.close(s.month("2024-04"), true))
	require.NoError(t, s.close(s.month("2024-05"), false))
}

func TestOnlySimulatedDevicesAreLeftOut(t *testing.T) {
	s := newShelf(t, "UTC")
	cards := []string{"sim-0", "sim-001", "sim-8986001234", "sim-k3xq7a-01", "sim-k3xq7a-1000000", "sim-k3xq7a-1x", "sim-orange-1", "sim-site01-0"}
	simulated := []string{"sim-before-1", "sim-k3xq7a-0", "sim-k3xq7a-999999"}
	for _, device := range append(cards, simulated...) {
		s.charge(device, utc(3, 1), fen, "CNY")
	}
	s.charge("sim-k3xq7a-0", utc(3, 2), fen, "EUR")
	s.charge("sim-before-0", utc(3, 1).Add(-time.Minute), fen, "CNY")

	statement, err := s.Statement(t.Context(), s.month("2024-03"), false)
	require.NoError(t, err)
	var billed []string
	for _, line := range statement.Lines {
		billed = append(billed, line.Device)
	}
	require.Equal(t, cards, billed)
	require.Equal(t, simulated, statement.Simulated)
}
