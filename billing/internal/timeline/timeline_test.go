package timeline

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

type beat Mark

func (b beat) Mark() Mark { return Mark(b) }

var rules = Rules{Window: 60_000, MaxBacklog: 86_400_000, Started: -1 << 50}

// start is when the scenarios begin: the clock has been on time each 10 s for 20 minutes.
const start = 1_200_000

// play takes arrivals and timestamps in seconds after start, and returns each one's place in seconds.
func play(pairs ...[2]int64) (seconds []int64) {
	line := New[beat](0)
	for at := int64(0); at <= start; at += 10_000 {
		line.Receive(&rules, beat{Arrival: at, Stamp: at}, nil)
	}
	var placed []Placed[beat]
	for _, pair := range pairs {
		placed = line.Receive(&rules, beat{Arrival: start + 1000*pair[0], Stamp: start + 1000*pair[1]}, placed)
	}
	at := map[[2]int64]int64{}
	for _, p := range line.Tick(&rules, Never-1, placed) {
		at[[2]int64{(p.Beat.Arrival - start) / 1000, (p.Beat.Stamp - start) / 1000}] = (p.At - start) / 1000
	}
	for _, pair := range pairs {
		seconds = append(seconds, at[pair])
	}
	return seconds
}

func TestTheRules(t *testing.T) {
	type pairs = [][2]int64
	for name, c := range map[string]struct {
		heard pairs
		want  []int64
	}{
		"on time is on arrival":                    {pairs{{12, 10}}, []int64{12}},
		"slightly late makes no later one on time": {pairs{{12, 10}, {20, 20}, {30, 30}, {40, 40}, {50, 50}, {62, 60}, {70, 70}, {80, 80}, {90, 90}, {100, 100}, {115, 110}, {125, 125}}, []int64{12, 20, 30, 40, 50, 62, 70, 80, 90, 100, 110, 125}},
		"late ones keep their spacing":             {pairs{{35, 10}, {35, 20}, {35, 30}, {40, 40}, {50, 50}}, []int64{10, 20, 30, 40, 50}},
		"with none to follow too":                  {pairs{{500, 10}, {500, 20}}, []int64{10, 20}},
		"a queue's tail is late too":               {pairs{{31, 10}, {31, 20}, {31, 30}, {41, 40}}, []int64{10, 20, 30, 41}},
		"newest first is sorted":                   {pairs{{35, 30}, {35, 20}, {35, 10}, {45, 45}}, []int64{30, 20, 10, 45}},
		"a straggler goes into its gap":            {pairs{{30, 30}, {40, 40}, {47, 10}, {48, 20}}, []int64{30, 40, 10, 20}},
		"a clock's steps take up the slack":        {pairs{{70, 10}, {70, -900}, {70, -890}, {70, -880}, {80, 80}}, []int64{10, 35, 45, 55, 80}},
		"the longest strides shrink first":         {pairs{{35, 10}, {35, 3620}, {35, 3630}, {45, 45}}, []int64{10, 22, 32, 45}},
		"two small delays make no usual one":       {pairs{{62, 60}, {70, 70}, {124, 120}, {130, 130}}, []int64{62, 70, 120, 130}},
		"a fast clock is shrunk to the time":       {pairs{{10, 60}, {20, 120}, {30, 180}}, []int64{10, 20, 30}},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, c.want, play(c.heard...)) })
	}
}

func TestWhateverAClockSaysEachBeatIsPlacedOnceInTimeThatPassed(t *testing.T) {
	for seed := range uint64(200) {
		random, line := rand.New(rand.NewPCG(seed, 0)), New[beat](0)
		var placed []Placed[beat]
		var b beat
		sent := map[beat]bool{}
		for n := range uint64(400) {
			b.Arrival += []int64{0, 1, 10_000, 10_000, 10_000, 400_000}[random.IntN(6)]
			b.Stamp += []int64{0, 10_000, 10_000, 10_000, -10_000, 3_600_000, -1e12, 1e12}[random.IntN(8-random.IntN(5))]
			b.Total, b.Still = n, random.IntN(20) == 0
			sent[b], placed = true, line.Receive(&rules, b, placed)
		}
		for _, p := range line.Tick(&rules, Never-1, placed) {
			require.True(t, sent[p.Beat], "seed %d: placed twice", seed)
			delete(sent, p.Beat)
			require.LessOrEqual(t, p.At, p.Beat.Arrival, "seed %d", seed)
			require.GreaterOrEqual(t, p.At, p.Beat.Arrival-rules.MaxBacklog, "seed %d", seed)
		}
		require.Empty(t, sent, "seed %d", seed)
		require.LessOrEqual(t, len(line.Gaps), maxGaps+2)
	}
}
