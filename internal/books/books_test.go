package books

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
)

const fen billing.Money = 10_000_000

// shelf is one gateway's books in memory, with their statements.
type shelf struct {
	Books
	*Statements
	t       *testing.T
	zone    string
	entries []billing.Entry
	behind  []string
	db      *kv.DB
}

func newShelf(t *testing.T, zone string) *shelf {
	db, err := kv.Open(t.TempDir(), kv.Options{Scratch: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	s := &shelf{t: t, db: db, zone: zone}
	s.Statements = NewStatements(s, ClosingsIn(db))
	return s
}

func (s *shelf) Frontier() Frontier { return Frontier{Log("gw", 1): uint64(len(s.entries))} }

func (s *shelf) Completeness(string, time.Time) Completeness { return Completeness{Behind: s.behind} }

func (s *shelf) Totals(_ context.Context, f Filter, by Grouping) ([]Total, error) {
	tally, matches := NewTally(by), f.Matcher()
	for i := range s.entries {
		if matches(&s.entries[i]) {
			tally.AddEntry(&s.entries[i])
		}
	}
	return tally.Totals(), nil
}

func (s *shelf) charge(device string, at time.Time, amount billing.Money, currency string) {
	s.entries = append(s.entries, billing.Entry{
		ID: billing.EntryID{Gateway: "gw", Epoch: 1, Seq: uint64(len(s.entries) + 1)}, Device: device,
		Window: billing.Window{Start: at.UnixMilli(), Length: 60_000}, Amount: amount, Tariff: &billing.Tariff{Currency: currency},
	})
}

func (s *shelf) month(name string) BillingMonth {
	month, err := s.Month(name, s.zone)
	require.NoError(s.t, err)
	return month
}

func (s *shelf) close(month BillingMonth, force bool) error {
	_, err := s.Close(s.t.Context(), month, force)
	return err
}

// due gives each line of a statement as its device, amount due, currency and what of it is carried over.
func (s *shelf) due(month string, simulated bool) (lines []string) {
	statement, err := s.Statement(s.t.Context(), s.month(month), simulated)
	require.NoError(s.t, err)
	for _, line := range statement.Lines {
		lines = append(lines, fmt.Sprint(line.Device, " ", line.Rounded(), " ", line.Currency, " ", line.CarriedOver))
	}
	return lines
}

func utc(month time.Month, day int) time.Time {
	return time.Date(2024, month, day, 0, 0, 0, 0, time.UTC)
}

func TestStatementsCountEachMinuteOnceAcrossDaylightSaving(t *testing.T) {
	for month, hours := range map[time.Month]int{time.March: 31*24 - 1, time.October: 31*24 + 1} {
		s := newShelf(t, "Europe/Berlin")
		for at := utc(month, 0); at.Before(utc(month+1, 2)); at = at.Add(time.Minute) {
			s.charge("d", at, fen, "EUR")
		}
		var entries [3]uint64
		for i := range entries {
			statement, err := s.Statement(t.Context(), s.month(fmt.Sprint("2024-", int(month)-1+i)), false)
			require.NoError(t, err)
			entries[i] = statement.Lines[0].Entries
		}
		require.EqualValues(t, hours*60, entries[1])
		require.EqualValues(t, len(s.entries), entries[0]+entries[1]+entries[2])
	}
}

func TestPeriodsFollowTheZonesClock(t *testing.T) {
	for _, c := range []struct {
		zone     string
		period   Period
		at, want string
	}{
		{"Europe/Berlin", Hour, "2024-10-27T02:30:00+02:00", "2024-10-27T02:00:00+02:00"},
		{"Europe/Berlin", Hour, "2024-10-27T02:30:00+01:00", "2024-10-27T02:00:00+01:00"},
		{"Europe/Berlin", Day, "2024-10-27T23:30:00+01:00", "2024-10-27T00:00:00+02:00"},
		{"Asia/Kolkata", Hour, "2024-01-01T10:10:00+05:30", "2024-01-01T10:00:00+05:30"},
		{"America/Asuncion", Month, "2023-10-09T12:00:00-03:00", "2023-10-01T01:00:00-03:00"}, // Midnight is skipped.
		{"America/Havana", Month, "2020-11-09T12:00:00-05:00", "2020-11-01T00:00:00-04:00"},   // Midnight comes twice.
	} {
		zone, err := ParseZone(c.zone)
		require.NoError(t, err)
		at, err := time.Parse(time.RFC3339, c.at)
		require.NoError(t, err)
		start := Grouping{Period: c.period, Zone: zone}.PeriodStart(at.UnixMilli())
		require.Equal(t, c.want, time.UnixMilli(start).In(zone).Format(time.RFC3339))
	}
}

func TestAStatementRoundsOnceForEachDeviceAndCurrency(t *testing.T) {
	s := newShelf(t, "UTC")
	for n := range 1000 {
		s.charge("small", utc(3, 1).Add(time.Duration(n)*time.Minute), fen*4/10, "CNY")
	}
	s.charge("half", utc(3, 1), fen/2, "CNY")
	s.charge("half", utc(3, 2), 150*fen, "JPY")
	s.charge("sim-k3xq7a-0", utc(3, 1), fen, "CNY")
	require.Equal(t, []string{"half 0.01 CNY 0", "half 2 JPY 0", "small 4.00 CNY 0"}, s.due("2024-03", false))
	require.Contains(t, s.due("2024-03", true), "sim-k3xq7a-0 0.01 CNY 0")
}

func TestALateEntryIsCarriedOverToExactlyOneStatement(t *testing.T) {
	s := newShelf(t, "Asia/Shanghai")
	s.charge("d", utc(1, 9), 100*fen, "CNY")
	s.charge("d", utc(2, 9), 200*fen, "CNY")
	require.NoError(t, s.close(s.month("2024-01"), false))
	s.charge("d", utc(1, 9), 10*fen, "CNY")
	require.NoError(t, s.close(s.month("2024-02"), false))
	s.charge("d", utc(1, 9), -110*fen, "CNY")
	s.charge("d", utc(2, 9), fen, "CNY")
	require.NoError(t, s.close(s.month("2024-01"), false), "closing again changes nothing")

	require.Equal(t, []string{"d 1.00 CNY 0"}, s.due("2024-01", false))
	require.Equal(t, []string{"d 2.10 CNY 0.1"}, s.due("2024-02", false))
	require.Equal(t, []string{"d -1.09 CNY -1.09"}, s.due("2024-03", false))
	require.Empty(t, s.due("2024-04", false))
}

func TestAMonthClosedWithNoEntriesStaysEmpty(t *testing.T) {
	s := newShelf(t, "UTC")
	require.NoError(t, s.close(s.month("2024-01"), false))
	s.charge("d", utc(1, 9), fen, "CNY")
	require.Empty(t, s.due("2024-01", false))
	require.Equal(t, []string{"d 0.01 CNY 0.01"}, s.due("2024-02", false))
}

func TestClosingIsRefused(t *testing.T) {
	s := newShelf(t, "UTC")
	require.ErrorContains(t, s.close(s.month("9000-01"), true), "has not begun")
	s.behind = []string{"gw-7"}
	require.ErrorContains(t, s.close(s.month("2024-01"), false), "waiting for gw-7")
	require.NoError(t, s.close(s.month("2024-01"), true))
	require.ErrorContains(t, s.close(s.month("2024-03"), true), "in order")
	again, err := ParseMonth("2024-01", "Europe/Berlin")
	require.NoError(t, err)
	require.ErrorContains(t, s.close(again, true), "was closed in UTC")
}

func TestABadMonthOrZoneIsInvalid(t *testing.T) {
	for month, zone := range map[string]string{"2024-13": "UTC", "March": "UTC", "2024-03": "Mars/Olympus", "2024-04": "Local"} {
		_, err := ParseMonth(month, zone)
		require.ErrorIs(t, err, ErrInvalid)
	}
}

func TestATotalNeverWraps(t *testing.T) {
	tally := NewTally(Grouping{})
	tally.Add(Total{Up: math.MaxUint64})
	tally.Add(Total{Up: 1})
	tally.Add(Total{Down: 7})
	require.Equal(t, []Total{{Up: math.MaxUint64, Down: 7}}, tally.Totals())
	require.EqualValues(t, int64(math.MaxInt64), AddNetBytes(NetBytes(math.MaxUint64, 5), 1))
	require.EqualValues(t, -3, AddNetBytes(NetBytes(1, 6), 2))
}

func TestAnAmountStaysExactPastWhatOneEntryCanHold(t *testing.T) {
	for _, amount := range []billing.Money{math.MaxInt64, math.MinInt64} {
		tally := NewTally(Grouping{})
		for range 3 {
			tally.AddEntry(&billing.Entry{Amount: amount, Tariff: &billing.Tariff{}})
		}
		want := amount.Decimal().Add(amount.Decimal()).Add(amount.Decimal())
		require.Equal(t, want.String(), tally.Totals()[0].Amount.String())
	}
}
