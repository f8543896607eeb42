package keyed_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// mixing is a function whose output depends on the order, the time and the watermark of all that its key was given.
// A record is a key, a colon and any text. It emits records for other keys.
func mixing(r *state.Registry) hooks[string] {
	digest := state.NewValue(r, "digest", state.Int64())
	recent := state.NewList(r, "recent", state.Int64(), state.TTL(25*time.Millisecond))
	tickets := state.NewValue(r, "tickets", state.Int64(), state.Keyless())
	mix := func(c callback, text string) int64 {
		sum, _ := digest.Get(c)
		sum = int64(crc32.ChecksumIEEE(fmt.Append(nil, sum, text, c.Now().UnixMilli(), c.Watermark().UnixMilli(), recent.Get(c))))
		if sum%23 == 0 {
			ticket, _ := tickets.Get(c)
			tickets.Set(c, ticket+1)
			sum += ticket
		}
		digest.Set(c, sum)
		c.Emit(fmt.Sprintf("k%d:%s=%d", sum%13, c.Key(), sum))
		return sum
	}
	return hooks[string]{
		process: func(c callback, record string) error {
			time.Sleep(time.Millisecond) // So that barriers meet queues.
			sum := mix(c, record)
			switch offset := time.Duration(sum%30-5) * time.Millisecond; sum / 30 % 6 {
			case 0:
				c.SetTimer(c.Now().Add(offset))
			case 1:
				c.SetEventTimer(c.Watermark().Add(offset))
			case 2:
				recent.Add(c, sum)
			case 3:
				digest.Clear(c)
			}
			return nil
		},
		timer: func(c callback, due time.Time) {
			if sum := mix(c, fmt.Sprint(due.UnixMilli(), c.InEventTimer())); sum%4 == 0 {
				c.SetTimer(due.Add(time.Duration(sum%9-3) * time.Millisecond))
			}
		},
	}
}

func mixingJob(world *ledger) keyed.Chain[string] {
	key := func(record string) string { key, _, _ := strings.Cut(record, ":"); return key }
	return keyed.Parallel("first", key, state.String(), mixing,
		keyed.Process("between", key, mixing,
			keyed.Parallel("second", key, state.String(), mixing, world.sink())))
}

// scriptedInput is a message, or a watermark if it has no records, and the time at which it comes.
type scriptedInput struct {
	now, watermark int64
	records        []string
}

// mixingInput returns bursts. Each ends in an empty message, whose acknowledgement lets the clock move on.
func mixingInput(random *rand.Rand) (script []scriptedInput) {
	var now, watermark int64
	for range 6 {
		now += random.Int64N(20)
		watermark++
		script = append(script, scriptedInput{now: now, watermark: watermark})
		for range random.IntN(60) {
			if random.IntN(8) == 0 {
				watermark += random.Int64N(10)
				script = append(script, scriptedInput{now: now, watermark: watermark})
			}
			var records []string
			for range 1 + random.IntN(3) {
				records = append(records, fmt.Sprintf("d%d:%d", random.IntN(20), len(script)))
			}
			if random.IntN(40) == 0 {
				records = append(records, ":for no key")
			}
			script = append(script, scriptedInput{now: now, records: records})
		}
		script = append(script, scriptedInput{now: now, records: []string{}})
	}
	return script
}

// feeder sends a script through any number of lives of a job, each from the last message that was acknowledged.
type feeder struct {
	script    []scriptedInput
	next, now atomic.Int64
	world     ledger
	unaligned int
}

func (f *feeder) live(t *testing.T, c config) error {
	c.Clock = func(time.Time) (time.Time, []string) { return at(f.now.Load()), nil }
	c.StopTimeout, c.Linger = time.Hour, 40*time.Millisecond
	task := run(t, mixingJob(&f.world), c)
	ctx, ended := context.WithCancel(t.Context())
	go func() { defer ended(); _ = task.wait() }()
	for i := f.next.Load(); i < int64(len(f.script)) && ctx.Err() == nil; i++ {
		in, acked := f.script[i], make(gate)
		f.now.Store(in.now)
		// If the job has crashed, wait says so below.
		if in.records == nil {
			_ = task.Watermark(ctx, 0, at(in.watermark))
			continue
		}
		_ = task.Submit(ctx, func() { f.next.Store(i + 1); close(acked) }, in.records...)
		if len(in.records) == 0 {
			_ = acked.passOrAbort(ctx)
		}
	}
	_ = task.Checkpoint(ctx)
	err := task.stop()
	for _, report := range task.Status().Checkpoints {
		if report.Unaligned && report.Failure == nil {
			f.unaligned++
		}
	}
	return err
}

func TestAJobHasTheSameOutputAtAnyParallelismThroughCrashesAndRescaling(t *testing.T) {
	var crashes, unaligned int
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 0))
				script := mixingInput(random)
				want := feeder{script: script}
				require.NoError(t, want.live(t, config{}))
				require.NotEmpty(t, want.world.seen())

				got, store := feeder{script: script}, &memoryStore{}
				for ; ; crashes++ {
					err := got.live(t, config{
						Options:     keyed.Options{Parallelism: []int{1, 2, 7}[random.IntN(3)], Backend: state.Backend{CachedKeys: random.IntN(2) * 7}},
						Store:       &crashingStore{Store: store, left: 1 + random.IntN(12)},
						CommitAfter: 1 + random.IntN(40),
						Checkpoints: keyed.CheckpointPolicy{Interval: 15 * time.Millisecond, Unaligned: seed%2 == 1, AlignFor: time.Duration(random.IntN(2)) * 5 * time.Millisecond},
					})
					if err == nil {
						break
					}
					require.ErrorIs(t, err, errInjected)
				}
				unaligned += got.unaligned
				require.Equal(t, want.world.seen(), got.world.seen())
			})
		})
	}
	t.Logf("%d crashes, %d unaligned checkpoints", crashes, unaligned)
	require.Greater(t, min(crashes, unaligned), 40)
}
