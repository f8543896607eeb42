package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func portOf(url string) string { return url[strings.LastIndexByte(url, ':'):] }

func joinFile(central *testenv.Server, id string) string {
	central.T.Helper()
	file := filepath.Join(central.T.TempDir(), id+".join")
	testenv.Run(central.T, "gateway", "add", id, "--join", file, "--addr", central.GRPC)
	return file
}

func TestAJoinFileIsAllThatAGatewayAndItsReplacementNeed(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	central := testenv.NewCentral(t, append(ca.Issue("central", year).Flags("nats"), "--nats-public-ca", ca.Cert, "--central-name", "north")...).Start()
	file := joinFile(central, "gw-1")
	info, err := os.Stat(file)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode().Perm())
	testenv.Expect(t, 2, "exists", "gateway", "add", "gw-1", "--join", file, "--addr", central.GRPC)

	g := testenv.NewGateway(t, "--join", file).Start()
	billOnce(g, "pump")
	requireAtCentral(central, g.Entries())
	require.Equal(t, "gw-1.1.1", central.Entries()[0].GetId())
	g.Stop()

	// The file names the CA, so it outlasts central's certificate.
	central.Stop()
	central.Args = append(central.Args, ca.Issue("central", year).Flags("nats")...)
	central.Start()
	settings := testenv.WriteFile(t, "meterd.toml", "join = '"+file+"'")
	heir := testenv.NewGateway(t, "--config", settings)
	require.Equal(t, 2, testenv.Rows[recovery](t, "recover", "--join", file, "--data-dir", heir.Dir)[0].Epoch)
	billOnce(heir.Start(), "valve")
	requireAtCentral(central, heir.Entries())

	text, err := os.ReadFile(file)
	require.NoError(t, err)
	_, secret, _ := strings.Cut(string(text), "secret = '")
	shown := testenv.Run(t, "config", "show", "--config", settings).Stdout
	require.Contains(t, shown, "tls://127.0.0.1")
	require.NotContains(t, shown+heir.Log.String()+central.Log.String()+heir.Status().String(), secret[:26])
}

func TestABadJoinFileSaysWhetherItIsDamagedOrRevoked(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	file := joinFile(central, "gw-1")
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	g := testenv.NewGateway(t, "--join", file).Start()
	damaged := testenv.WriteFile(t, "join", strings.Replace(string(text), "secret = '", "secret = 'A", 1))
	testenv.Expect(t, 2, "is damaged", "config", "check", "--join", damaged)
	testenv.Expect(t, 2, "is damaged", "recover", "--join", damaged)

	billOnce(g, "pump")
	awaitConfirmed(g)
	testenv.Run(t, "gateway", "revoke", "gw-1", "--addr", central.GRPC)
	billOnce(g, "valve")
	awaitTrouble(g, "central refuses the join file "+file+": it was revoked")
	g.Stop()
	testenv.Expect(t, 1, "it was revoked", "recover", "--join", file, "--data-dir", filepath.Join(t.TempDir(), "heir"))
	require.Contains(t, testenv.Try(t, append([]string{"doctor"}, g.Args[1:]...)...).Stdout, "it was revoked")

	testenv.Expect(t, 2, `belongs to gateway "gw-1", and the join file is for "gw-2"`, append(g.Args, "--join", joinFile(central, "gw-2"))...)
	g.Args = append(g.Args, "--join", joinFile(central, "gw-1"))
	requireAtCentral(central, g.Start().Entries())
}

func TestCentralMustBeToldAnAddressThatItCannotKnow(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	file := joinFile(central, "gw-1")
	central.Stop()
	central.Args = append(central.Args, "--nats-listen", "0.0.0.0"+portOf(central.NATS))
	central.Start()
	refused := filepath.Join(t.TempDir(), "join")
	testenv.Expect(t, 1, "set nats.public_url", "gateway", "add", "gw-1", "--join", refused, "--addr", central.GRPC)
	require.NoFileExists(t, refused)
	g := testenv.NewGateway(t, "--join", file).Start()
	billOnce(g, "pump")
	requireAtCentral(central, g.Entries()) // The refusal replaced no secret.

	fresh := testenv.NewCentral(t)
	fresh.Args = append(fresh.Args, "--nats-listen", "0.0.0.0"+portOf(fresh.NATS), "--nats-public-url", "localhost")
	awaitTrouble(uplinked(t, fresh.Start().NATS, "gw-1").Start(), "password is wrong, missing or revoked")
}

func TestAJoinFileVouchesForCentralsCertificate(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	add := func(central *testenv.Server, status int, says string) string {
		file := filepath.Join(t.TempDir(), "join")
		testenv.Expect(t, status, says, "gateway", "add", "gw-1", "--join", file, "--addr", central.GRPC)
		return file
	}
	start := func(flags ...string) *testenv.Server {
		return testenv.NewCentral(t, append(ca.Issue("central", year).Flags("nats"), flags...)...).Start()
	}
	add(start("--nats-public-url", "central.example.com"), 1, "is not for central.example.com")
	add(start("--nats-public-ca", testenv.NewCA(t).Cert), 1, "does not vouch")

	pinned, mutual := start(), start("--nats-ca", ca.Cert)
	for central, flags := range map[*testenv.Server][]string{
		pinned: {"--join", add(pinned, 0, "trusts this very nats.cert")},
		mutual: append(ca.Issue("gw-1", year).Flags("nats"), "--join", add(mutual, 0, "also needs a nats.cert")),
	} {
		g := testenv.NewGateway(t, flags...).Start()
		billOnce(g, "pump")
		requireAtCentral(central, g.Entries())
	}
}
