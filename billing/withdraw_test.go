package billing

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/counter"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/keyed/keyedtest"
	"github.com/meterd/meterd/state"
)

// steered is a meter that does a test's step in place of the next input.
type steered struct {
	*Meter
	step *func(*visit)
}

func (s steered) Process(c *keyed.Context[Output], in Input) error {
	step := *s.step
	if *s.step = nil; step == nil {
		return s.Meter.Process(c, in)
	}
	v := s.visit(c, c.Now().UnixMilli())
	step(v)
	return v.leave()
}

type steeredRig struct {
	*rig
	step func(*visit)
}

func newSteeredRig(t *testing.T, options ...option) *steeredRig {
	r := &steeredRig{rig: newRig(t)}
	r.harness = keyedtest.New(t, keyed.Options{}, func(keyed.Chain[Output]) keyed.Chain[Input] {
		return keyed.Process(UID, Input.Key, func(registry *state.Registry) steered {
			r.meter = NewMeter(registry, r.book)
			return steered{r.meter, &r.step}
		}, keyed.Into[Output]("book", r.book))
	})
	r.reload(options...)
	return r
}

func (r *steeredRig) do(step func(*visit)) {
	r.step = step
	r.harness.Process(Input{Heartbeat: heartbeat(0, 0)})
}

var minuteZero = Window{Start: epoch, Length: minute}

// withdraw returns the MB that were taken from minute 0, where the heartbeat came on time.
func (r *steeredRig) withdraw(h Heartbeat, megabytes uint64) (taken uint64) {
	r.do(func(v *visit) {
		b := beat{identity: identify(&h), arrival: h.Timestamp.UnixMilli()}
		taken = v.withdraw(&v.tracks[0], &b, minuteZero, counter.Bytes{Up: megabytes * MB}).Total() / MB
	})
	return taken
}

func TestWithdrawingTakesBackOnlyWhatTheHeartbeatIsStillBilled(t *testing.T) {
	first, other := heartbeat(5*second, 150*MB), heartbeat(15*second, 50*MB)
	begin := func(t *testing.T, now int64) *steeredRig {
		r := newSteeredRig(t, timeMode(ByArrival))
		r.deliver(5*second, first)
		r.deliver(15*second, other)
		r.clock(now, 0)
		return r
	}
	t.Run("an open window makes a plain bill", func(t *testing.T) {
		r := begin(t, 20*second)
		require.EqualValues(t, 70, r.withdraw(first, 70))
		r.expect("0.30", 130)
		require.Len(t, r.closed, 1)
		require.Zero(t, r.closed[0].Withdrawn())
		require.EqualValues(t, 80*MB, r.closed[0].Observations()[0].Up)
	})
	t.Run("a billed window is adjusted, across a restart", func(t *testing.T) {
		r := begin(t, 2*minute)
		require.EqualValues(t, 70, r.withdraw(first, 70))
		r.restart()
		r.expect("0.30", 130)
		e := r.closed[1]
		require.Equal(t, Entry{Device: "dev", Window: minuteZero, Kind: Adjustment, WithdrawnUp: 70 * MB, Amount: -700_000_000, Tariff: e.Tariff}, e.Entry)
		o := e.Observations()[0]
		require.Equal(t, []uint64{150 * MB, 0, 70 * MB}, []uint64{o.Heartbeat.Up, o.Up, o.WithdrawnUp})
	})
	t.Run("never twice, nor another heartbeat's bytes", func(t *testing.T) {
		r := begin(t, 2*minute)
		require.EqualValues(t, 100, r.withdraw(first, 100))
		require.EqualValues(t, 50, r.withdraw(first, 100))
		require.Zero(t, r.withdraw(first, 100))
		r.expect("0.00", 50)
		require.Zero(t, r.withdraw(first, 100))
	})
	t.Run("a credit has refunded it already", func(t *testing.T) {
		r := begin(t, 2*minute)
		r.control(Control{Credit: &Credit{Device: "dev", Window: minuteZero}})
		r.withdraw(first, 150)
		r.expect("0.00", 50)
	})
	t.Run("without evidence, once", func(t *testing.T) {
		r := begin(t, 2*minute)
		r.pruneEvidence(2 * minute)
		require.EqualValues(t, 70, r.withdraw(first, 70))
		r.expect("0.30", 130)
		r.pruneEvidence(2 * hour)
		require.Zero(t, r.withdraw(first, 70))
	})
	t.Run("nothing of pruned entries", func(t *testing.T) {
		r := begin(t, 2*minute)
		clear(r.byDevice)
		require.Zero(t, r.withdraw(first, 70))
		r.expect("1.00", 200)
	})
}

func TestUnspreadingLeavesNothingOfASpread(t *testing.T) {
	for name, c := range map[string]struct{ length, wait int64 }{
		"open": {90 * second, 0}, "billed": {10 * minute, hour}, "still queued": {20 * days, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newSteeredRig(t, timeMode(ByArrival))
			r.deliver(5*second, heartbeat(5*second, 7*MB))
			h := heartbeat(30*second, 0)
			p := spread{beat: beat{identity: identify(&h), arrival: epoch + 30*second}, total: counter.Bytes{Up: 30_000*MB + 1, Down: 7}, to: epoch + 30*second}
			p.from = p.to - c.length
			p.next, p.until = p.from, p.to
			r.clock(30*second, 0)
			r.do(func(v *visit) { v.spread(&v.tracks[0], p) })
			r.clock(30*second+c.wait, 0)
			r.do(func(v *visit) { v.unspread(&v.tracks[0], p) })
			r.restart()
			r.expect("0.00", 7)
			require.EqualValues(t, 7*MB, r.total().Bytes)
		})
	}
}
