package rate

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/config"
)

// counting is a reading every 10 s, of a counter that starts at some MB and rises by so many each time.
func counting(from time.Time, count, megabytes, rise int) (texts []string) {
	for n := range count {
		texts = append(texts, payload("d", from.Add(time.Duration(n)*10*time.Second), (megabytes+n*rise)*1e6))
	}
	return texts
}

func rateCounters(t *testing.T, texts ...[]string) outcome {
	c := config.Default(config.Rating)
	c.Billing.Cumulative = true
	got, err := rateWith(t, c, strings.NewReader(lines(slices.Concat(texts...)...)))
	require.NoError(t, err)
	require.Empty(t, got.rejected)
	return got
}

func TestBareCountersKeepTheFilesOrderWhereTheirClockStartsAgain(t *testing.T) {
	uptime := func(seconds int64) time.Time { return time.Unix(seconds, 0) }
	twoBoots := slices.Concat(counting(uptime(10), 30, 15, 15), counting(uptime(13), 20, 12, 12))
	for name, c := range map[string]struct {
		file      [][]string
		megabytes uint64
	}{
		"uptime":                     {[][]string{twoBoots}, 29*15 + 20*12},
		"the file twice":             {[][]string{twoBoots, twoBoots}, 29*15 + 20*12},
		"short boots":                {[][]string{counting(uptime(11), 3, 150, 3), counting(uptime(10), 2, 3, 3)}, 12},
		"boots that rise alike":      {[][]string{counting(uptime(10), 12, 10, 10), counting(uptime(13), 12, 13, 10)}, 110 + 123},
		"a long boot, then a short":  {[][]string{counting(uptime(5000), 12, 5000, 10), counting(uptime(10), 12, 10, 10)}, 110 + 120},
		"a boot that is heard late":  {[][]string{counting(uptime(10), 60, 15, 15), counting(uptime(302), 12, 300, 10)}, 59*15 + 410},
		"the same date at each boot": {[][]string{counting(start, 30, 15, 15), counting(start, 20, 12, 12)}, 29*15 + 20*12},
		"an earlier date":            {[][]string{counting(start, 12, 1000, 10), counting(start.Add(-2*time.Minute), 6, 9, 10)}, 110 + 59},
		"a far earlier date":         {[][]string{counting(start, 12, 1000, 10), counting(start.Add(-24*time.Hour), 6, 9, 10)}, 110 + 59},
		"dates and values in turns":  {[][]string{counting(start, 12, 8, 15), counting(start.Add(3*time.Second), 11, 9, 15)}, 165 + 159},
		"a saved time":               {[][]string{counting(start, 60, 500, 15), counting(start.Add(303*time.Second), 20, 12, 12)}, 59*15 + 20*12},
	} {
		t.Run(name, func(t *testing.T) {
			bytes, amount := total(rateCounters(t, c.file...).entries, nil)
			require.Equal(t, c.megabytes*1e6, bytes)
			require.Zero(t, amount, "boots must not share a minute")
		})
	}
}

func TestABareCounterIsBilledByItsDateOnceItsClockIsSetAgain(t *testing.T) {
	later := start.Add(5 * time.Minute)
	got := rateCounters(t, counting(start, 12, 500, 10), counting(time.Unix(10, 0), 6, 10, 10), counting(later, 12, 70, 10))
	bytes, _ := total(got.entries, nil)
	require.EqualValues(t, (110+180)*1e6, bytes)
	require.Equal(t, start, got.entries[0].Window.Begins())
	require.Equal(t, later.Add(time.Minute), got.entries[len(got.entries)-1].Window.Begins())
}

func TestBareCountersThatAreOnlyOutOfOrderAreSorted(t *testing.T) {
	for _, from := range []time.Time{start, time.Unix(10, 0)} {
		// The counter is reset after ten minutes, while its clock runs on.
		all := slices.Concat(counting(from, 60, 500, 20), counting(from.Add(10*time.Minute), 60, 20, 20))
		backwards := slices.Clone(all)
		slices.Reverse(backwards)
		files := [][][]string{{all[:30], all[70:90], all[30:70], all[90:]}, {all[:50], all[51:], all[50:51]}, {backwards}}
		if from.Equal(start) {
			files = append(files, [][]string{all[60:], all[:60]}, [][]string{all[:60], all[90:], all[60:90]})
		}
		want := rateCounters(t, all).entries
		for i, file := range files {
			require.Equal(t, want, rateCounters(t, file...).entries, "file %d from %s", i, from)
		}
	}
}

func TestPartsOfOneCountFromZeroAreSorted(t *testing.T) {
	all := counting(start, 60, 0, 15)
	var even, odd []string
	for pair := range slices.Chunk(all, 2) {
		even, odd = append(even, pair[0]), append(odd, pair[1])
	}
	for i, file := range [][][]string{{all[30:], all[:30]}, {all[40:], all[:20]}, {odd, even}, {all[2:], all[:2]}} {
		bytes, _ := total(rateCounters(t, file...).entries, nil)
		require.EqualValues(t, 59*15e6, bytes, "file %d", i)
	}
}
