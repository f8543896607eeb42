package gateway

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/parse"
	pb "github.com/meterd/meterd/proto/meterd/v1"
	"github.com/meterd/meterd/state"
)

// A page of rejects ends at either limit.
const (
	rejectsPageSize  = 1000
	rejectsPageBytes = 2 << 20
)

func reject(r *billing.Rejection) *pb.Reject {
	return &pb.Reject{Id: r.ID, Arrived: timestamppb.New(r.Arrived), DeviceId: r.Device, Topic: r.Topic, Cause: r.Cause, Payload: r.Payload, Source: r.Source}
}

// eachReject visits the kept rejections past an id, of one device if it is given, until visit returns false.
func (s *service) eachReject(ctx context.Context, after uint64, device string, visit func(*billing.Rejection) bool) error {
	var kept iter.Seq2[*billing.Rejection, error]
	if err := s.peek(ctx, "", func(state.Context) { kept = s.ledger.RejectionsOf(device, after) }); err != nil {
		return err
	}
	for r, err := range kept {
		if err != nil || !visit(r) {
			return err
		}
	}
	return nil
}

// rejectsUpTo yields the kept rejections up to an id. It reads a page at a time, so that the caller may change the store.
func (s *service) rejectsUpTo(ctx context.Context, last uint64) iter.Seq2[*billing.Rejection, error] {
	return func(yield func(*billing.Rejection, error) bool) {
		for after := uint64(0); ; {
			var page []*billing.Rejection
			size := 0
			err := s.eachReject(ctx, after, "", func(r *billing.Rejection) bool {
				page = append(page, r)
				size += len(r.Payload) + len(r.Topic)
				return len(page) < rejectsPageSize && size < rejectsPageBytes
			})
			if err != nil {
				yield(nil, err)
			}
			if err != nil || len(page) == 0 {
				return
			}
			for _, r := range page {
				if r.ID > last || !yield(r, nil) {
					return
				}
				after = r.ID
			}
		}
	}
}

func (s *service) ListRejects(ctx context.Context, req *pb.ListRejectsRequest) (*pb.ListRejectsResponse, error) {
	if err := s.checkAddressee(req.GetGatewayId()); err != nil {
		return nil, err
	}
	after, err := strconv.ParseUint("0"+req.GetPageToken(), 10, 64)
	if err != nil || req.GetPageSize() < 0 {
		return nil, fmt.Errorf("%w: bad page_token or page_size", books.ErrInvalid)
	}
	resp, limit, size := &pb.ListRejectsResponse{}, min(cmp.Or(int(req.GetPageSize()), rejectsPageSize), rejectsPageSize), 0
	isSought := parse.Searching(req.GetSearch())
	return resp, s.eachReject(ctx, after, req.GetDeviceId(), func(r *billing.Rejection) bool {
		if !isSought(cmp.Or(r.Device, r.Topic)) {
			return true
		}
		resp.Rejects, size = append(resp.Rejects, reject(r)), size+len(r.Payload)+len(r.Topic)
		if len(resp.Rejects) == limit || size > rejectsPageBytes {
			resp.NextPageToken = strconv.FormatUint(r.ID, 10)
		}
		return resp.NextPageToken == ""
	})
}

func (s *service) ReplayRejects(ctx context.Context, _ *pb.ReplayRejectsRequest) (*pb.ReplayRejectsResponse, error) {
	s.admin.Lock()
	defer s.admin.Unlock()
	if s.identity().OldChunk != nil { // A replay would change the count by which that resumes.
		return nil, fmt.Errorf("%w: an earlier release's queue is only partly billed; replay once the gateway is ready", books.ErrInvalid)
	}
	// An earlier replay that was cut off may still be queued.
	if err := s.task.Checkpoint(ctx); err != nil {
		return nil, err
	}
	resp, router := &pb.ReplayRejectsResponse{}, s.sources.Load().router
	last, err := s.ledger.LastRejection() // Replaying may add rejections, which must not be replayed in turn.
	if err != nil {
		return nil, err
	}
	var before, after billing.Counts
	if err := s.peek(ctx, "", func(state.Context) { before = s.meter.Counts() }); err != nil {
		return nil, err
	}
	for r, err := range s.rejectsUpTo(ctx, last) {
		if err != nil {
			return nil, err
		}
		inputs := router.Redecode(r)
		if !slices.ContainsFunc(inputs, func(in billing.Input) bool { return in.Control == nil }) {
			continue
		}
		// One submission is one journal record, so the withdrawal and the heartbeats stand or fall together.
		if err := s.task.Submit(ctx, nil, slices.Insert(inputs, 0, billing.Control{Replayed: r.ID}.Input())...); err != nil {
			return nil, err
		}
		resp.Replayed++
	}
	if err := s.task.Checkpoint(ctx); err != nil {
		return nil, err
	}
	if err := s.peek(ctx, "", func(state.Context) { after = s.meter.Counts() }); err != nil {
		return nil, err
	}
	resp.Heartbeats = uint64(after.Replayed - before.Replayed)
	return resp, s.eachReject(ctx, 0, "", func(*billing.Rejection) bool { resp.StillRejected++; return true })
}
