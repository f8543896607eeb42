package client

import (
	"cmp"
	"context"
	"net"
	"time"

	"google.golang.org/grpc/credentials"
)

// alerting is TLS whose failed writes name their cause. Under TLS 1.3 a server refuses a certificate
// after the client's handshake is over, so gRPC's first writes would only see a broken pipe.
type alerting struct {
	credentials.TransportCredentials
}

func (a alerting) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := a.TransportCredentials.ClientHandshake(ctx, authority, raw)
	if err != nil {
		return nil, nil, err
	}
	return alertingConn{conn}, info, nil
}

type alertingConn struct{ net.Conn }

func (c alertingConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err != nil && c.SetReadDeadline(time.Now().Add(time.Second)) == nil {
		// A TLS connection repeats its alert to every reader.
		_, alert := c.Read(make([]byte, 1))
		err = cmp.Or(alert, err)
	}
	return n, err
}
