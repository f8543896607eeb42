package gateway

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/keyed"
	pb "github.com/meterd/meterd/proto/meterd/v1"
	"github.com/meterd/meterd/state"
	"github.com/meterd/meterd/upload"
)

// service is the gateway service. Its larger calls have files of their own.
type service struct {
	pb.UnimplementedGatewayServiceServer
	*gateway
}

var errNoDevice = fmt.Errorf("%w: device_id is required", books.ErrInvalid)

// checkAddressee keeps a request for another gateway from getting this one's answer.
func (g *gateway) checkAddressee(id string) error {
	if own := g.identity().ID; id != "" && id != own {
		return fmt.Errorf("%w: this is gateway %s, not %.100q; only central can ask another", books.ErrInvalid, own, id)
	}
	return nil
}

func (s *service) GetUsage(ctx context.Context, req *pb.GetUsageRequest) (*pb.GetUsageResponse, error) {
	const recentRejects = 8
	if err := s.checkAddressee(req.GetGatewayId()); err != nil {
		return nil, err
	}
	device := req.GetDeviceId()
	if device == "" {
		return nil, errNoDevice
	}
	usage, known, err := s.usage(ctx, device)
	if err != nil {
		return nil, err
	}
	resp := &pb.GetUsageResponse{Held: int64(usage.Held), RecentDuplicates: api.Map(usage.Duplicates, api.Heartbeat)}
	usage.Entry.ID.Gateway = s.identity().ID
	if known {
		resp.Open = api.Entry(&usage.Entry)
	}
	return resp, s.eachReject(ctx, 0, device, func(r *billing.Rejection) bool {
		resp.RecentRejects = append(resp.RecentRejects[max(0, len(resp.RecentRejects)-recentRejects+1):], reject(r))
		return true
	})
}

// usage returns a device's open window, and whether the meter knows the device.
func (s *service) usage(ctx context.Context, device string) (billing.Usage, bool, error) {
	var usage billing.Usage
	var known bool
	var usageErr error
	if err := s.peek(ctx, device, func(c state.Context) { usage, known, usageErr = s.meter.Usage(c, device, time.Now()) }); err != nil {
		return billing.Usage{}, false, err
	}
	return usage, known, usageErr
}

func (s *service) ListCheckpoints(context.Context, *pb.ListCheckpointsRequest) (*pb.ListCheckpointsResponse, error) {
	return &pb.ListCheckpointsResponse{Checkpoints: api.Map(s.task.Status().Checkpoints, func(r *keyed.CheckpointReport) *pb.Checkpoint {
		c := &pb.Checkpoint{
			Number: int64(r.Number), Started: timestamppb.New(r.Started), Trigger: r.Trigger, Bytes: r.Bytes,
			OnMailbox: durationpb.New(r.OnMailbox), OffMailbox: durationpb.New(r.OffMailbox), Alignment: durationpb.New(r.Alignment),
			Subtasks: api.Map(r.Subtasks(), func(s *keyed.SubtaskReport) *pb.Subtask {
				return &pb.Subtask{Index: int64(s.Index), Alignment: durationpb.New(s.Alignment), QueuedBytes: s.QueuedBytes, BackPressure: durationpb.New(s.BackPressure)}
			}),
		}
		if r.Failure != nil {
			c.Failure = r.Failure.Error()
		}
		return c
	})}, nil
}

func (s *service) ExportUnsent(_ *pb.ExportUnsentRequest, stream grpc.ServerStreamingServer[pb.ExportUnsentResponse]) error {
	self, extent := s.identity(), s.ledger.Extent()
	stretches := slices.Concat(self.Exported, self.Stranded, []upload.Unsent{{Progress: self.Progress, End: extent.End}})
	for i := range stretches {
		// What was exported before, or never had an uplink to wait for, may be pruned by now.
		stretches[i].Progress.Confirmed = max(stretches[i].Progress.Confirmed, extent.Pruned)
	}
	err := api.SendFile(
		func(data []byte) error { return stream.Send(&pb.ExportUnsentResponse{Data: data}) },
		func(w io.Writer) error { return upload.Export(w, self.ID, outbox{s.gateway}, stretches...) })
	if err != nil || len(self.Stranded) == 0 {
		return err
	}
	return s.change(func(self *identity) { self.Stranded, self.Exported = nil, append(self.Exported, self.Stranded...) })
}
