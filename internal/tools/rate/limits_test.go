package rate

import (
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/config"
)

func allocatedBy(run func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

type endless struct{}

func (endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = 'x'
	}
	return len(p), nil
}

func TestARecordPastTheLimitIsRefusedInLittleMemory(t *testing.T) {
	for form, start := range map[string]string{"a capture's line": `{"tst":"now","topic":"a/b","payload":"`, "a document": `["`} {
		var faults []error
		allocated := allocatedBy(func() {
			for r, err := range records(io.MultiReader(strings.NewReader(start), io.LimitReader(endless{}, 256<<20))) {
				require.NoError(t, err)
				faults = append(faults, r.fault)
			}
		})
		require.Len(t, faults, 1, form)
		require.ErrorIs(t, faults[0], errOversized, form)
		require.Less(t, allocated, uint64(96<<20), form)
	}
}

func TestAPayloadPastALimitIsRefusedInLittleMemory(t *testing.T) {
	decoder, err := ingest.NewRouter(ingest.Route{Mapping: ingest.DefaultMapping()})
	require.NoError(t, err)
	const rest = `","timestamp":1717023456789,"down_bytes":0,"up_bytes":`
	for says, payload := range map[string]string{
		"limits.payload":   strings.Repeat(" ", 64<<20),
		"limits.nesting":   strings.Repeat("[", 32<<10) + strings.Repeat("]", 32<<10),
		"limits.id_length": `{"device_id":"` + strings.Repeat("d", 60<<10) + rest + `1}`,
		"up_bytes":         `{"device_id":"d` + rest + `1e999999999}`,
	} {
		var cause string
		allocated := allocatedBy(func() {
			inputs, _ := decoder.Decode(nil, "a/b", payload)
			cause = inputs[0].Control.Rejection.Cause
		})
		require.Contains(t, cause, says)
		require.Less(t, allocated, uint64(1<<20), says)
	}
}

func TestFewLargeRecordsWaitToBeBilled(t *testing.T) {
	router, err := ingest.NewRouter(ingest.Route{Mapping: ingest.DefaultMapping()})
	require.NoError(t, err)
	line := `{"junk":"` + strings.Repeat("x", 60<<10) + "\"}\n"
	total := 0
	for b := range decodeAhead(t.Context(), strings.NewReader(strings.Repeat(line, 100)), router) {
		require.LessOrEqual(t, len(b.records)*len(line), batchBytes+len(line))
		total += len(b.records)
	}
	require.Equal(t, 100, total)
}

func TestTheMetersOwnRejectionsDoNotPileUp(t *testing.T) {
	m, err := openMeter(t.TempDir(), 1, nil, func(int, billing.Output) {})
	require.NoError(t, err)
	defer func() { require.NoError(t, m.close()) }()
	require.NoError(t, m.configure(config.Default(config.Rating).Billing))
	const rejected = 20_000
	for range rejected {
		require.NoError(t, m.at(1, start, billing.Input{Heartbeat: billing.Heartbeat{Device: "d", Timestamp: start, Up: 1 << 60}}))
	}
	held := 0
	for _, err := range m.ledger.Rejections(0) {
		require.NoError(t, err)
		held++
	}
	require.Less(t, held, rejected/2)
}
