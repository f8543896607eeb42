package e2e

import (
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/meterd/meterd/internal/testing/crashsim/mutant"
	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/internal/tools/simulate"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// underKills runs a fleet while its gateway is killed at random moments, and returns how the ledger differs from what was sent.
func underKills(t *testing.T, g *testenv.Server) (differences []string) {
	plan := simulate.DefaultPlan()
	plan.URL, plan.Devices, plan.Interval, plan.Duration = g.Broker, 100, 200*time.Millisecond, 10*time.Second
	plan.Heavy, plan.Retries, plan.Bad, plan.Outages, plan.Skew = 0.3, 0.1, 0.01, 0.2, time.Hour
	fleet := simulate.New(plan)
	audit, err := fleet.Watch(t.Context(), g.Start().Client)
	require.NoError(t, err)
	var sent simulate.Result
	ended := make(chan error, 1)
	go func() {
		var err error
		sent, err = fleet.Run(t.Context())
		ended <- err
	}()

	seen, random := map[string]*pb.Entry{}, rand.New(rand.NewPCG(1, 2))
	checkNoneChanged := func() {
		now := map[string]*pb.Entry{}
		for _, e := range g.Entries() {
			now[e.GetId()] = e
		}
		for id, was := range seen {
			require.True(t, proto.Equal(was, now[id]), "entry %s was %v, and is %v", id, was, now[id])
		}
		seen = now
	}
	total := int64(plan.Devices * plan.Rounds())
	for kills := 0; kills < 4 || fleet.Sent() < total; kills++ {
		moment := min(fleet.Sent()+100+random.Int64N(700), total)
		testenv.Until(t, "the next kill", func() bool { return fleet.Sent() >= moment })
		checkNoneChanged()
		g.Kill()
		if random.IntN(3) == 0 { // Also in the middle of a recovery.
			logged := len(g.Log.String())
			g.Launch()
			testenv.Until(t, "it recovers", func() bool { return strings.Contains(g.Log.String()[logged:], "INITIALIZING") })
			g.Kill()
		}
		g.Start()
	}
	require.NoError(t, <-ended)
	verdict, err := audit.Verify(t.Context(), sent)
	require.NoError(t, err)
	checkNoneChanged()
	if counts := g.Counts(); len(verdict.Differences) == 0 {
		require.Equal(t, sent.Heartbeats, counts.GetAccepted())
		require.Equal(t, counts.GetReceived(), counts.GetAccepted()+counts.GetDuplicate()+counts.GetRejected())
	}
	return verdict.Differences
}

func TestBillsAreExactThroughKills(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, flags ...string) {
		require.Empty(t, underKills(t, testenv.NewGateway(t, flags...)))
	})
}

// TestKillsCatchPlantedFaults shows that the test above can fail.
func TestKillsCatchPlantedFaults(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]mutant.Mutant{
		"no deduplication":      {File: "billing/receive.go", Old: "case found == retry:", New: "case found == retry && false:"},
		"early acknowledgement": {File: "ingest/source.go", Old: "_ = s.config.Deliver(", New: "ack(); _ = s.config.Deliver("},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			binary := filepath.Join(t.TempDir(), "meterd")
			require.NoError(t, testenv.Build(binary, fault.Flag(t)))
			g := testenv.NewGateway(t, testenv.StartMosquitto(t).Flags...)
			g.Program = binary
			require.NotEmpty(t, underKills(t, g))
		})
	}
}
