package ingest

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/meterd/meterd/billing"
)

// Route is one source of heartbeats: a topic filter, and how to read what comes on it.
type Route struct {
	Topic   string
	Mapping Mapping
	// Where holds patterns for some paths, as for a tariff's devices.
	// A record is skipped unless its value at each path matches one of them.
	Where map[string][]string
	// Source goes with each heartbeat, with the UnitBits of the mapping. Nil leaves all to the meter's settings;
	// a heartbeat with no clock is then taken for a delta, which needs a seq or an event id.
	Source *billing.Source
}

// Router reads each message by the first route whose filter matches. It is safe for concurrent use.
type Router struct {
	filters  []string
	decoders []*decoder
}

// Receipt says what became of a message, besides the inputs that it gave.
type Receipt struct {
	// Source is the name of the source that read the message, if there is one and it has a name.
	Source string
	// Skipped counts the records that the route's Where left out.
	Skipped int
}

// NewRouter checks some routes. If the first has no name, it also reads what no filter matches,
// such as the queue of a topic that it had before.
func NewRouter(routes ...Route) (*Router, error) {
	if len(routes) == 0 {
		return nil, errors.New("a router needs a route")
	}
	r := &Router{}
	for i := range routes {
		d, err := newDecoder(&routes[i])
		if err != nil {
			return nil, err
		}
		r.filters, r.decoders = append(r.filters, routes[i].Topic), append(r.decoders, d)
	}
	return r, nil
}

// Match returns the index of the route that takes a topic. Input without a topic belongs to the first.
func (r *Router) Match(topic string) (route int, ok bool) {
	for i, filter := range r.filters {
		if topic == "" || MatchTopic(filter, topic) {
			return i, true
		}
	}
	return 0, false
}

// decoder returns nil for a topic that nothing reads.
func (r *Router) decoder(topic string) *decoder {
	first := r.decoders[0]
	if first.sourceName == "" && len(r.decoders) == 1 {
		return first
	}
	if route, ok := r.Match(topic); ok || first.sourceName == "" {
		return r.decoders[route]
	}
	return nil
}

// Decode appends one input for each heartbeat in the payload: itself, or its rejection. The inputs of a short message
// may share memory with payload and topic. A message that has no route is rejected, so that it is kept.
func (r *Router) Decode(dst []billing.Input, topic, payload string) ([]billing.Input, Receipt) {
	d := r.decoder(topic)
	if d == nil {
		return append(dst, r.stray(topic, payload)), Receipt{}
	}
	dst, skipped := d.decode(dst, topic, payload)
	return dst, Receipt{Source: d.sourceName, Skipped: skipped}
}

// MarkRetained marks the heartbeats of a message that a broker delivered as retained.
func MarkRetained(inputs []billing.Input) {
	for i := range inputs {
		inputs[i].Heartbeat.Retained = inputs[i].Control == nil
	}
}

// Refuse rejects a message unread, in a way that no replay undoes.
func (r *Router) Refuse(device, topic, payload string, cause error) ([]billing.Input, Receipt) {
	d := cmp.Or(r.decoder(topic), new(decoder))
	return []billing.Input{d.refusal(device, topic, payload, cause)}, Receipt{Source: d.sourceName}
}

func (r *Router) stray(topic, payload string) billing.Input {
	form := billing.FormMessage
	if len(payload) > r.decoders[0].mapping.MaxPayload {
		form, payload = billing.FormFinal, payload[:min(len(payload), keptPayload)]
	}
	return new(decoder).rejection("", topic, payload, form, fmt.Errorf("no source's topic matches %.200q", topic))
}

// Redecode reads a kept rejection again, by the route that its topic now has.
func (r *Router) Redecode(kept *billing.Rejection) []billing.Input {
	if d := r.decoder(kept.Topic); d != nil {
		return d.redecode(kept)
	}
	return nil
}
