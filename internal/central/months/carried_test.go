package months

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Every amount here is whole, so the devices must explain each carried line with nothing left over.
func TestTheDevicesBehindACarriedLineAddUpToIt(t *testing.T) {
	for seed := range uint64(4) {
		r, random, devices := newRig(t), rand.New(rand.NewPCG(seed, 0)), []string{"a", "b", "c"}
		r.use(day(time.January, 2), 150, devices...)
		r.close("2024-01")
		months, explained := []string{"2024-02", "2024-03", "2024-04"}, map[string]string{}
		for i, month := range months {
			for range 4 {
				device, at := devices[random.IntN(len(devices))], day(time.January, 2+random.IntN(3))
				var err error
				switch random.IntN(5) {
				case 0:
					_, err = r.months.Credit(t.Context(), rating.Credit{Device: device, From: at, To: at + 1, Reason: "fault"}, false)
				case 1:
					_, err = r.months.Reissue(t.Context(), Reissuing{Month: "2024-01", Reason: "late"})
				default:
					r.use(at, 1+random.Uint64N(90), device)
				}
				require.NoError(t, err)
			}
			r.use(day(time.January, 10+i), 7, "a")
			explained[month] = r.explainCarried(month)
			r.close(month)
		}
		for _, month := range months {
			require.Equal(t, explained[month], r.explainCarried(month), "seed %d: nothing that came after %s changes its explanation", seed, month)
		}
	}
}

// explainCarried checks what is behind a month's line for January against its invoice, and returns that as text.
func (r *rig) explainCarried(month string) string {
	carried, err := r.months.Carried(r.t.Context(), "acme", month, "2024-01")
	require.NoError(r.t, err)
	require.Len(r.t, carried.Lines, 1)
	line, bytes := &carried.Lines[0], int64(0)
	require.Equal(r.t, []string{"carried_over 2024-01: " + line.Amount.String()}, r.lines(month))
	require.Zero(r.t, line.Rest().Sign(), "%+v", line)
	for _, change := range line.Changes {
		bytes += change.After.Bytes - change.Before.Bytes
	}
	require.Equal(r.t, line.Bytes, bytes)
	return fmt.Sprint(line.Changes, carried.Late, carried.Credits)
}

func TestLateUsageIsTracedToItsDayInAMonthWithoutACatalog(t *testing.T) {
	r := newRigWithoutCatalog(t)
	r.use(day(time.January, 2), 150, "a")
	r.close("2024-01")
	r.applyPlan()
	r.use(day(time.January, 9)+60_000, 30, "b")
	carried, err := r.months.Carried(t.Context(), "acme", "2024-02", "2024-01")
	require.NoError(t, err)
	require.Equal(t, "b", carried.Lines[0].Changes[0].ID)
	require.Equal(t, fmt.Sprintf("[{b %d 30000000}]", day(time.January, 9)), fmt.Sprint(carried.Late))
	_, err = r.months.Carried(t.Context(), "other", "2024-02", "2024-01")
	require.ErrorIs(t, err, books.ErrNotFound)
}
