package billing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func from(s Source, h Heartbeat) Heartbeat {
	h.Source = &s
	return h
}

func TestEachSourceHasItsOwnClockAndCountersButOneAllowance(t *testing.T) {
	r, sensor, router, modem := newRig(t), Source{Name: "sensor"}, Source{Name: "router", Cumulative: true}, Source{Name: "modem", Cumulative: true}
	for n := range int64(19) {
		at := n * 10 * second
		r.deliver(at, from(router, heartbeat(at-hour, uint64(900+5*n)*MB)), from(modem, heartbeat(at-epoch, uint64(5*n)*MB)))
		if n < 18 {
			r.deliver(at+second, from(sensor, heartbeat(at, 10*MB)))
		}
		r.restart()
	}
	r.expect("0.60", 120, 120, 120)
	require.Empty(t, r.flagged(FlagHeldUp))
	require.Contains(t, []string{"router", "modem", "sensor"}, r.closed[0].Observations()[0].Source)
}

func TestAChangeOfSource(t *testing.T) {
	was := Source{Name: "s", Cumulative: true}
	for name, c := range map[string]struct {
		next Source
		want uint64
	}{
		"of width keeps the baseline": {Source{Name: "s", Cumulative: true, CounterBits: 64}, 30},
		"of unit takes a new one":     {Source{Name: "s", Cumulative: true, UnitBits: 8000}, 20},
		"of name does too":            {Source{Name: "t", Cumulative: true}, 20},
		"of mode reads deltas":        {Source{Name: "s"}, 10 + 30 + 40},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for n, source := range []Source{was, was, c.next, c.next} {
				at := int64(n) * 10 * second
				r.deliver(at, from(source, heartbeat(at, uint64(10+10*n)*MB)))
			}
			require.Equal(t, c.want*MB, r.settle().total().Bytes)
		})
	}
}

func TestTheSoleSourceKeepsItsCountersWhenItGetsAName(t *testing.T) {
	r := newRig(t, counters, func(s *Settings) { s.SourceName = "a/+" }).reads(0, read{0, 0, 900}, read{10, 10, 910})
	r.reload(func(s *Settings) { s.SourceName, s.Cumulative = "", false })
	r.deliver(20*second, from(Source{Name: "a/+", Cumulative: true}, heartbeat(20*second, 920*MB)))
	r.expect("0.00", 20)
}

func TestACounterWrapsInItsOwnUnit(t *testing.T) {
	r, kilobytes := newRig(t), Source{Name: "s", Cumulative: true, CounterBits: 16, UnitBits: 8000}
	r.deliver(0, from(kilobytes, heartbeat(0, 65_000*1000)))
	r.deliver(10*second, from(kilobytes, heartbeat(10*second, 464*1000)))
	r.expect("0.00", 1)
	require.EqualValues(t, MB, r.total().Bytes)
}

func TestAnEventIDAloneTellsARetry(t *testing.T) {
	r := newRig(t)
	send := func(at int64, event, boot string) {
		h := heartbeat(at, MB)
		h.EventID, h.BootID = event, boot
		r.deliver(at, h)
	}
	send(0, "a", "")
	send(0, "b", "")
	send(second, "a", "")
	r.settle().restart()
	send(2*hour, "b", "")
	send(2*hour, "b", "second boot")
	r.requireCounts(3, 2, 0)
}

func TestACounterWithNoClock(t *testing.T) {
	r := newRig(t, counters)
	send := func(at int64, name string, megabytes uint64) {
		r.deliver(at, Heartbeat{Device: "dev", Timestamp: time.Unix(0, 0), NoClock: true, Counter: name, Up: megabytes * MB})
	}
	for at := int64(0); at <= 5*minute; at += 10 * second {
		send(at, "busy", uint64(at/second))
		send(at, "idle, then a burst", uint64(7+max(at-290*second, 0)*9/1000))
	}
	r.expect("0.50", 60, 60, 60, 60, 150)
}

func TestAnHourThatRepeatsIsBilledOnceEachTime(t *testing.T) {
	for name, arrival := range map[string]clock{"live": onTime, "in a backlog": func(at int64) int64 { return max(at, min(at/(30*minute), 1)*3*hour) }} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			local := func(at int64) Heartbeat {
				h := heartbeat(at, 15*MB)
				if hour <= at && at < 3*hour {
					h = heartbeat(hour+at%hour, 15*MB)
					h.Repeats = time.Hour
				}
				return h
			}
			for at := 5 * second; at < 4*hour; at += 10 * second {
				r.deliver(arrival(at), local(at), local(at), local(max(at-7*minute, 5*second)))
			}
			require.EqualValues(t, 4*360*15*MB, r.settle().total().Bytes)
			require.Zero(t, r.total().Amount)
		})
	}
}

func TestASeqTellsARetryAnHourLateFromTheHoursSecondPass(t *testing.T) {
	r := newRig(t)
	local := func(at int64) Heartbeat {
		h := heartbeat(at%hour, MB)
		h.Repeats, h.Seq, h.HasSeq = time.Hour, uint64(at), true
		return h
	}
	for at := 5 * second; at < hour; at += 10 * second {
		r.deliver(at, local(at))
	}
	r.deliver(hour+5*second, local(5*second), local(hour+5*second))
	r.requireCounts(361, 1, 0)
}
