package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/meterd/meterd/internal/testing/crashsim/mutant"
	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func powerCuts(t *testing.T) int {
	cuts, err := strconv.Atoi(os.Getenv("POWERCUTS"))
	if err != nil {
		t.Skip("it mounts loop devices, as root; make powercut runs it")
	}
	return cuts
}

// loopDisk is ext4 on an image file. The image holds only what the kernel has written out,
// so a copy of it is the disk as a power cut would leave it.
type loopDisk struct {
	t          *testing.T
	image, dir string
}

func mountLoopDisk(t *testing.T, dir string) loopDisk {
	d := loopDisk{t, filepath.Join(t.TempDir(), "disk.img"), dir}
	require.NoError(t, os.Mkdir(dir, 0o700))
	d.run("mkfs.ext4", "-q", "-b", "4096", d.image, "128M")
	d.run("mount", "-o", "loop", d.image, dir)
	t.Cleanup(func() { d.run("umount", dir) })
	return d
}

func (d loopDisk) run(program string, args ...string) {
	output, err := exec.Command(program, args...).CombinedOutput()
	require.NoError(d.t, err, "%s: %s", program, output)
}

// cut freezes the gateway, and replaces its disk with the image of that moment.
func (d loopDisk) cut(g *testenv.Server) {
	// A copy is of no one moment if the kernel wrote back meanwhile, or if job control woke the gateway:
	// it would then acknowledge heartbeats that only the discarded image holds.
	testenv.Until(d.t, "the gateway and the image hold still", func() bool {
		if !isFrozen(g) {
			g.Signal(syscall.SIGSTOP)
			return false
		}
		d.run("cp", "--sparse=always", d.image, d.image+".cut")
		return exec.Command("cmp", "-s", d.image, d.image+".cut").Run() == nil && isFrozen(g)
	})
	g.Kill()
	d.run("umount", d.dir)
	require.NoError(d.t, os.Rename(d.image+".cut", d.image))
	d.run("mount", "-o", "loop", d.image, d.dir)
}

func isFrozen(g *testenv.Server) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", g.PID()))
	return g.HasExited() || !slices.ContainsFunc(threads, func(path string) bool {
		status, _ := os.ReadFile(path)
		return !strings.Contains(string(status), "(stopped)")
	})
}

// cutFleet is devices that send again only what has not been acknowledged.
type cutFleet struct {
	t           *testing.T
	sent, bytes uint64
	// answered counts the heartbeats that were acknowledged before a cut, and so were never sent again.
	answered   int
	unanswered []string
}

func (f *cutFleet) next(device string) string {
	size := 1 + rand.Uint64N(mb)
	f.sent, f.bytes = f.sent+1, f.bytes+size
	return testenv.Heartbeat(device, time.Now(), size)
}

// sendUntil publishes in small bursts, up to the moment that the power is cut and past it.
func (f *cutFleet) sendUntil(cut context.Context, p testenv.Publisher) {
	var payloads []string
	var tokens []mqtt.Token
	publish := func(payload string) {
		device := strings.Split(payload, `"`)[3]
		payloads, tokens = append(payloads, payload), append(tokens, p.Publish(testenv.Topic(device), 1, false, payload))
	}
	for _, payload := range f.unanswered {
		publish(payload)
	}
	for pace := time.Tick(5 * time.Millisecond); cut.Err() == nil; <-pace {
		for range 5 {
			publish(f.next(fmt.Sprint("dev", rand.IntN(50))))
		}
	}
	p.Disconnect(0)
	f.unanswered = nil
	for i, token := range tokens {
		if !isDone(token) || token.Error() != nil {
			f.unanswered = append(f.unanswered, payloads[i])
		}
	}
	f.answered += len(tokens) - len(f.unanswered)
}

func isDone(token mqtt.Token) bool {
	select {
	case <-token.Done():
		return true
	default:
		return false
	}
}

