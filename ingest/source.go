package ingest

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	mqtt "github.com/eclipse/paho.mqtt.golang"

	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/wait"
)

// minPacketLimit is well above the packet limit of the shipped broker settings. A message past
// the client's limit cannot be acknowledged, so it would come again at every reconnect.
const minPacketLimit = 4 << 20

// unblockedAfter is how long a connection must last to show that an oversized message is gone.
// A broker may wait a few seconds before it sends a message again.
const unblockedAfter = 5 * time.Second

// QoS0Warning is logged for the first heartbeat at QoS 0.
const QoS0Warning = "a heartbeat came at QoS 0: it is billed, but such heartbeats can be lost; publish at QoS 1"

// SourceConfig describes a subscription.
type SourceConfig struct {
	URL                string
	Username, Password string
	// TLS, if set, is used whatever the URL's scheme.
	TLS *tls.Config
	// ClientID names the broker's session, and so the queue that fills while the source is away.
	ClientID string
	// HadSession says that an earlier run subscribed, so that a missing session means loss.
	HadSession bool
	// Inflight, if set, is the broker's in-flight window. The source then saves CPU by letting messages
	// gather for up to 100 ms, as far as that window allows.
	Inflight int
	// MaxPayload is the largest payload that Deliver has a use for. Somewhat larger ones still reach it.
	MaxPayload int
	// Deliver takes a message, waiting while there is no room. It calls ack, unless that is nil, once the message is safe.
	// A retained message is one that the broker kept from before the subscription.
	Deliver func(ctx context.Context, topic, payload string, retained bool, ack func()) error
	Logger  *slog.Logger
}

// SourceStatus is what a source knows of its broker.
type SourceStatus struct {
	// Subscribed says that the broker has confirmed the subscription, or is delivering on it.
	Subscribed bool
	// Problem says why it is not, with the remedy.
	Problem error
	// LostSessions counts the times that the broker had forgotten the session, and its queue.
	LostSessions int
}

// Source keeps a persistent QoS 1 subscription, and acknowledges a message only when told to.
type Source struct {
	config     SourceConfig
	subscribed chan struct{}
	retopic    chan struct{}
	warnedQoS0 atomic.Bool

	mu     sync.Mutex
	topics []string
	status SourceStatus
	client mqtt.Client
	// blockage is an oversized message. It outlasts the connection, since each new one looks well until it meets the message.
	blockage error
}

// NewSource makes a source, which connects when Run is called. Call [Source.SetTopics] first.
func NewSource(config SourceConfig) *Source {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	return &Source{
		config: config, subscribed: make(chan struct{}, 1), retopic: make(chan struct{}, 1),
		status: SourceStatus{Problem: errors.New("connecting")},
	}
}

// SetTopics replaces the filters to subscribe to, without a break in the connection. The next signal of Subscribed
// confirms them all. The broker's session keeps the earlier filters until [Source.Unsubscribe] drops them.
func (s *Source) SetTopics(filters ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.topics = slices.Clone(filters)
	select {
	case <-s.subscribed: // It confirmed the earlier filters.
	default:
	}
	wait.Wake(s.retopic)
}

// Subscribed gets a signal each time the broker confirms the subscription.
func (s *Source) Subscribed() <-chan struct{} { return s.subscribed }

// Status reports on the connection.
func (s *Source) Status() SourceStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := s.status
	if s.blockage != nil {
		status.Subscribed, status.Problem = false, s.blockage
	}
	return status
}

func (s *Source) setBlockage(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blockage = cause
}

// Run connects, and reconnects for ever, until ctx ends. It may then be called again.
// It reconnects by itself because paho's own reconnect hides whether the session survived.
func (s *Source) Run(ctx context.Context) {
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.MaxInterval = 100*time.Millisecond, 3*time.Second
	var logged string
	for {
		began := time.Now()
		err := s.session(ctx)
		s.mu.Lock()
		s.status.Subscribed, s.status.Problem, s.client = false, err, nil
		s.mu.Unlock()
		if ctx.Err() != nil {
			return
		}
		err = s.Status().Problem
		if time.Since(began) > 10*time.Second {
			delays.Reset()
			logged = ""
		}
		if err.Error() != logged {
			logged = err.Error()
			s.config.Logger.Warn("not receiving heartbeats; retrying", "cause", err)
		}
		if !wait.Sleep(ctx, delays.NextBackOff()) {
			return
		}
	}
}

