package scope

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/serve/access"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// ownEntries narrows a filter to the customer's windows.
func (v view) ownEntries(filter *pb.EntryFilter) (_ *pb.EntryFilter, err error) {
	if filter.GetGatewayId() != "" {
		return nil, access.ErrNotOwn
	}
	filter = cmp.Or(filter, &pb.EntryFilter{})
	filter.CustomerId, err = v.confine(filter.CustomerId)
	return filter, err
}

func (v view) listEntries(req *pb.ListEntriesRequest, ask func() (*pb.ListEntriesResponse, error)) (_ *pb.ListEntriesResponse, err error) {
	if req.Filter, err = v.ownEntries(req.GetFilter()); err != nil {
		return nil, err
	}
	if req.PageToken, err = v.unseal(req.GetPageToken()); err != nil {
		return nil, err
	}
	page, err := ask()
	if err != nil {
		return nil, err
	}
	hideOtherGateways(v, page.GetCompleteness(), page.GetEntries())
	for _, e := range page.GetEntries() {
		v.redactEntry(e)
	}
	page.NextPageToken = v.seal(page.GetNextPageToken())
	return page, nil
}

func (v view) getTotals(req *pb.GetTotalsRequest, ask func() (*pb.GetTotalsResponse, error)) (_ *pb.GetTotalsResponse, err error) {
	if req.Filter, err = v.ownEntries(req.GetFilter()); err != nil {
		return nil, err
	}
	sums, err := ask()
	if err != nil {
		return nil, err
	}
	hideOtherGateways(v, sums.GetCompleteness(), sums.GetTotals())
	for _, total := range sums.GetTotals() {
		total.GatewayId = v.standIn(total.GetGatewayId())
	}
	return sums, nil
}

// redactEntry takes out the gateway's name, and a tariff that is not the customer's.
// A gateway bills by its own tariff, or by the previous owner's, until it has the catalog that says otherwise.
func (v view) redactEntry(e *pb.Entry) {
	e.Id, e.GatewayId = v.standInEntry(e.GetId()), v.standIn(e.GetGatewayId())
	terms := v.central.Catalog().Terms(e.GetDeviceId(), e.GetWindowStart().AsTime().UnixMilli())
	if terms.Customer.ID != v.customer || terms.Tariff.Name != e.GetTariff() {
		e.Tariff, e.Tiers = "", nil
	}
}

func (v view) had(device string, at *timestamppb.Timestamp) (bool, error) {
	instant := at.AsTime().UnixMilli()
	spans, err := v.central.Owned(v.customer, []string{device}, instant, instant+1)
	return len(spans) > 0, err
}

// explainEntry answers for another's entry just as for one that does not exist.
func (v view) explainEntry(req *pb.ExplainEntryRequest, ask func() (*pb.ExplainEntryResponse, error)) (*pb.ExplainEntryResponse, error) {
	if req.GetGatewayId() != "" {
		return nil, access.ErrNotOwn
	}
	notOwn := fmt.Errorf("%w: no device of yours has the entry %.100q", books.ErrNotFound, req.GetId())
	req.Id = v.realEntry(req.GetId())
	explained, err := ask()
	// Central asks the gateway for an entry that it lacks. Only such an answer comes with a code.
	if errors.Is(err, books.ErrNotFound) || err != nil && status.Code(err) != codes.Unknown {
		return nil, notOwn
	} else if err != nil {
		return nil, err
	}
	e := explained.GetEntry()
	if had, err := v.had(e.GetDeviceId(), e.GetWindowStart()); !had {
		return nil, cmp.Or(err, notOwn)
	}
	if explained.Heartbeats, err = v.ownHeartbeats(e.GetDeviceId(), explained.GetHeartbeats()); err != nil {
		return nil, err
	}
	if v.redactEntry(e); e.GetTariff() == "" {
		explained.Charges, explained.Arithmetic = nil, []string{
			"this was priced before your tariff was known here; any difference is in the window's adjustments",
			fmt.Sprintf("= %s %s", e.GetAmount(), e.GetCurrency()),
		}
	}
	v.hideGatewaysIn(explained)
	return explained, nil
}

// ownHeartbeats keeps those of the customer's time. Of any other it keeps only the bytes that it put into this window, if it did.
func (v view) ownHeartbeats(device string, placements []*pb.Placement) ([]*pb.Placement, error) {
	for _, p := range placements {
		h := p.GetHeartbeat()
		switch had, err := v.had(device, cmp.Or(p.GetPlaced(), h.GetTimestamp())); {
		case err != nil:
			return nil, err
		case had:
		case cmp.Or(p.GetUpBytes(), p.GetDownBytes(), p.GetWithdrawnUpBytes(), p.GetWithdrawnDownBytes()) > 0:
			p.Heartbeat = &pb.Heartbeat{Timestamp: h.GetTimestamp(), Arrived: h.GetArrived()}
		default:
			p.Heartbeat = nil
		}
	}
	return slices.DeleteFunc(placements, func(p *pb.Placement) bool { return p.GetHeartbeat() == nil }), nil
}
