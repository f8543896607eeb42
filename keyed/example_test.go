package keyed_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// perMinute counts each word, and reports the count at the end of the minute.
type perMinute struct{ count state.Value[int64] }

func (f perMinute) Process(c *keyed.Context[string], _ string) error {
	count, _ := f.count.Get(c)
	f.count.Set(c, count+1)
	c.SetTimer(c.Now().Truncate(time.Minute).Add(time.Minute))
	return nil
}

func (f perMinute) OnTimer(c *keyed.Context[string], end time.Time) error {
	count, _ := f.count.Get(c)
	f.count.Clear(c)
	c.Emit(fmt.Sprint(end.Format("15:04 "), c.Key(), " ", count))
	return nil
}

func countWords() keyed.Chain[string] {
	sink := keyed.Output("print", state.String(), func(_ uint64, lines []string) error {
		for _, line := range lines {
			fmt.Println(line)
		}
		return nil
	})
	build := func(r *state.Registry) perMinute { return perMinute{state.NewValue(r, "count", state.Int64())} }
	return keyed.Process("per-minute", func(word string) string { return word }, build, sink)
}

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A pipeline does nothing by itself: its caller moves the clock, feeds records and takes checkpoints.
func ExamplePipeline() {
	p, err := keyed.Start(countWords(), keyed.Options{}, nil)
	must(err)
	must(p.Advance(noon))
	for _, word := range []string{"to", "be", "to"} {
		must(p.Process(word))
	}
	must(p.Advance(noon.Add(time.Minute)))

	fmt.Println("output waits for a checkpoint")
	must(p.Checkpoint(func(*state.Snapshot) error { return nil }))
	must(p.Close())
	// Output:
	// output waits for a checkpoint
	// 12:01 be 1
	// 12:01 to 2
}

// A task keeps state and timers in a store, so a second run finishes what the first began.
func ExampleTask() {
	dir, err := os.MkdirTemp("", "example")
	must(err)
	runAt := func(now time.Time, words ...string) {
		store, err := checkpoint.Open(dir)
		must(err)
		task := keyed.NewTask(countWords(), keyed.Config[string]{
			Store:  store,
			Codec:  state.String(),
			Clock:  func(time.Time) (time.Time, []string) { return now, nil },
			Logger: slog.New(slog.DiscardHandler),
		})
		ctx := context.Background()
		must(task.Submit(ctx, func() { fmt.Println("synced", words) }, words...))
		must(task.Finish(ctx))
		must(errors.Join(task.Run(ctx), store.Close()))
	}
	runAt(noon, "to", "be", "to")
	runAt(noon.Add(time.Hour), "later")
	must(os.RemoveAll(dir))
	// Output:
	// synced [to be to]
	// synced [later]
	// 12:01 be 1
	// 12:01 to 2
}
