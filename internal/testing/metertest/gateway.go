// Package metertest runs the real meter on a manual clock, with a ledger in memory.
package metertest

import (
	"testing"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/keyed/keyedtest"
	"github.com/meterd/meterd/state"
)

// Gateway is a meter and its ledger. Its methods take the true time, from which its own clock differs by a skew.
type Gateway struct {
	ID     string
	Epoch  uint64
	Ledger []billing.Closed

	t        testing.TB
	skew     time.Duration
	settings billing.Settings
	harness  *keyedtest.Harness[billing.Input, billing.Output]
	byDevice map[string][]int
	starts   map[uint64]int64 // of windows, by their heartbeats' fingerprints
}

// New starts a gateway with the default settings but for the time mode.
func New(t testing.TB, id string, mode billing.TimeMode, skew time.Duration, now time.Time) *Gateway {
	g := &Gateway{t: t, ID: id, skew: skew, settings: billing.DefaultSettings()}
	g.settings.Time = mode
	g.Replace(now, nil)
	return g
}

// Replace begins the next epoch, with no state but what some entries give.
func (g *Gateway) Replace(now time.Time, kept []billing.Closed) {
	g.Epoch, g.Ledger, g.byDevice, g.starts = g.Epoch+1, nil, map[string][]int{}, map[uint64]int64{}
	g.harness = keyedtest.New(g.t, keyed.Options{}, func(keyed.Chain[billing.Output]) keyed.Chain[billing.Input] {
		meter := func(r *state.Registry) *billing.Meter { return billing.NewMeter(r, ledger{g}) }
		return keyed.Process(billing.UID, billing.Input.Key, meter, keyed.Into[billing.Output]("ledger", ledger{g}))
	})
	g.RunTo(now)
	g.Configure(func(*billing.Settings) {})
	for i := range kept {
		g.harness.Process(billing.Control{Recovered: &kept[i].Entry}.Input())
	}
}

// Configure changes the settings.
func (g *Gateway) Configure(change func(*billing.Settings)) {
	change(&g.settings)
	g.harness.Process(billing.Control{Settings: new(g.settings)}.Input())
}

// RunTo lets time pass.
func (g *Gateway) RunTo(now time.Time) { g.harness.AdvanceTo(now.Add(g.skew)) }

// Hear takes some heartbeats, which arrive together.
func (g *Gateway) Hear(now time.Time, heartbeats ...billing.Heartbeat) {
	g.RunTo(now)
	for _, h := range heartbeats {
		g.harness.Process(billing.Input{Heartbeat: h})
	}
}

// Restart brings the gateway back from a kill, with the state that its journal gives.
func (g *Gateway) Restart(now time.Time) {
	g.harness.Restore(g.harness.Snapshot())
	g.harness.Process(billing.Control{Started: now.Add(g.skew)}.Input())
}

// ledger is the meter's sink and its history.
type ledger struct{ *Gateway }

func (ledger) Restore([]byte) error            { return nil }
func (ledger) Commit([]byte) error             { return nil }
func (ledger) Barrier() func() ([]byte, error) { return func() ([]byte, error) { return nil, nil } }
func (ledger) Pruned(int64) bool               { return false }

func (l ledger) Write(out billing.Output) error {
	if c := out.Closed; c != nil {
		if c.ID.Seq == 0 {
			c.ID = billing.EntryID{Gateway: l.ID, Epoch: l.Epoch, Seq: uint64(len(l.Ledger) + 1)}
		}
		l.byDevice[c.Device], l.Ledger = append(l.byDevice[c.Device], len(l.Ledger)), append(l.Ledger, *c)
		for _, fingerprint := range c.Evidence.Fingerprints(&c.Entry) {
			l.starts[fingerprint] = c.Window.Start
		}
	}
	return nil
}

func (l ledger) Locate(fingerprint uint64) (int64, bool, error) {
	start, found := l.starts[fingerprint]
	return start, found, nil
}

func (l ledger) Closed(device string, from, to int64, _ bool) (found []billing.Closed, _ error) {
	for _, i := range l.byDevice[device] {
		if c := &l.Ledger[i]; from <= c.Window.Start && c.Window.Start <= to {
			found = append(found, *c)
		}
	}
	return found, nil
}
