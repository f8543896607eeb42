package e2e

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

const columnsFile = "testdata/csv_columns.txt"

var pinColumns = flag.Bool("columns", false, "if no CSV column has moved, pin the new ones")

// csvHeaders runs the commands that print CSV, and returns the first line of each.
func csvHeaders(t *testing.T) map[string]string {
	headers := map[string]string{}
	run := func(name string, args ...string) {
		result := testenv.Try(t, append(args, "--format", "csv")...)
		headers[name], _, _ = strings.Cut(result.Stdout, "\n")
		assert.NotEmpty(t, headers[name], "%s: %s", name, result.Stderr)
	}
	g := testenv.NewGateway(t).Start()
	testenv.Connect(t, g.Broker).Beat("pump", 150*mb)
	entry := g.AwaitBytes(150 * mb)[0].GetId()
	run("doctor", append([]string{"doctor"}, g.Args[1:]...)...)
	savepoint := filepath.Join(t.TempDir(), "savepoint")
	testenv.Run(t, "savepoint", "create", "--out", savepoint, "--addr", g.GRPC)
	for name, args := range map[string][]string{
		"alerts": nil, "bills": nil, "checkpoints": nil, "rejects": nil, "rejects replay": nil, "status": nil, "totals": nil,
		"credit":     {"--device", "pump", "--from", "1h", "--to", "now", "--reason", "test", "--dry-run"},
		"explain":    {entry},
		"statement":  {"--month", "2025-03"},
		"token list": nil,
		"usage":      {"--device", "pump"},
	} {
		run(name, slices.Concat(strings.Fields(name), args, []string{"--addr", g.GRPC})...)
	}

	o, catalog := newOffice(t, testenv.NewCentral(t)), testenv.WriteFile(t, "catalog.toml", acmeCatalog)
	o.meter("cam-1", 1)
	run("catalog apply", "catalog", "apply", catalog, "--addr", o.central.GRPC)
	for name, args := range map[string][]string{
		"catalog history": nil, "credit list": nil, "customer list": nil, "fleet": nil, "fleet overlaps": nil, "status": nil, "totals": nil,
		"gateway add":       {"gw-2"},
		"invoice":           {"--month", "2025-03"},
		"invoice --devices": {"--month", "2025-03"},
		"reconcile":         {testenv.WriteFile(t, "carrier.csv", "id,bytes"), "--month", "2025-03", "--device-column", "id", "--bytes-column", "bytes"},
		"statement":         {"--month", "2025-03"},
	} {
		run(name+" at central", slices.Concat(strings.Fields(name), args, []string{"--addr", o.central.GRPC})...)
	}

	heartbeat := `{"device_id":"pump","timestamp":"2025-03-01T00:00:00Z","up_bytes":1,"down_bytes":2}`
	run("catalog check", "catalog", "check", catalog)
	run("config show", "config", "show")
	run("config try", "config", "try", heartbeat)
	run("rate", "rate", testenv.WriteFile(t, "input.jsonl", heartbeat))
	run("savepoint inspect", "savepoint", "inspect", savepoint)
	run("savepoint inspect --key", "savepoint", "inspect", savepoint, "--key", "pump")
	return headers
}

// Scripts and spreadsheets read columns by position. A field that is added to a nested message moves all that follow it.
func TestANewCSVColumnGoesAtTheEndOfTheRow(t *testing.T) {
	t.Parallel()
	headers := csvHeaders(t)
	pinned, err := os.ReadFile(columnsFile)
	require.NoError(t, err)
	for line := range strings.Lines(string(pinned)) {
		name, columns, _ := strings.Cut(strings.TrimSpace(line), ": ")
		assert.True(t, strings.HasPrefix(headers[name]+",", columns+","), "a column of %s has moved:\nwas %s\nnow %s", name, columns, headers[name])
	}
	var listing string
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		listing += name + ": " + headers[name] + "\n"
	}
	if *pinColumns && !t.Failed() {
		require.NoError(t, os.WriteFile(columnsFile, []byte(listing), 0o644))
		return
	}
	require.Equal(t, string(pinned), listing, "pin new columns with -columns")
}
