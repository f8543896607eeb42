package protocol

import (
	"strings"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
)

const (
	// quick is how soon after its answers a connection that waits for them has sent as many messages again.
	quick = 100 * time.Millisecond
	// doubtEvery is how many rounds pass between two checks that a connection really waits for its answers.
	doubtEvery = 40
	// largestGroup syncs in the middle of a round that is as long as those after an outage.
	largestGroup = 8192
)

// flow is a connection's side of the syncs.
//
// A client that waits for its answers must get them promptly, and any other must not cause a sync.
// One that has sent again by the first round after an answer is keen, and is watched after its next.
// If it then replaces all that was answered, and does so quickly, it is waiting.
//
// A client that sends at a steady pace looks the same for as long as each message is answered at once. So now and then
// a connection is left to a whole round, in which a steady client sends more than it can replace quickly.
type flow struct {
	unanswered int
	// unsynced counts the unanswered messages at QoS 2 by packet id.
	unsynced map[uint16]int
	// paused stops the reading until the next sync has ended.
	paused bool

	keen                     bool
	answeredAt, watchedUntil time.Duration
	// Sync number answeredBy gave the connection its latest answers, of which it has yet to replace toReplace.
	answeredBy int64
	toReplace  int
}

// journal is the messages that are taken, and not answered.
type journal struct {
	open group
	// syncing says that a group is on its way to the disk, and urgent that the open one is to follow at once.
	syncing, urgent bool
	bytes           int64
	paused          []*Conn
	// parked is the input that the paused connections hold.
	parked int64
	// unread is how long the connections of the present round have been left alone.
	unread time.Duration
}

// group is the messages that share a sync.
type group struct {
	answers []answer
	bytes   int64
}

type answer struct {
	to *Conn
	// since is the earliest that the message can have arrived.
	since       time.Duration
	id          uint16
	qos, reason byte
}

func (c *Conn) isFull() bool   { return c.unanswered >= c.server.config.Inflight }
func (s *Server) isFull() bool { return s.journal.bytes >= s.config.QueueSize }

// watch lasts well under a round, since a steady client replaces a round's messages in a round.
func (c *Conn) watch() { c.watchedUntil = c.server.now + min(quick, c.server.config.Rest/2) }

// isKeen is asked as something arrives. It is false for a round in every doubtEvery.
func (c *Conn) isKeen() bool {
	s := c.server
	longestRound, period := s.config.Rest*5/4, s.config.Rest*doubtEvery
	return c.answeredBy > 0 && s.now-c.answeredAt < longestRound && (s.now-c.opened)%period < period-longestRound
}

func (c *Conn) pause() {
	j := &c.server.journal
	c.paused, j.paused, j.urgent = true, append(j.paused, c), true
	c.touch()
}

func isTopic(topic string) bool {
	return topic != "" && isText(topic) && !strings.ContainsAny(topic, "+#")
}

// publish takes a message whose payload lacks so many bytes.
func (c *Conn) publish(p *v5.Publish, lacking int) *fault {
	if failure := c.resolveTopic(p); failure != nil {
		return failure
	}
	if p.QoS > 0 && p.PacketID == 0 || orNone(p.Properties).SubscriptionIdentifier != nil {
		return violation("its PUBLISH has the packet id 0, or a subscription's id")
	}
	if failure := checkMessage(p.Properties); failure != nil {
		return failure
	}
	s, j := c.server, &c.server.journal
	reason, err := s.route(p, lacking, c.device, c)
	if err != nil {
		return errStopping
	}
	a, size := answer{c, s.now, p.PacketID, p.QoS, reason}, int64(len(p.Topic)+len(p.Payload))
	if c.attention == Calm {
		a.since -= j.unread
	}
	j.open.answers, j.open.bytes, j.bytes = append(j.open.answers, a), j.open.bytes+size, j.bytes+size
	c.unanswered++
	if p.QoS > 0 {
		c.toReplace--
	}
	if p.QoS == 2 {
		if c.unsynced == nil {
			c.unsynced = map[uint16]int{}
		}
		c.unsynced[p.PacketID]++
	}
	waits := p.QoS > 0 && c.toReplace == 0 && s.now < c.watchedUntil
	j.urgent = j.urgent || waits || c.isFull() || s.config.Rest == 0 || len(j.open.answers) >= largestGroup
	return nil
}

