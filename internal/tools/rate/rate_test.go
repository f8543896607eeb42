package rate

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/config"
)

var start = time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC)

func payload(device string, stamp time.Time, bytes int) string {
	return fmt.Sprintf(`{"device_id":"%s","timestamp":%d,"up_bytes":%d,"down_bytes":%d}`, device, stamp.UnixMilli(), bytes/3, bytes-bytes/3)
}

func capture(arrived time.Time, device, payload string) string {
	return fmt.Sprintf(`{"tst":"%s","topic":"devices/%s/heartbeat","qos":1,"retain":0,"payloadlen":%d,"mid":1,"payload":"%s"}`,
		arrived.Format("2006-01-02T15:04:05.000000-0700"), device, len(payload), strings.ReplaceAll(payload, `"`, `\"`))
}

// The three heartbeats cost 0.50 together, and nothing if one is lost.
var one, two, three = payload("d", start, 50e6), payload("d", start.Add(time.Second), 50e6), payload("d", start.Add(2*time.Second), 50e6)

func lines(texts ...string) string { return strings.Join(texts, "\n") + "\n" }

func pretty(record string) string {
	return strings.NewReplacer("{", "{\n  ", ",", ",\n  ", "}", "\n}").Replace(record)
}

func zipped(t testing.TB, text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	require.NoError(t, errors.Join(err, w.Close()))
	return out.String()
}

