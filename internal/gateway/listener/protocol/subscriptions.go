package protocol

import (
	"slices"
	"strings"

	v5 "github.com/eclipse/paho.golang/packets"

	"github.com/meterd/meterd/ingest"
)

const (
	// A session may have mostFilters, which together take up to mostFilterBytes.
	mostFilters     = 100
	mostFilterBytes = 2 * longestText
	// highestGranted is the highest QoS at which a subscriber is sent messages.
	highestGranted = 1
	// firstFailure is the lowest reason code that is one.
	firstFailure = 0x80
)

// Subscription is a filter, and how its messages are to come.
type Subscription struct {
	Filter            string `json:"filter"`
	QoS               byte   `json:"qos,omitempty"`
	NoLocal           bool   `json:"no_local,omitempty"`
	RetainAsPublished bool   `json:"retain_as_published,omitempty"`
}

func (c *Conn) subscribe(p *v5.Subscribe) *fault {
	switch {
	case p.PacketID == 0 || len(p.Subscriptions) == 0:
		return violation("its SUBSCRIBE has the packet id 0, or no filter")
	case orNone(p.Properties).SubscriptionIdentifier != nil:
		return &fault{Malformed, v5.DisconnectSubscriptionIdentifiersNotSupported, "it gives a subscription an id, which its CONNACK ruled out"}
	case slices.ContainsFunc(p.Subscriptions, func(o v5.SubOptions) bool { return o.QoS > 2 || o.RetainHandling > 2 || !isText(o.Topic) }):
		return malformed("a filter of its SUBSCRIBE is not UTF-8, or has options that do not exist")
	}
	answer := &v5.Suback{PacketID: p.PacketID}
	for _, o := range p.Subscriptions {
		wanted := Subscription{o.Topic, min(o.QoS, highestGranted), o.NoLocal || c.outbox.bridge, o.RetainAsPublished}
		answer.Reasons = append(answer.Reasons, c.addSubscription(wanted))
	}
	c.onceStored(func() { c.send(answer) })
	return nil
}

func (c *Conn) findSubscription(filter string) int {
	return slices.IndexFunc(c.session.Subscriptions, func(s Subscription) bool { return s.Filter == filter })
}

// addSubscription returns the QoS that is granted, or the reason code of a refusal.
func (c *Conn) addSubscription(wanted Subscription) byte {
	switch i, all := c.findSubscription(wanted.Filter), &c.session.Subscriptions; {
	case c.device != "":
		return v5.SubackNotauthorized
	case strings.HasPrefix(wanted.Filter, "$share/"):
		return v5.SubackSharedSubscriptionnotsupported
	case ingest.CheckTopic(wanted.Filter) != nil:
		return v5.SubackTopicFilterinvalid
	case i >= 0 && (*all)[i] == wanted:
		return wanted.QoS
	case i >= 0:
		(*all)[i] = wanted
	case len(*all) >= mostFilters || c.session.filterBytes()+len(wanted.Filter) > mostFilterBytes:
		return v5.SubackQuotaexceeded
	default:
		*all = append(*all, wanted)
	}
	c.server.subscribers.add(c, wanted)
	c.noteSessionChanged()
	return wanted.QoS
}

func (c *Conn) unsubscribe(p *v5.Unsubscribe) *fault {
	if p.PacketID == 0 || len(p.Topics) == 0 {
		return violation("its UNSUBSCRIBE has the packet id 0, or no filter")
	}
	if slices.ContainsFunc(p.Topics, func(filter string) bool { return !isText(filter) }) {
		return malformed("a filter of its UNSUBSCRIBE is not UTF-8")
	}
	answer := &v5.Unsuback{PacketID: p.PacketID}
	for _, filter := range p.Topics {
		reason := byte(v5.UnsubackNoSubscriptionFound)
		if i := c.findSubscription(filter); i >= 0 {
			c.session.Subscriptions, reason = slices.Delete(c.session.Subscriptions, i, i+1), v5.UnsubackSuccess
			c.server.subscribers.remove(c, filter)
			c.noteSessionChanged()
		}
		answer.Reasons = append(answer.Reasons, reason)
	}
	c.onceStored(func() { c.send(answer) })
	return nil
}

func (c *Conn) noteSessionChanged() {
	if c.session.Expiry > 0 {
		c.server.sessions.change(c.session)
	}
}

// subscribers finds a topic's filters without trying each, since every device may have one of its own.
// A filter's shape says which of its levels are wildcards. A topic matches at most one filter of each shape.
type subscribers struct {
	byFilter map[string]map[*Conn]Subscription
	// shapes counts the filters that have each.
	shapes map[string]int
	filter []byte
}

const plainLevel = '.'

func shapeOf(filter string) string {
	var shape []byte
	for level := range strings.SplitSeq(filter, "/") {
		if level == "+" || level == "#" {
			shape = append(shape, level[0])
		} else {
			shape = append(shape, plainLevel)
		}
	}
	return string(shape)
}

func (s *subscribers) add(c *Conn, subscription Subscription) {
	if s.byFilter == nil {
		s.byFilter, s.shapes = map[string]map[*Conn]Subscription{}, map[string]int{}
	}
	filter := subscription.Filter
	if s.byFilter[filter] == nil {
		s.byFilter[filter] = map[*Conn]Subscription{}
		s.shapes[shapeOf(filter)]++
	}
	s.byFilter[filter][c] = subscription
}

func (s *subscribers) remove(c *Conn, filter string) {
	conns := s.byFilter[filter]
	if delete(conns, c); conns == nil || len(conns) > 0 {
		return
	}
	delete(s.byFilter, filter)
	shape := shapeOf(filter)
	if s.shapes[shape]--; s.shapes[shape] == 0 {
		delete(s.shapes, shape)
	}
}

// matching returns each connection that is to get a message, with the most that its subscriptions ask for.
func (s *subscribers) matching(topic string, from *Conn) (found map[*Conn]Subscription) {
	for shape := range s.shapes {
		if !s.buildFilter(shape, topic) {
			continue
		}
		for c, subscription := range s.byFilter[string(s.filter)] {
			if subscription.NoLocal && c == from {
				continue
			}
			if found == nil {
				found = map[*Conn]Subscription{}
			}
			found[c] = Subscription{QoS: max(subscription.QoS, found[c].QoS), RetainAsPublished: subscription.RetainAsPublished || found[c].RetainAsPublished}
		}
	}
	return found
}

// buildFilter sets filter to the one of a shape that matches a topic, if there is one.
func (s *subscribers) buildFilter(shape, topic string) bool {
	if topic[0] == '$' && shape[0] != plainLevel {
		return false
	}
	s.filter = s.filter[:0]
	more := true
	for i, kind := range []byte(shape) {
		if i > 0 {
			s.filter = append(s.filter, '/')
		}
		if kind == '#' {
			s.filter = append(s.filter, kind)
			return true
		}
		if !more {
			return false
		}
		var level string
		if level, topic, more = strings.Cut(topic, "/"); kind == '+' {
			level = "+"
		}
		s.filter = append(s.filter, level...)
	}
	return !more
}
