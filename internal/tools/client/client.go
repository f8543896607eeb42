// Package client calls the gRPC API of a gateway or of central.
package client

import (
	"context"
	"crypto/tls"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const (
	maxAnswer = 256 << 20 // lets a statement of a million devices through
	pageSize  = 2000      // the most that a server gives
)

// Client calls a gateway or central.
type Client struct {
	pb.LedgerServiceClient
	pb.GatewayServiceClient
	pb.CentralServiceClient
	pb.AccessServiceClient
	pb.InvoiceServiceClient
	pb.AlertServiceClient
	pb.CreditServiceClient
	pb.CustomerServiceClient
	pb.CarrierServiceClient
	*grpc.ClientConn
}

// Caller is what a client presents.
type Caller struct {
	Token string
	TLS   *tls.Config
}

// GetRequestMetadata is gRPC's hook for the token.
func (c Caller) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + c.Token}, nil
}

// RequireTransportSecurity is false, because loopback needs no TLS.
func (Caller) RequireTransportSecurity() bool { return false }

// Dial is [Caller.Dial] for a server that asks for nothing.
func Dial(addr string) (*Client, error) { return Caller{}.Dial(addr) }

// Dial prepares a client, which connects at its first call.
func (c Caller) Dial(addr string) (*Client, error) {
	transport := insecure.NewCredentials()
	if c.TLS != nil {
		transport = alerting{credentials.NewTLS(c.TLS)}
	}
	retry := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second}
	conn, err := grpc.NewClient("passthrough:///"+addr,
		grpc.WithTransportCredentials(transport),
		grpc.WithPerRPCCredentials(c),
		grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: 5 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswer)))
	if err != nil {
		return nil, err
	}
	return &Client{
		pb.NewLedgerServiceClient(conn), pb.NewGatewayServiceClient(conn), pb.NewCentralServiceClient(conn),
		pb.NewAccessServiceClient(conn), pb.NewInvoiceServiceClient(conn), pb.NewAlertServiceClient(conn), pb.NewCreditServiceClient(conn),
		pb.NewCustomerServiceClient(conn), pb.NewCarrierServiceClient(conn), conn,
	}, nil
}

// EachPage lists the entries that match, a page at a time. The server reads the next page while take has this one.
func (c *Client) EachPage(ctx context.Context, filter *pb.EntryFilter, take func(*pb.ListEntriesResponse) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	list := func(token string) (*pb.ListEntriesResponse, error) {
		return c.ListEntries(ctx, &pb.ListEntriesRequest{Filter: filter, PageSize: pageSize, PageToken: token})
	}
	page, err := list("")
	for err == nil && page.GetNextPageToken() != "" {
		current, listed := page, make(chan struct{})
		go func() {
			defer close(listed)
			page, err = list(current.GetNextPageToken())
		}()
		if err := take(current); err != nil {
			return err
		}
		<-listed
	}
	if err != nil {
		return err
	}
	return take(page)
}

// Follow watches until ctx ends. Once the server has answered, it resumes across restarts, and misses nothing.
func (c *Client) Follow(ctx context.Context, req *pb.WatchEntriesRequest, take func([]*pb.Entry) error) error {
	for answered := false; ; {
		stream, err := c.WatchEntries(ctx, req, grpc.WaitForReady(answered))
		for err == nil {
			var next *pb.WatchEntriesResponse
			if next, err = stream.Recv(); err == nil {
				answered, req.Cursor = true, next.GetCursor()
				err = take(next.GetEntries())
			}
		}
		if ctx.Err() != nil {
			return nil
		}
		if !answered || status.Code(err) != codes.Unavailable {
			return err
		}
	}
}
