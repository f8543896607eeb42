package gateway

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"sync/atomic"

	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/gateway/broker"
	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/storage/disk"
)

// intake is the gateway's side of MQTT. Only Run's goroutine starts and stops it.
type intake struct {
	broker *broker.Broker // nil with an outside one
	// brokerAddress leaves out any password that the URL holds.
	brokerAddress string
	source        *ingest.Source
	receiving     *part // nil while stopped
	// open says that devices may publish.
	open atomic.Bool
}

func (g *gateway) prepareIntake() error {
	c, self := g.config, g.identity()
	source := ingest.SourceConfig{
		URL: c.MQTT.URL, ClientID: "meterd-" + self.ID, HadSession: self.Topic != "",
		Inflight: c.Inflight(), MaxPayload: c.Mapping.MaxPayload, Logger: g.logger,
		Deliver: g.deliver,
	}
	login, err := c.MQTT.Login()
	if u, urlErr := mqttconn.ParseURL(c.MQTT.URL); urlErr == nil {
		g.brokerAddress = u.Host
	} else if err = g.prepareBroker(source.ClientID); err == nil {
		source.URL, login = g.brokerAddress, g.broker.OwnLogin()
	}
	source.Username, source.Password, source.TLS = login.Username, login.Password, login.TLS
	g.source = ingest.NewSource(source)
	return err
}

func (g *gateway) prepareBroker(clientID string) error {
	c := g.config
	secure, err := c.MQTT.ServerTLS()
	g.broker = broker.New(broker.Config{
		Listen: c.MQTT.Listen, Dir: filepath.Join(c.DataDir, "broker"), ClientID: clientID,
		Inflight: c.Inflight(), QueueSize: int64(c.MQTT.QueueSize), SyncAlways: c.MQTT.SyncAlways,
		TLS: secure, Credentials: g.credentials, Logger: g.logger,
	})
	closed, shelfErr := g.reliesOnCentralsDevices()
	g.broker.Closed = closed
	if err := g.checkRoutes(c.Routes()); err != nil {
		return err
	}
	err = cmp.Or(err, shelfErr, c.CheckExposure("mqtt.listen", c.MQTT.Listen, g.broker.Authenticates(), "set join or mqtt.ca, or first run meterd device add on loopback"))
	// A fenced gateway never listens, and its successor may have the port.
	g.brokerAddress = c.MQTT.Listen
	if err == nil && g.fencedProblem() == "" {
		g.brokerAddress, err = g.broker.Reserve()
	}
	return err
}

// adjustIntake stops or starts intake, as the fence and the disk demand.
// While it is stopped an outside broker queues, and the embedded one takes no connection.
func (g *gateway) adjustIntake() error {
	roomy := g.disk.Check() == disk.Roomy
	wanted := roomy && g.fencedProblem() == ""
	if g.receiving != nil && (!wanted || g.broker != nil && g.broker.NeedsRestart()) {
		g.stopIntake()
		if !roomy {
			g.logger.Error("intake stopped", "cause", g.disk.Problem())
		}
	}
	if g.disk.KeepBallast(); g.receiving != nil || !wanted {
		return nil
	}
	if g.broker != nil {
		if err := g.broker.Start(); err != nil {
			return err
		}
	}
	g.receiving = g.start(func(ctx context.Context) error { g.source.Run(ctx); return nil })
	return nil
}

func (g *gateway) stopIntake() {
	g.open.Store(false)
	_ = g.receiving.stop() // The source never fails.
	g.receiving = nil
	if g.broker != nil {
		g.broker.Stop()
	}
}

// admit follows a subscription: it drops earlier topics, and lets devices in.
func (g *gateway) admit(ctx context.Context) error {
	if err := g.dropOldFilters(ctx); err != nil {
		return err
	}
	if g.broker != nil {
		if err := g.broker.Admit(ctx); err != nil {
			return err
		}
	}
	g.open.Store(true)
	return nil
}

func (g *gateway) accessService(tokens *access.Tokens) *access.Service {
	s := &access.Service{
		Tokens: tokens, Members: access.Device,
		CheckMember: func(string) error {
			return errors.New("this gateway uses an outside broker, which has credentials of its own")
		},
		Changed: func(ctx context.Context, kind access.Kind, names []string) {
			if kind == access.Device && g.broker != nil {
				g.broker.Evict(names)
			}
			g.keepChange(ctx)
		},
	}
	if g.broker != nil {
		s.CheckMember, s.Certified = g.broker.CheckDevice, g.broker.Certifies()
	}
	return s
}
