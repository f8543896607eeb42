package e2e

import (
	"crypto/rand"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestCentralAsksAGatewayOverItsUplink(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	g := testenv.NewGateway(t, "--join", joinFile(central, "gw-1")).Start()
	other := testenv.NewGateway(t, "--join", joinFile(central, "gw-2")).Start()
	billOnce(g, "pump")
	billOnce(other, "valve")
	requireAtCentral(central, g.Entries(), other.Entries())
	// These fill more than one page, and each page more than one message.
	publisher := testenv.Connect(t, g.Broker)
	for range 50 {
		var junk strings.Builder
		for junk.Len() < 50_000 {
			junk.WriteString(rand.Text())
		}
		publisher.Send("broken", junk.String())
	}
	awaitReceived(t, g, 51)

	_, admin := issue(t, "token", "add", "root", "--admin", "--addr", central.GRPC)
	_, reader := issue(t, "token", "add", "support", "--token-file", admin, "--addr", central.GRPC)
	relayed := func(gateway string, args ...string) []string {
		return append(args, "--gateway", gateway, "--addr", central.GRPC, "--token-file", reader)
	}
	for _, args := range [][]string{{"explain", "gw-1.1.1"}, {"rejects", "--format", "json"}, {"usage", "--device", "broken", "--format", "json"}} {
		direct := testenv.Run(t, append(args, "--addr", g.GRPC)...).Stdout
		require.NotEmpty(t, direct)
		require.True(t, direct == testenv.Run(t, relayed("gw-1", args...)...).Stdout, args)
	}
	require.Equal(t, "gw-2", testenv.Rows[map[string]any](t, relayed("gw-2", "status")...)[0]["gateway_id"])
	require.Contains(t, testenv.Run(t, relayed("", "explain", "gw-2.1.1")...).Stdout, "valve", "the id names the gateway")

	testenv.Expect(t, 1, "gw-2 has no entry gw-1.1.1", relayed("gw-2", "explain", "gw-1.1.1")...)
	testenv.Expect(t, 1, "never heard from a gateway", relayed("gw-3", "status")...)
	testenv.Expect(t, 1, "--gateway", relayed("", "rejects")...)
	testenv.Expect(t, 2, "unknown flag", relayed("gw-1", "rejects", "replay")...)
	testenv.Expect(t, 1, "needs a token", "status", "--gateway", "gw-1", "--addr", central.GRPC)
	testenv.Expect(t, 2, "this is gateway gw-1", "usage", "--device", "pump", "--gateway", "gw-2", "--addr", g.GRPC)

	other.Stop()
	testenv.Expect(t, 1, "gateway gw-2 is offline; central last heard from it at", relayed("gw-2", "status")...)
	g.Signal(syscall.SIGSTOP) // Its connection stays open, as one behind NAT does when the power goes.
	testenv.Expect(t, 1, "gateway gw-1 is offline, or too slow", relayed("gw-1", "usage", "--device", "pump")...)
}

func TestCentralSaysThatAGatewayIsTooOldToAsk(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	newPuppet(t, central.NATS, "gw-1").send(nil)
	testenv.Expect(t, 1, "gateway gw-1 is too old a build", "status", "--gateway", "gw-1", "--addr", central.GRPC)
}

func TestAGatewayFetchesNothingOfAnothersUsage(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	busy, idle := newPuppet(t, central.NATS, "busy"), newPuppet(t, central.NATS, "idle")
	busy.send(busy.entries("cam", 3))
	idle.send(nil)
	all := exchange.Fetch{Entries: &exchange.Span{Epoch: 1, Last: 3}}
	_, own := busy.fetch(all)
	require.NotEmpty(t, own)
	_, others := idle.fetch(all)
	require.Empty(t, others)
}

func TestTheFourSubjectsCarryItAllOnAnOutsideNATSServer(t *testing.T) {
	t.Parallel()
	server := testenv.StartNATS(t, fmt.Sprintf(`authorization { users: [
		{ user: central, password: s3cret },
		{ user: gw, password: s3cret, permissions: { publish: [%q, %q], subscribe: [%q, %q] } }
	] }`, mainCentral.Log("gw"), mainCentral.Fetch("gw"), mainCentral.Receipts("gw"), mainCentral.Inbox("gw")+".>"))
	password := testenv.WriteFile(t, "password", "s3cret")
	central := testenv.NewCentral(t, "--nats-url", server.URL, "--nats-password-file", password).Start()
	g := uplinked(t, server.URL, "gw", "--nats-password-file", password).Start()
	addDevice(t, g, "own")
	applyCatalog(central, plansAt("0.02"))
	truck := addDevice(t, central, "truck")
	awaitCatalog(central, "gw", 1)
	awaitCredentials(central, "gw")
	requireAdmitted(t, g, truck)
	require.Equal(t, "gw", testenv.Rows[map[string]any](t, "status", "--gateway", "gw", "--addr", central.GRPC)[0]["gateway_id"])
	testenv.Expect(t, 2, "outside NATS server", "gateway", "add", "gw", "--join", "join", "--addr", central.GRPC)
}
