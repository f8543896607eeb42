package flinkoracle

import (
	"fmt"
	"strings"
	"time"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

const (
	minute = 60_000
	ttl    = 100 * time.Second
)

type step struct {
	key  string
	now  int64
	verb string
	n    int64
}

// job is testdata/Oracle.java on package keyed. It prints values as Java does.
type job struct {
	minutes, entries state.Map[int64, int64]
	value, refreshed state.Value[int64]
	list             state.List[int64]
	sum              state.Reducing[int64]
	// processing makes it use processing-time timers. Flink's follow the system clock, so there it always uses event time.
	processing bool
}

func newJob(r *state.Registry, processing bool) job {
	number, expiring := state.Int64(), state.TTL(ttl)
	return job{
		minutes: state.NewMap(r, "minutes", number, number), entries: state.NewMap(r, "map", number, number, expiring),
		value: state.NewValue(r, "value", number, expiring), refreshed: state.NewValue(r, "refreshed", number, expiring, state.RefreshOnRead()),
		list: state.NewList(r, "list", number, expiring), sum: state.NewReducing(r, "sum", number, func(a, b int64) int64 { return a + b }, expiring),
		processing: processing,
	}
}

func (j job) setTimer(c *keyed.Context[string], at int64) {
	if j.processing {
		c.SetTimer(time.UnixMilli(at))
	} else {
		c.SetEventTimer(time.UnixMilli(at))
	}
}

func (j job) Process(c *keyed.Context[string], s step) error {
	switch s.verb {
	case "usage":
		end := s.now - s.now%minute + minute
		sofar, _ := j.minutes.Get(c, end)
		j.minutes.Set(c, end, sofar+s.n)
		j.setTimer(c, end)
	case "timer":
		j.setTimer(c, s.n)
	case "untimer":
		c.DeleteTimer(time.UnixMilli(s.n))
		c.DeleteEventTimer(time.UnixMilli(s.n))
	case "value":
		j.value.Set(c, s.n)
	case "refreshed":
		j.refreshed.Set(c, s.n)
	case "list":
		j.list.Add(c, s.n)
	case "map":
		j.entries.Set(c, s.n%4, s.n)
	case "sum":
		j.sum.Add(c, s.n)
	case "read":
		c.Emit(fmt.Sprintf("read %d %s %s", s.now, s.key, j.read(c)))
	}
	return nil
}

func (j job) read(c *keyed.Context[string]) string {
	var elements, entries []string
	for _, element := range j.list.Get(c) {
		elements = append(elements, fmt.Sprint(element))
	}
	for key, value := range j.entries.All(c) {
		entries = append(entries, fmt.Sprintf("%d=%d", key, value))
	}
	return fmt.Sprintf("%s %s %s [%s] {%s}", orNull(j.value.Get(c)), orNull(j.refreshed.Get(c)), orNull(j.sum.Get(c)),
		strings.Join(elements, ", "), strings.Join(entries, ", "))
}

func (j job) OnTimer(c *keyed.Context[string], due time.Time) error {
	at := due.UnixMilli()
	c.Emit(fmt.Sprintf("timer %d %s %s", at, c.Key(), orNull(j.minutes.Get(c, at))))
	if j.minutes.Delete(c, at); at%7_000 == 0 {
		j.setTimer(c, at+1_000) // It may be due already.
	}
	return nil
}

func orNull(n int64, ok bool) string {
	if !ok {
		return "null"
	}
	return fmt.Sprint(n)
}
