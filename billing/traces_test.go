package billing

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"
)

var updateTraces = flag.Bool("update", false, "rewrite the results in testdata/*.trace")

// TestTraces runs each scenario in testdata, and compares what it bills with the text under its line of dashes.
// testdata/README.md gives the notation.
func TestTraces(t *testing.T) {
	const divider = "----\n"
	paths, err := filepath.Glob("testdata/*.trace")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".trace"), func(t *testing.T) {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			scenario, want, _ := strings.Cut(string(text), divider)
			got := playScenario(t, scenario).transcript()
			if *updateTraces {
				require.NoError(t, os.WriteFile(path, []byte(scenario+divider+got), 0o600))
				return
			}
			require.Equal(t, want, got, "if the change is meant, run: go test ./billing -run TestTraces -update")
		})
	}
}

var scenarioSettings = map[string]option{"counters": counters, "spread": spreading, "arrival": timeMode(ByArrival)}

type scenarioBeat struct {
	arrival int64
	Heartbeat
}

func playScenario(t *testing.T, scenario string) *rig {
	var options []option
	var beats []scenarioBeat
	for line := range strings.Lines(scenario) {
		line, _, _ = strings.Cut(line, "#")
		switch words := strings.Fields(line); len(words) {
		case 0:
		case 1:
			require.Contains(t, scenarioSettings, words[0])
			options = append(options, scenarioSettings[words[0]])
		default:
			beats = append(beats, scenarioBeats(t, words)...)
		}
	}
	slices.SortStableFunc(beats, func(a, b scenarioBeat) int { return cmp.Compare(a.arrival, b.arrival) })
	r := newRig(t, options...)
	for _, b := range beats {
		r.deliver(b.arrival, b.Heartbeat)
	}
	r.harness.Advance(4 * day) // A doubtful reading may wait for three.
	return r.settle()
}

// scenarioBeats reads a line such as "10:00:05 500MB x6 every=10s rise=10MB".
func scenarioBeats(t *testing.T, words []string) (beats []scenarioBeat) {
	arrival, bytes := scenarioTime(t, words[0]), scenarioBytes(t, words[1])
	count, stamp, every, rise, boot := 1, arrival, 10*second, uint64(0), ""
	var tick *int64
	for _, word := range words[2:] {
		switch name, value, _ := strings.Cut(word, "="); name {
		case "every":
			every = scenarioDuration(t, value)
		case "stamp":
			stamp = scenarioTime(t, value)
		case "tick":
			tick = new(scenarioDuration(t, value))
		case "rise":
			rise = scenarioBytes(t, value)
		case "boot":
			boot = value
		default:
			var err error
			count, err = strconv.Atoi(strings.TrimPrefix(word, "x"))
			require.NoError(t, err)
		}
	}
	for range count {
		h := heartbeat(stamp, bytes)
		h.BootID = boot
		beats = append(beats, scenarioBeat{arrival, h})
		arrival, stamp, bytes = arrival+every, stamp+*cmp.Or(tick, &every), bytes+rise
	}
	return beats
}

func scenarioTime(t *testing.T, text string) int64 {
	if !strings.Contains(text, "T") {
		text = "2026-03-01T" + text
	}
	at, err := time.Parse(time.RFC3339, text+"Z")
	require.NoError(t, err)
	return at.UnixMilli() - epoch
}

func scenarioDuration(t *testing.T, text string) int64 {
	d, err := time.ParseDuration(text)
	require.NoError(t, err)
	return d.Milliseconds()
}

func scenarioBytes(t *testing.T, text string) uint64 {
	digits, inMB := strings.CutSuffix(text, "MB")
	bytes, err := strconv.ParseUint(digits, 10, 64)
	require.NoError(t, err)
	if inMB {
		return bytes * MB
	}
	return bytes
}

func inMegabytes(bytes uint64) string { return decimal.NewFromUint64(bytes).Shift(-6).String() + " MB" }

func windowLabel(w Window) string {
	label := strings.TrimPrefix(w.Begins().Format("2006-01-02T15:04"), "2026-03-01T")
	if w.Lap != 0 {
		label += " (own allowance)"
	}
	return label
}

func entryText(e *Entry) string {
	text := fmt.Sprintf("%-10s %14s %12s CNY  heartbeats=%d", e.Kind, inMegabytes(e.Bytes()), e.Amount, e.Heartbeats)
	if withdrawn := e.WithdrawnUp + e.WithdrawnDown; withdrawn > 0 {
		text += "  withdraws " + inMegabytes(withdrawn)
	}
	return strings.TrimSpace(text + "  " + strings.Join(e.Flags.Names(), " "))
}

// transcript lists the entries in the order in which they were made. Equal ones in successive windows share a line.
func (r *rig) transcript() string {
	var lines []string
	var bytes, withdrawn uint64
	var amount Money
	first := 0
	for i := range r.closed {
		e := &r.closed[i].Entry
		bytes, withdrawn, amount = bytes+e.Bytes(), withdrawn+e.WithdrawnUp+e.WithdrawnDown, amount+e.Amount
		if i+1 < len(r.closed) {
			if next := &r.closed[i+1].Entry; next.Window.Start == e.Window.Start+e.Window.Length && entryText(next) == entryText(e) {
				continue
			}
		}
		label := windowLabel(r.closed[first].Window)
		if first < i {
			label += "-" + windowLabel(e.Window)
		}
		lines, first = append(lines, fmt.Sprintf("%-11s  %s", label, entryText(e))), i+1
	}
	for _, rejection := range r.rejections {
		lines = append(lines, "rejected: "+rejection.Cause)
	}
	for _, warning := range r.warnings {
		lines = append(lines, "warning: "+warning)
	}
	lines = append(lines, fmt.Sprintf("total: %s, %s CNY; entries=%d retries=%d withdrawn=%s",
		inMegabytes(bytes-withdrawn), amount, len(r.closed), r.meter.Counts().Duplicate, inMegabytes(withdrawn)))
	return strings.Join(lines, "\n") + "\n"
}
