package central

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math"
	"strings"
	"testing"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/entrypack"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/archive"
	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func openCentral(t *testing.T, clickHouseURL string) *Central {
	s, err := Open(&config.Config{DataDir: t.TempDir(), ClickHouseURL: clickHouseURL}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	require.NoError(t, s.CheckStore(t.Context()))
	return s
}

func onEitherStore(t *testing.T, test func(*testing.T, *Central)) {
	t.Run("badger", func(t *testing.T) { test(t, openCentral(t, "")) })
	t.Run("clickhouse", func(t *testing.T) { test(t, openCentral(t, testenv.StartClickHouse(t).HTTPURL)) })
}

// draft is a gateway's first batch, for a test to alter.
type draft struct {
	exchange.Message
	entries []billing.Entry
	// old is replaced with new in the encoded header and pack, for what no Go value encodes to.
	old, new string
}

func newDraft(gateway string, count int) *draft {
	d := &draft{Message: plainHeader, entries: entriesOf(count, func(i int) string { return fmt.Sprint("dev", i) })}
	d.Gateway = gateway
	return d
}

func (d *draft) each(alter func(i int, e *billing.Entry)) {
	for i := range d.entries {
		alter(i, &d.entries[i])
	}
}

func (d *draft) letter(t *testing.T) Letter {
	d.each(func(i int, e *billing.Entry) {
		e.ID = billing.EntryID{Gateway: d.Gateway, Epoch: d.Epoch, Seq: d.Previous.Seq + uint64(i) + 1}
	})
	header, err := json.Marshal(d.Message)
	require.NoError(t, err)
	pack, err := wire.Expand(entrypack.Encode(d.entries))
	require.NoError(t, err)
	replace := func(data []byte) []byte { return bytes.ReplaceAll(data, []byte(d.old), []byte(d.new)) }
	data := append(wire.Text([]byte{1}, replace(header)), wire.Compress(replace(pack))...)
	return Letter{d.Gateway, binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))}
}

func take(t *testing.T, s *Central, letters ...Letter) (receipts int) {
	t.Helper()
	require.NoError(t, s.Take(t.Context(), letters, func(Letter) { receipts++ }))
	return receipts
}

func storedCount(t *testing.T, s *Central, gateway string) (count int) {
	t.Helper()
	totals, err := s.entries.Totals(t.Context(), books.Filter{Gateway: gateway}, books.Grouping{})
	require.NoError(t, err)
	for _, total := range totals {
		count += int(total.Entries)
	}
	return count
}

func TestTheLargestBatchesAreStored(t *testing.T) {
	onEitherStore(t, func(t *testing.T, s *Central) {
		for gateway, alter := range map[string]func(*draft){
			"credits": func(d *draft) {
				d.each(func(i int, e *billing.Entry) {
					e.Device, e.Reason = strings.Repeat("d", 110), strings.Repeat("r", 200)
					e.Window.Start += int64(i) * 60_000
				})
			},
			"long-ids": func(d *draft) { d.each(func(i int, e *billing.Entry) { e.Device = fmt.Sprintf("%01024d", i) }) },
			"long-tariff": func(d *draft) {
				for i := range 20_000 {
					d.entries[0].Tariff.Devices = append(d.entries[0].Tariff.Devices, fmt.Sprintf("%011d", i))
				}
			},
			"many-months": func(d *draft) {
				d.each(func(i int, e *billing.Entry) { e.Window.Start = e.Window.Begins().AddDate(0, i%120, 0).UnixMilli() })
			},
		} {
			d := newDraft(gateway, exchange.BatchEntries)
			alter(d)
			require.Equal(t, 1, take(t, s, d.letter(t)), gateway)
			log, err := s.entries.Log(t.Context(), billing.EntryID{Gateway: gateway, Epoch: 1}, math.MaxInt64, exchange.BatchEntries)
			require.NoError(t, err, gateway)
			require.Equal(t, exchange.Position{}.After(d.entries), exchange.Position{}.After(log), gateway)
		}
		require.NoError(t, s.CheckStore(t.Context()))
	})
}

