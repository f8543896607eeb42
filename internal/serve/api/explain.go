package api

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/billing"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Explanation explains the amount of a gateway's entry, given the bytes in its window's earlier ones. It has no heartbeats yet.
func Explanation(e *billing.Entry, earlierBytes uint64) *pb.ExplainEntryResponse {
	earlierAmount, _ := e.Tariff.Price(earlierBytes)
	explained := &pb.ExplainEntryResponse{
		Entry: Entry(e), EarlierBytes: earlierBytes, EarlierAmount: earlierAmount.String(), Charges: Charges(e.Tariff, e.BytesAfter(earlierBytes)),
	}
	explained.Arithmetic = arithmetic(e, explained)
	return explained
}

// WhyNoHeartbeats says why an explanation lacks heartbeats. It is empty if that lacks none.
func WhyNoHeartbeats(explained *pb.ExplainEntryResponse) string {
	switch {
	case explained.GetEvidenceOutOfReach() != "":
		return "central has no copy of this entry's heartbeats, and cannot get them: " + explained.GetEvidenceOutOfReach()
	case explained.GetEvidenceLost():
		return "this entry was recovered from central, and its heartbeats went with the old disk"
	case explained.GetEvidenceGone():
		return "this entry's heartbeats are no longer kept"
	}
	return ""
}

// Placements converts an entry's evidence.
func Placements(c *billing.Closed) []*pb.Placement {
	return Map(c.Observations(), func(o *billing.Observation) *pb.Placement {
		return &pb.Placement{
			Heartbeat: Heartbeat(o), UpBytes: o.Up, DownBytes: o.Down, Reason: o.Reason.String(), GatewayId: c.ID.Gateway, Placed: Timestamp(o.Placed),
			WithdrawnUpBytes: o.WithdrawnUp, WithdrawnDownBytes: o.WithdrawnDown,
		}
	})
}

// Charges prices a window's bytes tier by tier.
func Charges(tariff *billing.Tariff, bytes uint64) []*pb.TierCharge {
	return Map(tariff.Shares(bytes), func(share *billing.Share) *pb.TierCharge {
		return &pb.TierCharge{Tier: Tier(&share.Tier), Bytes: share.Bytes, Amount: billing.FormatAmount(share.Cost())}
	})
}

// PriceInWords gives the steps of pricing a window's bytes.
func PriceInWords(tariff *billing.Tariff, bytes uint64) []string {
	if !slices.ContainsFunc(tariff.Tiers, func(t billing.Tier) bool { return t.PricePerMB.IsPositive() }) {
		return []string{fmt.Sprintf("tariff %q puts no price on a window; if it is monthly, central's invoice prices these bytes", tariff.Name)}
	}
	steps := []string{fmt.Sprintf("%d bytes in the window; tariff %q has %d free", bytes, tariff.Name, tariff.Tiers[0].Above)}
	for _, charge := range Charges(tariff, bytes) {
		tier := charge.GetTier()
		steps = append(steps, fmt.Sprintf("+ %s for %d bytes above %d, at %s per MB", charge.GetAmount(), charge.GetBytes(), tier.GetAboveBytes(), tier.GetPricePerMb()))
	}
	return steps
}

func arithmetic(e *billing.Entry, explained *pb.ExplainEntryResponse) []string {
	result := fmt.Sprintf("= %s %s", e.Amount, e.Tariff.Currency)
	if e.Flags&billing.FlagCredit != 0 {
		return []string{"a credit undoes all that the window was charged by then", result}
	}
	earlier := explained.GetEarlierBytes()
	before, _ := e.Tariff.Price(earlier)
	after, _ := e.Tariff.Price(e.BytesAfter(earlier))
	if e.Withdrawn() > 0 {
		return append(withdrawalInWords(e, earlier, before, after), result)
	}
	if e.Kind == billing.Adjustment && after-before != e.Amount {
		return []string{
			fmt.Sprintf("%d bytes were added to a window whose earlier entries are not all kept here", e.Bytes()),
			fmt.Sprintf("the amount is what they added to the window's price, by tariff %q", e.Tariff.Name), result,
		}
	}
	steps := PriceInWords(e.Tariff, e.BytesAfter(earlier))
	if e.Kind == billing.Adjustment {
		steps = append(steps, fmt.Sprintf("- %s for the %d bytes in earlier entries", explained.GetEarlierAmount(), earlier))
	}
	return append(steps, result)
}

// withdrawalInWords is given what the window's bytes cost before the entry and after it.
func withdrawalInWords(e *billing.Entry, earlier uint64, before, after billing.Money) []string {
	steps := []string{fmt.Sprintf("%d bytes of earlier entries are withdrawn", e.Withdrawn())}
	if e.Bytes() > 0 {
		steps[0] += fmt.Sprintf(", and %d are added", e.Bytes())
	}
	if earlier < e.Withdrawn() || e.Amount < after-before {
		return append(steps, fmt.Sprintf("those entries are not all kept here; the amount is the change in the window's price, by tariff %q", e.Tariff.Name))
	}
	steps = append(steps, PriceInWords(e.Tariff, e.BytesAfter(earlier))...)
	steps = append(steps, fmt.Sprintf("- %s for the %d bytes in earlier entries", before, earlier))
	if refunded := e.Amount - (after - before); refunded > 0 {
		steps = append(steps, fmt.Sprintf("+ %s that the window was no longer charged, as after a credit", refunded))
	}
	return steps
}

// Heartbeat converts what a heartbeat said.
func Heartbeat(o *billing.Observation) *pb.Heartbeat {
	h := &o.Heartbeat
	converted := &pb.Heartbeat{
		Timestamp: timestamppb.New(h.Timestamp), Arrived: timestamppb.New(o.Arrived),
		UpBytes: h.Up, DownBytes: h.Down, BootId: h.BootID, Counter: h.Counter, Source: o.Source,
	}
	if h.HasSeq {
		converted.Seq = &h.Seq
	}
	return converted
}
