package broker

import (
	"math"
	"slices"
	"strings"

	"github.com/meterd/meterd/internal/config"
)

// routing is what the broker needs to know of the gateway's sources.
type routing struct {
	routes   []config.Route
	filters  int
	inflight int
}

// Route tells the broker of the sources, and of every filter that the gateway's session may hold. A running broker then
// needs a restart if the window must shrink, or if devices have credentials and their topics have changed:
// a connection keeps the permissions that it began with, and a publish outside them is acknowledged and dropped.
func (b *Broker) Route(routes []config.Route, filters []string) {
	// Each consumer starts with the whole window, those must add up to at most 65,535, and a filter that ends in /# takes two.
	consumers := len(filters)
	for _, filter := range filters {
		if strings.HasSuffix(filter, "/#") {
			consumers++
		}
	}
	next := &routing{routes: routes, filters: len(filters), inflight: min(b.config.Inflight, math.MaxUint16/consumers)}
	previous := b.routing.Swap(next)
	r := b.run.Load()
	if r == nil {
		return
	}
	r.window.divide(next.filters)
	sameTopics := slices.EqualFunc(previous.routes, routes, func(was, is config.Route) bool { return was.Topic == is.Topic && was.IDLevel == is.IDLevel })
	if next.inflight < previous.inflight || !sameTopics && b.Authenticates() {
		r.outdated.Store(true)
	}
}

// inflight is the session's window.
func (b *Broker) inflight() int { return b.routing.Load().inflight }