// cutPower meters through power cuts, and reports the first broken promise.
func cutPower(t *testing.T, binary string, cuts int, flags ...string) error {
	g := testenv.NewGateway(t, append(flags, "--window", "500ms", "--billing-time", "arrival")...)
	disk, fleet := mountLoopDisk(t, g.Dir), &cutFleet{t: t}
	t.Cleanup(func() { g.Kill() }) // Before the unmount.
	g.Program = binary
	var seen []*pb.Entry
	restart := func(cut int) error {
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		defer cancel()
		if g.Launch(); g.AwaitOK(ctx, "http://"+g.HTTP+"/readyz") != nil {
			log := g.Log.String()
			return fmt.Errorf("after cut %d it does not start: %s", cut, log[max(0, len(log)-400):])
		}
		g.Client.ResetConnectBackoff()
		if now := g.Entries(); !slices.EqualFunc(seen, now[:min(len(now), len(seen))], func(a, b *pb.Entry) bool { return proto.Equal(a, b) }) {
			return fmt.Errorf("cut %d lost or changed some of the %d entries that were seen", cut, len(seen))
		}
		return nil
	}
	for cut := range cuts {
		if cut%5 == 0 { // Besides, cut a start short: the first creates the store, and the others recover.
			g.Launch()
			time.Sleep(rand.N(120 * time.Millisecond))
			disk.cut(g)
		}
		if err := restart(cut); err != nil {
			return err
		}
		devices, sent := testenv.Connect(t, g.Broker), make(chan struct{})
		ctx, stop := context.WithCancel(t.Context())
		go func() { defer close(sent); fleet.sendUntil(ctx, devices) }()
		time.Sleep(rand.N(time.Second)) // This picks the moment, and waits for nothing.
		seen = g.Entries()
		g.Signal(syscall.SIGSTOP)
		stop()
		disk.cut(g)
		<-sent
	}
	if err := restart(cuts); err != nil {
		return err
	}
	return fleet.settle(g)
}

// settle sends what is left, and compares the ledger with what was sent.
func (f *cutFleet) settle(g *testenv.Server) error {
	devices := testenv.Connect(f.t, g.Broker)
	for _, payload := range f.unanswered {
		devices.Send(strings.Split(payload, `"`)[3], payload)
	}
	var billed, heartbeats uint64
	for deadline := time.Now().Add(testenv.Patience / 4); billed < f.bytes && time.Now().Before(deadline); time.Sleep(250 * time.Millisecond) {
		entries := g.Entries()
		billed, heartbeats = testenv.Bytes(entries), 0
		for _, e := range entries {
			heartbeats += e.GetHeartbeats()
		}
	}
	if billed != f.bytes || heartbeats != f.sent {
		// The status tells heartbeats that were rejected or are still open from those that are gone.
		return fmt.Errorf("%d heartbeats with %d bytes were acknowledged, and %d with %d are billed; the gateway says %v",
			f.sent, f.bytes, heartbeats, billed, g.Status())
	}
	require.Positive(f.t, f.answered, "the cuts must put acknowledged heartbeats at risk")
	f.t.Logf("%d heartbeats billed once each, in %d entries; %d were acknowledged before a cut, and %d came again",
		f.sent, len(g.Entries()), f.answered, g.Counts().GetDuplicate())
	return nil
}

func TestPowerCutsLoseNothingThatWasAcknowledged(t *testing.T) {
	cuts := powerCuts(t)
	t.Run("mosquitto", func(t *testing.T) {
		// A short linger puts more acknowledgements just before a cut.
		require.NoError(t, cutPower(t, testenv.Binary, cuts, append(testenv.StartMosquitto(t).Flags, "--journal-linger", "20ms")...))
	})
	t.Run("listener", func(t *testing.T) {
		require.NoError(t, cutPower(t, testenv.Binary, cuts))
	})
}

func TestPowerCutsCatchASkippedSync(t *testing.T) {
	powerCuts(t)
	binary := filepath.Join(t.TempDir(), "meterd")
	unsynced := mutant.Mutant{File: "internal/storage/kv/badger.go", Old: "WithSyncWrites(!opts.Scratch)", New: "WithSyncWrites(false)"}
	require.NoError(t, testenv.Build(binary, unsynced.Flag(t)))
	err := cutPower(t, binary, 10)
	require.Error(t, err)
	t.Log("caught:", err)
}
