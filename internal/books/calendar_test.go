package books

import (
	"archive/zip"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// zoneNames lists the zones that come with Go.
func zoneNames(t *testing.T) (names []string) {
	root, err := exec.CommandContext(t.Context(), "go", "env", "GOROOT").Output()
	require.NoError(t, err)
	zones, err := zip.OpenReader(filepath.Join(strings.TrimSpace(string(root)), "lib", "time", "zoneinfo.zip"))
	require.NoError(t, err)
	for _, file := range zones.File {
		names = append(names, file.Name)
	}
	require.NoError(t, zones.Close())
	require.Greater(t, len(names), 400)
	return names
}

// Samoa skipped a day in 2011, and 2040 is a leap year past the end of every zone's table.
func TestEveryMidnightInEveryZoneIsItsDaysFirstInstant(t *testing.T) {
	for _, name := range zoneNames(t) {
		zone, err := ParseZone(name)
		require.NoError(t, err)
		dateOf := func(at time.Time) time.Time {
			year, month, day := at.In(zone).Date()
			return time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
		}
		for _, year := range []int{2011, 2026, 2040} {
			for day := 1; day <= 367; day++ {
				date, got := time.Date(year, 1, day, 0, 0, 0, 0, time.UTC), midnight(year, 1, day, zone)
				isFirst := !dateOf(got).Before(date)
				for _, back := range []time.Duration{time.Nanosecond, 30 * time.Minute, time.Hour, 2 * time.Hour} {
					isFirst = isFirst && dateOf(got.Add(-back)).Before(date)
				}
				if !isFirst {
					t.Fatalf("%s in %s does not begin at %s", date.Format(time.DateOnly), name, got)
				}
			}
		}
	}
}
