package testenv

import (
	"context"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Server is a gateway or central.
type Server struct {
	*Daemon
	Dir, GRPC, HTTP string
	// Broker is where a gateway takes heartbeats, and NATS is where central takes entries.
	Broker, NATS string
	Client       *client.Client
}

func newServer(t testing.TB, args ...string) *Server {
	t.Helper()
	s := &Server{Dir: filepath.Join(t.TempDir(), "data"), GRPC: Addr(t), HTTP: Addr(t)}
	s.Daemon = NewDaemon(t, Binary, slices.Insert(args, 1, "--data-dir", s.Dir, "--grpc-listen", s.GRPC, "--http-listen", s.HTTP)...)
	var err error
	s.Client, err = client.Dial(s.GRPC)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Client.Close()) })
	return s
}

// NewGateway describes a gateway with 1 s windows, and its own broker unless the flags name one.
func NewGateway(t testing.TB, flags ...string) *Server {
	t.Helper()
	broker := Addr(t)
	s := newServer(t, append([]string{"run", "--window", "1s", "--mqtt-listen", broker}, flags...)...)
	s.Broker = valueOf(flags, "--mqtt-url", "tcp://"+broker)
	return s
}

// NewCentral describes a central, with its own NATS server unless the flags name one.
func NewCentral(t testing.TB, flags ...string) *Server {
	t.Helper()
	nats := Addr(t)
	s := newServer(t, append([]string{"central", "--nats-listen", nats}, flags...)...)
	s.NATS = valueOf(flags, "--nats-url", "nats://"+nats)
	return s
}

func valueOf(flags []string, flag, otherwise string) string {
	if i := slices.Index(flags, flag); i >= 0 {
		return flags[i+1]
	}
	return otherwise
}

// Start starts the server, and waits until it is ready.
func (s *Server) Start() *Server {
	s.T.Helper()
	s.Launch()
	s.AwaitReady()
	return s
}

// AwaitReady waits for /readyz.
func (s *Server) AwaitReady() {
	s.T.Helper()
	ctx, cancel := context.WithTimeout(s.T.Context(), Patience)
	defer cancel()
	require.NoError(s.T, s.AwaitOK(ctx, "http://"+s.HTTP+"/readyz"))
	s.Client.ResetConnectBackoff()
}

// Status asks for the status, waiting for the server to take calls.
func (s *Server) Status() *pb.GetStatusResponse {
	s.T.Helper()
	ctx, cancel := context.WithTimeout(s.T.Context(), Patience)
	defer cancel()
	status, err := s.Client.GetStatus(ctx, &pb.GetStatusRequest{}, grpc.WaitForReady(true))
	require.NoError(s.T, err)
	return status
}

// Counts returns a gateway's counts of heartbeats.
func (s *Server) Counts() *pb.HeartbeatCounts { return s.Status().GetGateway().GetHeartbeats() }

// Entries lists the whole ledger.
func (s *Server) Entries() (entries []*pb.Entry) {
	s.T.Helper()
	s.Status()
	require.NoError(s.T, s.Client.EachPage(s.T.Context(), nil, func(page *pb.ListEntriesResponse) error {
		entries = append(entries, page.GetEntries()...)
		return nil
	}))
	return entries
}

// AwaitBytes waits until the ledger holds that many bytes, fails if it has more, and returns it.
func (s *Server) AwaitBytes(want uint64) (entries []*pb.Entry) {
	s.T.Helper()
	Until(s.T, "every byte is billed", func() bool { entries = s.Entries(); return Bytes(entries) >= want })
	require.Equal(s.T, want, Bytes(entries))
	return entries
}

// Bytes adds up entries, less what they withdraw.
func Bytes(entries []*pb.Entry) (total uint64) {
	for _, e := range entries {
		total += e.GetUpBytes() + e.GetDownBytes() - e.GetWithdrawnUpBytes() - e.GetWithdrawnDownBytes()
	}
	return total
}
