package central

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/charging/carrier"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/parse"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// carrierService compares months with a carrier's counts.
type carrierService struct {
	pb.UnimplementedCarrierServiceServer
	months  *months.Months
	entries books.Books
}

func (s carrierService) ReconcileUsage(stream grpc.ClientStreamingServer[pb.ReconcileUsageRequest, pb.ReconcileUsageResponse]) error {
	first, counts, err := receiveCounts(stream.Recv)
	if err != nil {
		return err
	}
	tolerance, err := parse.Percent(cmp.Or(first.GetTolerance(), carrier.DefaultTolerance))
	if err != nil {
		return fmt.Errorf("%w: tolerance %.40q: %w", books.ErrInvalid, first.GetTolerance(), err)
	}
	r, err := s.months.Reconcile(stream.Context(), s.entries, months.Reconciling{
		Month: first.GetMonth(), Zone: first.GetTimeZone(), Carrier: counts, Tolerance: tolerance, Simulated: first.GetIncludeSimulated(),
	})
	if err != nil {
		return err
	}
	return stream.SendAndClose(&pb.ReconcileUsageResponse{
		Devices: uint64(r.Devices), CarrierBytes: r.Carrier, MeteredBytes: r.Metered,
		PeriodStart: api.Timestamp(r.Month.From), PeriodEnd: api.Timestamp(r.Month.To), TimeZone: r.Month.Zone,
		WaitingFor: r.WaitingFor, SimulatedDevicesLeftOut: uint64(r.SimulatedLeftOut),
		Differences: api.Map(r.Differences, func(d *carrier.Difference) *pb.UsageDifference {
			return &pb.UsageDifference{
				DeviceId: d.Device, CustomerId: d.Customer, CarrierBytes: d.Carrier, MeteredBytes: d.Metered,
				DifferenceBytes: books.NetBytes(d.Carrier, d.Metered), MissingFrom: d.MissingFrom,
			}
		}),
	})
}

// receiveCounts bounds what a caller can make central hold.
func receiveCounts(receive func() (*pb.ReconcileUsageRequest, error)) (first *pb.ReconcileUsageRequest, _ carrier.Counts, _ error) {
	const maxDevices, maxIDBytes = catalog.MaxAssignments, 128 << 20
	counts, idBytes := carrier.Counts{}, 0
	for {
		req, err := receive()
		if errors.Is(err, io.EOF) {
			return first, counts, nil
		} else if err != nil {
			return nil, nil, err
		}
		first = cmp.Or(first, req)
		for _, count := range req.GetCounts() {
			counts[count.GetDeviceId()] = books.AddBytes(counts[count.GetDeviceId()], count.GetBytes())
			idBytes += len(count.GetDeviceId())
		}
		if len(counts) > maxDevices || idBytes > maxIDBytes {
			return nil, nil, fmt.Errorf("%w: a carrier's counts may name up to %d devices, in %d MiB", books.ErrInvalid, maxDevices, maxIDBytes>>20)
		}
	}
}
