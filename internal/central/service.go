package central

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/serve"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// service is the central service. Importing and backing up have files of their own.
type service struct {
	pb.UnimplementedCentralServiceServer
	*Central
}

// storedStatus is the part of the status that a stopped central has too.
func (s *Central) storedStatus() *pb.CentralStatus {
	backup := s.backups.Status()
	status := &pb.CentralStatus{Store: s.storeName(), Backup: &pb.BackupStatus{Dir: s.config.Backup.Dir, LastFile: backup.File, Problem: backup.Problem}}
	if backup.File != "" {
		status.Backup.Age = durationpb.New(backup.Age.Round(time.Millisecond))
	}
	if problem := s.settler.Problem(); problem != nil {
		status.SettlingProblem = problem.Error()
	}
	settled := s.settler.Current().Progress.Settled
	members, _ := s.All()
	for _, m := range members {
		status.Entries, status.BatchesSetAside = status.Entries+m.Entries, status.BatchesSetAside+m.SetAside
		for _, log := range m.Logs {
			status.UnsettledEntries += log.Stored.Seq - min(log.Stored.Seq, max(log.Base, settled[books.Log(m.ID, log.Epoch)]))
		}
	}
	return status
}

// natsProblem says what keeps central from its stream, or is nil.
func (s *Central) natsProblem() error {
	s.problemMu.Lock()
	defer s.problemMu.Unlock()
	switch {
	case s.natsFailure != nil:
		return s.natsFailure
	case s.config.NATS.URL != "" && s.nats != nil && !s.nats.IsConnected():
		return s.nats.Offline()
	case errors.Is(s.problem, errStream):
		return s.problem
	}
	return nil
}

func (s *Central) status(context.Context) (*pb.GetStatusResponse, error) {
	status := s.storedStatus()
	status.State, status.Disk = "RUNNING", api.Disk(s.disk)
	if problem := s.currentProblem(); problem != nil {
		status.State, status.Problems = "WAITING", []string{problem.Error()}
	}
	if problem := s.natsProblem(); problem != nil {
		status.NatsProblem = problem.Error()
	}
	for _, problem := range []string{status.NatsProblem, status.SettlingProblem, status.Backup.Problem} {
		if problem != "" && !slices.Contains(status.Problems, problem) {
			status.Problems = append(status.Problems, problem)
		}
	}
	if problem := s.pruner.Problem(); problem != "" {
		status.Problems = append(status.Problems, problem)
	}
	status.Problems = append(status.Problems, s.alerts.problems()...)
	for _, c := range s.config.Certificates() {
		status.Certificates = append(status.Certificates, api.Certificate(c))
		if c.Problem != "" {
			status.Problems = append(status.Problems, c.Problem)
		}
	}
	members, _ := s.All()
	status.Problems = append(status.Problems, s.cutWindows(members)...)
	for _, m := range members {
		if m.Awaited() {
			status.Gateways++
		}
		if m.Behind(time.Time{}) {
			status.GatewaysBehind++
		}
		if s.OutOfContact(m) {
			status.GatewaysOutOfContact++
		}
		if m.Problem != "" && !m.Retired {
			status.Problems = append(status.Problems, m.ID+": "+m.Problem)
		}
	}
	return &pb.GetStatusResponse{Version: serve.Version(), Role: &pb.GetStatusResponse_Central{Central: status}}, nil
}

func (s *service) GetTimeZone(context.Context, *pb.GetTimeZoneRequest) (*pb.GetTimeZoneResponse, error) {
	return &pb.GetTimeZoneResponse{TimeZone: centralBooks{s.Central}.CatalogZone()}, nil
}

func (s *service) ListGateways(context.Context, *pb.ListGatewaysRequest) (*pb.ListGatewaysResponse, error) {
	members, _ := s.All()
	resp := &pb.ListGatewaysResponse{}
	for _, m := range members {
		if m.ID == books.CentralID {
			continue
		}
		resp.Gateways = append(resp.Gateways, &pb.FleetMember{
			GatewayId: m.ID, Version: m.Version, Epoch: m.Epoch(), LastContact: api.Timestamp(s.LastHeard(m)), ProgressMark: api.Timestamp(m.Mark),
			NewestSnapshot: api.Timestamp(m.NewestSnapshot().Taken), Entries: m.Entries, Behind: m.Behind(time.Time{}),
			Retired: m.Retired, BatchesSetAside: m.SetAside, Problem: m.Problem, OutOfContact: s.OutOfContact(m),
			CatalogVersion: int64(s.settler.Current().VersionOf(m.CatalogHash)), Window: durationpb.New(m.Window), CredentialsBehind: s.devices.lackedBy(m),
		})
	}
	return resp, nil
}

func (s *service) ListOverlaps(ctx context.Context, req *pb.ListOverlapsRequest) (*pb.ListOverlapsResponse, error) {
	filter, err := api.Filter(req.GetFilter())
	if err != nil {
		return nil, err
	}
	billedTwice, err := s.entries.Overlaps(ctx, filter)
	if err != nil {
		return nil, err
	}
	overlaps, err := s.settler.Overlaps(ctx, filter, billedTwice)
	return &pb.ListOverlapsResponse{Overlaps: api.Map(overlaps, overlap)}, err
}

func overlap(o *settling.Overlap) *pb.Overlap {
	converted := &pb.Overlap{
		DeviceId: o.Device, WindowStart: api.Timestamp(time.UnixMilli(o.Start)), GatewayIds: o.Gateways,
		State: pb.OverlapState_OVERLAP_STATE_UNSETTLED, WaitingFor: o.WaitingFor, AddedBytes: o.Added, WithdrawnBytes: o.Withdrawn,
	}
	switch {
	case len(o.WaitingFor) > 0:
		converted.State = pb.OverlapState_OVERLAP_STATE_WAITING
	case o.Settled && o.Estimated:
		converted.State = pb.OverlapState_OVERLAP_STATE_ESTIMATED
	case o.Settled:
		converted.State = pb.OverlapState_OVERLAP_STATE_SETTLED
	}
	return converted
}

func (s *service) RetireGateway(ctx context.Context, req *pb.RetireGatewayRequest) (*pb.RetireGatewayResponse, error) {
	if s.Member(req.GetGatewayId()) == nil || req.GetGatewayId() == books.CentralID {
		return nil, fmt.Errorf("%w: central has never heard from a gateway %q", books.ErrNotFound, req.GetGatewayId())
	}
	_, err := s.inRound(ctx, func(r *round) error {
		r.edit(req.GetGatewayId()).Retire(time.Now())
		return nil
	})
	return &pb.RetireGatewayResponse{}, err
}
