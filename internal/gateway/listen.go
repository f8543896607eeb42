package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/gateway/listener"
	"github.com/meterd/meterd/internal/gateway/listener/protocol"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/serve/metrics"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// door is what the listener asks of those who connect.
type door struct {
	// certifies demands a certificate, and closed demands credentials even before the first is issued.
	certifies, closed bool
	opened            chan struct{}
	warnedOfQoS0      bool
}

func (d *door) announce() { d.opened <- struct{}{} }

func (g *gateway) prepareListener() error {
	c := g.config
	secure, err := c.MQTT.ServerTLS()
	closed, shelfErr := g.reliesOnCentralsDevices()
	g.door = door{certifies: secure != nil && secure.ClientCAs != nil, closed: closed, opened: make(chan struct{}, 1)}
	// A message waits for the end of one rest to be read, and may wait for another to be synced.
	rest := c.Linger / 2
	if c.MQTT.SyncAlways {
		rest = 0
	}
	g.opened, g.listener = g.door.opened, listener.New(listener.Config{
		Config: protocol.Config{Inflight: c.Inflight(), QueueSize: int64(c.MQTT.QueueSize), MaxPayload: c.Mapping.MaxPayload, Rest: rest, Logger: g.logger},
		Addr:   c.MQTT.Listen, TLS: secure, MaxConnections: c.MQTT.MaxConnections, Sessions: g.sessions,
		Admit: g.admitDevice, Take: g.take, Sync: g.task.Sync,
	})
	return cmp.Or(g.checkRoutes(c.Routes()), err, shelfErr,
		c.CheckExposure("mqtt.listen", c.MQTT.Listen, g.authenticates(), "set join or mqtt.ca, or first run meterd device add on loopback"))
}

// authenticates reports whether devices must show the listener anything.
func (g *gateway) authenticates() bool {
	return g.listener != nil && (g.door.closed || g.door.certifies || g.credentials.Any(access.Device))
}

// checkRoutes refuses sources on which the listener could not confine the devices that have credentials.
func (g *gateway) checkRoutes(routes []config.Route) error {
	if err := config.CheckConfinable(routes); err != nil && g.authenticates() {
		return fmt.Errorf("%w: devices have credentials, but %w", config.ErrInvalid, err)
	}
	return nil
}

// checkDevice says why a device cannot be confined to its own topics.
func (g *gateway) checkDevice(id string) error {
	if g.listener == nil {
		return errors.New("this gateway uses an outside broker, which has credentials of its own")
	}
	return cmp.Or(g.sources.Load().unconfinable, access.CheckDeviceID(id))
}

func (g *gateway) admitDevice(login protocol.Login) (device string, err error) {
	device, err = g.credentials.Admit(access.Device, access.Login{
		Name: login.Name, Secret: login.Secret, Certified: login.Certified, MustCertify: g.door.certifies, MustIdentify: g.door.closed,
	})
	if err == nil && device != "" {
		err = g.checkDevice(device)
	}
	return device, err
}

// take hands the listener's message to the task, as heartbeats or as a rejection.
func (g *gateway) take(ctx context.Context, m protocol.Message) (protocol.Verdict, error) {
	s := g.sources.Load()
	route := s.routeOf(m.Topic)
	switch {
	case m.Device != "" && (route == nil || !route.IsOwnTopic(m.Topic, m.Device)):
		cause := fmt.Errorf("device %q may publish only on its own topic of a source", m.Device)
		inputs, receipt := s.router.Refuse(m.Device, m.Topic, m.Payload, cause)
		return protocol.Forbidden, g.submit(ctx, s, nil, inputs, receipt)
	case route == nil:
		return protocol.Unmetered, nil
	case m.Size > len(m.Payload):
		inputs, receipt := s.router.Refuse(m.Device, m.Topic, m.Payload, ingest.Oversized(m.Size, g.config.Mapping.MaxPayload))
		return protocol.Metered, g.submit(ctx, s, nil, inputs, receipt)
	case m.QoS == 0 && !g.door.warnedOfQoS0:
		g.door.warnedOfQoS0 = true
		g.logger.Warn(ingest.QoS0Warning, "topic", m.Topic)
	}
	return protocol.Metered, g.deliver(ctx, m.Topic, m.Payload, false, nil) // A publish is live, whatever its retain flag.
}

func (g *gateway) accessService(tokens *access.Tokens) *access.Service {
	return &access.Service{
		Tokens: tokens, Members: access.Device, CheckMember: g.checkDevice, Certified: g.door.certifies,
		Changed: func(ctx context.Context, kind access.Kind, names []string) {
			if kind == access.Device && g.listener != nil {
				g.listener.Evict(names)
			}
			g.keepChange(ctx)
		},
	}
}

func listenerStatus(stats protocol.Stats) *pb.ListenerStatus {
	s := &pb.ListenerStatus{
		Connections: stats.Connections, Accepted: stats.Accepted, LastRefusal: stats.LastRefusal,
		Unmatched: stats.Unmatched, LastUnmatchedTopic: stats.LastUnmatched, Syncs: stats.Syncs,
	}
	for cause := range stats.Refused {
		s.Refused, s.CutOff = s.Refused+stats.Refused[cause], s.CutOff+stats.CutOff[cause]
	}
	if stats.SlowestAnswer > 0 {
		s.AckTime = durationpb.New(stats.SlowestAnswer)
	}
	return s
}

func collectListener(s metrics.Scrape, stats protocol.Stats) {
	s.Gauge("listener_connections", "Open MQTT connections.", float64(stats.Connections))
	s.Counter("listener_accepted", "Connections that were admitted.", float64(stats.Accepted))
	for i := range stats.Refused {
		cause := protocol.Cause(i).String()
		s.Counter("listener_refused", "Connections that were refused, by cause.", float64(stats.Refused[i]), "cause", cause)
		s.Counter("listener_cut_off", "Admitted connections that the listener ended, by cause.", float64(stats.CutOff[i]), "cause", cause)
	}
	s.Counter("listener_unmatched", "Messages that no source or subscriber took.", float64(stats.Unmatched))
	s.Counter("listener_syncs", "Syncs of the journal that messages waited for.", float64(stats.Syncs))
	s.Counter("listener_acks", "Messages that were acknowledged.", float64(stats.Answers))
	s.Counter("listener_ack_seconds", "Their total wait, from the earliest that each can have arrived.", stats.AnswerTime.Seconds())
	s.Gauge("listener_slowest_ack_seconds", "The longest such wait in the last minute or two.", stats.SlowestAnswer.Seconds())
}
