package ledger

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/storage/kv"
)

// gatewayBooks reads a fixture as a gateway does.
type gatewayBooks struct {
	books.Books
	f *fixture
}

func (b gatewayBooks) Totals(ctx context.Context, f books.Filter, by books.Grouping) ([]books.Total, error) {
	return b.f.Totals(ctx, f, by)
}

func (b gatewayBooks) Frontier() books.Frontier {
	return books.Frontier{books.Log("gw", 1): b.f.Extent().End}
}

func (b gatewayBooks) Completeness(string, time.Time) books.Completeness {
	return books.Completeness{Pruned: b.f.Extent().Pruned > 0}
}

func (f *fixture) statements() *books.Statements {
	return books.NewStatements(gatewayBooks{f: f}, f.Closings())
}

func (f *fixture) month(name, zone string) books.BillingMonth {
	month, err := f.statements().Month(name, zone)
	require.NoError(f.t, err)
	return month
}

// statement gives all of a statement's figures as text.
func (f *fixture) statement(name, zone string) string {
	s, err := f.statements().Statement(f.t.Context(), f.month(name, zone), false)
	require.NoError(f.t, err)
	text := fmt.Sprint("lacks ", s.LacksPruned, " simulated ", s.Simulated)
	for _, line := range s.Lines {
		text += fmt.Sprintln("", line.Total, line.CarriedOver, line.Rounded())
	}
	return text
}

func (f *fixture) closeMonth(name, zone string, force bool) error {
	_, err := f.statements().Close(f.t.Context(), f.month(name, zone), force)
	return err
}

// charge adds an entry of 7 bytes that costs some cents.
func (f *fixture) charge(device string, at time.Time, cents billing.Money) {
	f.add(device, at.UnixMilli()/minute, func(e *billing.Entry) { e.Up, e.Down, e.Amount = 3, 4, cents*1e7 })
}

func (f *fixture) pruneAll() {
	f.checkpoint()
	f.runFor(100*day, usual, math.MaxUint64)
	require.Empty(f.t, f.list(Query{}))
}

func firstOf(month time.Month) time.Time { return time.Date(2025, month, 1, 0, 0, 0, 0, time.UTC) }

// oddZones have every offset that is not a whole hour, in winter or in summer, and the two furthest.
var oddZones = []string{
	"UTC", "Etc/GMT+12", "Pacific/Kiritimati", "Pacific/Marquesas", "America/St_Johns", "Europe/Berlin", "Asia/Tehran", "Asia/Kabul", "Asia/Kolkata",
	"Asia/Kathmandu", "Asia/Yangon", "Australia/Eucla", "Australia/Adelaide", "Australia/Lord_Howe", "Pacific/Chatham",
}

func TestStatementsAreTheSameWhateverIsPruned(t *testing.T) {
	kept, pruned := newFixture(t), newFixture(t)
	random, euros := rand.New(rand.NewPCG(1, 2)), &billing.Tariff{Name: "abroad", Currency: "EUR", Tiers: tariff.Tiers}
	toClose := [][2]string{{"2025-02", "Asia/Kathmandu"}, {"2025-03", "America/St_Johns"}}
	for round := range 6 {
		for range 60 {
			at := firstOf(time.Month(2+random.IntN(4))).UnixMilli()/minute + random.Int64N(32*60) - 16*60
			device, up, amount, abroad := fmt.Sprint("d", random.IntN(3)), random.Uint64N(1e9), billing.Money(random.Int64N(3)-1)*123456789, random.IntN(4) == 0
			for _, f := range []*fixture{kept, pruned} {
				f.add(device, at, func(e *billing.Entry) {
					if e.Up, e.Down, e.Billable, e.Amount = up, up/3, up/2, amount; abroad {
						e.Tariff = euros
					}
				})
			}
		}
		for _, f := range []*fixture{kept, pruned} {
			f.checkpoint()
			if round == 1 || round == 3 {
				require.NoError(t, f.closeMonth(toClose[round/2][0], toClose[round/2][1], true))
			}
		}
		// A third stays, so that entries from before a closing are pruned after it.
		pruned.runFor(100*day, usual, pruned.Extent().End-20)
		require.NotZero(t, pruned.Extent().Pruned)
		for _, name := range []string{"2025-01", "2025-02", "2025-03", "2025-04", "2025-05"} {
			zones := oddZones
			if round >= 1 && name == "2025-02" || round >= 3 && name == "2025-03" {
				zones = []string{""}
			}
			for _, zone := range zones {
				require.Equal(t, kept.statement(name, zone), pruned.statement(name, zone), "%s in %s, round %d", name, zone, round)
			}
		}
	}
}

