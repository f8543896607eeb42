package serve

import (
	"context"
	"math"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
)

// inProcess calls this process's own gRPC server through memory, for the JSON routes.
// Each call has a connection of its own, so that watches cannot use up one connection's streams.
type inProcess struct{ *bufconn.Listener }

func newInProcess() inProcess { return inProcess{bufconn.Listen(32 << 10)} }

// ownConn is the server's end of such a connection.
type ownConn struct{ net.Conn }

func (p inProcess) Accept() (net.Conn, error) {
	conn, err := p.Listener.Accept()
	return ownConn{conn}, err
}

func (p inProcess) connect() (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///meterd",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return p.DialContext(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
}

func (p inProcess) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	conn, err := p.connect()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // It fails only if it is closed already.
	return conn.Invoke(ctx, method, request, response, options...)
}

func (p inProcess) NewStream(ctx context.Context, stream *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	conn, err := p.connect()
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // The context is the HTTP request's.
	return conn.NewStream(ctx, stream, method, options...)
}

// tlsFromOutside leaves out TLS for calls in the process, whose HTTP requests have been through it.
type tlsFromOutside struct {
	credentials.TransportCredentials
}

func (t tlsFromOutside) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if _, own := conn.(ownConn); own {
		return insecure.NewCredentials().ServerHandshake(conn)
	}
	return t.TransportCredentials.ServerHandshake(conn)
}
