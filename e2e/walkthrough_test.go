package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/internal/tools/child"
)

// machine is a directory and ports that stand in for a computer.
type machine struct {
	*testenv.Server
	home string
	env  []string
}

func newMachine(server *testenv.Server, home string) *machine {
	return &machine{server, home, []string{
		"PATH=" + filepath.Dir(testenv.Binary) + ":" + os.Getenv("PATH"),
		"METERD_GRPC_LISTEN=" + server.GRPC, "METERD_HTTP_LISTEN=" + server.HTTP, "METERD_WINDOW=1s",
	}}
}

// follow runs a block of commands. If the last ends in &, it is the machine's server.
func (m *machine) follow(block string) string {
	m.T.Helper()
	block = strings.TrimSpace(block)
	var server string
	if rest, background := strings.CutSuffix(block, " &"); background {
		start := strings.LastIndexByte(rest, '\n')
		block, server = rest[:start], rest[start+1:]
	}
	shell := exec.CommandContext(m.T.Context(), "sh", "-ec", block)
	shell.Dir, shell.Env = m.home, append(child.Environ(), m.env...)
	output, err := shell.CombinedOutput()
	require.NoError(m.T, err, "%s\n%s", block, output)
	if server != "" {
		m.Program, m.Args, m.Env = "sh", []string{"-c", `cd "$0" && exec ` + server, m.home}, m.env
		m.Start()
	}
	return string(output)
}

func TestTheWalkthroughEndsInItsInvoice(t *testing.T) {
	t.Parallel()
	testenv.AvoidMidnight(t, "UTC")
	page, err := os.ReadFile(testenv.Root("docs", "walkthrough.md"))
	require.NoError(t, err)
	central, gateway := newMachine(testenv.NewCentral(t), t.TempDir()), newMachine(testenv.NewGateway(t), t.TempDir())
	gateway.env = append(gateway.env, "METERD_MQTT_LISTEN="+strings.TrimPrefix(gateway.Broker, "tcp://"))
	onThisMachine := strings.NewReplacer(
		"central.example.com", "localhost", "gateway.example.com:", gateway.home, "scp ", "cp ",
		":4222", portOf(central.NATS), ":1883", portOf(gateway.Broker), "127.0.0.1:7430", central.GRPC)
	machines := map[string]*machine{"# On central": central, "# On the gateway": gateway}

	blocks := regexp.MustCompile("(?s)```(?:sh|text)\n(.*?)```").FindAllStringSubmatch(onThisMachine.Replace(string(page)), -1)
	require.Len(t, blocks, 7)
	steps, question, invoice := blocks[:5], blocks[5][1], blocks[6][1]
	for _, step := range steps {
		where, _, _ := strings.Cut(step[1], "\n")
		machines[where].follow(step[1])
		if strings.Contains(step[1], "meterd fleet") {
			awaitCatalog(central.Server, "gw-1", 1)
			awaitCredentials(central.Server, "gw-1")
		}
	}
	testenv.Until(t, "the invoice is the page's", func() bool { return strings.Contains(central.follow(question), invoice) })
	require.NotContains(t, central.follow(question), "tax law", "the page's catalog gives all that an invoice needs")
	require.Regexp(t, `(?s)Example Networks.*2 Sample Street.*10\.00 CNY`, central.follow("cat acme.html"))

	// The restart makes the gateway shake hands again.
	central.follow(regexp.MustCompile(`(?m)^openssl .* -out nats.crt$`).FindString(steps[0][1]))
	central.Signal(syscall.SIGHUP)
	central.AwaitLog("certificate renewed")
	central.Stop()
	central.Start()
	gateway.follow(steps[4][1])
	central.AwaitBytes(12_000 * mb)
}

func TestTheExampleCatalogGivesTheREADMEsInvoiceWithAllThatItNeeds(t *testing.T) {
	t.Parallel()
	heartbeats := testenv.WriteFile(t, "in.jsonl", testenv.Heartbeat("truck-1", puppetMonth, 6000*mb))
	run := testenv.Run(t, "rate", heartbeats, "--catalog", testenv.Root("examples", "catalog.toml"), "--invoice", "2025-03", "--format", "html")
	require.Contains(t, run.Stdout, "10.00 CNY")
	require.NotContains(t, run.Stderr, "tax law")
}
