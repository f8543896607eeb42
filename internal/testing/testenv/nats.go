package testenv

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// buildNATS compiles the nats-server that go.mod names, beside Binary.
var buildNATS = sync.OnceValues(func() (string, error) {
	path := filepath.Join(filepath.Dir(Binary), "nats-server")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s", "-o", path, "github.com/nats-io/nats-server/v2")
	build.Dir = Root()
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build nats-server: %w\n%s", err, output)
	}
	return path, nil
})

// NATS is a nats-server process with JetStream. It needs [Main].
type NATS struct {
	*Daemon
	Addr, URL string
}

// StartNATS starts one, with any further lines of configuration.
func StartNATS(t testing.TB, lines ...string) *NATS {
	t.Helper()
	program, err := buildNATS()
	require.NoError(t, err)
	n := &NATS{Addr: Addr(t)}
	settings := fmt.Sprintf("listen: %s\njetstream { store_dir: %q }\n%s\n", n.Addr, t.TempDir(), strings.Join(lines, "\n"))
	n.Daemon, n.URL = NewDaemon(t, program, "-c", WriteFile(t, "nats.conf", settings)), "nats://"+n.Addr
	n.Start()
	return n
}

// Start starts the server again.
func (n *NATS) Start() {
	n.T.Helper()
	n.Launch()
	n.AwaitPort(n.Addr)
}

// StartNATSCluster starts three servers, each named by its index, and returns them and a URL that lists them all.
func StartNATSCluster(t testing.TB) (nodes []*NATS, url string) {
	t.Helper()
	routes, urls := []string{Addr(t), Addr(t), Addr(t)}, []string{}
	for i, route := range routes {
		node := StartNATS(t, fmt.Sprintf(`server_name: "%d"`, i),
			fmt.Sprintf(`cluster { name: test, listen: %q, routes: ["nats://%s"] }`, route, strings.Join(routes, `", "nats://`)))
		nodes, urls = append(nodes, node), append(urls, node.URL)
	}
	return nodes, strings.Join(urls, ",")
}