// session runs one connection to its end.
func (s *Source) session(ctx context.Context) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	login := mqttconn.Login{Username: s.config.Username, Password: s.config.Password, TLS: s.config.TLS, Inflight: s.config.Inflight}
	var delivering sync.Once
	inbox := mqttconn.Inbox{MaxPacket: max(minPacketLimit, 2*s.config.MaxPayload), Receive: func(topic, payload string, retained bool, ack func()) {
		delivering.Do(func() { s.noteFirst(ctx, topic, ack != nil) })
		s.receive(ctx, topic, payload, retained, ack)
	}}
	login.Inbox = &inbox
	options := login.Options(ctx, s.config.URL, s.config.ClientID).
		SetCleanSession(false).
		SetAutoAckDisabled(true).
		SetMaxIncomingPacketSize(uint32(inbox.MaxPacket)).
		// The inbox leaves QoS 2 to paho.
		SetDefaultPublishHandler(func(_ mqtt.Client, m mqtt.Message) {
			inbox.Receive(m.Topic(), string(m.Payload()), m.Retained(), m.Ack)
		}).
		SetConnectionLostHandler(func(_ mqtt.Client, err error) { end(s.explainLoss(err)) })
	client := mqtt.NewClient(options)
	resumed, err := mqttconn.Connect(ctx, client)
	if err != nil {
		if !mqttconn.IsOversized(err) {
			s.setBlockage(nil) // A broker that is out of reach is the nearer problem.
		}
		return err
	}
	defer client.Disconnect(250)
	defer time.AfterFunc(unblockedAfter, func() { s.setBlockage(nil) }).Stop()
	if s.config.HadSession && !resumed {
		s.config.Logger.Error("the broker lost the session: heartbeats queued there, or sent since, are gone; turn its persistence on")
		s.mu.Lock()
		s.status.LostSessions++
		s.mu.Unlock()
		s.config.HadSession = false
	}
	return s.keepSubscribed(ctx, client)
}

// keepSubscribed asks only for filters that are new to the connection, since each request brings the retained messages again.
func (s *Source) keepSubscribed(ctx context.Context, client mqtt.Client) error {
	var confirmed []string
	for {
		wanted := s.takeTopics()
		for _, topic := range wanted {
			if slices.Contains(confirmed, topic) {
				continue
			}
			if err := s.subscribe(ctx, client, topic); err != nil {
				return err
			}
		}
		confirmed = wanted
		s.confirm(client)
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.retopic:
		}
	}
}

func (s *Source) takeTopics() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.retopic:
	default:
	}
	return s.topics
}

func (s *Source) subscribe(ctx context.Context, client mqtt.Client, topic string) error {
	token, err := mqttconn.Ask(ctx, func() mqtt.Token { return client.Subscribe(topic, 1, nil) })
	if err != nil {
		return fmt.Errorf("subscribe to %q: %w", topic, err)
	}
	// A refusal or a downgrade is no error to paho.
	if result, ok := token.(*mqtt.SubscribeToken); !ok || result.Result()[topic] != 1 {
		return fmt.Errorf("subscription refused: let this client read %q at QoS 1 in the broker's access rules, or change mqtt.topic or the source's topic", topic)
	}
	s.config.HadSession = true
	s.config.Logger.Info("subscribed", "topic", topic)
	return nil
}

func (s *Source) confirm(client mqtt.Client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Subscribed, s.status.Problem, s.client = true, nil, client
	if len(s.retopic) == 0 { // Otherwise the filters have changed meanwhile.
		wait.Wake(s.subscribed)
	}
}

// Unsubscribe drops a topic that an earlier run left in the session.
func (s *Source) Unsubscribe(ctx context.Context, topic string) error {
	s.mu.Lock()
	client := s.client
	s.mu.Unlock()
	if client == nil {
		return errors.New("not connected")
	}
	_, err := mqttconn.Ask(ctx, func() mqtt.Token { return client.Unsubscribe(topic) })
	return err
}

// noteFirst takes a connection's first message as proof of the subscription.
// The broker's confirmation comes only after the backlog, which may be long.
func (s *Source) noteFirst(ctx context.Context, topic string, acknowledged bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() == nil && acknowledged && slices.ContainsFunc(s.topics, func(filter string) bool { return MatchTopic(filter, topic) }) {
		s.status.Subscribed, s.status.Problem = true, nil
	}
}

func (s *Source) receive(ctx context.Context, topic, payload string, retained bool, ack func()) {
	if ack == nil && !s.warnedQoS0.Swap(true) {
		s.config.Logger.Warn(QoS0Warning, "topic", topic)
	}
	// Deliver fails only when the connection or the task is ending. The message then stays unacknowledged.
	_ = s.config.Deliver(ctx, topic, payload, retained, ack)
}

func (s *Source) explainLoss(err error) error {
	if mqttconn.IsOversized(err) {
		err = fmt.Errorf("a queued message is too large to receive, and blocks the rest; set the broker's max_packet_size and clear it: %w", err)
		s.setBlockage(err)
		return err
	}
	return fmt.Errorf("the broker closed the connection; if this repeats, another client may be using the id %q: %w", s.config.ClientID, err)
}
