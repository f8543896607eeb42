package ingest

import (
	"context"
	"log/slog"
	"net"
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
	source := NewSource(SourceConfig{URL: listener.Addr().String(), ClientID: "gw", Topic: DefaultTopic, Logger: slog.New(slog.DiscardHandler)})
	for range 300 {
		require.Error(t, source.session(ctx))
		require.NoError(t, ctx.Err())
	}
}
