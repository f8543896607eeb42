package scope

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/serve/access"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

var handover = time.Date(2025, 2, 15, 0, 0, 0, 0, time.UTC)

// handedOver is a central at which acme has every device from the handover on.
type handedOver struct{}

func (handedOver) Catalog() *catalog.Catalog { return nil }
func (handedOver) Gateways() []string        { return []string{"depot", "50"} }

func (handedOver) Owned(_ string, devices []string, from, to int64) (books.Spans, error) {
	if from = max(from, handover.UnixMilli()); from >= to {
		return books.Spans{}, nil
	}
	return books.Spans{{Device: devices[0], From: from, To: to}}, nil
}

func acmesView() view { return view{NewRule(handedOver{}), "acme"} }

func TestAMethodWithNoScopeIsRefusedEvenToAnAdmin(t *testing.T) {
	ctx := access.WithCaller(t.Context(), access.Caller{Scope: access.Admins})
	_, err := new(Rule).Call(ctx, "/meterd.v1.LedgerService/GetNews", nil, func(context.Context, any) (any, error) { return nil, nil })
	require.ErrorIs(t, err, access.ErrNotAllowed)
}

func TestACustomerIsNotToldWhatFailed(t *testing.T) {
	ctx := access.WithCaller(t.Context(), access.Caller{Customer: "acme", Scope: access.Customers})
	failing := func(context.Context, any) (any, error) { return nil, errors.New("dial clickhouse.internal:9000") }
	_, err := acmesView().Call(ctx, pb.LedgerService_GetTotals_FullMethodName, &pb.GetTotalsRequest{}, failing)
	require.Equal(t, errNoAnswer, err)
}

func TestHeartbeatsOfThePreviousOwnerKeepOnlyTheirPartInTheWindow(t *testing.T) {
	placed := func(after time.Duration, reason string, share uint64) *pb.Placement {
		return &pb.Placement{Heartbeat: &pb.Heartbeat{Timestamp: timestamppb.New(handover.Add(after)), UpBytes: 900}, UpBytes: share, Reason: reason}
	}
	own, err := acmesView().ownHeartbeats("moved", []*pb.Placement{placed(-time.Minute, "theirs", 0), placed(-time.Second, "spread", 10), placed(0, "own", 0)})
	require.NoError(t, err)
	got := map[string][2]uint64{}
	for _, p := range own {
		got[p.GetReason()] = [2]uint64{p.GetHeartbeat().GetUpBytes(), p.GetUpBytes()}
	}
	require.Equal(t, map[string][2]uint64{"spread": {0, 10}, "own": {900, 0}}, got)
}

func TestOnlyGatewaysAreRenamedInTheArithmetic(t *testing.T) {
	v := acmesView()
	explained := &pb.ExplainEntryResponse{Arithmetic: []string{`depot billed 0.50 by tariff "depot", in entry 50.1.7; so did depot-2`}}
	v.hideGatewaysIn(explained)
	require.Equal(t, v.standIn("depot")+` billed 0.50 by tariff "depot", in entry `+v.standIn("50")+".1.7; so did depot-2", explained.GetArithmetic()[0])
	require.Equal(t, "50.1.7", v.realEntry(v.standInEntry("50.1.7")))
}

func TestAPageTokenOpensOnlyForItsCustomer(t *testing.T) {
	v := acmesView()
	sealed := v.seal("cursor")
	opened, err := v.unseal(sealed)
	require.NoError(t, err)
	require.Equal(t, "cursor", opened)
	_, err = view{v.Rule, "other"}.unseal(sealed)
	require.ErrorIs(t, err, books.ErrInvalid)
}
