package central

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"google.golang.org/grpc"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// invoiceService serves the catalog and the invoices.
type invoiceService struct {
	pb.UnimplementedInvoiceServiceServer
	settler *settling.Settler
	months  *months.Months
	// tokenName names the token of a call, if it has one with a name.
	tokenName func(context.Context) string
}

var outcomes = map[months.Outcome]pb.ApplyOutcome{
	months.Applied:       pb.ApplyOutcome_APPLY_OUTCOME_APPLIED,
	months.Unchanged:     pb.ApplyOutcome_APPLY_OUTCOME_UNCHANGED,
	months.NeedsBackdate: pb.ApplyOutcome_APPLY_OUTCOME_NEEDS_BACKDATE,
	months.NeedsVersion:  pb.ApplyOutcome_APPLY_OUTCOME_NEEDS_VERSION,
	months.OtherVersion:  pb.ApplyOutcome_APPLY_OUTCOME_OTHER_VERSION,
}

func (s *invoiceService) ApplyCatalog(stream grpc.ClientStreamingServer[pb.ApplyCatalogRequest, pb.ApplyCatalogResponse]) error {
	application, err := receiveApplication(stream.Recv)
	if err != nil {
		return err
	}
	if application.By, err = s.author(stream.Context(), application.By); err != nil {
		return err
	}
	verdict, err := s.months.Apply(stream.Context(), application)
	if err != nil {
		return err
	}
	return stream.SendAndClose(&pb.ApplyCatalogResponse{
		Outcome: outcomes[verdict.Outcome], Version: catalogVersion(&verdict.Version), Differences: api.Map(verdict.Differences, api.InvoiceDifference),
		ClosedMonths: verdict.ClosedMonths, SkippedCharges: verdict.SkippedCharges, Undone: verdict.Undone, ReplacesVersion: int64(verdict.Replaces),
	})
}

// author adds the name of a call's token to whom the caller says it is.
func (s *invoiceService) author(ctx context.Context, appliedBy string) (string, error) {
	const maxLength = 200
	if len(appliedBy) > maxLength {
		return "", fmt.Errorf("%w: applied_by may take up to %d bytes", books.ErrInvalid, maxLength)
	}
	if name := s.tokenName(ctx); name != "" {
		return strings.TrimSpace(appliedBy + " with token " + name), nil
	}
	return appliedBy, nil
}

func receiveApplication(receive func() (*pb.ApplyCatalogRequest, error)) (*catalogs.Application, error) {
	const bufferSize = 256 << 10
	application := &catalogs.Application{}
	toml, sheet := bufio.NewWriterSize(&application.TOML, bufferSize), bufio.NewWriterSize(&application.Sheet, bufferSize)
	var tomlBytes, sheetBytes int
	for first := true; ; first = false {
		req, err := receive()
		if errors.Is(err, io.EOF) {
			return application, cmp.Or(toml.Flush(), sheet.Flush())
		} else if err != nil {
			return nil, err
		}
		if first {
			application.DryRun, application.Backdate, application.By, application.IfVersion = req.GetDryRun(), req.GetBackdate(), req.GetAppliedBy(), req.IfVersion
		}
		tomlBytes += len(req.GetToml())
		sheetBytes += len(req.GetAssignments())
		if tomlBytes > catalog.MaxTOMLBytes || sheetBytes > catalog.MaxSheetBytes {
			return nil, fmt.Errorf("%w: a catalog may take up to %d MiB, and its spreadsheet %d MiB", books.ErrInvalid, catalog.MaxTOMLBytes>>20, catalog.MaxSheetBytes>>20)
		}
		_, _ = toml.Write(req.GetToml()) // Flush reports a failure of either.
		_, _ = sheet.Write(req.GetAssignments())
	}
}

func catalogVersion(v *catalogs.Version) *pb.CatalogVersion {
	var edit string
	if v.Edit != nil {
		edit = v.Edit.Summary
	}
	return &pb.CatalogVersion{
		Version: int64(v.Number), AppliedAt: api.Timestamp(v.At), AppliedBy: v.By, Hash: v.Hash, TimeZone: v.Zone,
		Tariffs: int64(v.Size.Tariffs), Customers: int64(v.Size.Customers), Assignments: int64(v.Size.Assignments), Backdated: v.Backdated, Edit: edit,
	}
}

