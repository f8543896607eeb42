// Package notify is the front of a server's alerts: it lists them over gRPC, and delivers each at least once.
// Delivery reads the stored list at its own pace, so a receiver that is down holds up nothing else.
package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"

	"github.com/meterd/meterd/internal/books/alert"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/serve/metrics"
)

const (
	// perSecond bounds each channel. Its progress is stored as often, so a crash repeats at most that many.
	perSecond    = 50
	longestPause = time.Minute
	pruneEvery   = time.Hour
)

// Channel is one way to deliver.
type Channel struct {
	// name is the key of its setting, without the section.
	name string
	send func(ctx context.Context, id string, body []byte) error
	// rest, if set, lets go of a connection while there is nothing to send.
	rest func()
}

// Couriers deliver a list on each channel, in order.
type Couriers struct {
	list     *alert.List
	timeout  time.Duration
	logger   *slog.Logger
	couriers []*courier
}

type courier struct {
	Channel
	failure atomic.Pointer[string]
}

// NewCouriers takes the webhook and the command from the settings. Call it before any alert is raised.
func NewCouriers(list *alert.List, settings *config.Alerts, logger *slog.Logger, channels ...Channel) (*Couriers, error) {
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
	c := &Couriers{list: list, timeout: settings.Timeout, logger: logger}
	var names []string
	for _, channel := range channels {
		c.couriers, names = append(c.couriers, &courier{Channel: channel}), append(names, channel.name)
	}
	return c, list.UseChannels(names...)
}

// Run delivers, and prunes the list, until ctx ends.
func (c *Couriers) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for _, one := range c.couriers {
		running.Go(func() { c.serve(ctx, one) })
	}
	for sleep(ctx, pruneEvery) {
		if err := c.list.Prune(time.Now()); err != nil {
			c.logger.Warn("cannot prune old alerts", "cause", err)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) (goOn bool) {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func (c *Couriers) serve(ctx context.Context, one *courier) {
	pace := rate.NewLimiter(perSecond, 1)
	pauses := backoff.NewExponentialBackOff()
	pauses.MaxInterval = longestPause
	for ctx.Err() == nil {
		last, grown := c.list.Last()
		if c.list.Delivered(one.name) >= last {
			select {
			case <-grown:
			case <-ctx.Done():
			}
			continue
		}
		err := c.deliverSome(ctx, one, pace)
		if one.rest != nil && (err != nil || c.list.Delivered(one.name) >= last) {
			one.rest()
		}
		if err == nil {
			one.failure.Store(nil)
			pauses.Reset()
			continue
		}
		if cause := strings.ToValidUTF8(err.Error(), "\uFFFD"); ctx.Err() == nil && one.failure.Swap(&cause) == nil {
			c.logger.Warn("cannot deliver alerts; retrying", "to", "alerts."+one.name, "cause", cause)
		}
		sleep(ctx, pauses.NextBackOff())
	}
}

// deliverSome reads its alerts first, so that no view of the store stays open while a receiver takes its time.
func (c *Couriers) deliverSome(ctx context.Context, one *courier, pace *rate.Limiter) (err error) {
	var some []alert.Numbered
	for a, err := range c.list.From(c.list.Delivered(one.name)+1, false) {
		if err != nil {
			return err
		}
		if some = append(some, a); len(some) == perSecond {
			break
		}
	}
	if len(some) == 0 {
		return errors.New("the list lacks the alerts that are next")
	}
	var delivered uint64
	for _, a := range some {
		if err = c.send(ctx, one, pace, &a.Alert); err != nil {
			break
		}
		delivered = a.Number
	}
	if delivered == 0 {
		return err
	}
	return errors.Join(err, c.list.SetDelivered(one.name, delivered))
}

func (c *Couriers) send(ctx context.Context, one *courier, pace *rate.Limiter, a *alert.Alert) error {
	body, err := json.Marshal(a)
	if err != nil {
		return err
	}
	if err := pace.Wait(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	err = one.send(ctx, a.ID, body)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("it took longer than alerts.timeout (%v)", c.timeout)
	}
	return err
}

func (c *Couriers) waiting(one *courier) uint64 {
	last, _ := c.list.Last()
	return last - min(last, c.list.Delivered(one.name))
}

// Problems names each channel that is failing, and why.
func (c *Couriers) Problems() (problems []string) {
	for _, one := range c.couriers {
		if cause := one.failure.Load(); cause != nil {
			problems = append(problems, fmt.Sprintf("alerts.%s is failing, with %d waiting: %s", one.name, c.waiting(one), *cause))
		}
	}
	return problems
}

// Collect adds the alerts' metrics.
func (c *Couriers) Collect(s metrics.Scrape) {
	last, _ := c.list.Last()
	s.Counter("alerts", "Alerts raised.", float64(last))
	for _, one := range c.couriers {
		s.Gauge("alerts_undelivered", "Alerts that wait for a channel.", float64(c.waiting(one)), "channel", one.name)
		s.Flag("alerts_failing", "Whether a channel's last delivery failed.", one.failure.Load() != nil, "channel", one.name)
	}
}
