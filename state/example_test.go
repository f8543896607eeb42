package state_test

import (
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// visits keeps two states for each visitor.
type visits struct {
	total  state.Reducing[int64]
	recent state.List[time.Time]
}

func newVisits(r *state.Registry) visits {
	return visits{
		total:  state.NewReducing(r, "total", state.Int64(), func(sofar, next int64) int64 { return sofar + next }),
		recent: state.NewList(r, "recent", state.Time(), state.TTL(time.Minute)),
	}
}

func (f visits) Process(c *keyed.Context[string], _ string) error {
	f.total.Add(c, 1)
	f.recent.Add(c, c.Now())
	total, _ := f.total.Get(c)
	c.Emit(fmt.Sprintf("%s: %d in all, %d in the last minute", c.Key(), total, len(f.recent.Get(c))))
	return nil
}

func (visits) OnTimer(*keyed.Context[string], time.Time) error { return nil }

// Each key has its own state, and the elements of a list with a TTL expire one by one.
func Example() {
	sink := keyed.Output("print", state.String(), func(_ uint64, lines []string) error {
		for _, line := range lines {
			fmt.Println(line)
		}
		return nil
	})
	chain := keyed.Process("visits", func(visitor string) string { return visitor }, newVisits, sink)
	p, err := keyed.Start(chain, keyed.Options{Backend: state.Memory()}, nil)
	if err != nil {
		log.Fatal(err)
	}
	for i, visitor := range []string{"ann", "ann", "bob", "ann"} {
		if err := errors.Join(p.Advance(time.Unix(int64(25*i), 0)), p.Process(visitor)); err != nil {
			log.Fatal(err)
		}
	}
	// Output shows when a checkpoint completes. This one is stored nowhere.
	if err := errors.Join(p.Checkpoint(func(*state.Snapshot) error { return nil }), p.Close()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// ann: 1 in all, 1 in the last minute
	// ann: 2 in all, 2 in the last minute
	// bob: 1 in all, 1 in the last minute
	// ann: 3 in all, 2 in the last minute
}

// Each upgrade raises the codec's version, and brings stored values up to it.
func ExampleJSON() {
	type plan struct{ Price, Currency string }
	codec := state.JSON("plan", func(p *plan) { p.Currency = "CNY" })

	stored, err := codec.Decode(1, []byte(`{"Price": "0.01"}`))
	fmt.Println(codec.Version, stored, err)
	// Output: 2 {0.01 CNY} <nil>
}
