package rate

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/config"
)

// rateAtEachParallelism demands the same entries in the same order, and the same rejections and warnings.
func rateAtEachParallelism(t *testing.T, c *config.Config, text string) (first outcome) {
	t.Helper()
	for _, c.Parallelism = range []int{1, 2, 7} {
		got, err := rateWith(t, c, strings.NewReader(text))
		require.NoError(t, err)
		if c.Parallelism == 1 {
			first = got
		}
		require.Equal(t, first.Summary, got.Summary, "parallelism %d", c.Parallelism)
		require.Equal(t, first.rejected, got.rejected, "parallelism %d", c.Parallelism)
		require.Equal(t, first.warnings, got.warnings, "parallelism %d", c.Parallelism)
		require.Len(t, got.entries, len(first.entries), "parallelism %d", c.Parallelism)
		for i := range got.entries {
			require.Equal(t, first.entries[i], got.entries[i], "parallelism %d", c.Parallelism)
		}
	}
	return first
}

// troubledCapture has late joiners, retries of billed heartbeats, backlogs, long silences, bad lines and a clock step.
func troubledCapture(random *rand.Rand, cumulative bool) string {
	const devices, rounds = 300, 60
	var text, sent []string
	var totals [devices]int
	var backlogs [devices][]string
	now, step := start, time.Duration(0)
	for round := range rounds {
		switch round {
		case 30:
			now = now.Add(90 * time.Minute)
		case 45:
			step = -5 * time.Minute
		}
		for d := range devices {
			now = now.Add(10 * time.Second / devices)
			if round < d%7 {
				continue
			}
			device, bytes := fmt.Sprint("d", d), random.IntN(30e6)
			if totals[d] += bytes; cumulative {
				bytes = totals[d]
			}
			backlogs[d] = append(backlogs[d], payload(device, now, bytes))
			if d%20 == 0 && round%20 > 3 {
				continue
			}
			for _, line := range backlogs[d] {
				text, sent = append(text, capture(now.Add(step), device, line)), append(sent, line)
			}
			backlogs[d] = nil
			switch random.IntN(400) {
			case 0, 1:
				retry := sent[random.IntN(len(sent))]
				text = append(text, capture(now.Add(step), strings.Split(retry, `"`)[3], retry))
			case 2:
				text = append(text, capture(now.Add(step), device, "oops"))
			}
		}
	}
	return lines(text...)
}

func TestATroubledFleetRatesTheSameAtAnyParallelism(t *testing.T) {
	for seed, cumulative := range []bool{false, true} {
		c := config.Default(config.Rating)
		c.Billing.Cumulative, c.Billing.MaxDevices = cumulative, 290
		got := rateAtEachParallelism(t, c, troubledCapture(rand.New(rand.NewPCG(uint64(seed), 0)), cumulative))
		require.Positive(t, got.Duplicate)
		require.Greater(t, got.Rejected, int64(400), "ten devices are over the limit")
		if cumulative {
			require.Greater(t, len(got.entries), commitAfter, "the silence is spread, in more than one commit")
		}
	}
}
