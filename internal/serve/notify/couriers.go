// Package notify is the front of a server's alerts: it lists them over gRPC, and delivers each at least once.
// Delivery reads the stored list at its own pace, so a receiver that is down holds up nothing else.
//
// A channel keeps the order of its alerts, but lets later ones pass an alert after its third failure. A receiver that is
// down gets two or three calls a minute, however many alerts wait. Retry-After is obeyed for up to a day, or until a
// restart. A 429, 502 or 504 without it pauses the channel for at least 2 s.
//
// On a broker, the topic channel uses MQTT 5 if it can, since under 3.1.1 a message that the ACL denies is acknowledged
// too.
//
// A channel delivers at most 50 alerts a second, and a crash repeats up to 50.
package notify

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/meterd/meterd/internal/books/alertlist"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/serve/metrics"
	"github.com/meterd/meterd/internal/wait"
)

const pruneEvery = time.Hour

// Channel is one way to deliver.
type Channel struct {
	// name is the key of its setting, without the section.
	name string
	send func(ctx context.Context, id string, body []byte) error
	// release, if set, lets go of a connection while there is nothing to send.
	release func()
}

// Couriers deliver a list on each channel.
type Couriers struct {
	list     *alertlist.List
	logger   *slog.Logger
	couriers []*courier
}

// NewCouriers takes the webhook and the command from the settings. Call it before any alert is raised.
func NewCouriers(list *alertlist.List, settings *config.Alerts, logger *slog.Logger, channels ...Channel) (*Couriers, error) {
	signer, err := settings.Signer()
	if err != nil {
		return nil, err
	}
	if signer != nil {
		channels = append(channels, webhook(settings.Webhook, signer))
	}
	if settings.Command != "" {
		channels = append(channels, command(settings.Command))
	}
	c := &Couriers{list: list, logger: logger}
	var names []string
	for _, channel := range channels {
		c.couriers, names = append(c.couriers, newCourier(channel, list, settings.Timeout, logger)), append(names, channel.name)
	}
	return c, list.UseChannels(names...)
}

// Run delivers, and prunes the list, until ctx ends.
func (c *Couriers) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for _, one := range c.couriers {
		running.Go(func() { one.run(ctx) })
	}
	for wait.Sleep(ctx, pruneEvery) {
		if err := c.list.Prune(time.Now()); err != nil {
			c.logger.Warn("cannot prune old alerts", "cause", err)
		}
	}
}

// Problems names each channel that is failing, and why.
func (c *Couriers) Problems() (problems []string) {
	for _, one := range c.couriers {
		if cause := one.failure.Load(); cause != nil {
			problems = append(problems, fmt.Sprintf("alerts.%s is failing, with %d waiting: %s", one.name, one.waiting(), *cause))
		}
	}
	return problems
}

// Collect adds the alerts' metrics.
func (c *Couriers) Collect(s metrics.Scrape) {
	last, _ := c.list.Last()
	s.Counter("alerts", "Alerts raised.", float64(last))
	for _, one := range c.couriers {
		s.Gauge("alerts_undelivered", "Alerts that wait for a channel.", float64(one.waiting()), "channel", one.name)
		s.Flag("alerts_failing", "Whether a channel has alerts that failed, and still wait.", one.failure.Load() != nil, "channel", one.name)
	}
}
