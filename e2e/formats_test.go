package e2e

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

var newFixtures = flag.String("fixtures", "", "write this build's stored data to testdata/formats/`version`, which must not exist")

// The fixtures' gateway has billed and credited billedBeat, and rejected one payload. It has 7 bytes open in
// its checkpoint, which the savepoint and central's snapshot hold too, and 5 more in its journal alone.
const billedBeat = `{"device_id":"pump","timestamp":1717023456789,"up_bytes":150000000,"down_bytes":0,"seq":1,"boot_id":"b"}`

func runTar(t *testing.T, args ...string) {
	t.Helper()
	output, err := exec.Command("tar", args...).CombinedOutput()
	require.NoError(t, err, string(output))
}

func listing(t *testing.T, s *testenv.Server) string {
	return testenv.Run(t, "bills", "--addr", s.GRPC, "--device", "pump", "--format", "json").Stdout
}

func TestWriteFixtures(t *testing.T) {
	if *newFixtures == "" {
		t.Skip("-fixtures names no version")
	}
	dir := testenv.Root("e2e", "testdata", "formats", *newFixtures)
	require.NoError(t, os.MkdirAll(filepath.Dir(dir), 0o755))
	require.NoError(t, os.Mkdir(dir, 0o755))
	writers := map[string]func(fixtures){"pair": fixtures.writePair, "fleet": fixtures.writeFleet, "pruned": fixtures.writePruned, "office": fixtures.writeOffice}
	for name, write := range writers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			write(fixtures{t, dir})
		})
	}
}

// writePair writes what every version has: one gateway and its central.
func (f fixtures) writePair() {
	t, dir := f.T, f.dir
	central := testenv.NewCentral(t).Start()
	g := uplinked(t, central.NATS, "gw-1", "--window", "20s").Start()
	devices := testenv.Connect(t, g.Broker)
	devices.Send("pump", billedBeat)
	devices.Send("pump", "junk")
	g.AwaitBytes(150 * mb)
	testenv.Run(t, "credit", "--addr", g.GRPC, "--device", "pump", "--from", "1h", "--to", "now", "--reason", "goodwill")
	devices.Beat("valve", 7)
	awaitReceived(t, g, 3)
	changed := time.Now()
	testenv.Run(t, "token", "add", "root", "--admin", "--addr", g.GRPC, "--out", filepath.Join(dir, "token"))
	asAdmin := []string{"--addr", g.GRPC, "--token-file", filepath.Join(dir, "token")}
	testenv.Until(t, "the snapshot is at central", func() bool { return fleetMember(central, "gw-1").GetNewestSnapshot().AsTime().After(changed) })
	testenv.Run(t, append([]string{"savepoint", "create", "--out", filepath.Join(dir, "gateway.savepoint")}, asAdmin...)...)
	devices.Beat("valve", 5)
	testenv.Until(t, "the journal is synced", func() bool { return time.Since(changed) > 5*time.Second })
	g.Kill()

	f.write("entries.jsonl", listing(t, central))
	testenv.Run(t, "central", "backup", "--addr", central.GRPC, "--out", filepath.Join(dir, "central.backup"))
	central.Stop()
	f.pack("gateway", g)
	f.pack("central", central)
}

// fixtures are the files of one format version.
type fixtures struct {
	*testing.T
	dir string
}

func (f fixtures) path(name string) string { return filepath.Join(f.dir, name) }

func (f fixtures) pack(name string, s *testenv.Server) {
	runTar(f.T, "-czf", f.path(name+".tar.gz"), "--sparse", "--owner=0", "--group=0", "--numeric-owner", "-C", s.Dir, "store")
}

func (f fixtures) unpack(name string, s *testenv.Server) *testenv.Server {
	require.NoError(f, os.Mkdir(s.Dir, 0o700))
	runTar(f.T, "-xzf", f.path(name+".tar.gz"), "-C", s.Dir)
	return s
}

func (f fixtures) restore(backup string) *testenv.Server {
	central := testenv.NewCentral(f)
	testenv.Run(f, "central", "restore", f.path(backup), "--data-dir", central.Dir)
	return central
}

