// Package api serves the ledger service, which gateways and central share, and converts between
// the domain's types and the proto's.
package api

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// A page of the longest ids still fits the 4 MiB that a gRPC client takes by default.
const (
	defaultPageSize = 1000
	maxPageSize     = 2000
)

// Books are a server's entries, which a catalog may price.
type Books interface {
	books.Books
	// CatalogZone names the newest catalog's zone. It is empty if there is no catalog.
	CatalogZone() string
}

// Ledger is the ledger service over any books. It reads from disk, so a slow client holds up only itself.
type Ledger struct {
	pb.UnimplementedLedgerServiceServer
	Books      Books
	Statements *books.Statements
	Status     func(context.Context, *pb.GetStatusRequest) (*pb.GetStatusResponse, error)
	// KnowsCustomers says that Books take a filter's customer, as central's do.
	KnowsCustomers bool
	// Pruned gives the entries that central has dropped. It is nil at a gateway.
	Pruned func() books.Pruned
}

// completeness adds whether central has pruned any of a period.
func (l *Ledger) completeness(c books.Completeness, period books.Filter) *pb.Completeness {
	converted := completeness(c)
	if l.Pruned != nil && l.Pruned().Reaches(period) {
		converted.Pruned, converted.PrunedBefore = true, Timestamp(l.Pruned().To)
	}
	return converted
}

func (l *Ledger) filter(f *pb.EntryFilter) (books.Filter, error) {
	if l.KnowsCustomers {
		return filterWithCustomer(f)
	}
	return Filter(f)
}

// sumsNote says what sums of entries lack under a catalog.
func (l *Ledger) sumsNote() string {
	if l.Books.CatalogZone() == "" {
		return ""
	}
	return "fees and monthly prices are only on invoices; bill customers from meterd invoice at central"
}

// GetStatus implements the service.
func (l *Ledger) GetStatus(ctx context.Context, req *pb.GetStatusRequest) (*pb.GetStatusResponse, error) {
	status, err := l.Status(ctx, req)
	if err == nil {
		status.CatalogTimeZone = l.Books.CatalogZone()
	}
	return status, err
}

// ListEntries implements the service.
func (l *Ledger) ListEntries(ctx context.Context, req *pb.ListEntriesRequest) (*pb.ListEntriesResponse, error) {
	filter, err := l.filter(req.GetFilter())
	if err != nil {
		return nil, err
	}
	if req.GetPageSize() < 0 {
		return nil, fmt.Errorf("%w: page_size is negative", books.ErrInvalid)
	}
	// Completeness is judged before the page is read, so that it claims no more than the page can hold.
	complete := l.Books.Completeness(filter.Gateway, filter.To)
	page, err := l.Books.List(ctx, filter, req.GetPageToken(), min(cmp.Or(int(req.GetPageSize()), defaultPageSize), maxPageSize))
	return &pb.ListEntriesResponse{Entries: Map(page.Entries, Entry), NextPageToken: page.Cursor, Completeness: l.completeness(complete, filter)}, err
}

// WatchEntries implements the service.
func (l *Ledger) WatchEntries(req *pb.WatchEntriesRequest, stream grpc.ServerStreamingServer[pb.WatchEntriesResponse]) error {
	filter, err := l.filter(req.GetFilter())
	if err != nil {
		return err
	}
	ctx, cursor := stream.Context(), req.GetCursor()
	if cursor == "" && req.GetOnlyNew() {
		cursor = l.Books.End()
	}
	for first := true; ; first = false {
		page, grown, err := l.Books.Since(ctx, filter, cursor, defaultPageSize)
		if err != nil {
			return err
		}
		cursor = page.Cursor
		if first || len(page.Entries) > 0 {
			if err := stream.Send(&pb.WatchEntriesResponse{Entries: Map(page.Entries, Entry), Cursor: cursor}); err != nil {
				return err
			}
		}
		if grown != nil {
			select {
			case <-grown:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// GetTotals implements the service.
func (l *Ledger) GetTotals(ctx context.Context, req *pb.GetTotalsRequest) (*pb.GetTotalsResponse, error) {
	filter, filterErr := l.filter(req.GetFilter())
	zone, zoneErr := books.ParseZone(req.GetTimeZone())
	if err := cmp.Or(filterErr, zoneErr); err != nil {
		return nil, err
	}
	by := books.Grouping{Device: req.GetByDevice(), Gateway: req.GetByGateway(), Period: books.Period(req.GetPeriod()), Zone: zone}
	if by.Period < 0 || by.Period > books.Month {
		return nil, fmt.Errorf("%w: unknown period", books.ErrInvalid)
	}
	complete := l.Books.Completeness(filter.Gateway, filter.To)
	totals, err := l.Books.Totals(ctx, filter, by)
	complete.LacksPruned, err = books.AllowPruned(err)
	return &pb.GetTotalsResponse{Note: l.sumsNote(), Completeness: l.completeness(complete, filter), Totals: Map(totals, func(t *books.Total) *pb.Total {
		total := &pb.Total{
			DeviceId: t.Device, GatewayId: t.Gateway, Currency: t.Currency, Entries: t.Entries,
			UpBytes: t.Up, DownBytes: t.Down, BillableBytes: t.Billable, Amount: billing.FormatAmount(t.Amount),
			WithdrawnUpBytes: t.WithdrawnUp, WithdrawnDownBytes: t.WithdrawnDown,
		}
		if by.Period != 0 {
			total.PeriodStart = Timestamp(time.UnixMilli(t.PeriodStart))
		}
		return total
	})}, err
}

// GetStatement implements the service.
func (l *Ledger) GetStatement(ctx context.Context, req *pb.GetStatementRequest) (*pb.GetStatementResponse, error) {
	month, err := l.Statements.Month(req.GetMonth(), req.GetTimeZone())
	if err != nil {
		return nil, err
	}
	complete := l.Books.Completeness("", month.To)
	statement, err := l.Statements.Statement(ctx, month, req.GetIncludeSimulated())
	complete.LacksPruned = statement.LacksPruned
	return &pb.GetStatementResponse{
		PeriodStart: Timestamp(statement.Month.From), PeriodEnd: Timestamp(statement.Month.To), TimeZone: statement.Month.Zone, Note: l.sumsNote(),
		ClosedAt: Timestamp(statement.ClosedAt), Completeness: l.completeness(complete, books.Filter{From: month.From, To: month.To}),
		SimulatedDevicesLeftOut: uint64(len(statement.Simulated)),
		Lines: Map(statement.Lines, func(l *books.Line) *pb.StatementLine {
			return &pb.StatementLine{
				DeviceId: l.Device, Currency: l.Currency, UpBytes: l.Up, DownBytes: l.Down, BillableBytes: l.Billable,
				Charges: billing.FormatAmount(l.Amount), CarriedOver: billing.FormatAmount(l.CarriedOver), Amount: l.Rounded(),
				WithdrawnUpBytes: l.WithdrawnUp, WithdrawnDownBytes: l.WithdrawnDown,
			}
		}),
	}, err
}

// ClosePeriod implements the service.
func (l *Ledger) ClosePeriod(ctx context.Context, req *pb.ClosePeriodRequest) (*pb.ClosePeriodResponse, error) {
	month, err := l.Statements.Month(req.GetMonth(), req.GetTimeZone())
	if err != nil {
		return nil, err
	}
	overrode, err := l.Statements.Close(ctx, month, req.GetForce())
	return &pb.ClosePeriodResponse{Overrode: overrode}, err
}
