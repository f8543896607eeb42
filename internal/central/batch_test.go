package central

import (
	"encoding/json"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/entrypack"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/wire"
)

var plainHeader = exchange.Message{Sender: exchange.Sender{Gateway: "gw", Epoch: 1, Instance: "i"}}

func entriesOf(count int, device func(i int) string) []billing.Entry {
	entries, tariff := make([]billing.Entry, count), new(billing.DefaultTariff())
	for i := range entries {
		entries[i] = billing.Entry{
			ID: billing.EntryID{Gateway: "gw", Epoch: 1, Seq: uint64(i) + 1}, Device: device(i), Tariff: tariff,
			Window: billing.Window{Start: 1_717_027_200_000, Length: 60_000}, Up: 150e6, Heartbeats: 6,
		}
	}
	return entries
}

// FuzzBatch works behind the checksums and the compression, which would stop nearly all of its input.
// A batch is refused, or gives entries that continue its chain and that pack to the same again.
func FuzzBatch(f *testing.F) {
	header, err := json.Marshal(plainHeader)
	require.NoError(f, err)
	columns, err := wire.Expand(entrypack.Encode(entriesOf(3, func(i int) string { return "dev" + strings.Repeat("1", i) })))
	require.NoError(f, err)
	f.Add(header, columns)
	f.Add(header, columns[:len(columns)-1])
	f.Add([]byte(`{"gateway":"gw","instance":"i","takeover":true}`), []byte{})
	f.Fuzz(func(t *testing.T, header, columns []byte) {
		_, _ = unwrap("gw", columns) // As a whole message, it must only not panic.
		var m exchange.Message
		if json.Unmarshal(header, &m) != nil {
			m = plainHeader
		}
		p, err := unwrap("gw", exchange.Encode(m, wire.Compress(columns)))
		if err != nil || len(p.entries) == 0 {
			return
		}
		end := p.Previous.After(p.entries)
		require.Equal(t, p.Previous.Seq+uint64(len(p.entries)), end.Seq)
		again, err := exchange.Unpack(entrypack.Encode(p.entries))
		require.NoError(t, err)
		require.Equal(t, end, p.Previous.After(again))
	})
}

func TestABatchPastALimitIsRefusedInLittleMemory(t *testing.T) {
	long := strings.Repeat("d", 4000)
	names := []string{long + "a", long + "b"} // Each packs into a few bytes.
	for says, body := range map[string][]byte{
		"oversized":                 make([]byte, exchange.MaxMessage),
		"claims over 4096 entries":  entrypack.Encode(entriesOf(entrypack.MaxEntries, func(i int) string { return names[i%2] })),
		"more tariffs than entries": wire.Compress(append(wire.Uints(nil, 1, 8<<20), make([]byte, 8<<20)...)),
		"decompressed size exceeds": wire.Compress(make([]byte, 64<<20)),
	} {
		raw := exchange.Encode(plainHeader, body)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := unwrap("gw", raw)
		runtime.ReadMemStats(&after)
		require.ErrorContains(t, err, says)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(16<<20), says)
	}
}
