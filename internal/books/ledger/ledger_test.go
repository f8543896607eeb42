package ledger

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

const (
	minute int64 = 60_000
	day          = 24 * time.Hour
)

var (
	tariff = new(billing.DefaultTariff())
	usual  = Retention{Evidence: 7 * day, Entries: 90 * day, Budget: math.MaxInt64}
)

// fixture is a ledger that a test can crash.
type fixture struct {
	*Ledger
	t   *testing.T
	dir string
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, dir: t.TempDir()}
	f.open(nil)
	t.Cleanup(func() { require.NoError(t, f.Close()) })
	return f
}

func (f *fixture) open(token []byte) {
	var err error
	f.Ledger, err = Open(f.dir, Options{MaxRejectBytes: 10_000})
	require.NoError(f.t, err)
	f.Issue("gw", 1)
	require.NoError(f.t, f.Restore(token))
}

func (f *fixture) restart(token []byte) {
	require.NoError(f.t, f.Close())
	f.open(token)
}

// add writes an entry whose evidence names it.
func (f *fixture) add(device string, minutes int64, change ...func(*billing.Entry)) {
	c := &billing.Closed{
		Entry:    billing.Entry{Device: device, Window: billing.Window{Start: minutes * minute, Length: minute}, Tariff: tariff},
		Evidence: billing.Evidence(fmt.Sprint("\x00", device, "@", minutes)),
	}
	for _, apply := range change {
		apply(&c.Entry)
	}
	require.NoError(f.t, f.Write(billing.Output{Closed: c}))
}

func (f *fixture) reject(id uint64) {
	require.NoError(f.t, f.Write(billing.Output{Rejection: &billing.Rejection{ID: id, Cause: strings.Repeat("x", 500)}}))
}

func (f *fixture) firstPhase() []byte {
	token, err := f.Barrier()()
	require.NoError(f.t, err)
	return token
}

func (f *fixture) checkpoint() []byte {
	token := f.firstPhase()
	require.NoError(f.t, f.Commit(token))
	return token
}

// planAfter adds to the running time, and puts a plan to prune in force.
func (f *fixture) planAfter(d time.Duration, policy Retention, confirmed uint64) {
	f.ranBefore += d
	plan, err := f.Prune(f.t.Context(), policy, confirmed)
	require.NoError(f.t, err)
	for _, input := range plan {
		require.NoError(f.t, f.Write(billing.Output{Pruning: input.Control.Pruning}))
	}
}

// deleteHidden takes a checkpoint, and deletes what that allows.
func (f *fixture) deleteHidden() {
	f.checkpoint()
	_, err := f.Prune(f.t.Context(), usual, 0)
	require.NoError(f.t, err)
}

// runFor adds to the running time, and prunes.
func (f *fixture) runFor(d time.Duration, policy Retention, confirmed uint64) {
	f.planAfter(d, policy, confirmed)
	f.deleteHidden()
}

// list names the selected entries as device@minute, with a ? where evidence was asked for and is gone.
func (f *fixture) list(q Query) string {
	var names []string
	for stored, err := range f.Scan(q) {
		require.NoError(f.t, err)
		require.Equal(f.t, billing.EntryID{Gateway: "gw", Epoch: 1, Seq: stored.Position}, stored.ID)
		name := fmt.Sprint(stored.Device, "@", stored.Window.Start/minute)
		if stored.Evidence != nil {
			require.Equal(f.t, name, string(stored.Evidence[1:]))
		} else if q.Evidence {
			name += "?"
		}
		names = append(names, name)
	}
	return strings.Join(names, " ")
}

func (f *fixture) rejected() (ids []uint64) {
	for r, err := range f.Rejections(0) {
		require.NoError(f.t, err)
		ids = append(ids, r.ID)
	}
	return ids
}

func TestEntriesShowOnlyAtTheCommit(t *testing.T) {
	f := newFixture(t)
	grown := f.Extent().Grown
	f.add("a", 1)
	token := f.firstPhase()
	f.add("b", 1)
	require.Empty(t, f.list(Query{}))
	require.NoError(t, f.Commit(token))
	require.Equal(t, "a@1", f.list(Query{}))
	select {
	case <-grown:
	default:
		t.Fatal("a watcher is not woken")
	}
}

