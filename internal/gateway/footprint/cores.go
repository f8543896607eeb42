package footprint

import (
	"context"
	"runtime"
	"syscall"
	"time"
)

const (
	weighEvery = time.Second
	// busyAbove is the CPU time, between two measurements, above which one core is too few.
	busyAbove = weighEvery / 2
	// busyFor outlasts a window, so that a large fleet has every core when its next one closes.
	busyFor = 75 * time.Second
)

// fitCores gives Go one core while the load is light. With more, each hand-over between goroutines wakes
// another thread to look for work, which costs more than the hand-over.
func fitCores(ctx context.Context, cpuTime func() time.Duration) {
	var busyUntil time.Time
	single := false
	for ticks, before := time.Tick(weighEvery), cpuTime(); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		after := cpuTime()
		if after-before > busyAbove {
			busyUntil = time.Now().Add(busyFor)
		}
		light := time.Now().After(busyUntil)
		if light && !single {
			runtime.GOMAXPROCS(1)
		} else if !light && single {
			runtime.SetDefaultGOMAXPROCS()
		}
		before, single = after, light
	}
}

func ownCPUTime() time.Duration {
	var own syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &own) // It fails only on a bad argument.
	return time.Duration(own.Utime.Nano() + own.Stime.Nano())
}
