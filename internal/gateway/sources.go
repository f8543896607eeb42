package gateway

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/config"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// retiredKept is how many removed sources are remembered, for the messages that a broker may still hold for them.
const retiredKept = 64

// sources are those in force. A reload replaces them whole.
type sources struct {
	routes        []config.Route
	subscriptions []string
	// router knows the retired sources too.
	router *ingest.Router
	// counts has an entry for each name that router may give.
	counts map[string]*sourceCounts
	// unconfinable is why a device with credentials could publish as another, or nil.
	unconfinable error
}

// sourceCounts begin when the gateway starts.
type sourceCounts struct{ messages, rejected, skipped atomic.Int64 }

// routeOf returns the present source that takes a topic, or nil.
func (s *sources) routeOf(topic string) *config.Route {
	for i := range s.routes {
		if ingest.MatchTopic(s.routes[i].Topic, topic) {
			return &s.routes[i]
		}
	}
	return nil
}

// deliver reads one message, and hands it to the task.
func (g *gateway) deliver(ctx context.Context, topic, payload string, retained bool, ack func()) error {
	s := g.sources.Load()
	inputs, receipt := s.router.Decode(make([]billing.Input, 0, 1), topic, payload)
	if retained {
		ingest.MarkRetained(inputs)
	}
	return g.submit(ctx, s, ack, inputs, receipt)
}

func (s *sources) count(receipt ingest.Receipt) {
	counts := s.counts[receipt.Source]
	counts.messages.Add(1)
	if receipt.Skipped > 0 {
		counts.skipped.Add(int64(receipt.Skipped))
	}
}

func (g *gateway) submit(ctx context.Context, s *sources, ack func(), inputs []billing.Input, receipt ingest.Receipt) error {
	s.count(receipt)
	// A message that gave no input goes through the task too, since acknowledgements must keep their order.
	return g.task.Submit(ctx, ack, inputs...)
}

func (g *gateway) countRejection(r *billing.Rejection) {
	if s := g.sources.Load(); s != nil && s.counts[r.Source] != nil {
		s.counts[r.Source].rejected.Add(1)
	}
}

// route puts sources in force. Their filters are stored before they are subscribed to, so that no crash
// leaves the broker's session with one that is never dropped. admit drops those that are no longer wanted.
func (g *gateway) route(routes []config.Route) error {
	self, previous := g.identity(), g.sources.Load()
	next := &sources{routes: routes, subscriptions: config.Subscriptions(routes), counts: map[string]*sourceCounts{"": {}}}
	next.unconfinable = config.CheckConfinable(routes)
	known := slices.Concat(routes, retire(self.Sources, routes))
	var err error
	if next.router, err = g.config.Router(known); err != nil {
		return err
	}
	for _, route := range known {
		next.counts[route.Source.Name] = &sourceCounts{}
	}
	for name := range next.counts {
		if previous != nil && previous.counts[name] != nil {
			next.counts[name] = previous.counts[name]
		}
	}
	filters, resubscribes := self.Filters, false
	if g.source != nil {
		filters = slices.Concat(next.subscriptions, self.filtersBesides(next.subscriptions))
		resubscribes = self.Resubscribing || !slices.Equal(next.subscriptions, self.filtersBesides(nil))
	}
	if resubscribes || !reflect.DeepEqual(known, self.Sources) {
		store := func(self *identity) { self.Sources, self.Filters, self.Resubscribing = known, filters, resubscribes }
		if err := g.change(store); err != nil {
			return err
		}
	}
	g.sources.Store(next)
	if g.source != nil && (previous == nil || resubscribes) {
		g.open.Store(false)
		g.source.SetTopics(next.subscriptions...)
	}
	return nil
}

// retire returns the earlier sources whose topics no present one has. Where neither file has a [[source]],
// the present mapping reads the earlier topic too.
func retire(earlier, present []config.Route) (retired []config.Route) {
	for _, old := range earlier {
		replaced := slices.ContainsFunc(present, func(r config.Route) bool {
			return r.Topic == old.Topic || r.Source.Name == "" && old.Source.Name == ""
		})
		if !replaced && len(retired) < retiredKept {
			retired = append(retired, old)
		}
	}
	return retired
}

// filtersBesides lists what the broker's session may be subscribed to, other than what is wanted.
func (id identity) filtersBesides(wanted []string) (others []string) {
	for _, filter := range append([]string{id.Topic}, id.Filters...) {
		if filter != "" && !slices.Contains(wanted, filter) && !slices.Contains(others, filter) {
			others = append(others, filter)
		}
	}
	return others
}

// dropOldFilters ends the subscriptions that no source needs any more.
func (g *gateway) dropOldFilters(ctx context.Context) error {
	self, wanted := g.identity(), g.sources.Load().subscriptions
	old := self.filtersBesides(wanted)
	if !self.Resubscribing {
		return nil
	}
	filters := slices.Clone(wanted)
	for _, filter := range old {
		if err := g.source.Unsubscribe(ctx, filter); err != nil {
			g.logger.Warn("still subscribed to a previous topic, until the next connection", "topic", filter, "cause", err)
			filters = append(filters, filter)
		}
	}
	return g.change(func(self *identity) {
		self.Topic, self.Filters, self.Resubscribing = wanted[0], filters, len(filters) > len(wanted)
	})
}

func (s *sources) status() (all []*pb.SourceStatus) {
	for _, route := range s.routes {
		counts := s.counts[route.Source.Name]
		all = append(all, &pb.SourceStatus{
			Name: cmp.Or(route.Source.Name, route.Topic), Topic: route.Topic,
			Messages: counts.messages.Load(), Rejected: counts.rejected.Load(), Skipped: counts.skipped.Load(),
		})
	}
	return all
}
