package central

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/charging/roaming"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// withdrawals are what central's corrections of one window have withdrawn of its heartbeats.
type withdrawals map[roaming.PartID]roaming.Withdrawal

// lookAround returns a look at the entries around a window, and what central has withdrawn from that window.
func (s *Central) lookAround(ctx context.Context, window []billing.Entry) (*roaming.Look, withdrawals, error) {
	look, err := s.settler.LookAt(ctx, &window[0])
	if err != nil {
		return nil, nil, err
	}
	around, _ := look.Entries()
	_, err = s.recall(around)
	return look, roaming.Withdrawals(window, around), err
}

// addHeartbeats adds those of a gateway's entry to an explanation, or else says why it cannot.
// They come from the evidence that central keeps or, without that, from the gateway.
func (s *Central) addHeartbeats(ctx context.Context, explained *pb.ExplainEntryResponse, e *billing.Entry, withdrawn withdrawals) error {
	closed := []billing.Closed{{Entry: *e}}
	unasked, err := s.recall(closed)
	if err != nil || e.Flags&billing.FlagCredit != 0 {
		return err
	}
	for i, p := range api.Placements(&closed[0]) {
		w := withdrawn[roaming.PartID{Entry: e.ID, Index: i}]
		p.CentralWithdrewBytes, p.CopyOfGatewayId = w.Bytes, w.CopyOf
		explained.Heartbeats = append(explained.Heartbeats, p)
	}
	// A gateway that is out of reach may take seconds to seem so, which one explanation waits for only once.
	if closed[0].Evidence != nil || explained.GetEvidenceOutOfReach() != "" {
		return nil
	}
	answer, err := s.askToExplain(ctx, e.ID)
	explained.Heartbeats = append(explained.Heartbeats, answer.GetHeartbeats()...)
	explained.EvidenceGone = explained.GetEvidenceGone() || answer.GetEvidenceGone() || err != nil
	explained.EvidenceLost = explained.GetEvidenceLost() || answer.GetEvidenceLost()
	if isPruned := len(unasked) == 0 || status.Code(err) == codes.NotFound; err != nil && !isPruned {
		explained.EvidenceOutOfReach = status.Convert(err).Message()
	}
	return ctx.Err()
}

func (s *Central) askToExplain(ctx context.Context, id billing.EntryID) (*pb.ExplainEntryResponse, error) {
	if m := s.Member(id.Gateway); m != nil && m.Retired {
		return nil, fmt.Errorf("gateway %s is retired", id.Gateway)
	}
	return relay(ctx, s, id.Gateway, exchange.Explain, &pb.ExplainEntryRequest{Id: id.String()}, &pb.ExplainEntryResponse{})
}
