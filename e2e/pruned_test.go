package e2e

import (
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestAGatewayWithNoUplinkKeepsItsStatementWhenItPrunes(t *testing.T) {
	t.Parallel()
	testenv.AvoidMidnight(t, "UTC")
	brief := testenv.WriteFile(t, "meterd.toml", "[retention]\nevidence = '1s'\nentries = '3s'\n[checkpoint]\ninterval = '1s'\nmin_pause = '100ms'\n")
	g := testenv.NewGateway(t, "--config", brief).Start()
	testenv.Connect(t, g.Broker).Beat("pump", 150*mb)
	month := g.AwaitBytes(150 * mb)[0].GetWindowStart().AsTime().Format("2006-01")
	testenv.Until(t, "the entry is pruned", func() bool { return len(g.Entries()) == 0 })
	requireWhole := func(g *testenv.Server, flags ...string) {
		t.Helper()
		for _, args := range [][]string{append([]string{"statement", "--month", month}, flags...), {"totals", "--by", "device,month"}} {
			r := testenv.Run(t, append(args, "--addr", g.GRPC)...)
			require.Regexp(t, `150,?000,?000 .* 0\.50`, r.Stdout)
			require.NotRegexp(t, "central|lack", r.Stderr)
		}
	}
	requireWhole(g)
	require.NotContains(t, testenv.Expect(t, 0, "no longer has its oldest entries", "bills", "--addr", g.GRPC).Stderr, "central")
	testenv.Expect(t, 1, "charges whose entries are pruned", "credit", "--addr", g.GRPC, "--device", "pump", "--from", month+"-01", "--to", "now", "--reason", "test")
	_, page := get(t, http.DefaultClient, "http://"+g.HTTP+"/device?id=pump", func(*http.Request) {})
	require.Regexp(t, `(?s)Entries of this month are pruned.*Charged in [^<]*</dt><dd>[^d]*0\.50`, page)
	_, page = get(t, http.DefaultClient, "http://"+g.HTTP+"/", func(*http.Request) {})
	require.Contains(t, page, "Entries of the last hour are pruned")

	g.Kill()
	requireWhole(g.Start(), "--close", "--force")
	savepoint := filepath.Join(t.TempDir(), "savepoint")
	testenv.Run(t, "savepoint", "create", "--out", savepoint, "--addr", g.GRPC)
	requireWhole(testenv.NewGateway(t, "--restore", savepoint).Start())
}
