package rate

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkSensors has 100,000 devices each report 50 bytes an hour, three times.
func BenchmarkSensors(b *testing.B) {
	const sensors, reports = 100_000, 3 * 100_000
	var entries *int
	try(b, false, func(t *trial) uint64 {
		for n := range reports {
			at := start.Add(time.Duration(n) * (time.Hour / sensors))
			t.send("sensor_"+strconv.Itoa(n%sensors), at, at, 50)
		}
		entries = &t.entries
		return 50 * reports
	})
	require.Equal(b, reports, *entries)
}
