package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestACountThatNoDeviceSendsIsNamed(t *testing.T) {
	t.Parallel()
	settings := testenv.WriteFile(t, "meterd.toml", "[payload]\nabsent = 'zero'\n")
	var records []string
	for i := range 100 {
		records = append(records, fmt.Sprintf(`{"device_id":"pump","timestamp":%d,"tx":5,"down_bytes":1}`, 1772359200+i))
	}
	const named = `the path "up_bytes" (payload.up_bytes) has matched in none of 100 records`
	testenv.Expect(t, 0, named, "rate", testenv.WriteFile(t, "input.jsonl", strings.Join(records, "\n")), "--config", settings)

	g := testenv.NewGateway(t, "--config", settings).Start()
	testenv.Connect(t, g.Broker).Send("pump", "["+strings.Join(records, ",")+"]")
	testenv.Until(t, "status names the path", func() bool {
		return strings.Contains(strings.Join(g.Status().GetGateway().GetProblems(), "\n"), named)
	})
}