func TestEveryZonesMonthBeginsWithAStretch(t *testing.T) {
	for _, zone := range oddZones {
		for number := 1; number <= 12; number++ {
			month, err := books.ParseMonth(fmt.Sprint("2026-", number), zone)
			require.NoError(t, err)
			edge := month.From.UnixMilli()
			require.Equal(t, edge, stretchStart(edge), "%s in %s", month.Name, zone)
			require.Less(t, stretchStart(edge-1), edge)
		}
	}
}

func TestAPrunedFirstDeviceMakesARunSimulatedForJust32Days(t *testing.T) {
	f, since := newFixture(t), books.RunsSince(firstOf(time.March))
	f.charge("sim-inside-0", since.Add(-day), 1)
	f.charge("sim-inside-0", since, 1)
	f.charge("sim-before-0", since.Add(-time.Minute), 1)
	f.charge("real", since.Add(-day), 1)
	f.charge("real", since, 1)
	f.charge("sim-inside-1", firstOf(time.March), 1)
	f.charge("sim-before-1", firstOf(time.March), 1)
	f.checkpoint()
	want := f.statement("2025-03", "")
	require.Contains(t, want, "lacks false simulated [sim-inside-1] {{sim-before-1")
	f.pruneAll()
	require.Equal(t, want, f.statement("2025-03", ""))
}

func TestTotalsCountPrunedEntriesOrSayThatTheyLackThem(t *testing.T) {
	f, tenth := newFixture(t), firstOf(time.March).Add(9*day)
	for n := range 5000 { // Several pieces.
		f.charge(fmt.Sprintf("d%04d", n), tenth, 0)
	}
	f.charge("d4000", tenth.Add(day), 50)
	f.charge("d4000", tenth.Add(2*day), 50)
	f.pruneAll()
	f.charge("d4000", tenth.Add(3*day), 1)
	f.checkpoint()
	for name, c := range map[string]struct {
		filter books.Filter
		by     books.Grouping
		want   string
		lacks  bool
	}{
		"all":             {want: "5003 1.01,"},
		"a device":        {filter: books.Filter{Device: "d4000"}, by: books.Grouping{Period: books.Month}, want: "4 1.01,"},
		"charged":         {filter: books.Filter{Charged: true}, want: "3 1.01,"},
		"another gateway": {filter: books.Filter{Gateway: "other"}},
		"after the sums":  {filter: books.Filter{From: tenth.Add(3 * day)}, want: "1 0.01,"},
		"through a sum":   {filter: books.Filter{From: tenth.Add(2 * day)}, want: "1 0.01,", lacks: true},
		"by day":          {by: books.Grouping{Period: books.Day}, want: "5000 0,1 0.01,", lacks: true},
	} {
		totals, err := f.Totals(t.Context(), c.filter, c.by)
		lacks, err := books.AllowPruned(err)
		require.NoError(t, err)
		var got string
		for _, total := range totals {
			got += fmt.Sprint(total.Entries, " ", total.Amount, ",")
		}
		require.Equal(t, c.want, got, name)
		require.Equal(t, c.lacks, lacks, name)
	}
}

// dying is a disk that takes only so many more writes.
type dying struct {
	kv.Engine
	writes int
}

var errDied = errors.New("the power is off")

func (d *dying) Write(pairs []kv.Pair) error {
	if d.writes--; d.writes < 0 {
		return errDied
	}
	return d.Engine.Write(pairs)
}

// sumBytes adds up the pieces on disk.
func (f *fixture) sumBytes() (bytes int64) {
	for pair, err := range f.db.Scan(kv.Range{Prefix: piecePrefix}) {
		require.NoError(f.t, err)
		bytes += int64(len(pair.Value))
	}
	return bytes
}

