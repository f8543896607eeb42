package api

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Map converts each element of a list.
func Map[From, To any](list []From, convert func(*From) To) []To {
	converted := make([]To, len(list))
	for i := range list {
		converted[i] = convert(&list[i])
	}
	return converted
}

// Entry converts an entry. One that is not in a ledger gets no id.
func Entry(e *billing.Entry) *pb.Entry {
	entry := &pb.Entry{
		GatewayId: e.ID.Gateway, DeviceId: e.Device, Kind: pb.EntryKind_ENTRY_KIND_BILL,
		WindowStart: timestamppb.New(e.Window.Begins()), WindowEnd: timestamppb.New(e.Window.Ends()), Lap: e.Window.Lap,
		UpBytes: e.Up, DownBytes: e.Down, BillableBytes: e.Billable, Heartbeats: e.Heartbeats,
		Amount: e.Amount.String(), Currency: e.Tariff.Currency, Tariff: e.Tariff.Name, Tiers: Map(e.Tariff.Tiers, Tier),
		Flags: e.Flags.Names(), Reason: e.Reason, WithdrawnUpBytes: e.WithdrawnUp, WithdrawnDownBytes: e.WithdrawnDown,
	}
	if e.ID.Seq != 0 {
		entry.Id = e.ID.String()
	}
	if e.Kind == billing.Adjustment {
		entry.Kind = pb.EntryKind_ENTRY_KIND_ADJUSTMENT
	}
	return entry
}

// Tier converts a tier.
func Tier(t *billing.Tier) *pb.Tier {
	return &pb.Tier{AboveBytes: t.Above, PricePerMb: t.PricePerMB.String()}
}

// Timestamp converts a time, and leaves the zero time unset.
func Timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// Filter checks and converts a filter, for a reader that knows no customers.
func Filter(f *pb.EntryFilter) (books.Filter, error) {
	filter, err := filterWithCustomer(f)
	if err == nil && filter.Customer != nil {
		err = fmt.Errorf("%w: only central's entries and totals can be selected by customer", books.ErrInvalid)
	}
	return filter, err
}

func filterWithCustomer(f *pb.EntryFilter) (books.Filter, error) {
	f = cmp.Or(f, &pb.EntryFilter{})
	filter := books.Filter{Device: f.GetDeviceId(), Gateway: f.GetGatewayId(), Charged: f.GetCharged(), Customer: f.CustomerId}
	for target, given := range map[*time.Time]*timestamppb.Timestamp{&filter.From: f.GetFrom(), &filter.To: f.GetTo()} {
		if given == nil {
			continue
		}
		if err := given.CheckValid(); err != nil {
			return filter, fmt.Errorf("%w: %w", books.ErrInvalid, err)
		}
		*target = given.AsTime()
	}
	if !filter.To.IsZero() && filter.To.Before(filter.From) {
		return filter, fmt.Errorf("%w: from is after to", books.ErrInvalid)
	}
	return filter, nil
}

// CreditRequest checks a request, and returns its device and period as a filter.
func CreditRequest(req *pb.CreditRequest) (filter books.Filter, reason string, err error) {
	filter, err = Filter(&pb.EntryFilter{DeviceId: req.GetDeviceId(), From: req.GetFrom(), To: req.GetTo()})
	reason, reasonErr := Reason(req.GetReason())
	switch {
	case err != nil:
	case filter.Device == "" || filter.From.IsZero() || filter.To.IsZero():
		err = fmt.Errorf("%w: device_id, from and to are required", books.ErrInvalid)
	case filter.From.Equal(filter.To):
		err = fmt.Errorf("%w: the period is empty, since --to is not included; for one whole day, give the next day as --to", books.ErrInvalid)
	case reasonErr != nil:
		err = reasonErr
	case time.Until(filter.To) > 24*time.Hour && !req.GetForce():
		// A mistyped year would waive all the time up to it.
		err = fmt.Errorf("%w: the period ends at %s, over a day from now; check the date in --to, or use --force", books.ErrRefused, filter.To.Format(time.RFC3339))
	}
	return filter, reason, err
}

// Reason checks the reason for a credit or a reissue, which an invoice will show.
func Reason(typed string) (string, error) {
	const maxReason = 200
	reason := strings.TrimSpace(typed)
	if reason == "" || len(reason) > maxReason || strings.ContainsFunc(reason, unicode.IsControl) {
		return "", fmt.Errorf("%w: the reason must be one line of up to %d bytes", books.ErrInvalid, maxReason)
	}
	return reason, nil
}

func completeness(c books.Completeness) *pb.Completeness {
	return &pb.Completeness{CompleteUntil: Timestamp(c.Until), GatewaysBehind: c.Behind, Pruned: c.Pruned, LacksPruned: c.LacksPruned}
}
