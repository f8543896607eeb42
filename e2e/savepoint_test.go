package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

// saved runs a gateway with one bill and one open window, and stops it at a savepoint.
func saved(t *testing.T, flags ...string) (file string, billed []entry, retry string) {
	g := testenv.NewGateway(t, append(flags, "--config", testenv.WriteFile(t, "meterd.toml", tariff("0.02")))...).Start()
	retry = testenv.Connect(t, g.Broker).Beat("closed", 150*mb)
	g.AwaitBytes(150 * mb)
	g.Stop()
	g.Args = append(g.Args, "--window", "24h")
	testenv.Connect(t, g.Start().Broker).Beat("open", 7)
	billed, file = bills(t, g), filepath.Join(t.TempDir(), "gateway.savepoint")
	testenv.Run(t, "savepoint", "create", "--addr", g.GRPC, "--out", file, "--stop")
	require.Zero(t, g.ExitStatus())
	return file, billed, retry
}

func openBytes(t *testing.T, g *testenv.Server, device string) uint64 {
	t.Helper()
	return testenv.Rows[entry](t, "usage", "--addr", g.GRPC, "--device", device)[0].Up
}

func TestASavepointMovesAGatewayBetweenBackends(t *testing.T) {
	t.Parallel()
	for from, to := range map[string]string{"memory": "badger", "badger": "memory"} {
		t.Run(from, func(t *testing.T) {
			t.Parallel()
			file, billed, retry := saved(t, "--state-backend", from)
			g := testenv.NewGateway(t, "--restore", file, "--state-backend", to, "--window", "24h").Start()
			require.Equal(t, billed, bills(t, g))
			require.Contains(t, testenv.Run(t, "explain", billed[0].ID, "--addr", g.GRPC).Stdout, "billed on arrival")
			devices := testenv.Connect(t, g.Broker)
			devices.Send("closed", retry)
			devices.Beat("open", 1)
			awaitReceived(t, g, 4)
			require.EqualValues(t, 1, g.Counts().GetDuplicate())

			g.Stop()
			require.EqualValues(t, 8, openBytes(t, g.Start(), "open"), "--restore may stay in a unit file")
			require.Equal(t, "EUR", testenv.Rows[entry](t, "usage", "--addr", g.GRPC, "--device", "open")[0].Currency, "the tariffs came along")
			require.Contains(t, testenv.Run(t, "checkpoints", "--addr", g.GRPC).Stdout, "OFF_MAILBOX")
		})
	}
}

func TestARunningGatewaysSavepointNeverReusesAnID(t *testing.T) {
	t.Parallel()
	original, file := testenv.NewGateway(t).Start(), filepath.Join(t.TempDir(), "live.savepoint")
	create := []string{"savepoint", "create", "--addr", original.GRPC, "--out", file}
	testenv.Run(t, create...)
	testenv.Expect(t, 2, "exists", create...)
	copied := testenv.NewGateway(t, "--restore", file).Start()
	for _, g := range []*testenv.Server{original, copied} {
		testenv.Connect(t, g.Broker).Beat("pump", 1)
	}
	require.NotEqual(t, original.AwaitBytes(1)[0].GetId(), copied.AwaitBytes(1)[0].GetId())

	original.Stop()
	testenv.Expect(t, 2, "holds data that did not come from", append(original.Args, "--restore", file)...)
	original.Start().AwaitBytes(1)
}

func TestInspectingAndEditingASavepoint(t *testing.T) {
	t.Parallel()
	file, billed, _ := saved(t)
	type state struct {
		Operator, State string
		Keys            int
		Largest         []string `json:"largest_keys"`
	}
	keysOf := func(file, name string) int {
		states := testenv.Rows[state](t, "savepoint", "inspect", file)
		if i := slices.IndexFunc(states, func(s state) bool { return s.Operator == "meter" && s.State == name }); i >= 0 {
			require.Len(t, states[i].Largest, states[i].Keys)
			return states[i].Keys
		}
		return -1
	}
	require.Equal(t, 2, keysOf(file, "device"))
	require.Contains(t, testenv.Run(t, "savepoint", "inspect", file, "--key", "open").Stdout, "7 bytes up")

	out := filepath.Join(t.TempDir(), "edited.savepoint")
	edit := []string{"savepoint", "edit", file, "--out", out}
	testenv.Expect(t, 2, `did you mean "duplicates"`, append(edit, "--drop-state", "duplicate")...)
	testenv.Expect(t, 2, `no key "nobody"`, append(edit, "--drop-key", "nobody")...)
	testenv.Expect(t, 2, "drops unbilled usage of 1 devices", append(edit, "--drop-key", "open")...)
	require.NoFileExists(t, out)
	testenv.Expect(t, 0, "warning", append(edit, "--drop-key", "open", "--drop-state", "meter/duplicates", "--drop-expired", "--force")...)
	require.Equal(t, []int{1, -1}, []int{keysOf(out, "device"), keysOf(out, "duplicates")})

	g := testenv.NewGateway(t, "--restore", out, "--window", "24h").Start()
	require.Equal(t, billed, bills(t, g))
	require.Zero(t, openBytes(t, g, "open"))
}

func TestADamagedSavepointChangesNothing(t *testing.T) {
	t.Parallel()
	file, _, _ := saved(t)
	whole, err := os.ReadFile(file)
	require.NoError(t, err)
	flipped := slices.Clone(whole)
	flipped[len(flipped)/2] ^= 1
	newer := append([]byte("meterd savepoint 9"), whole[len("meterd savepoint 1"):]...)
	for says, content := range map[string][]byte{"cut short": whole[:len(whole)-5], "damaged": flipped, "newer meterd": newer} {
		bad := testenv.WriteFile(t, "bad.savepoint", string(content))
		g := testenv.NewGateway(t, "--restore", bad)
		testenv.Expect(t, 1, says, "savepoint", "inspect", bad)
		testenv.Expect(t, 1, says, g.Args...)
		require.NoDirExists(t, filepath.Join(g.Dir, "store"))
	}
}
