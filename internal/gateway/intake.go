package gateway

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/broker"
	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/keyed"
)

// stuckAfter is how long the mailbox may go without coming round before the gateway is unhealthy.
const stuckAfter = 30 * time.Second

// intake is the gateway's side of MQTT.
type intake struct {
	broker *broker.Broker // nil with an outside one
	source *ingest.Source
	// open is closed once devices may publish.
	open  chan struct{}
	leave sync.Once
}

// prepareSource starts the embedded broker, if there is to be one.
func (g *gateway) prepareSource() (err error) {
	c, self := g.config, g.identity()
	source := ingest.SourceConfig{
		URL: c.MQTT.URL, ClientID: "meterd-" + self.ID, Topic: c.MQTT.Topic, HadSession: self.Topic != "",
		MaxPayload: c.Mapping.MaxPayload, Logger: g.logger,
		Deliver: func(ctx context.Context, topic, payload string, ack func()) error {
			return g.task.Submit(ctx, ack, g.decoder.Load().Decode(make([]billing.Input, 0, 1), topic, payload)...)
		},
	}
	if c.MQTT.URL == "" && self.Progress.Fenced == "" {
		g.broker, err = broker.Start(broker.Config{
			Listen: c.MQTT.Listen, Dir: filepath.Join(c.DataDir, "broker"), ClientID: source.ClientID,
			Inflight: c.Inflight(), QueueSize: int64(c.MQTT.QueueSize), SyncAlways: c.MQTT.SyncAlways, Logger: g.logger,
		})
		if err != nil {
			return err
		}
		source.URL, source.Username, source.Password = g.broker.Addr, broker.Username, g.broker.Password
	}
	g.source, g.open = ingest.NewSource(source), make(chan struct{})
	return nil
}

// admit follows the first subscription: it drops an earlier run's topic, and lets devices in.
func (g *gateway) admit(ctx context.Context) error {
	if was, topic := g.identity().Topic, g.config.MQTT.Topic; was != topic {
		if was != "" && g.broker != nil {
			// nats-server drops a subscription's queue with it.
			if err := g.broker.Drain(ctx); err != nil {
				return err
			}
		}
		if was != "" {
			if err := g.source.Unsubscribe(ctx, was); err != nil {
				g.logger.Warn("still subscribed to the previous topic, until the next start", "topic", was, "cause", err)
				topic = was
			}
		}
		if err := g.change(func(self *identity) { self.Topic = topic }); err != nil {
			return err
		}
	}
	if g.broker != nil {
		if err := g.broker.Admit(ctx); err != nil {
			return err
		}
	}
	close(g.open)
	return nil
}

func (g *gateway) leaveBroker() error {
	err := g.receiving.stop()
	if g.broker != nil {
		g.leave.Do(g.broker.Close)
	}
	return err
}

func (g *gateway) brokerURL() string { return "tcp://" + g.brokerAddress() }

// brokerAddress leaves out any password that the URL holds.
func (g *gateway) brokerAddress() string {
	if g.broker != nil {
		return g.broker.Addr
	}
	if u, err := mqttconn.ParseURL(g.config.MQTT.URL); err == nil {
		return u.Host
	}
	return g.config.MQTT.Listen
}

func (g *gateway) ready() error {
	if problem := g.fencedProblem(); problem != "" {
		return errors.New(problem)
	}
	if state := g.task.Status().State; state != keyed.Running {
		return errors.New("the task is " + string(state))
	}
	if problem := g.source.Status().Problem; problem != nil {
		return problem
	}
	select {
	case <-g.open:
		return nil
	default:
		return errors.New("opening the broker to devices")
	}
}

// healthy judges only the process itself: being offline is normal.
func (g *gateway) healthy() error {
	if status := g.task.Status(); status.State == keyed.Running && time.Since(status.Progress) > stuckAfter && time.Since(status.Since) > stuckAfter {
		return errors.New("the task has made no progress since " + status.Progress.UTC().Format(time.RFC3339))
	}
	return nil
}
