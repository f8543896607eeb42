// Package testenv runs the real binary, and the real servers around it, for tests and benchmarks.
// Everything is on free loopback ports, and is stopped when its test ends.
package testenv

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/tools/child"
)

// Patience bounds every wait. It is long because it is no measure of speed.
const Patience = 2 * time.Minute

// Binary is the path of the meterd that Main built.
var Binary string

// binaryVariable hands Binary to a test that runs itself again.
const binaryVariable = "TEST_METERD_BINARY"

// Root returns the path of a file in the repository.
func Root(path ...string) string {
	return filepath.Join(root(), filepath.Join(path...))
}

var root = sync.OnceValue(func() string {
	goMod, _ := exec.Command("go", "env", "GOMOD").Output() // If it fails, so does the first use of a path.
	return filepath.Dir(string(goMod))
})

// Main builds meterd and runs a package's tests. Call it from TestMain.
func Main(m *testing.M) {
	if Binary = os.Getenv(binaryVariable); Binary != "" {
		os.Exit(m.Run())
	}
	dir, err := os.MkdirTemp("", "meterd-test-")
	if err == nil {
		Binary = filepath.Join(dir, "meterd")
		err = Build(Binary)
	}
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(dir) // It is scratch.
	os.Exit(status)
}

// Build compiles meterd to a path, with any further flags for go build.
func Build(path string, flags ...string) error {
	build := exec.Command("go", append(append([]string{"build", "-buildvcs=false", "-ldflags=-s", "-o", path}, flags...), "./cmd/meterd")...)
	build.Dir = Root()
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build meterd: %w\n%s", err, output)
	}
	return nil
}

// Program finds an installed program, or fails the test.
func Program(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{Root(".tools", "bin", name), name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	t.Fatalf("%s is not installed; make test installs it", name)
	return ""
}

// Addr returns a free loopback address.
func Addr(t testing.TB) string {
	t.Helper()
	addr, err := child.FreeAddr()
	require.NoError(t, err)
	return addr
}

// Until waits for a condition.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// AvoidMidnight is for a test that needs its usage to fall in today, or in this month. If the zone's day is about to end, it waits for the next.
func AvoidMidnight(t testing.TB, zone string) {
	t.Helper()
	location, err := time.LoadLocation(zone)
	require.NoError(t, err)
	Until(t, "the day has time left", func() bool {
		now := time.Now().In(location)
		return now.Day() == now.Add(Patience-time.Second).Day()
	})
}

// WriteFile puts text in a new temporary file, and returns its path.
func WriteFile(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Try runs a meterd command to its end.
func Try(t testing.TB, args ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, Binary, args...)
	cmd.Stdout, cmd.Stderr, cmd.Env, cmd.Dir = &stdout, &stderr, child.Environ(), t.TempDir()
	require.NoError(t, cmd.Start())
	_ = cmd.Wait() // The result holds the status.
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Run is Try, for a command that must succeed.
func Run(t testing.TB, args ...string) Result {
	t.Helper()
	return Expect(t, 0, "", args...)
}

// Expect is Try, for a command that must end with a status and say something on stderr.
func Expect(t testing.TB, status int, says string, args ...string) Result {
	t.Helper()
	r := Try(t, args...)
	require.Equal(t, status, r.Status, "meterd %s\n%s%s", strings.Join(args, " "), r.Stdout, r.Stderr)
	require.Contains(t, r.Stderr, says)
	return r
}

// Rows runs a command with --format json, and decodes its lines.
func Rows[T any](t testing.TB, args ...string) (rows []T) {
	t.Helper()
	for line := range strings.Lines(Run(t, append(args, "--format", "json")...).Stdout) {
		var row T
		require.NoError(t, json.Unmarshal([]byte(line), &row), line)
		rows = append(rows, row)
	}
	return rows
}

// Log is a process's output, safe to read while it runs.
type Log struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
