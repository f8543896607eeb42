package central

import (
	"context"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func (s gatewayService) Credit(ctx context.Context, req *pb.CreditRequest) (*pb.CreditResponse, error) {
	filter, reason, err := api.CreditRequest(req)
	if err != nil {
		return nil, err
	}
	credit := rating.Credit{Device: filter.Device, Reason: reason}
	credit.From, credit.To = filter.Bounds()
	credited, err := s.central.months.Credit(ctx, credit, req.GetDryRun())
	return &pb.CreditResponse{
		Entries: api.Map(credited.Adjustments, api.Entry), Differences: api.Map(credited.Differences, api.InvoiceDifference),
		UnknownDevice: !credited.Known, CoversLaterUsage: true, CreditId: credited.ID,
	}, err
}

// creditService lists and revokes the credits that central keeps.
type creditService struct {
	pb.UnimplementedCreditServiceServer
	settler *settling.Settler
	months  *months.Months
}

func (s creditService) ListCredits(_ context.Context, req *pb.ListCreditsRequest) (*pb.ListCreditsResponse, error) {
	kept := s.settler.Current().KeptCredits()
	if device := req.GetDeviceId(); device != "" {
		kept = slices.DeleteFunc(kept, func(k settling.KeptCredit) bool { return k.Device != device })
	}
	return &pb.ListCreditsResponse{Credits: api.Map(kept, keptCredit)}, nil
}

func (s creditService) RevokeCredits(ctx context.Context, req *pb.RevokeCreditsRequest) (*pb.RevokeCreditsResponse, error) {
	done, err := s.months.RevokeCredits(ctx, req.GetIds(), req.GetDryRun())
	return &pb.RevokeCreditsResponse{
		Credits: api.Map(done.Revoked, keptCredit), Overlapping: api.Map(done.Overlapping, keptCredit),
		Entries: api.Map(done.Adjustments, api.Entry), Differences: api.Map(done.Differences, api.InvoiceDifference),
	}, err
}

func keptCredit(k *settling.KeptCredit) *pb.Credit {
	credit := &pb.Credit{
		Id: k.ID, DeviceId: k.Device, From: api.Timestamp(time.UnixMilli(k.From)), To: api.Timestamp(time.UnixMilli(k.To)), Reason: k.Reason,
		GivenAt: api.Timestamp(k.At), Revoked: k.Revoked, RevokedAt: api.Timestamp(k.RevokedAt),
	}
	if k.Entry != (billing.EntryID{}) {
		credit.EntryId = k.Entry.String()
	}
	return credit
}
