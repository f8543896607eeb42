package report

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// A field that is added to the message fails this test until Entry has it too.
func TestAnEntrysRowIsItsMessagesRow(t *testing.T) {
	full := &pb.Entry{
		Id: "a", GatewayId: "b", DeviceId: "=c", Kind: pb.EntryKind_ENTRY_KIND_ADJUSTMENT,
		WindowStart: &timestamppb.Timestamp{Seconds: 1, Nanos: 5e8}, WindowEnd: &timestamppb.Timestamp{Seconds: 2},
		UpBytes: 3, DownBytes: 4, BillableBytes: 5, Heartbeats: 6, Amount: "-7", Currency: "d", Tariff: "e", Flags: []string{"f", "g"},
		Lap: -8, Reason: "h", Tiers: []*pb.Tier{{AboveBytes: 9}}, WithdrawnUpBytes: 10, WithdrawnDownBytes: 11,
	}
	for _, e := range []*pb.Entry{nil, {Kind: 99}, full} {
		want := Proto(e).Without("tiers")
		for _, format := range []Format{Table, JSON, CSV} {
			require.Equal(t, printed(t, format, want, want), printed(t, format, Entry(nil), Entry(e)))
		}
	}
}

// BenchmarkEntries prints one entry again and again, which is most of the work of meterd bills.
func BenchmarkEntries(b *testing.B) {
	start := time.Date(2025, 3, 1, 12, 0, 0, 0, time.UTC)
	entry := &pb.Entry{
		Id: "gw0.1.123456", GatewayId: "gw0", DeviceId: "device_012345", Kind: pb.EntryKind_ENTRY_KIND_BILL,
		WindowStart: timestamppb.New(start), WindowEnd: timestamppb.New(start.Add(time.Minute)),
		UpBytes: 123_456_789, DownBytes: 1_234_567, BillableBytes: 24_691_356, Heartbeats: 6, Amount: "0.24691356", Currency: "CNY", Tariff: "default",
		Tiers: []*pb.Tier{{AboveBytes: 100_000_000, PricePerMb: "0.01"}},
	}
	for _, format := range []Format{Table, JSON, CSV} {
		b.Run(string(format), func(b *testing.B) {
			b.ReportAllocs()
			w := NewWriter(io.Discard, format, Entry(nil), "id", "device_id", "window_start", "kind", "up_bytes", "down_bytes", "amount", "currency", "flags")
			for b.Loop() {
				if err := w.Write(Entry(entry)); err != nil {
					b.Fatal(err)
				}
			}
			require.NoError(b, w.Flush())
		})
	}
}
