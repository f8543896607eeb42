package e2e

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// BenchmarkUplinkGrowth compares a real gateway's messages with the same ones as the first release wrote them, which had no evidence.
func BenchmarkUplinkGrowth(b *testing.B) {
	for _, load := range []struct{ devices, heavy string }{{"100", "0"}, {"2000", "0"}, {"2000", "0.1"}} {
		b.Run(fmt.Sprintf("%s_devices_%s_charged", load.devices, load.heavy), func(b *testing.B) {
			central := testenv.NewCentral(b).Start()
			g := uplinked(b, central.NATS, "gw-1", "--window", "6s").Start()
			testenv.Run(b, "catalog", "apply", testenv.WriteFile(b, "catalog.toml", haulageCatalog), "--addr", central.GRPC)
			testenv.Until(b, "the gateway has the catalog", func() bool { return fleetMember(central, "gw-1").GetCatalogVersion() == 1 })
			var sent, released atomic.Int64
			_, err := connectJetStream(b, central.NATS).Conn().Subscribe(mainCentral.Log("gw-1"), func(m *nats.Msg) {
				if header, body, err := exchange.Decode[exchange.Message](m.Data); err == nil && header.Chunk == "" && header.Snapshot == nil {
					header.Held, header.Evidence = nil, nil
					sent.Add(int64(len(m.Data)))
					released.Add(int64(len(exchange.Encode(header, body))))
				}
			})
			require.NoError(b, err)
			for b.Loop() {
				testenv.Run(b, "simulate", "--mqtt-url", g.Broker, "--devices", load.devices, "--heavy", load.heavy,
					"--interval", "1s", "--duration", "18s", "--verify", central.GRPC)
			}
			b.ReportMetric(float64(sent.Load())/float64(fleetMember(central, "gw-1").GetEntries()), "B/entry")
			b.ReportMetric(100*float64(sent.Load()-released.Load())/float64(released.Load()), "%growth")
		})
	}
}
