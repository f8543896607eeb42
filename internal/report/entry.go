package report

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Entry is what [Proto] makes of an entry, without its tiers. It is written out because entries come in millions.
func Entry(e *pb.Entry) Row {
	return Row{
		Text("id", e.GetId()), Text("gateway_id", e.GetGatewayId()), Text("device_id", e.GetDeviceId()),
		timestampField("window_start", e.GetWindowStart()), timestampField("window_end", e.GetWindowEnd()),
		enumField("kind", e.GetKind().Descriptor(), e.GetKind().Number()),
		Bytes("up_bytes", e.GetUpBytes()), Bytes("down_bytes", e.GetDownBytes()), Bytes("billable_bytes", e.GetBillableBytes()),
		Bytes("heartbeats", e.GetHeartbeats()), Amount("amount", e.GetAmount()), Text("currency", e.GetCurrency()), Text("tariff", e.GetTariff()),
		Texts("flags", e.GetFlags()), Count("lap", e.GetLap()), Text("reason", e.GetReason()),
		Bytes("withdrawn_up_bytes", e.GetWithdrawnUpBytes()), Bytes("withdrawn_down_bytes", e.GetWithdrawnDownBytes()),
	}
}

func timestampField(name string, at *timestamppb.Timestamp) Field {
	if at == nil {
		return Field{name: name}
	}
	return Time(name, at.AsTime())
}
