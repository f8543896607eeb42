// Package systemd speaks the notify protocol. Outside a Type=notify unit it does nothing.
package systemd

import (
	"context"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/meterd/meterd/internal/serve"
	"github.com/meterd/meterd/internal/wait"
)

const (
	// extendEvery renews a start-up's time limit while the stores are being restored.
	extendEvery = 2 * time.Second
	extension   = "EXTEND_TIMEOUT_USEC=30000000"
	// offlineAfter is how long a restored server waits to be ready before it counts as started anyway.
	// Being offline is normal, and must not fail the unit.
	offlineAfter = 3 * time.Second
)

// notify sends one message. The manager has its own time limits for one that is lost.
func notify(state string) { _, _ = daemon.SdNotify(false, state) }

// Reloading tells the manager when a reload begins and ends.
func Reloading(reload func()) {
	notify(daemon.SdNotifyReloading)
	defer notify(daemon.SdNotifyReady)
	reload()
}

// Supervise reports on a server from the start of its restore. Call restored once its probes
// can be asked, and stop before it returns. When ctx ends, the manager hears that it is stopping.
func Supervise(ctx context.Context) (restored func(serve.Probes), stop func()) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return func(serve.Probes) {}, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	handover := make(chan serve.Probes, 1)
	var running sync.WaitGroup
	running.Go(func() {
		defer notify(daemon.SdNotifyStopping)
		for {
			notify(extension + "\nSTATUS=restoring")
			select {
			case probes := <-handover:
				watch(ctx, probes)
				return
			case <-ctx.Done():
				return
			case <-time.After(extendEvery):
			}
		}
	})
	return func(probes serve.Probes) { handover <- probes }, func() { cancel(); running.Wait() }
}

// watch feeds the watchdog only while the server makes progress.
func watch(ctx context.Context, probes serve.Probes) {
	for began := time.Now(); probes.Ready() != nil && time.Since(began) < offlineAfter; {
		if !wait.Sleep(ctx, 20*time.Millisecond) {
			return
		}
	}
	every := 10 * time.Second
	if limit, _ := daemon.SdWatchdogEnabled(false); limit > 0 { // A malformed limit is as good as none.
		every = min(every, limit/3)
	}
	for news := []string{daemon.SdNotifyReady}; ; news = nil {
		if probes.Healthy() == nil {
			news = append(news, daemon.SdNotifyWatchdog)
		}
		status := "ready"
		if problem := probes.Ready(); problem != nil {
			status = strings.ReplaceAll(problem.Error(), "\n", " ")
		}
		if notify(strings.Join(append(news, "STATUS="+status), "\n")); !wait.Sleep(ctx, every) {
			return
		}
	}
}
