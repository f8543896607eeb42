package central

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/serve"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

var errWhichGateway = status.Error(codes.FailedPrecondition, "only a gateway knows this; name the one to ask with --gateway")

// relay makes a call at a gateway, and fills in its response.
func (s *Central) relay(ctx context.Context, gateway string, topic exchange.Topic, request, response proto.Message) error {
	if gateway == "" {
		return errWhichGateway
	}
	encoded, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	answer, err := s.ask(ctx, gateway, topic, encoded)
	switch {
	case err == nil:
		return serve.ReadRelayed(gateway, answer, response)
	case errors.Is(err, exchange.ErrOffline):
		return status.Errorf(codes.FailedPrecondition, "%v; central last heard from it at %s", err, s.Member(gateway).LastContact.Format(time.RFC3339))
	case errors.Is(err, exchange.ErrTooOld):
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	return err
}

func (s *Central) getStatus(ctx context.Context, req *pb.GetStatusRequest) (*pb.GetStatusResponse, error) {
	if req.GetGatewayId() == "" {
		return s.status(ctx)
	}
	resp := &pb.GetStatusResponse{}
	return resp, s.relay(ctx, req.GetGatewayId(), exchange.Status, req, resp)
}

func (s gatewayService) GetUsage(ctx context.Context, req *pb.GetUsageRequest) (*pb.GetUsageResponse, error) {
	resp := &pb.GetUsageResponse{}
	return resp, s.central.relay(ctx, req.GetGatewayId(), exchange.Usage, req, resp)
}

func (s gatewayService) ListRejects(ctx context.Context, req *pb.ListRejectsRequest) (*pb.ListRejectsResponse, error) {
	resp := &pb.ListRejectsResponse{}
	return resp, s.central.relay(ctx, req.GetGatewayId(), exchange.Rejects, req, resp)
}

func (s gatewayService) ExplainEntry(ctx context.Context, req *pb.ExplainEntryRequest) (*pb.ExplainEntryResponse, error) {
	if req.GetGatewayId() == "" {
		return s.central.explain(ctx, req.GetId())
	}
	resp := &pb.ExplainEntryResponse{}
	return resp, s.central.relay(ctx, req.GetGatewayId(), exchange.Explain, req, resp)
}
