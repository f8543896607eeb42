package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

var backlogWriter = flag.String("backlog-writer", "", "the `path` of the meterd that writes the backlog fixtures, in the version that -fixtures names")

// A backlog fixture is a gateway that was killed while a device's queue drained, and all that device's heartbeats.
// The first were live, some of the queue is held in the checkpoint, more is in the journal alone, and the rest is unsent.
const (
	liveBeats, checkpointedBeats, journaledBeats, allBeats = 12, 20, 28, 36
	// Five heartbeats are free in a window, and four belong there.
	backlogBeat = 19 * mb
)

var backlogModes = map[string][]string{
	"deltas":   {"--window", "4s"},
	"spread":   {"--window", "4s", "--billing-spread"},
	"counters": {"--window", "4s", "--payload-mode", "cumulative"},
}

func TestWriteBacklogFixtures(t *testing.T) {
	if *newFixtures == "" || *backlogWriter == "" {
		t.Skip("it needs -fixtures and -backlog-writer")
	}
	for mode, flags := range backlogModes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			path := testenv.Root("e2e", "testdata", "formats", *newFixtures, "backlog-"+mode)
			require.NoFileExists(t, path+".tar.gz")
			g := testenv.NewGateway(t, flags...)
			g.Program = *backlogWriter
			devices := testenv.Connect(t, g.Start().Broker)
			var payloads []string
			rhythm(allBeats, func(second int) {
				bytes := uint64(backlogBeat)
				if mode == "counters" {
					bytes *= uint64(1000 + second)
				}
				payloads = append(payloads, testenv.Heartbeat("pump", time.Now(), bytes))
				if second < liveBeats {
					devices.Send("pump", payloads[second])
				}
			})
			drain := func(from, to int) {
				for _, payload := range payloads[from:to] {
					devices.Send("pump", payload)
				}
				awaitReceived(t, g, int64(to))
				require.EqualValues(t, to-liveBeats, g.Counts().GetHeld())
			}
			drain(liveBeats, checkpointedBeats)
			testenv.Run(t, "savepoint", "create", "--addr", g.GRPC, "--out", filepath.Join(t.TempDir(), "savepoint"))
			drain(checkpointedBeats, journaledBeats)
			sent := time.Now()
			testenv.Until(t, "the journal is synced", func() bool { return time.Since(sent) > 2*time.Second })
			g.Kill()
			require.NoError(t, os.WriteFile(path+".jsonl", []byte(strings.Join(payloads, "\n")+"\n"), 0o644))
			runTar(t, "-czf", path+".tar.gz", "--sparse", "--owner=0", "--group=0", "--numeric-owner", "-C", g.Dir, "store")
		})
	}
}

func TestAnUpgradeInMidBacklogLosesDoublesAndChargesNothing(t *testing.T) {
	t.Parallel()
	for mode, flags := range backlogModes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			f := fixtures{t, testenv.Root("e2e", "testdata", "formats", "1")}
			payloads, err := os.ReadFile(f.path("backlog-" + mode + ".jsonl"))
			require.NoError(t, err)
			g := f.unpack("backlog-"+mode, testenv.NewGateway(t, flags...)).Start()
			require.EqualValues(t, journaledBeats, g.Counts().GetAccepted())

			// The device cannot know what got through, so it sends everything again.
			devices := testenv.Connect(t, g.Broker)
			for payload := range strings.Lines(string(payloads)) {
				devices.Send("pump", payload)
			}
			awaitReceived(t, g, journaledBeats+allBeats)
			testenv.Until(t, "nothing is held", func() bool { return g.Counts().GetHeld() == 0 })
			require.EqualValues(t, journaledBeats, g.Counts().GetDuplicate())
			require.EqualValues(t, allBeats, g.Counts().GetAccepted())

			used := uint64(allBeats * backlogBeat)
			if mode == "counters" {
				used -= backlogBeat // The first reading is only a baseline.
			}
			require.Equal(t, "0", owed(g.AwaitBytes(used), "pump").String())
		})
	}
}