func TestABatchThatCannotBeStoredStopsNoOtherGateway(t *testing.T) {
	const when, badOffset = "2024-05-30T00:00:00+01:00", "2024-05-30T00:00:00+24:00"
	cases := []struct {
		says  string
		alter func(*draft)
	}{
		{"reason", func(d *draft) { d.entries[0].Reason = strings.Repeat("r", 200<<10) }},
		{"reason", func(d *draft) { d.entries[0].Reason = "\xff" }},
		{"tariff", func(d *draft) { d.entries[0].Tariff.Name = strings.Repeat("n", 16<<20) }},
		{"tariff", func(d *draft) {
			d.entries[0].Tariff.Tiers[0].PricePerMB = decimal.New(123456789012, 0)
			d.old, d.new = "123456789012", "1e2000000000"
		}},
		{"tariff", func(d *draft) {
			require.NoError(t, d.entries[0].Tariff.From.UnmarshalText([]byte(when)))
			d.old, d.new = when, badOffset
		}},
		{"digits", func(d *draft) { d.entries[0].Tariff.Tiers[0].PricePerMB = decimal.New(1, 20_000) }},
		{"header", func(d *draft) {
			require.NoError(t, d.Mark.UnmarshalText([]byte(when)))
			d.old, d.new = when, badOffset
		}},
		{"header", func(d *draft) { d.Host = strings.Repeat("h", 800<<10) }},
		{"header", func(d *draft) { d.Base, d.Previous.Seq = math.MaxUint64, math.MaxUint64 }},
		{"header", func(d *draft) { d.Epoch = math.MaxUint64 }},
		{"does not fit its subject", func(d *draft) { d.old, d.new = `"gateway":"`, `"gateway":"`+strings.Repeat("g", 800<<10) }},
		{"months", func(d *draft) {
			d.each(func(i int, e *billing.Entry) { e.Window.Start = e.Window.Begins().AddDate(0, i, 0).UnixMilli() })
		}},
	}
	onEitherStore(t, func(t *testing.T, s *Central) {
		for i, c := range cases {
			bad, good := newDraft(fmt.Sprint("bad-", i), 1000), newDraft(fmt.Sprint("good-", i), 2)
			c.alter(bad)
			take(t, s, bad.letter(t), good.letter(t))
			require.Equal(t, 2, storedCount(t, s, good.Gateway), i)
			require.Zero(t, storedCount(t, s, bad.Gateway), i)
			problem := s.Member(bad.Gateway).Problem
			require.Less(t, len(problem), 2000, i)
			require.Contains(t, problem, c.says, i)
		}
		require.NoError(t, s.CheckStore(t.Context()))
	})
}

func TestEndlessTakeoversAreSetAside(t *testing.T) {
	s := openCentral(t, "")
	worn := &fleet.Member{ID: "gw"}
	for epoch := range uint64(maxEpochs - 1) {
		worn.Log(exchange.Sender{Epoch: epoch + 1, Instance: "old"})
	}
	s.Publish(map[string]*fleet.Member{"gw": worn})
	var letters []Letter
	for i := range 2 {
		takeover := exchange.Message{Sender: exchange.Sender{Gateway: "gw", Instance: fmt.Sprint(i)}, Takeover: true}
		letters = append(letters, Letter{"gw", exchange.Encode(takeover, nil)})
	}
	take(t, s, letters...)
	require.Len(t, s.Member("gw").Logs, maxEpochs)
	require.Contains(t, s.Member("gw").Problem, "epochs")
}

func TestABacklogOfLongIDsIsConfirmedInStepsAndBackedUp(t *testing.T) {
	const batches = 2
	s := openCentral(t, "")
	var letters []Letter
	var sent exchange.Position
	for range batches {
		d := newDraft("gw", exchange.BatchEntries)
		d.Previous = sent
		d.each(func(i int, e *billing.Entry) {
			e.Device, e.Reason = fmt.Sprintf("%01024d", i), strings.Repeat("r", 4000)
		})
		letters = append(letters, d.letter(t))
		sent = sent.After(d.entries)
	}
	require.Greater(t, take(t, s, letters...), 1)

	var backup bytes.Buffer
	require.NoError(t, s.backUp(t.Context(), archive.NewWriter(&backup, backupKind)))
	count, err := Restore(t.Context(), &config.Config{DataDir: t.TempDir()}, bytes.NewReader(backup.Bytes()), s.logger)
	require.NoError(t, err)
	require.Equal(t, batches*exchange.BatchEntries, count)
}
