package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

var limitsSeed = flag.Uint64("limits-seed", 1, "the seed of TestTheLargestInputStopsNothing")

const memoryCap = 250 << 20

var (
	defaultLimits = limits{payload: 64 << 10, nesting: 32, idLength: 128, devices: 5000}
	highestLimits = limits{payload: 512 << 10, nesting: 1000, idLength: 1024, devices: 2000}
)

func TestTheLargestInputStopsNothing(t *testing.T) {
	t.Parallel()
	t.Run("default limits", func(t *testing.T) { t.Parallel(); driveAtLimits(t, defaultLimits, 40) })
	t.Run("highest limits", func(t *testing.T) { t.Parallel(); driveAtLimits(t, highestLimits, 8) })
	t.Run("most counters", func(t *testing.T) { t.Parallel(); driveCounters(t) })
}

// startAtLimits starts central, and a gateway with the longest id. Its room for rejections is small enough to overflow.
func startAtLimits(t *testing.T, l limits, flags ...string) (g, central *testenv.Server) {
	central = startCapped(testenv.NewCentral(t))
	flags = slices.Concat(flags, l.flags(), []string{"--payload-check-topic=false", "--snapshot-interval", "2s", "--retention-rejects", "16MiB"})
	return startCapped(uplinked(t, central.NATS, strings.Repeat("g", 64), flags...)), central
}

// driveAtLimits sends some payloads of each kind, kills the gateway before it has drained, and calls both servers as it goes on.
func driveAtLimits(t *testing.T, l limits, each int) {
	in := newExtremeInput(l, *limitsSeed)
	g, central := startAtLimits(t, l)
	flood(g, in.longID(), in.enrolment())
	awaitAccepted(g, in.heartbeats)
	flood(g, in.longID(), in.mixture(each))
	requireWithinCap(g)
	g.Kill()
	startCapped(g)
	crowd(g)
	crowd(central)
	flood(g, in.ids[0], []string{in.billable(in.ids[0], 1, "")}) // Once this is accepted, the queue has drained.
	awaitAccepted(g, in.heartbeats)
	awaitTotal(g, in.bytes)

	credited := testenv.Rows[entry](t, "credit", "--addr", g.GRPC, "--device", in.longID(), "--from", "1h", "--to", "now", "--reason", in.noise(200))
	require.NotEmpty(t, credited)
	for _, e := range bills(t, g, "--device", in.ids[0]) {
		explained, err := g.Client.ExplainEntry(t.Context(), &pb.ExplainEntryRequest{Id: e.ID})
		require.NoError(t, err)
		require.Len(t, explained.GetHeartbeats(), int(e.Beats))
	}
	replay, err := g.Client.ReplayRejects(t.Context(), &pb.ReplayRejectsRequest{})
	require.NoError(t, err)
	require.Zero(t, replay.GetHeartbeats(), "the limits have not changed")
	require.NotZero(t, replay.GetStillRejected())
	requireUnharmed(g, central, in.bytes)
}

// driveCounters gives some devices the most counters, with the longest names, and raises each by limits.usage.
func driveCounters(t *testing.T) {
	const devices, counters = 8, 256
	in := newExtremeInput(highestLimits, *limitsSeed)
	g, central := startAtLimits(t, highestLimits, "--payload-mode", "cumulative", "--payload-counter", "counter", "--billing-line-rate", "1000Gbit/s")
	var baselines, rises []string
	for _, id := range in.ids[1 : 1+devices] {
		for range counters {
			name := `,"counter":"` + in.noise(in.idLength) + `"`
			baselines = append(baselines, in.record(id, 0, name))
			rises = append(rises, in.billable(id, maxUsage, name))
		}
	}
	flood(g, in.longID(), slices.Concat(baselines, rises))
	awaitAccepted(g, 2*devices*counters)
	awaitTotal(g, in.bytes)
	requireUnharmed(g, central, in.bytes)
}

// requireUnharmed checks that both servers hold exactly the bytes, are ready, kept within the cap, and stop cleanly.
func requireUnharmed(g, central *testenv.Server, bytes uint64) {
	t := g.T
	awaitConfirmed(g)
	for _, s := range []*testenv.Server{g, central} {
		require.Equal(t, bytes, testenv.Bytes(s.Entries()))
		s.AwaitReady()
		requireWithinCap(s)
	}
	g.Stop()
	central.Stop()
}

func startCapped(s *testenv.Server) *testenv.Server {
	s.T.Helper()
	s.Launch()
	s.CapMemory(memoryCap)
	s.AwaitReady()
	return s
}

func requireWithinCap(s *testenv.Server) {
	s.T.Helper()
	require.False(s.T, s.HasExited())
	peak := s.Usage().PeakMemory
	s.T.Logf("meterd %s peaked at %d MiB", s.Args[0], peak>>20)
	require.LessOrEqual(s.T, peak, uint64(memoryCap))
}

// flood publishes as fast as the broker reads, and returns once it has acknowledged everything.
func flood(g *testenv.Server, device string, payloads []string) {
	g.T.Helper()
	publisher := testenv.Connect(g.T, g.Broker)
	defer publisher.Disconnect(0)
	var tokens []mqtt.Token
	for _, payload := range payloads {
		tokens = append(tokens, publisher.Publish(testenv.Topic(device), 1, false, payload))
	}
	for _, token := range tokens {
		publisher.Await(token)
	}
}

func awaitAccepted(g *testenv.Server, want int64) {
	g.T.Helper()
	testenv.Until(g.T, "every good heartbeat is accepted", func() bool {
		require.False(g.T, g.HasExited())
		return g.Counts().GetAccepted() >= want
	})
	require.Equal(g.T, want, g.Counts().GetAccepted())
}

func awaitTotal(g *testenv.Server, want uint64) {
	g.T.Helper()
	testenv.Until(g.T, "every byte is billed", func() bool {
		totals, err := g.Client.GetTotals(g.T.Context(), &pb.GetTotalsRequest{})
		require.NoError(g.T, err)
		return len(totals.GetTotals()) > 0 && totals.GetTotals()[0].GetUpBytes() >= want
	})
}

// crowd fills both of a server's ports with connections, and sends the largest request on each at once.
func crowd(s *testenv.Server) {
	s.T.Helper()
	const connections, request, headers = 255, 1<<20 - 64, 16<<10 - 256 // The test's own client has the last connection.
	ctx, cancel := context.WithTimeout(s.T.Context(), testenv.Patience)
	defer cancel()
	list := &pb.ListEntriesRequest{Filter: &pb.EntryFilter{DeviceId: strings.Repeat("d", request), From: timestamppb.Now()}}
	browser := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: connections}}
	defer browser.CloseIdleConnections()
	failures := make([]error, connections)
	var callers sync.WaitGroup
	for i := range connections {
		client, err := client.Dial(s.GRPC)
		require.NoError(s.T, err)
		defer func() { require.NoError(s.T, client.Close()) }()
		callers.Go(func() {
			_, err := client.ListEntries(ctx, list)
			failures[i] = errors.Join(err, probeHealth(ctx, browser, s.HTTP, headers))
		})
	}
	callers.Wait()
	for _, failure := range failures {
		require.NoError(s.T, failure)
	}
}

func probeHealth(ctx context.Context, client *http.Client, addr string, padding int) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/healthz", nil)
	if err != nil {
		return err
	}
	req.Header.Set("Padding", strings.Repeat("p", padding))
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("/healthz answers %s", resp.Status)
	}
	return errors.Join(err, resp.Body.Close())
}
