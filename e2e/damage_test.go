package e2e

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Each device of a specimen sends one heartbeat of this size, which costs 0.50.
const specimenBytes = 150 * mb

var specimenFlags = []string{"--gateway-id", "specimen", "--journal-linger", "1ms"}

// specimen is a stopped gateway's data directory, with heartbeats at each stage of their way.
type specimen struct {
	dir string
	// seen is the ledger as a caller last saw it.
	seen []*pb.Entry
	// sent maps devices to their payloads.
	sent map[string]string
}

func sendTen(p testenv.Publisher, stage string, sent map[string]string) {
	for i := range 10 {
		device := fmt.Sprint(stage, i)
		sent[device] = p.Beat(device, specimenBytes)
	}
}

func newSpecimen(t *testing.T, end func(*testenv.Server)) specimen {
	g := testenv.NewGateway(t, specimenFlags...).Start()
	s := specimen{dir: g.Dir, sent: map[string]string{}}
	sendTen(testenv.Connect(t, g.Broker), "in-tables", s.sent)
	g.AwaitBytes(10 * specimenBytes)
	g.Stop()

	devices := testenv.Connect(t, g.Start().Broker)
	sendTen(devices, "in-logs", s.sent)
	s.seen = g.AwaitBytes(20 * specimenBytes)
	sendTen(devices, "unbilled", s.sent)
	testenv.Until(t, "all are received", func() bool { return g.Counts().GetAccepted() == 30 })
	end(g)
	return s
}

// kinds returns the last file of each kind under a folder. Files of one kind differ only in a number.
func (s specimen) kinds(t *testing.T, folder string) map[string]string {
	varying, found := regexp.MustCompile(`\d+\.`), map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(s.dir), folder, func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			found[strings.ReplaceAll(varying.ReplaceAllString(path, "N."), "/", ":")] = path
		}
		return err
	}))
	return found
}

// fileHarms strike the middle of what a file holds: Badger's logs are mostly empty room.
var fileHarms = map[string]func(path string, data []byte, middle int) error{
	"flip": func(path string, data []byte, middle int) error {
		if len(data) > 0 {
			data[middle] ^= 0x10
		}
		return os.WriteFile(path, data, 0o600)
	},
	"cut":    func(path string, _ []byte, middle int) error { return os.Truncate(path, int64(middle)) },
	"delete": func(path string, _ []byte, _ int) error { return os.Remove(path) },
}

// eachDamage checks a gateway on a copy of the specimen, for each harm to each kind of file under a folder.
func (s specimen) eachDamage(t *testing.T, folder string, check func(*testing.T, *testenv.Server)) {
	for kind, file := range s.kinds(t, folder) {
		for name, harm := range fileHarms {
			t.Run(name+" "+kind, func(t *testing.T) {
				t.Parallel()
				g := testenv.NewGateway(t, specimenFlags...)
				require.NoError(t, exec.Command("cp", "-R", s.dir, g.Dir).Run()) // It keeps files sparse.
				path := filepath.Join(g.Dir, file)
				data, err := os.ReadFile(path)
				require.NoError(t, err)
				require.NoError(t, harm(path, data, len(bytes.TrimRight(data, "\x00"))/2))
				if startsOrRefuses(t, g) {
					check(t, g)
				}
			})
		}
	}
}

// startsOrRefuses reports whether the gateway got ready. A refusal must name the damage and the
// way back, and must stand at the next start too, when Badger has tidied up.
func startsOrRefuses(t *testing.T, g *testenv.Server) bool {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for attempt := 1; attempt <= 2; attempt++ {
		g.Launch()
		testenv.Until(t, "it is ready or has ended", func() bool {
			resp, err := client.Get("http://" + g.HTTP + "/readyz")
			return g.HasExited() || err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
		})
		if !g.HasExited() {
			require.Equal(t, 1, attempt, "it started after refusing")
			return true
		}
		log := g.Log.String()
		require.NotContains(t, log, "goroutine ")
		require.Equal(t, 1, g.ExitStatus())
		require.Len(t, regexp.MustCompile(`(?m)^meterd: .*damaged: .+\n.*meterd recover`).FindAllString(log, -1), attempt)
		require.Contains(t, log, g.Dir)
	}
	return false
}

// requireExact waits for one bill of 0.50 for each device, and checks that retries add nothing.
func (s specimen) requireExact(t *testing.T, g *testenv.Server) {
	g.AwaitBytes(uint64(len(s.sent)) * specimenBytes)
	devices := testenv.Connect(t, g.Broker)
	for device, payload := range s.sent {
		devices.Send(device, payload)
	}
	devices.Beat("last", specimenBytes)
	want := len(s.sent) + 1
	entries, billed := g.AwaitBytes(uint64(want)*specimenBytes), map[string]bool{}
	for _, e := range entries {
		require.Regexp(t, `^0\.50*$`, e.GetAmount())
		billed[e.GetDeviceId()] = true
	}
	require.Len(t, entries, want)
	require.Len(t, billed, want)
	require.EqualValues(t, want, g.Counts().GetAccepted())
	for i, was := range s.seen {
		require.True(t, proto.Equal(was, entries[i]), "entry %s changed", was.GetId())
	}
}

func TestDamageToTheStoreGivesExactBillsOrARefusal(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*testenv.Server){"stopped": (*testenv.Server).Stop, "killed": (*testenv.Server).Kill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSpecimen(t, end)
			s.eachDamage(t, "store", s.requireExact)
		})
	}
}
