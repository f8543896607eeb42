package flinkoracle

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

const (
	benchKeys = 10_000
	// The first records are not measured, which leaves out Flink's start and Java's compiler.
	warmUp, measured = 10_000_000, 20_000_000
)

// tally is what a run of the job did.
type tally struct {
	cpu                 time.Duration
	seen, bytes, timers int64
}

// sum is testdata/Bench.java on package keyed: each key's bytes, emitted at each whole second.
type sum struct {
	sofar state.Value[int64]
	*tally
	b *testing.B
}

func (s sum) Process(c *keyed.Context[int64], in billing.Input) error {
	sofar, ok := s.sofar.Get(c)
	if !ok {
		c.SetTimer(c.Now().Truncate(time.Second).Add(time.Second))
	}
	bytes := int64(in.Heartbeat.Up + in.Heartbeat.Down)
	s.sofar.Set(c, sofar+bytes)
	s.bytes += bytes
	if s.seen++; s.seen == warmUp || s.seen == warmUp+measured {
		s.cpu = testenv.OwnUsage(s.b).CPU - s.cpu
	}
	return nil
}

func (s sum) OnTimer(c *keyed.Context[int64], _ time.Time) error {
	sofar, _ := s.sofar.Get(c)
	c.Emit(sofar)
	s.sofar.Clear(c)
	s.timers++
	return nil
}

// noDisk takes the journal and the checkpoints, which the task still encodes, and drops them.
type noDisk struct{}

func (noDisk) Latest() (*state.Snapshot, error)                               { return nil, nil }
func (noDisk) Journal() iter.Seq2[[]byte, error]                              { return func(func([]byte, error) bool) {} }
func (noDisk) Append([]byte) (uint64, error)                                  { return 0, nil }
func (noDisk) Commit(context.Context, *state.Snapshot, uint64) (int64, error) { return 0, nil }

// sumOnKeyed has a source and a task on a goroutine each, as Flink has them on a thread each.
// Flink hands records over a buffer at a time, so the source submits a hundred at once.
func sumOnKeyed(b *testing.B, payloads []string) (result tally) {
	const handOver = 100
	decoder, err := ingest.NewRouter(ingest.Route{Mapping: ingest.DefaultMapping()})
	require.NoError(b, err)
	task := keyed.NewTask(keyed.Process("sum", billing.Input.Key,
		func(r *state.Registry) sum { return sum{state.NewValue(r, "sum", state.Int64()), &result, b} },
		keyed.Output("out", state.Int64(), func(uint64, []int64) error { return nil }),
	), keyed.Config[billing.Input]{Store: noDisk{}, Codec: billing.InputCodec(), Queue: 16, Logger: slog.New(slog.DiscardHandler)})
	ended := make(chan error, 1)
	go func() { ended <- task.Run(b.Context()) }()
	for n := 0; n < warmUp+measured; n += handOver {
		inputs := make([]billing.Input, 0, handOver)
		for _, payload := range payloads[n%benchKeys:][:handOver] {
			inputs, _ = decoder.Decode(inputs, "heartbeat", payload)
		}
		if err := task.Submit(b.Context(), nil, inputs...); err != nil {
			b.Fatal(err)
		}
	}
	require.NoError(b, task.Finish(b.Context()))
	require.NoError(b, <-ended)
	return result
}

// BenchmarkAgainstFlink reports each whole process's CPU time for a record.
func BenchmarkAgainstFlink(b *testing.B) {
	payloads := make([]string, benchKeys)
	for n := range payloads {
		payloads[n] = fmt.Sprintf(`{"device_id":"dev_%05d","timestamp":1717023456789,"up_bytes":%d,"down_bytes":%d}`, n*7919%benchKeys, 1024+n, 2048+n)
	}
	var flink, own tally
	for b.Loop() {
		_, err := fmt.Sscan(runOnFlink(b, "Bench", strings.Join(payloads, "\n"), fmt.Sprint(warmUp), fmt.Sprint(measured)), &flink.cpu, &flink.bytes, &flink.timers)
		require.NoError(b, err)
		own = sumOnKeyed(b, payloads)
		require.Equal(b, flink.bytes, own.bytes)
		require.GreaterOrEqual(b, min(flink.timers, own.timers), int64(benchKeys))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(flink.cpu)/measured, "flink-cpu-ns/record")
	b.ReportMetric(float64(own.cpu)/measured, "keyed-cpu-ns/record")
}
