package central

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/serve"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

var errWhichGateway = status.Error(codes.FailedPrecondition, "only a gateway knows this; name the one to ask with --gateway")

// relay makes a call at a gateway, and returns response, filled in.
func relay[M proto.Message](ctx context.Context, s *Central, gateway string, topic exchange.Topic, request proto.Message, response M) (M, error) {
	if gateway == "" {
		return response, errWhichGateway
	}
	encoded, err := proto.Marshal(request)
	if err != nil {
		return response, err
	}
	answer, err := s.ask(ctx, gateway, topic, encoded)
	switch {
	case err == nil:
		return response, serve.ReadRelayed(gateway, answer, response)
	case errors.Is(err, exchange.ErrOffline):
		return response, status.Errorf(codes.FailedPrecondition, "%v; central last heard from it at %s", err, s.Member(gateway).LastContact.Format(time.RFC3339))
	case errors.Is(err, exchange.ErrTooOld):
		return response, status.Error(codes.FailedPrecondition, err.Error())
	}
	return response, err
}

func (s *Central) getStatus(ctx context.Context, req *pb.GetStatusRequest) (*pb.GetStatusResponse, error) {
	if req.GetGatewayId() == "" {
		return s.status(ctx)
	}
	return relay(ctx, s, req.GetGatewayId(), exchange.Status, req, &pb.GetStatusResponse{})
}

func (s gatewayService) GetUsage(ctx context.Context, req *pb.GetUsageRequest) (*pb.GetUsageResponse, error) {
	return relay(ctx, s.central, req.GetGatewayId(), exchange.Usage, req, &pb.GetUsageResponse{})
}

func (s gatewayService) ListRejects(ctx context.Context, req *pb.ListRejectsRequest) (*pb.ListRejectsResponse, error) {
	return relay(ctx, s.central, req.GetGatewayId(), exchange.Rejects, req, &pb.ListRejectsResponse{})
}

func (s gatewayService) ExplainEntry(ctx context.Context, req *pb.ExplainEntryRequest) (*pb.ExplainEntryResponse, error) {
	if req.GetGatewayId() == "" {
		return s.central.explain(ctx, req.GetId())
	}
	return relay(ctx, s.central, req.GetGatewayId(), exchange.Explain, req, &pb.ExplainEntryResponse{})
}

// ask puts a question to a gateway. The error may be [exchange.ErrOffline] or [exchange.ErrTooOld].
func (s *Central) ask(ctx context.Context, gateway string, topic exchange.Topic, request []byte) ([]byte, error) {
	m := s.Member(gateway)
	if m == nil || m.Epoch() == 0 || gateway == books.CentralID {
		return nil, fmt.Errorf("%w: central has never heard from a gateway %q; meterd fleet lists the ids", books.ErrNotFound, gateway)
	}
	var answer []byte
	var err error
	switch {
	case !m.TakesQuestions:
		err = exchange.ErrTooOld
	case s.asker == nil:
		err = exchange.ErrOffline
	default:
		answer, err = s.asker.Ask(ctx, m.ID, m.Instance(), topic, request)
	}
	if err != nil {
		return nil, fmt.Errorf("gateway %s is %w", gateway, err)
	}
	return answer, nil
}