func utf16(t testing.TB, order unicode.Endianness, text string) string {
	encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func rateText(t testing.TB, text string) (outcome, error) {
	return rateWith(t, config.Default(config.Rating), strings.NewReader(text))
}

type form struct {
	text     string
	badLines []int
}

func forms(t testing.TB) map[string]form {
	plain, bad := lines(one, two, three), payload("d", start, -3)
	return map[string]form{
		"CRLF":                  {strings.ReplaceAll(plain, "\n", "\r\n"), nil},
		"CR":                    {strings.ReplaceAll(plain, "\n", "\r"), nil},
		"no last newline":       {strings.TrimSpace(plain), nil},
		"byte-order marks":      {lines("\uFEFF"+one, two, "\uFEFF"+three), nil},
		"UTF-16 LE":             {utf16(t, unicode.LittleEndian, plain), nil},
		"UTF-16 BE":             {utf16(t, unicode.BigEndian, plain), nil},
		"blank lines":           {lines("", one, " \t", two, "", bad, three), []int{6}},
		"an array on one line":  {lines("[" + one + "," + two + "," + three + "]"), nil},
		"an array over lines":   {lines("[", one+",", bad+",", two+",", three, "]"), []int{3}},
		"batches on lines":      {lines("["+one+","+bad+"]", "["+two+","+three+"]"), []int{1}},
		"pretty records":        {lines(pretty(one), pretty(bad), pretty(two), pretty(three)), []int{7}},
		"a pretty array":        {lines("[", pretty(one)+",", pretty(two)+",", pretty(three), "]"), nil},
		"wrapped records":       {strings.ReplaceAll(plain, ",", ",\n "), nil},
		"an array cut short":    {lines("[", one+",", two+",", three+",", one[:20]), []int{5}},
		"gzip":                  {zipped(t, plain), nil},
		"joined gzip files":     {zipped(t, lines(one)) + zipped(t, lines(two, three)), nil},
		"an oversized line":     {lines(one, strings.Repeat("x", maxRecord+1), two, bad, three), []int{2, 4}},
		"a brace first":         {lines("{", one, two, three), []int{1}},
		"a cut record first":    {lines(`{"device_id":`, one, two, three), []int{1}},
		"a cut batch first":     {lines("["+bad+",", one, two, three), []int{1}},
		"a log line first":      {lines("[info] {started}", one, two, three), []int{1}},
		"a capture among bare":  {lines(one, capture(start, "d", two), two, three), []int{2}},
		"a refusal when sorted": {lines(three, payload("d", start, 2e12), two, one), []int{2}},
		"a capture": {
			lines(capture(start, "d", one), capture(start, "d", "oops"), capture(start, "d", two), capture(start, "d", three)), []int{2},
		},
		"each spelling of a capture": {lines(
			`{"tst":"2026-03-01T18:00:00.000000Z+0800","topic":"devices/d/heartbeat","payload":`+one+`}`,
			`{"tst":"noon","topic":"devices/d/heartbeat","payload":`+two+`}`,
			`{"tst":"2026-03-01T11:00:01+01:00","topic":"devices/d/heartbeat","payload":`+two+`}`,
			`{"tst":1772359202,"topic":"devices/d/heartbeat","payload":`+three+`}`,
		), []int{2}},
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for name, f := range forms(t) {
		t.Run(name, func(t *testing.T) {
			got, err := rateText(t, f.text)
			require.NoError(t, err)
			require.Equal(t, f.badLines, slices.Sorted(maps.Keys(got.rejected)), "%v", got.rejected)
			require.Equal(t, Summary{Accepted: 3, Rejected: int64(len(f.badLines))}, got.Summary)
			require.Len(t, got.entries, 1)
			require.Equal(t, "0.50", got.entries[0].Amount.String())
			require.Equal(t, start, got.entries[0].Window.Begins())
		})
	}
}

func TestAnEmptyFileBillsNothing(t *testing.T) {
	for _, text := range []string{"", "\n\n", "[]"} {
		got, err := rateText(t, text)
		require.NoError(t, err)
		require.Zero(t, got.Summary)
		require.Empty(t, got.entries)
	}
}

func TestACutGzipFileIsAnError(t *testing.T) {
	for _, text := range []string{lines(one, two, three), lines("[", one+",", two, "]")} {
		whole := zipped(t, text)
		for _, length := range []int{5, len(whole) / 2, len(whole) - 3} {
			_, err := rateText(t, whole[:length])
			require.Error(t, err, "%d bytes of %q", length, text)
		}
	}
}

func TestMessagesOnOtherTopicsAreCountedApart(t *testing.T) {
	got, err := rateText(t, lines(capture(start, "d", one), capture(start, "d/status", "online")))
	require.NoError(t, err)
	require.Equal(t, Summary{Accepted: 1, OtherTopics: 1}, got.Summary)
}

func TestACancelStopsTheRun(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Run(ctx, strings.NewReader(lines(one)), config.Default(config.Rating), nil, Listener{})
	require.ErrorIs(t, err, context.Canceled)
}

func TestBareLinesGiveTheSameEntriesInAnyOrder(t *testing.T) {
	for _, cumulative := range []bool{false, true} {
		var texts []string
		for n := range 600 {
			text := payload(fmt.Sprint("d", n%5), start.Add(time.Duration(n)*2*time.Second), n*4e6)
			texts = append(texts, text, text)
		}
		c := config.Default(config.Rating)
		c.Billing.Cumulative = cumulative
		want, err := rateWith(t, c, strings.NewReader(lines(texts...)))
		require.NoError(t, err)
		require.Equal(t, Summary{Accepted: 600, Duplicate: 600}, want.Summary)

		rand.New(rand.NewPCG(1, 2)).Shuffle(len(texts), func(i, j int) { texts[i], texts[j] = texts[j], texts[i] })
		got, err := rateWith(t, c, strings.NewReader(lines(texts...)))
		require.NoError(t, err)
		require.Equal(t, want.entries, got.entries)
	}
}

func TestBareCountersWithOneTimestampAreNoRestart(t *testing.T) {
	c, later := config.Default(config.Rating), start.Add(time.Second)
	c.Billing.Cumulative = true
	got, err := rateWith(t, c, strings.NewReader(lines(payload("d", start, 0), payload("d", later, 150e6), payload("d", later, 60e6))))
	require.NoError(t, err)
	bytes, _ := total(got.entries, nil)
	require.EqualValues(t, 150e6, bytes)
}

func TestRetriesAndLateUsageFindEntriesThatAreWrittenOut(t *testing.T) {
	c, last := config.Default(config.Rating), start.Add(time.Hour)
	c.Billing.Time = billing.ByDevice
	var texts []string
	for n := range commitAfter {
		texts = append(texts, capture(start, "d", payload(fmt.Sprint("d", n), start, 90e6)))
	}
	texts = append(texts, capture(last, "d", payload("d1", last, 1)),
		capture(last, "d", payload("d7", start, 90e6)), capture(last, "d", payload("d7", start, 60e6)))
	got, err := rateWith(t, c, strings.NewReader(lines(texts...)))
	require.NoError(t, err)
	require.Equal(t, Summary{Accepted: commitAfter + 2, Duplicate: 1}, got.Summary)
	_, amount := total(got.entries, nil)
	require.Equal(t, "0.50", amount.String())
}

func TestTheSorterMergesItsRunsByTimestampAndThenLine(t *testing.T) {
	s, random := sorter{dir: t.TempDir()}, rand.New(rand.NewPCG(3, 4))
	var want, got []sorted
	for line := range 1000 {
		stamp := start.Add(time.Duration(random.IntN(200)) * 250 * time.Microsecond)
		in := billing.Input{Heartbeat: billing.Heartbeat{Device: "d", Timestamp: stamp}}
		require.NoError(t, s.add(sorted{line: line, input: in}))
		if want = append(want, sorted{line: line, input: in}); random.IntN(100) == 0 {
			require.NoError(t, s.writeRun())
		}
	}
	require.Greater(t, len(s.runs), 3)
	for next, err := range s.sorted() {
		require.NoError(t, err)
		got = append(got, next)
	}
	slices.SortStableFunc(want, func(a, b sorted) int { return a.input.Heartbeat.Timestamp.Compare(b.input.Heartbeat.Timestamp) })
	require.Equal(t, want, got)
}

func FuzzRecords(f *testing.F) {
	for _, form := range forms(f) {
		if len(form.text) < 4<<10 {
			f.Add([]byte(form.text))
		}
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		line := 1
		for r, err := range records(bytes.NewReader(file)) {
			if err != nil {
				return
			}
			require.GreaterOrEqual(t, r.line, line)
			require.NotEqual(t, r.text == "", r.fault == nil, "a record has text or a fault")
			if m, isCapture, err := parseCapture(r.text); isCapture && err == nil {
				require.LessOrEqual(t, m.arrived.Year(), 10000)
			}
			// A leading space turns the short cut off.
			if quick, ok := parseUsualCapture(r.text); ok && gjson.Valid(r.text) && strings.Count(r.text, `"tst"`)+strings.Count(r.text, `"topic"`) == 2 {
				general, _, err := parseCapture(" " + r.text)
				require.NoError(t, err)
				require.Equal(t, general, quick)
			}
			line = r.line
		}
	})
}