func TestACrashAtAnyWriteOfAPruneLosesAndRepeatsNothing(t *testing.T) {
	for writes, died := 0, true; died; writes++ {
		f := newFixture(t)
		for n := range 3 {
			f.charge("a", firstOf(time.March).Add(5*day+time.Duration(n)*time.Minute), 50)
		}
		f.checkpoint()
		want := f.statement("2025-03", "")
		f.planAfter(100*day, usual, math.MaxUint64)
		token := f.checkpoint()
		f.db.Wrap(func(e kv.Engine) kv.Engine { return &dying{e, writes} })
		_, err := f.Prune(t.Context(), usual, 0)
		if died = err != nil; died {
			require.ErrorIs(t, err, errDied)
		}
		f.restart(token)
		require.Equal(t, want, f.statement("2025-03", ""), "after %d writes", writes)
		f.pruneAll()
		require.Equal(t, want, f.statement("2025-03", ""), "after %d writes", writes)
		require.Equal(t, f.Extent().SumBytes, f.sumBytes(), "nothing is left behind")
	}
}

func TestSumsGrowWithDevicesAndNotWithEntries(t *testing.T) {
	const devices = 2000
	f, random := newFixture(t), rand.New(rand.NewPCG(1, 2))
	for n := range int64(40) {
		for device := range devices {
			f.add(fmt.Sprintf("truck-%06d", device), firstOf(time.March).Add(5*day).UnixMilli()/minute+n, func(e *billing.Entry) { e.Up, e.Down = random.Uint64N(1e7), random.Uint64N(1e7) })
		}
		f.checkpoint()
	}
	f.pruneAll()
	t.Logf("%.1f bytes for each device", float64(f.sumBytes())/devices)
	require.Less(t, f.sumBytes(), int64(16*devices))

	f.charge("late", firstOf(time.March).Add(5*day), 1)
	f.pruneAll()
	s, err := kv.GetJSON[stretch](f.db, stretchKey(firstOf(time.March).Add(5*day).UnixMilli()))
	require.NoError(t, err)
	require.Empty(t, s.Merged, "one late entry does not rewrite the fleet's sums")
}

func TestMissingSumsAreDamage(t *testing.T) {
	f := newFixture(t)
	f.charge("a", firstOf(time.March), 50)
	f.pruneAll()
	require.NoError(t, f.db.Write(kv.Pair{Key: []byte(runKeys(1) + "a")}))
	_, err := f.Totals(t.Context(), books.Filter{}, books.Grouping{})
	require.ErrorIs(t, err, kv.ErrDamaged)
}

// forgetSums leaves the ledger as the release that kept no sums would have.
func (f *fixture) forgetSums() {
	token, old := f.checkpoint(), f.pruned()
	for pair, err := range f.db.Scan(kv.Range{Prefix: "sum/"}) {
		require.NoError(f.t, errors.Join(err, f.db.Write(kv.Pair{Key: pair.Key})))
	}
	record := fmt.Sprintf(`{"entries":%d,"evidence":%d,"horizon_ms":%d,"freed":%d}`, old.Entries, old.Evidence, old.Horizon, old.Freed)
	require.NoError(f.t, f.db.Write(kv.Pair{Key: retainedKey, Value: []byte(record)}))
	f.restart(token)
}

func TestAMonthThatWasPrunedWithoutSumsSaysSoAndClosesOnlyByForce(t *testing.T) {
	f, later := newFixture(t), time.Now().AddDate(0, 2, 0).Format("2006-01")
	f.charge("a", firstOf(time.March), 50)
	f.pruneAll()
	f.forgetSums()
	for range 2 {
		require.Contains(t, f.statement("2025-03", ""), "lacks true")
		require.Contains(t, f.statement(later, ""), "lacks false")
		require.ErrorContains(t, f.closeMonth("2025-03", "", false), "pruned")
		f.charge("a", firstOf(time.March), 7)
		f.pruneAll()
		f.restart(f.checkpoint())
	}
	require.NoError(t, f.closeMonth("2025-03", "", true))
	require.Regexp(t, `^lacks true .* 0\.14\n$`, f.statement("2025-03", ""))
}

func TestALedgerThatContinuesALostOneLacksWhatItDidNotInherit(t *testing.T) {
	lost := newFixture(t)
	lost.charge("a", firstOf(time.March), 50)
	token := lost.checkpoint()
	for inherited, want := range []string{"lacks true", "lacks false"} {
		f := newFixture(t)
		continued, err := f.Inherit(token, uint64(inherited), time.Now())
		require.NoError(t, err)
		f.restart(continued)
		require.Contains(t, f.statement("2025-03", ""), want)
	}
}