func TestARestoreCommitsItsTokenAndDiscardsTheRest(t *testing.T) {
	f := newFixture(t)
	f.add("a", 1)
	f.reject(1)
	token := f.firstPhase()
	f.add("lost", 2)
	f.add("lost", 3)
	f.reject(2)
	f.firstPhase()

	f.restart(token)
	require.Equal(t, "a@1", f.list(Query{Evidence: true}))
	require.Equal(t, []uint64{1}, f.rejected())
	f.add("b", 3)
	f.add("c", 3)
	f.checkpoint()
	require.Equal(t, "a@1 b@3 c@3", f.list(Query{Evidence: true}))
	require.Equal(t, "b@3 c@3", f.list(Query{Timed: true, From: 2 * minute, To: 4 * minute}))
}

func TestAFailedCheckpointLosesAndRepeatsNothing(t *testing.T) {
	f := newFixture(t)
	f.add("b", 1)
	f.firstPhase()
	f.add("a", 1)
	f.checkpoint()
	require.Equal(t, "b@1 a@1", f.list(Query{}))
}

func TestALedgerThatLacksACheckpointsEntriesIsDamaged(t *testing.T) {
	f := newFixture(t)
	f.add("a", 1)
	require.ErrorIs(t, newFixture(t).Restore(f.checkpoint()), kv.ErrDamaged)
}

func TestScanSelectsAcrossBlocksAndCommits(t *testing.T) {
	f := newFixture(t)
	for n := range 2*blockEntries + 1 {
		f.add(fmt.Sprintf("d%03d", 2*blockEntries-n), 5)
	}
	f.checkpoint()
	f.add("d256", 6)
	f.add("d256", -1)
	f.add("d256", 5)
	f.checkpoint()
	require.Equal(t, "d256@5 d256@-1 d256@5 d256@6", f.list(Query{Device: "d256", Evidence: true}))
	require.Equal(t, "d256@5 d256@-1 d256@5", f.list(Query{Device: "d256", Timed: true, From: -minute, To: 6 * minute}))
	require.Equal(t, "d511@5 d512@5 d256@5", f.list(Query{After: 511, Timed: true, From: 0, To: 6 * minute}))
	require.Equal(t, "d256@6", f.list(Query{After: 515}))
}

func TestHistoryHoldsEachEntryOnceInEveryPhase(t *testing.T) {
	f := newFixture(t)
	f.add("a", 1)
	f.add("a", 2)
	f.add("b", 1)
	for _, next := range []func(){func() {}, func() { f.firstPhase() }, func() { f.checkpoint() }} {
		next()
		found, err := f.Closed("a", minute, minute, true)
		require.NoError(t, err)
		require.Len(t, found, 1)
		require.EqualValues(t, "\x00a@1", found[0].Evidence)
	}
}

func TestRetentionKeepsTheEvidenceOfChargedAndFlaggedMinutes(t *testing.T) {
	f := newFixture(t)
	charge := func(e *billing.Entry) { e.Amount = 1 }
	f.add("charged", 1, charge)
	f.add("flagged", 1, func(e *billing.Entry) { e.Flags = billing.FlagGap })
	f.add("free", 1)
	f.add("later", 1)
	f.checkpoint()
	f.add("later", 1, charge)
	f.checkpoint()

	f.runFor(7*day-time.Hour, usual, math.MaxUint64)
	require.Equal(t, "charged@1 flagged@1 free@1 later@1 later@1", f.list(Query{Evidence: true}))
	require.False(t, f.Pruned(minute))
	f.runFor(2*time.Hour, usual, math.MaxUint64)
	require.Equal(t, "charged@1 flagged@1 free@1? later@1 later@1", f.list(Query{Evidence: true}))
	require.True(t, f.Pruned(minute))
	f.runFor(83*day, usual, math.MaxUint64)
	require.Empty(t, f.list(Query{}))
	require.Zero(t, f.Extent().Bytes)
}

func TestHistoryHidesAtOnceJustWhatIsDeletedAfterACheckpoint(t *testing.T) {
	f := newFixture(t)
	f.add("a", 1)
	f.checkpoint()
	f.planAfter(8*day, usual, 0)
	f.add("a", 1, func(e *billing.Entry) { e.Amount = 1 }) // It comes too late to save the bill's evidence.
	for _, next := range []func(){func() { f.planAfter(0, usual, 0) }, func() { f.restart(f.checkpoint()) }, f.deleteHidden} {
		require.NotContains(t, f.list(Query{Evidence: true}), "?")
		next()
		found, err := f.Closed("a", minute, minute, true)
		require.NoError(t, err)
		require.Nil(t, found[0].Evidence)
		require.NotNil(t, found[1].Evidence)
		require.True(t, f.Pruned(minute))
	}
	require.Equal(t, "a@1? a@1", f.list(Query{Evidence: true}))
}