func (s *invoiceService) GetCatalog(req *pb.GetCatalogRequest, stream grpc.ServerStreamingServer[pb.GetCatalogResponse]) error {
	version, file, err := s.settler.Current().Source(req.GetVersion(), req.GetAssignments())
	if err != nil {
		return err
	}
	if err := stream.Send(&pb.GetCatalogResponse{Version: catalogVersion(&version), HasAssignments: version.HasSheet}); err != nil {
		return err
	}
	return api.SendFile(
		func(data []byte) error { return stream.Send(&pb.GetCatalogResponse{Data: data}) },
		func(out io.Writer) error { _, err := io.Copy(out, file.Reader()); return err })
}

func (s *invoiceService) ListCatalogVersions(context.Context, *pb.ListCatalogVersionsRequest) (*pb.ListCatalogVersionsResponse, error) {
	return &pb.ListCatalogVersionsResponse{Versions: api.Map(s.settler.Current().Versions, catalogVersion)}, nil
}

func (s *invoiceService) ListInvoices(ctx context.Context, req *pb.ListInvoicesRequest) (*pb.ListInvoicesResponse, error) {
	month, err := s.months.Invoices(ctx, months.Query{
		Month: req.GetMonth(), Simulated: req.GetIncludeSimulated(), Breakdown: req.GetDevices(), History: req.GetHistory(), Customer: req.CustomerId,
	})
	if err != nil {
		return nil, err
	}
	if id := req.GetCustomerId(); req.CustomerId != nil {
		if _, listed := s.settler.Current().Catalog.Customer(id); !listed && len(month.Invoices) == 0 {
			return nil, fmt.Errorf("%w: the catalog has no customer with the id %.100q", books.ErrNotFound, id)
		}
	}
	return api.Invoices(month), nil
}

func (s *invoiceService) ReissueInvoices(ctx context.Context, req *pb.ReissueInvoicesRequest) (*pb.ReissueInvoicesResponse, error) {
	reason, err := api.Reason(req.GetReason())
	if err != nil {
		return nil, err
	}
	done, err := s.months.Reissue(ctx, months.Reissuing{Month: req.GetMonth(), Reason: reason, DryRun: req.GetDryRun(), Force: req.GetForce(), Breakdown: req.GetDevices()})
	if err != nil {
		return nil, err
	}
	return &pb.ReissueInvoicesResponse{Documents: api.Invoices(done.Documents), Overrode: done.Overrode, TakenBackOn: done.TakenBackOn}, nil
}

// ledgerService is the shared one, but for the months, which at central follow the catalog.
type ledgerService struct {
	*api.Ledger
	settler *settling.Settler
	months  *months.Months
}

func (s ledgerService) GetStatement(ctx context.Context, req *pb.GetStatementRequest) (*pb.GetStatementResponse, error) {
	month, err := s.months.Month(req.GetMonth(), req.GetTimeZone())
	if err != nil {
		return nil, err
	}
	statement, err := s.Ledger.GetStatement(ctx, &pb.GetStatementRequest{Month: month.Name, TimeZone: month.Zone, IncludeSimulated: req.GetIncludeSimulated()})
	if err == nil && s.settler.Current().KeepsGatewayPrices(month) {
		statement.Note = ""
	}
	return statement, err
}

func (s ledgerService) ClosePeriod(ctx context.Context, req *pb.ClosePeriodRequest) (*pb.ClosePeriodResponse, error) {
	closing := months.Closing{Month: req.GetMonth(), Zone: req.GetTimeZone(), Force: req.GetForce(), Simulated: req.GetIncludeSimulated()}
	overrode, err := s.months.Close(ctx, closing)
	return &pb.ClosePeriodResponse{Overrode: overrode}, err
}

// gatewayService is the part of a gateway's service that central has too.
type gatewayService struct {
	pb.UnimplementedGatewayServiceServer
	central *Central
}
