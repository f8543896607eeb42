package testenv

import (
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/tools/child"
)

// Daemon is a program that can be stopped and started again. Its log shows if the test fails.
type Daemon struct {
	*child.Process
	T         testing.TB
	Program   string
	Args, Env []string
	Log       Log
}

// NewDaemon describes a program, without starting it.
func NewDaemon(t testing.TB, program string, args ...string) *Daemon {
	d := &Daemon{T: t, Program: program, Args: args}
	t.Cleanup(func() {
		if d.Process != nil {
			d.Kill()
		}
		if log := d.Log.String(); t.Failed() {
			t.Logf("%s %s\n%s", d.Program, strings.Join(d.Args, " "), telling(log))
		}
	})
	return d
}

// telling returns the end of a log or, after a crash, the part that names the cause.
func telling(log string) string {
	const length = 6000
	if crash := strings.Index(log, "\ngoroutine "); crash >= 0 {
		log = log[:min(len(log), crash+length/2)]
	}
	return log[max(0, len(log)-length):]
}

// Launch starts the program, and does not wait for it to be ready.
func (d *Daemon) Launch() {
	d.T.Helper()
	var err error
	d.Process, err = child.Start(&d.Log, d.Env, d.Program, d.Args...)
	require.NoError(d.T, err)
}

// Stop sends SIGTERM, and expects a clean exit.
func (d *Daemon) Stop() {
	d.T.Helper()
	d.Signal(syscall.SIGTERM)
	require.Zero(d.T, d.ExitStatus())
}

// ExitStatus waits for the program to end by itself.
func (d *Daemon) ExitStatus() int {
	d.T.Helper()
	Until(d.T, "it exits", d.HasExited)
	return d.Wait().ExitCode()
}

// HasExited reports whether the program has ended.
func (d *Daemon) HasExited() bool {
	select {
	case <-d.Exited():
		return true
	default:
		return false
	}
}

// AwaitLog waits until the program has logged some text.
func (d *Daemon) AwaitLog(text string) {
	d.T.Helper()
	Until(d.T, "the log says "+text, func() bool { return strings.Contains(d.Log.String(), text) })
}

// AwaitPort waits until the program takes connections.
func (d *Daemon) AwaitPort(addr string) {
	d.T.Helper()
	Until(d.T, addr+" is open", func() bool {
		require.False(d.T, d.HasExited(), "%s ended", d.Program)
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
}
