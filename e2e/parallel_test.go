package e2e

import (
	"net/http"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestAGatewayChangesItsParallelismAtEachKillAndBillsEveryByteOnce(t *testing.T) {
	t.Parallel()
	const devices = 20
	broker := testenv.StartMosquitto(t)
	g := testenv.NewGateway(t, append(broker.Flags, "--parallelism", "1")...)
	publisher := testenv.Connect(t, broker.URL)
	for round, parallelism := range []string{"1", "7", "2"} {
		if round > 0 {
			g.Kill()
		}
		g.Args[slices.Index(g.Args, "--parallelism")+1] = parallelism
		g.Start()
		for d := range devices {
			device := "dev" + strconv.Itoa(d)
			publisher.Send(device, publisher.Beat(device, 1000))
		}
		testenv.Until(t, "every heartbeat is accepted", func() bool { return g.Counts().GetAccepted() == int64(devices*(round+1)) })
	}
	require.EqualValues(t, 3*devices*1000, testenv.Bytes(g.AwaitBytes(3*devices*1000)))
	require.EqualValues(t, devices, g.Status().GetGateway().GetDevices())
	for d := range 4 { // Both subtasks own some of these.
		require.Contains(t, testenv.Run(t, "usage", "--addr", g.GRPC, "--device", "dev"+strconv.Itoa(d)).Stdout, "Recent duplicates")
	}

	checkpoints := testenv.Rows[struct{ Subtasks []map[string]any }](t, "checkpoints", "--addr", g.GRPC)
	require.Len(t, checkpoints[0].Subtasks, 2)
	_, metrics := get(t, http.DefaultClient, "http://"+g.HTTP+"/metrics", nil)
	for _, field := range []string{"alignment_seconds", "queued_bytes", "back_pressure_seconds"} {
		require.Contains(t, checkpoints[0].Subtasks[1], field)
		require.Contains(t, metrics, "meterd_subtask_"+field+`{subtask="1"}`)
	}
	require.Regexp(t, `(?s)OFF_MAILBOX +FAILURE\n.*INDEX +ALIGNMENT +QUEUED_BYTES +BACK_PRESSURE\n0 .*\n1 `, testenv.Run(t, "checkpoints", "--addr", g.GRPC).Stdout)
}
