package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestAStatementNamesItsZoneAndWhatItLeftOut(t *testing.T) {
	t.Parallel()
	g := testenv.NewGateway(t).Start()
	statement := func(month string, flags ...string) []string {
		return append([]string{"statement", "--addr", g.GRPC, "--month", month}, flags...)
	}
	testenv.Connect(t, g.Broker).Beat("sim-8986001", 150*mb)
	month := g.AwaitBytes(150 * mb)[0].GetWindowStart().AsTime().Format("2006-01")
	testenv.Run(t, "simulate", "--devices", "3", "--duration", "1ms", "--mqtt-url", g.Broker, "--verify", g.GRPC)
	require.Contains(t, testenv.Expect(t, 0, "left out 3 simulated devices", statement(month)...).Stdout, "sim-8986001")

	testenv.Expect(t, 0, "2025-03 in UTC", statement("2025-03", "--close")...)
	testenv.Expect(t, 0, "from 2025-04-01T00:00:00Z to 2025-04-30T16:00:00Z", statement("2025-04", "--close", "--tz", "Asia/Shanghai")...)
	testenv.Expect(t, 0, "2025-05 in Asia/Shanghai", statement("2025-05", "--close")...)
	testenv.Expect(t, 0, "2025-03 in UTC", statement("2025-03")...)
	testenv.Expect(t, 1, "was closed in UTC", statement("2025-03", "--tz", "Asia/Shanghai")...)
}
