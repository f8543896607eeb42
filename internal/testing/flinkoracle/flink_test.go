package flinkoracle

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// runOnFlink compiles a class of testdata, and runs it on an input file and an output file. It skips without Flink.
func runOnFlink(t testing.TB, class, input string, args ...string) (output string) {
	lib := os.Getenv("FLINK_LIB")
	if lib == "" {
		t.Skip("make flink runs it")
	}
	dir := t.TempDir()
	in, out, jars := filepath.Join(dir, "input"), filepath.Join(dir, "output"), filepath.Join(lib, "*")
	require.NoError(t, os.WriteFile(in, []byte(input), 0o600))
	for _, command := range [][]string{
		{"javac", "-nowarn", "-proc:none", "-cp", jars, "-d", dir, "testdata/" + class + ".java"},
		append([]string{"java", "-Djava.io.tmpdir=" + dir, "-cp", jars + string(os.PathListSeparator) + dir, class, in, out}, args...),
	} {
		said, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", said)
	}
	data, err := os.ReadFile(out)
	require.NoError(t, err)
	return string(data)
}
