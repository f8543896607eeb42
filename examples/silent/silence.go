package main

import (
	"time"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

type alert struct {
	Device   string
	LastSeen time.Time
}

// silence raises one alert when a device has not been heard from for a while.
type silence struct {
	after time.Duration
	last  state.Value[sighting]
}

// sighting holds its own deadline, so that the timer is found again if a later run waits for another time.
type sighting struct{ At, Deadline time.Time }

func watch(after time.Duration, next keyed.Chain[alert]) keyed.Chain[string] {
	build := func(r *state.Registry) silence {
		return silence{after, state.NewValue(r, "last", state.JSON[sighting]("sighting"))}
	}
	return keyed.Process("silence", func(device string) string { return device }, build, next)
}

func (f silence) Process(c *keyed.Context[alert], _ string) error {
	if last, ok := f.last.Get(c); ok {
		c.DeleteTimer(last.Deadline)
	}
	seen := sighting{c.Now(), c.Now().Add(f.after)}
	f.last.Set(c, seen)
	c.SetTimer(seen.Deadline)
	return nil
}

func (f silence) OnTimer(c *keyed.Context[alert], _ time.Time) error {
	last, _ := f.last.Get(c)
	f.last.Clear(c)
	c.Emit(alert{c.Key(), last.At})
	c.RequestCheckpoint() // Output shows only when one completes.
	return nil
}
