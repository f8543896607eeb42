package flinkoracle

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/keyed/keyedtest"
	"github.com/meterd/meterd/state"
)

const (
	seeds        = 20
	stepsPerSeed = 5_000
)

// drawSteps gives each seed its own keys and its own stretch of time, so that one run of Flink serves all.
// Times are whole seconds, so that they often fall on the very edge of a TTL, a minute or a timer.
// The watermark follows the clock, so that the same steps serve both kinds of timer.
func drawSteps() (steps []step) {
	verbs := strings.Fields("usage usage usage timer timer untimer value refreshed list map sum read read")
	now := int64(1_717_027_200_000)
	pass := func(seconds int64) {
		now += 1000 * seconds
		steps = append(steps, step{"-", now, "watermark", now})
	}
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 0))
		for range stepsPerSeed {
			if random.IntN(4) == 0 {
				pass(1 + random.Int64N(1+int64(seed)))
			}
			s := step{fmt.Sprintf("k%d-%d", seed, random.IntN(5)), now, verbs[random.IntN(len(verbs))], random.Int64N(50_000_000)}
			if strings.HasSuffix(s.verb, "timer") {
				s.n = now + 1000*(random.Int64N(20)-3) // Some are in the past.
			}
			steps = append(steps, s)
		}
	}
	pass(3600)
	return steps
}

func onFlink(t *testing.T, steps []step) []string {
	var text strings.Builder
	for _, s := range steps {
		fmt.Fprintln(&text, s.key, s.now, s.verb, s.n)
	}
	return strings.Split(strings.TrimSpace(runOnFlink(t, "Oracle", text.String())), "\n")
}

// onKeyed also restores from a snapshot now and then, which must change nothing.
func onKeyed(t *testing.T, options keyed.Options, processing bool, steps []step) []string {
	h := keyedtest.New(t, options, func(sink keyed.Chain[string]) keyed.Chain[step] {
		return keyed.Process("oracle", func(s step) string { return s.key }, func(r *state.Registry) job { return newJob(r, processing) }, sink)
	})
	h.AdvanceTo(time.UnixMilli(steps[0].now))
	for i, s := range steps {
		if s.verb == "watermark" {
			h.AdvanceTo(time.UnixMilli(s.now))
			h.Watermark(time.UnixMilli(s.n))
		} else {
			h.Process(s)
		}
		if i%3001 == 0 {
			h.Restore(h.Snapshot())
		}
	}
	return h.Output()
}

// breakTies orders by key the timers that fire in a row for one time. Flink leaves that order open.
func breakTies(lines []string) []string {
	for rest := lines; len(rest) > 0; {
		fields, tied := strings.Fields(rest[0]), 1
		for fields[0] == "timer" && tied < len(rest) && strings.HasPrefix(rest[tied], "timer "+fields[1]+" ") {
			tied++
		}
		slices.Sort(rest[:tied])
		rest = rest[tied:]
	}
	return lines
}

func TestKeyedAgreesWithFlink(t *testing.T) {
	steps := drawSteps()
	want := breakTies(onFlink(t, steps))
	var reads, minutes int
	for _, line := range want {
		if strings.HasPrefix(line, "read") {
			reads++
		} else if !strings.HasSuffix(line, "null") {
			minutes++
		}
	}
	t.Logf("%d steps gave %d reads of TTL state and %d timers, of which %d closed a minute", len(steps), reads, len(want)-reads, minutes)
	require.Positive(t, min(reads, minutes))

	for name, backend := range map[string]state.Backend{"memory": state.Memory(), "badger": {Dir: t.TempDir(), CachedKeys: 4}} {
		for domain, processing := range map[string]bool{"event time": false, "processing time": true} {
			t.Run(name+" "+domain, func(t *testing.T) {
				got := breakTies(onKeyed(t, keyed.Options{Backend: backend}, processing, steps))
				for i := range min(len(want), len(got)) {
					require.Equal(t, want[i], got[i], "line %d", i+1)
				}
				require.Equal(t, len(want), len(got))
			})
		}
	}
}
