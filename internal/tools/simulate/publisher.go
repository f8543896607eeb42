package simulate

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v5"
	mqtt "github.com/eclipse/paho.mqtt.golang"

	"github.com/meterd/meterd/internal/mqttconn"
)

const (
	maxUnacknowledged = 256
	// ackTimeout is how long a publish waits. A broker that refuses one says nothing.
	ackTimeout = 5 * time.Second
	// patience is how long the broker may take nothing before the run fails.
	patience = time.Minute
	// keptLatencies bounds each connection's sample.
	keptLatencies = 10_000
)

var errNoAck = errors.New("the broker does not acknowledge; its queue or disk may be full")

// publisher is one connection. Like a device, it sends again whatever was not acknowledged.
type publisher struct {
	plan          *Plan
	url, clientID string
	client        mqtt.Client
	flying        []flight
	timer         *time.Timer
	// failingSince is zero while acknowledgements come.
	failingSince time.Time

	acknowledged int
	latencies    []time.Duration
}

type flight struct {
	topic, payload string
	sent           time.Time
	token          mqtt.Token
}

func (p *publisher) connect(ctx context.Context) error {
	p.client, p.timer = mqtt.NewClient(p.plan.Login.Options(ctx, p.url, p.clientID).SetWriteTimeout(ackTimeout)), time.NewTimer(0)
	_, err := mqttconn.Connect(ctx, p.client)
	return err
}

func (p *publisher) disconnect() { p.client.Disconnect(100) }

func (p *publisher) publish(ctx context.Context, topic, payload string) error {
	p.send(topic, payload)
	return p.drain(ctx, maxUnacknowledged)
}

func (p *publisher) send(topic, payload string) {
	p.flying = append(p.flying, flight{topic, payload, time.Now(), p.client.Publish(topic, 1, false, payload)})
}

// drain waits until no more than keep publishes are unacknowledged.
func (p *publisher) drain(ctx context.Context, keep int) (err error) {
	for len(p.flying) > keep && err == nil {
		err = p.await(ctx, time.Now().Add(ackTimeout))
	}
	return err
}

func (p *publisher) waitUntil(ctx context.Context, at time.Time) (err error) {
	for time.Now().Before(at) && err == nil {
		err = p.await(ctx, at)
	}
	return err
}

// await takes the oldest publish's result, if that comes before until.
func (p *publisher) await(ctx context.Context, until time.Time) error {
	var done <-chan struct{}
	if len(p.flying) > 0 {
		done = p.flying[0].token.Done()
	}
	p.timer.Reset(min(time.Until(until), ackTimeout))
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-p.timer.C:
		if len(p.flying) > 0 && time.Since(p.flying[0].sent) > ackTimeout {
			return p.resend(ctx, errNoAck)
		}
	case <-done:
		if err := p.flying[0].token.Error(); err != nil {
			return p.resend(ctx, err)
		}
		p.sample(time.Since(p.flying[0].sent))
		p.flying, p.failingSince = p.flying[1:], time.Time{}
	}
	return nil
}

func (p *publisher) sample(latency time.Duration) {
	p.acknowledged++
	if len(p.latencies) < keptLatencies {
		p.latencies = append(p.latencies, latency)
	} else if i := rand.IntN(p.acknowledged); i < keptLatencies {
		p.latencies[i] = latency
	}
}

func (p *publisher) resend(ctx context.Context, cause error) error {
	if p.failingSince.IsZero() {
		p.failingSince = time.Now()
	}
	if time.Since(p.failingSince) > patience {
		return fmt.Errorf("publish: %w", cause)
	}
	p.disconnect()
	_, err := backoff.Retry(ctx, func() (bool, error) { return true, p.connect(ctx) },
		backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)), backoff.WithMaxElapsedTime(patience))
	if err != nil {
		return err
	}
	unacknowledged := p.flying
	p.flying = nil
	for _, f := range unacknowledged {
		p.send(f.topic, f.payload)
	}
	return nil
}
