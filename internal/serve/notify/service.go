package notify

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/alertlist"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const (
	pageSize = 1000
	// lookedAt bounds the work of one call whose filter matches little.
	lookedAt = 50_000
)

// Service lists a server's alerts.
type Service struct {
	pb.UnimplementedAlertServiceServer
	List *alertlist.List
	// Elsewhere answers a request that names a gateway. It returns nil to leave that to this list.
	Elsewhere func(context.Context, *pb.ListAlertsRequest) (*pb.ListAlertsResponse, error)
}

// ListAlerts implements the service. A page token is the number of the alert to start at.
func (s *Service) ListAlerts(ctx context.Context, req *pb.ListAlertsRequest) (*pb.ListAlertsResponse, error) {
	if req.GetGatewayId() != "" {
		if resp, err := s.Elsewhere(ctx, req); resp != nil || err != nil {
			return resp, err
		}
	}
	last, _ := s.List.Last()
	first := uint64(1)
	if req.GetNewestFirst() {
		first = last
	}
	next, err := strconv.ParseUint(cmp.Or(req.GetPageToken(), fmt.Sprint(first)), 10, 64)
	if err != nil || req.GetPageSize() < 0 {
		return nil, fmt.Errorf("%w: bad page_token or page_size", books.ErrInvalid)
	}
	resp, limit, seen := &pb.ListAlertsResponse{}, min(cmp.Or(int(req.GetPageSize()), pageSize), pageSize), 0
	for a, err := range s.List.From(next, req.GetNewestFirst()) {
		if err != nil {
			return nil, err
		}
		if len(resp.Alerts) == limit || seen == lookedAt {
			resp.NextPageToken = fmt.Sprint(a.Number)
			break
		}
		seen++
		next = a.Number + 1
		if cmp.Or(req.GetDeviceId(), a.Device) == a.Device && cmp.Or(req.GetCustomerId(), a.Customer) == a.Customer {
			resp.Alerts = append(resp.Alerts, &pb.Alert{
				Id: a.ID, Alert: a.Name, DeviceId: a.Device, CustomerId: a.Customer,
				PeriodStart: timestamppb.New(a.PeriodStart), At: timestamppb.New(a.At), Bytes: a.Bytes, Amount: a.Amount,
				Currency: a.Currency, Measure: string(a.Measure), Threshold: a.Threshold, Per: a.Per, AllowanceBytes: a.Allowance,
			})
		}
	}
	if !req.GetNewestFirst() {
		resp.ResumeToken = fmt.Sprint(next)
	}
	return resp, nil
}
