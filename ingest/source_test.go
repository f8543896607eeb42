package ingest

import (
	"context"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"
)

// hangUp is a broker that accepts each client, and closes the connection at once.
func hangUp(listener net.Listener) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		if _, err := packets.ReadPacket(conn); err == nil {
			_ = packets.NewControlPacket(packets.Connack).Write(conn)
		}
		_ = conn.Close()
	}
}

func TestASessionEndsWhenTheBrokerHangsUpDuringTheSubscription(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { require.NoError(t, listener.Close()) }()
	go hangUp(listener)

	// Only some attempts meet the race, and each of those would hang for longer than this.
	ctx, cancel := context.WithTimeout(t.Context(), 29*time.Second)
	defer cancel()
	source := subscriber(SourceConfig{URL: listener.Addr().String(), ClientID: "gw", Logger: slog.New(slog.DiscardHandler)})
	for range 300 {
		require.Error(t, source.session(ctx))
		require.NoError(t, ctx.Err())
	}
}

// neverConfirm is a broker whose backlog of one message keeps it from ever confirming a subscription.
func neverConfirm(listener net.Listener, topic string, qos byte) {
	conn, err := listener.Accept()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	_, _ = packets.ReadPacket(conn) // The source reports a failure of any of these.
	_ = packets.NewControlPacket(packets.Connack).Write(conn)
	queued := packets.PublishPacket{FixedHeader: packets.FixedHeader{MessageType: packets.Publish, Qos: qos}, TopicName: topic, MessageID: 1}
	_ = queued.Write(conn)
	_, _ = io.Copy(io.Discard, conn)
}

func TestABacklogOnTheTopicProvesTheSubscription(t *testing.T) {
	for name, c := range map[string]struct {
		topic  string
		qos    byte
		proves bool
	}{
		"on the topic":        {"devices/a/heartbeat", 1, true},
		"on an earlier topic": {"meters/a", 1, false},
		"downgraded":          {"devices/a/heartbeat", 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
			require.NoError(t, err)
			defer func() { require.NoError(t, listener.Close()) }()
			go neverConfirm(listener, c.topic, c.qos)

			ctx, stop := context.WithTimeout(t.Context(), time.Minute)
			defer stop()
			var source *Source
			seen := make(chan SourceStatus, 1)
			source = subscriber(SourceConfig{
				URL: listener.Addr().String(), ClientID: "gw", Logger: slog.New(slog.DiscardHandler),
				Deliver: func(context.Context, string, string, bool, func()) error {
					seen <- source.Status()
					stop()
					return nil
				},
			})
			source.Run(ctx)
			require.Len(t, seen, 1)
			require.Equal(t, c.proves, (<-seen).Subscribed)
			require.Empty(t, source.Subscribed(), "only a confirmation may let devices in")
			require.False(t, source.Status().Subscribed)
		})
	}
}

// blocked is a broker whose queue holds a heartbeat, and then a message that no client can take.
func blocked(listener net.Listener) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		_, _ = packets.ReadPacket(conn) // The source reports a failure of any of these.
		_ = packets.NewControlPacket(packets.Connack).Write(conn)
		queued := packets.PublishPacket{FixedHeader: packets.FixedHeader{MessageType: packets.Publish, Qos: 1}, TopicName: "devices/a/heartbeat", MessageID: 1}
		_ = queued.Write(conn)
		_, _ = conn.Write([]byte{packets.Publish<<4 | 2, 0xff, 0xff, 0xff, 0x7f})
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
	}
}

func TestAnOversizedMessageStaysTheProblemAcrossReconnects(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { require.NoError(t, listener.Close()) }()
	go blocked(listener)

	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var source *Source
	var deliveries atomic.Int32
	seen := make(chan SourceStatus, 100)
	source = subscriber(SourceConfig{
		URL: listener.Addr().String(), ClientID: "gw", Logger: slog.New(slog.DiscardHandler),
		Deliver: func(context.Context, string, string, bool, func()) error {
			if seen <- source.Status(); deliveries.Add(1) == 4 {
				stop()
			}
			return nil
		},
	})
	source.Run(ctx)
	require.GreaterOrEqual(t, len(seen), 4)
	<-seen // The first connection had not met the message yet.
	for range 3 {
		status := <-seen
		require.ErrorContains(t, status.Problem, "too large")
		require.False(t, status.Subscribed)
	}
}

func subscriber(config SourceConfig) *Source {
	source := NewSource(config)
	source.SetTopics(DefaultTopic)
	return source
}