// requireListing compares a command's rows with a file's, and allows for fields that later versions add.
func (f fixtures) requireListing(name string, args ...string) {
	want := slices.Collect(strings.Lines(f.read(name)))
	got := slices.Collect(strings.Lines(testenv.Run(f, append(args, "--format", "json")...).Stdout))
	require.NotEmpty(f, want)
	require.Len(f, got, len(want))
	for i, line := range want {
		require.Subset(f, fieldsOf(f.T, got[i]), fieldsOf(f.T, line))
	}
}

func (f fixtures) requireEntries(flags ...string) {
	f.requireListing("entries.jsonl", append([]string{"bills", "--device", "pump"}, flags...)...)
}

// requireGateway starts one, and checks its credentials, its open usage and its memory of what it has billed.
func (f fixtures) requireGateway(g *testenv.Server, open uint64, retryCountsAs string) (asAdmin []string) {
	g.Start()
	testenv.Expect(f, 1, "needs a token", "bills", "--addr", g.GRPC)
	asAdmin = []string{"--addr", g.GRPC, "--token-file", f.path("token")}
	testenv.Connect(f, g.Broker).Send("pump", billedBeat)
	testenv.Until(f, "the retry counts as "+retryCountsAs, func() bool {
		return strings.Contains(testenv.Run(f, append([]string{"status", "--format", "json"}, asAdmin...)...).Stdout, retryCountsAs)
	})
	var billed uint64
	testenv.Until(f, "the open usage is billed", func() bool {
		billed = 0
		for _, e := range testenv.Rows[entry](f, append([]string{"bills", "--device", "valve"}, asAdmin...)...) {
			billed += e.Up
		}
		return billed >= open
	})
	require.Equal(f, open, billed)
	return asAdmin
}

func (f fixtures) requireLedger(asAdmin []string) {
	f.requireEntries(asAdmin...)
	require.Contains(f, testenv.Run(f, append([]string{"explain", "gw-1.1.1"}, asAdmin...)...).Stdout, "2024-05-29T22:57:36.789Z")
	require.Contains(f, testenv.Run(f, append([]string{"rejects"}, asAdmin...)...).Stdout, "is not JSON")
}

func formatDirsFrom(t *testing.T, oldest int) []string {
	dirs, err := filepath.Glob(testenv.Root("e2e", "testdata", "formats", "*"))
	require.NoError(t, err)
	return slices.DeleteFunc(dirs, func(dir string) bool {
		version, err := strconv.Atoi(filepath.Base(dir))
		require.NoError(t, err)
		return version < oldest
	})
}

func openEach(t *testing.T, dirs []string, openers map[string]func(fixtures)) {
	require.NotEmpty(t, dirs)
	for _, dir := range dirs {
		for name, open := range openers {
			t.Run(filepath.Base(dir)+"/"+name, func(t *testing.T) {
				t.Parallel()
				open(fixtures{t, dir})
			})
		}
	}
}

func TestEveryStoredFormatOpensWhole(t *testing.T) {
	t.Parallel()
	openers := map[string]func(fixtures){
		"central and its snapshot": func(f fixtures) {
			central, heir := f.unpack("central", testenv.NewCentral(f)).Start(), testenv.NewGateway(f)
			f.requireEntries("--addr", central.GRPC)
			testenv.Run(f, "recover", "--nats-url", central.NATS, "--gateway-id", "gw-1", "--data-dir", heir.Dir)
			f.requireGateway(heir, 7, `"rejected":2`)
		},
		"backup": func(f fixtures) { f.requireEntries("--addr", f.restore("central.backup").Start().GRPC) },
	}
	for _, subtasks := range []string{"1", "7"} {
		openers["gateway at parallelism "+subtasks] = func(f fixtures) {
			g := f.unpack("gateway", testenv.NewGateway(f, "--parallelism", subtasks))
			f.requireLedger(f.requireGateway(g, 12, `"duplicate":1`))
		}
		openers["savepoint at parallelism "+subtasks] = func(f fixtures) {
			g := testenv.NewGateway(f, "--parallelism", subtasks, "--restore", f.path("gateway.savepoint"))
			f.requireLedger(f.requireGateway(g, 7, `"duplicate":1`))
		}
	}
	openEach(t, formatDirsFrom(t, 1), openers)
}

func fieldsOf(t *testing.T, line string) (fields map[string]json.RawMessage) {
	require.NoError(t, json.Unmarshal([]byte(line), &fields))
	return fields
}
