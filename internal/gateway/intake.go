package gateway

import (
	"context"
	"errors"
	"net"
	"sync/atomic"

	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/gateway/listener"
	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/storage/disk"
	"github.com/meterd/meterd/keyed"
)

// intake is the gateway's side of MQTT: its own listener, or a source at an outside broker. The other is nil.
// Only Run's goroutine starts and stops it.
type intake struct {
	listener *listener.Listener
	door     door
	source   *ingest.Source
	// brokerAddress leaves out any password that the URL holds.
	brokerAddress string

	receiving *part // nil while stopped
	// opened gets a signal each time that heartbeats can come again, and open then says so.
	opened <-chan struct{}
	open   atomic.Bool

	billingOldQueue atomic.Bool
}

func (g *gateway) prepareIntake() error {
	c, self := g.config, g.identity()
	if c.MQTT.URL == "" {
		return g.prepareListener()
	}
	u, urlErr := mqttconn.ParseURL(c.MQTT.URL)
	login, loginErr := c.MQTT.Login()
	if err := errors.Join(urlErr, loginErr); err != nil {
		return err
	}
	g.source = ingest.NewSource(ingest.SourceConfig{
		URL: c.MQTT.URL, Username: login.Username, Password: login.Password, TLS: login.TLS,
		ClientID: self.clientID(), HadSession: self.Topic != "",
		Inflight: c.Inflight(), MaxPayload: c.Mapping.MaxPayload, Logger: g.logger, Deliver: g.deliver,
	})
	g.brokerAddress, g.opened = u.Host, g.source.Subscribed()
	return nil
}

// mqttAddress is where devices publish.
func (g *gateway) mqttAddress() string {
	if g.listener != nil {
		return g.listener.Addr()
	}
	return g.brokerAddress
}

// intakeStatus says whether heartbeats can come, and otherwise why not.
func (g *gateway) intakeStatus() ingest.SourceStatus {
	switch {
	case g.billingOldQueue.Load():
		return ingest.SourceStatus{Problem: errOldQueue}
	case g.source != nil:
		return g.source.Status()
	case g.open.Load():
		return ingest.SourceStatus{Subscribed: true}
	}
	return ingest.SourceStatus{Problem: errors.New("opening the listener to devices")}
}

// adjustIntake stops or starts intake, as the fence and the disk demand.
// While it is stopped an outside broker queues, and the listener's port is closed.
func (g *gateway) adjustIntake() (err error) {
	roomy := g.disk.Check() == disk.Roomy
	wanted := roomy && g.fencedProblem() == ""
	if g.receiving != nil && !wanted {
		if err = g.stopIntake(); !roomy {
			g.logger.Error("intake stopped", "cause", g.disk.Problem())
		}
	}
	if g.disk.KeepBallast(); g.receiving != nil || !wanted {
		return err
	}
	var port net.Listener
	if g.listener != nil {
		if port, err = g.listener.Bind(); err != nil {
			return err
		}
	}
	g.receiving = g.start(func(ctx context.Context) error { return g.takeIn(ctx, port) })
	return nil
}

// takeIn receives heartbeats until ctx ends. The port is nil with an outside broker.
func (g *gateway) takeIn(ctx context.Context, port net.Listener) error {
	if port != nil {
		defer func() { _ = port.Close() }() // The listener closes it too, if it gets to run.
	}
	if err := g.billOldQueue(ctx); errors.Is(err, keyed.ErrStopped) {
		return nil // A task that has stopped gives its own cause.
	} else if err != nil {
		return unlessStopped(ctx, err)
	}
	if port == nil {
		g.source.Run(ctx)
		return nil
	}
	return g.listener.Run(ctx, port, g.door.announce)
}

func (g *gateway) stopIntake() error {
	g.open.Store(false)
	err := g.receiving.stop()
	g.receiving = nil
	select {
	case <-g.opened: // It was about the run that has just ended.
	default:
	}
	return err
}

// admit follows a signal of opened.
func (g *gateway) admit(ctx context.Context) error {
	if g.source != nil {
		if err := g.dropOldFilters(ctx); err != nil {
			return err
		}
	}
	g.open.Store(true)
	return nil
}