func TestWhatATokenWithoutMarksHadPrunedStaysKnown(t *testing.T) {
	f := newFixture(t)
	f.add("a", 1)
	token := f.checkpoint()
	f.runFor(8*day, usual, 0)
	f.restart(token)
	require.True(t, f.Pruned(minute))
}

func TestRunningTimeAddsUpAcrossRestarts(t *testing.T) {
	f := newFixture(t)
	f.add("a", 1) // By the gateway's clock, this is decades ago.
	f.checkpoint()
	f.runFor(4*day, usual, 0)
	f.restart(f.checkpoint())
	f.runFor(0, usual, 0)
	require.Equal(t, "a@1", f.list(Query{Evidence: true}))
	f.runFor(4*day, usual, 0)
	f.restart(f.checkpoint())
	require.Equal(t, "a@1?", f.list(Query{Evidence: true}))
}

func TestAnEntryStaysUntilCentralConfirmsIt(t *testing.T) {
	f := newFixture(t)
	f.add("a", 1)
	f.add("a", 2)
	token := f.checkpoint()
	f.runFor(100*day, Retention{Evidence: day, Entries: day}, 1)
	require.Equal(t, "a@2", f.list(Query{}))
	f.runFor(0, usual, 2)
	f.restart(token)
	f.add("a", 3)
	f.checkpoint()
	require.Equal(t, "a@3", f.list(Query{}))
}

func TestTheBudgetTakesTheOldestEvidenceAndThenTheOldestEntries(t *testing.T) {
	f, tight := newFixture(t), usual
	for minutes := range int64(3) {
		f.add("a", minutes)
	}
	f.checkpoint()
	shrink := func(after time.Duration) string {
		tight.Budget = f.Extent().Bytes - 1
		f.runFor(after, tight, math.MaxUint64)
		return f.list(Query{Evidence: true})
	}
	require.Equal(t, "a@0 a@1 a@2", shrink(0), "late heartbeats need the newest windows")
	require.Equal(t, "a@0? a@1 a@2", shrink(time.Hour))
	require.Equal(t, "a@0? a@1? a@2", shrink(0))
	require.Equal(t, "a@0? a@1? a@2?", shrink(0))
	require.Equal(t, "a@1? a@2?", shrink(0))
}

func TestTheOldestRejectionsGoFirst(t *testing.T) {
	f := newFixture(t)
	for id := range uint64(100) {
		if f.reject(id + 1); id%7 == 0 {
			f.restart(f.checkpoint())
		}
	}
	f.checkpoint()
	kept := f.rejected()
	require.InDelta(t, 17, len(kept), 2, "each takes about 550 of the 10,000 bytes")
	require.EqualValues(t, 101-len(kept), kept[0])
}

func TestAReplayedRejectionGoesWithItsCheckpoint(t *testing.T) {
	f := newFixture(t)
	f.reject(1)
	f.reject(2)
	before := f.checkpoint()
	withdraw := func() []byte {
		require.NoError(t, f.Write(billing.Output{Replayed: 1}))
		require.Equal(t, []uint64{2}, f.rejected())
		return f.firstPhase()
	}
	withdraw()
	f.restart(before)
	require.Equal(t, []uint64{1, 2}, f.rejected())
	f.restart(withdraw())
	require.Equal(t, []uint64{2}, f.rejected())
}

func TestRetriesOnAClockThatStandsStillAreFoundOnDisk(t *testing.T) {
	f := newFixture(t)
	var meter *billing.Meter
	pipeline, err := keyed.Start(f.Job(&meter, nil, keyed.Into[billing.Output](UID, f)), keyed.Options{}, nil)
	require.NoError(t, err)
	require.NoError(t, pipeline.Process(billing.Control{Settings: new(billing.DefaultSettings())}.Input()))
	for n := range int64(90) {
		require.NoError(t, pipeline.Advance(time.UnixMilli(n*10_000)))
		require.NoError(t, pipeline.Process(billing.Input{Heartbeat: billing.Heartbeat{Device: "a", Up: uint64(n % 30)}}))
		if n%45 == 44 {
			require.NoError(t, pipeline.Checkpoint(func(*state.Snapshot) error { return nil }))
		}
	}
	require.NoError(t, pipeline.Close())
	require.Equal(t, billing.Counts{Received: 90, Accepted: 30, Duplicate: 60, Devices: 1}, meter.Counts())

	f.runFor(8*day, usual, 0)
	for pair, err := range f.db.Scan(kv.Range{Prefix: fingerprintPrefix}) {
		require.NoError(t, err)
		t.Fatalf("fingerprint %x outlives its evidence", pair.Key)
	}
}
