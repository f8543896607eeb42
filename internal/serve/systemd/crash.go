package systemd

import (
	"os"
	"runtime/debug"
	"syscall"
)

// CrashBySignal makes a panic, a fatal error and the watchdog's SIGABRT end the process by that signal.
// Go would exit 2, which the units take for bad settings and do not restart.
// No core is dumped, since a crash loop would fill the flash, unless GOTRACEBACK=crash asks for one.
func CrashBySignal() {
	if os.Getenv("GOTRACEBACK") != "crash" {
		_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}) // Lowering a limit is always allowed.
	}
	debug.SetTraceback("crash")
}
