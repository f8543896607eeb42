package serve

import (
	"bytes"
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

type panickingLedger struct {
	pb.UnimplementedLedgerServiceServer
}

func (panickingLedger) GetStatus(context.Context, *pb.GetStatusRequest) (*pb.GetStatusResponse, error) {
	panic("planted in a call")
}

func (panickingLedger) WatchEntries(*pb.WatchEntriesRequest, grpc.ServerStreamingServer[pb.WatchEntriesResponse]) error {
	panic("planted in a stream")
}

func TestAHandlersPanicFailsOnlyItsCall(t *testing.T) {
	db, err := kv.Open(t.TempDir(), kv.Options{Format: 1})
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	credentials, err := access.Open(db)
	require.NoError(t, err)
	c := config.Default(config.Gateway)
	c.GRPCListen, c.HTTPListen = "127.0.0.1:0", "127.0.0.1:0"
	var log bytes.Buffer
	front, err := Open(c, credentials, slog.New(slog.NewTextHandler(&log, nil)))
	require.NoError(t, err)
	pb.RegisterLedgerServiceServer(front.GRPC, panickingLedger{})
	front.Serve(Probes{}, nil)
	client, err := client.Dial(front.GRPCAddr())
	require.NoError(t, err)

	_, err = client.GetStatus(t.Context(), &pb.GetStatusRequest{})
	require.Equal(t, codes.Internal, status.Code(err))
	require.NotContains(t, err.Error(), "planted")
	stream, err := client.WatchEntries(t.Context(), &pb.WatchEntriesRequest{})
	require.NoError(t, err)
	_, err = stream.Recv()
	require.Equal(t, codes.Internal, status.Code(err))

	require.NoError(t, client.Close())
	require.NoError(t, front.Close())
	require.Regexp(t, `GetStatus.*planted in a call.*grpc_test.go.*\n.*WatchEntries.*planted in a stream`, log.String())
}