// resolveTopic sets or applies an alias.
func (c *Conn) resolveTopic(p *v5.Publish) *fault {
	alias := orNone(p.Properties).TopicAlias
	switch {
	case alias == nil:
	case *alias == 0 || *alias > topicAliases:
		return &fault{Malformed, v5.DisconnectTopicAliasInvalid, "its topic alias is 0, or over the Topic Alias Maximum"}
	case p.Topic != "":
		if c.aliases == nil {
			c.aliases = map[uint16]string{}
		}
		c.aliases[*alias] = p.Topic
	default:
		p.Topic = c.aliases[*alias]
	}
	if p.Topic == "" {
		return violation("its PUBLISH has no topic, and no alias that this connection has set")
	}
	if !isTopic(p.Topic) {
		return badTopic(p.Topic)
	}
	return nil
}

// route hands a message to the host and to subscribers, and returns the reason code for its answer.
func (s *Server) route(p *v5.Publish, lacking int, device string, from *Conn) (reason byte, _ error) {
	verdict, err := s.host.Take(Message{Topic: p.Topic, Payload: string(p.Payload), Size: len(p.Payload) + lacking, Device: device, QoS: p.QoS})
	if err != nil || verdict == Forbidden {
		return v5.PubackNotAuthorized, err
	}
	if heard := lacking == 0 && s.forward(p, from, nil); verdict == Unmetered && !heard {
		s.noteUnmatched(p.Topic)
		return v5.PubackNoMatchingSubscribers, nil
	}
	return v5.PubackSuccess, nil
}

// syncIfUrgent has one sync under way at a time. What is taken meanwhile shares the next.
func (s *Server) syncIfUrgent() {
	j := &s.journal
	if j.syncing || !j.urgent || len(j.open.answers) == 0 {
		return
	}
	g := j.open
	j.open, j.syncing, j.urgent = group{answers: make([]answer, 0, len(g.answers)*9/8)}, true, false
	s.host.Sync(func() { s.synced(g) })
}

func (s *Server) synced(g group) {
	s.readClock()
	j := &s.journal
	j.syncing, j.bytes = false, j.bytes-g.bytes
	j.urgent = j.urgent && len(j.open.answers) > 0
	s.records.Syncs++
	for _, a := range g.answers {
		a.to.answer(a)
	}
	paused := j.paused
	j.paused, j.parked = nil, 0
	for i := range paused { // The first goes last, since it may fill the queue again by itself.
		c := paused[(i+1)%len(paused)]
		c.paused = false
		c.resume()
	}
}

func (c *Conn) answer(a answer) {
	s := c.server
	if c.unanswered--; c.unanswered == 0 {
		c.unsynced = nil
	}
	switch c.touch(); a.qos {
	case 0:
		return
	case 1:
		c.send(&v5.Puback{PacketID: a.id, ReasonCode: a.reason})
	default:
		c.send(&v5.Pubrec{PacketID: a.id, ReasonCode: a.reason})
		if c.unsynced[a.id] > 1 {
			c.unsynced[a.id]--
		} else {
			delete(c.unsynced, a.id)
		}
	}
	if c.answeredBy != s.records.Syncs {
		c.answeredBy, c.toReplace = s.records.Syncs, 0
	}
	if c.keen {
		c.toReplace++
	}
	c.noteAnswered()
	s.noteAnswerTime(s.now - a.since)
}

func (c *Conn) noteAnswered() {
	if c.answeredAt = c.server.now; c.keen {
		c.watch()
	}
}
