package central

import (
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/testing/testenv"
)

var errCrash = errors.New("the test has cut the power")

// fuse fails every write from the nth on. That one may have reached the disk.
type fuse struct {
	left    int
	reaches bool
	blown   bool
}

type fusedEngine struct {
	kv.Engine
	*fuse
}

func (e fusedEngine) Write(pairs []kv.Pair) error {
	if e.left--; e.left == 0 && e.reaches {
		_ = e.Engine.Write(pairs) // It counts as failed either way.
	}
	if e.blown = e.blown || e.left == 0; e.blown {
		return errCrash
	}
	return e.Engine.Write(pairs)
}

// story is one seed's life of a central, beside what the model knows of it.
type story struct {
	*rand.Rand
	t          testing.TB
	config     config.Config
	clickHouse *testenv.ClickHouse
	central    *Central
	fuse       fuse
	zone       *time.Location
	zoneMoves  bool
	// unharmed keeps central from crashing.
	unharmed bool

	logs      map[string][]billing.Entry
	megabytes map[modelWindow]int64
	// gatewayCredits holds all that were ever given, also those that central has revoked.
	gatewayCredits []modelCredit
	decisions
	backup   []byte
	backedUp decisions
	// numbers holds all that were ever given, whatever a restore has lost.
	numbers map[string]bool
}

var quiet = slog.New(slog.DiscardHandler)

func newStory(t *testing.T, seed int, clickHouse *testenv.ClickHouse) *story {
	s := &story{Rand: rand.New(rand.NewPCG(uint64(seed), 15)), t: t, clickHouse: clickHouse, zoneMoves: seed%3 == 2, numbers: map[string]bool{}}
	s.logs, s.megabytes, s.config.DataDir = map[string][]billing.Entry{}, map[modelWindow]int64{}, t.TempDir()
	if clickHouse != nil {
		s.config.ClickHouseURL = clickHouse.HTTPURL
	}
	plain := kv.OpenEngine
	kv.OpenEngine = func(dir string, options kv.Options) (kv.Engine, error) {
		options.Scratch = true // The fuse is the only crash here, so nothing needs syncing.
		engine, err := plain(dir, options)
		return fusedEngine{engine, &s.fuse}, err
	}
	t.Cleanup(func() {
		kv.OpenEngine = plain
		require.NoError(t, s.central.Close())
	})
	s.moveZone()
	s.open()
	return s
}

func (s *story) moveZone() {
	var err error
	s.zone, err = time.LoadLocation(pick(s.Rand, "UTC", "Asia/Shanghai", "America/New_York"))
	require.NoError(s.t, err)
}

func (s *story) open() {
	var err error
	s.central, err = Open(&s.config, quiet)
	require.NoError(s.t, err)
	require.NoError(s.t, s.central.CheckStore(s.t.Context()))
}

// survives runs a step that a crash may cut short, and reports whether it came to its end.
func (s *story) survives(step func() error) bool {
	s.t.Helper()
	if !s.unharmed && s.fuse.left <= 0 && s.IntN(5) == 0 {
		s.fuse = fuse{left: 1 + s.IntN(6), reaches: s.IntN(2) == 0}
	}
	err := step()
	crashed := s.fuse.blown
	if crashed {
		_ = s.central.Close() // It has crashed.
	}
	if s.fuse = (fuse{}); crashed {
		s.open()
		return false
	}
	require.NoError(s.t, err)
	return true
}

// insist repeats a step after a crash, as a gateway or an operator would.
func (s *story) insist(step func() error) {
	s.t.Helper()
	for done := false; !done; {
		done = s.survives(step)
	}
}

// gatewayTariffs charge one unit for each megabyte over 100, which no catalog does.
var (
	gatewayTiers   = []billing.Tier{{Above: 100e6, PricePerMB: decimal.NewFromInt(1)}}
	gatewayTariffs = map[string]*billing.Tariff{"gw-a": {Name: "own", Currency: "CNY", Tiers: gatewayTiers}, "gw-b": {Name: "own", Currency: "JPY", Tiers: gatewayTiers}}
)

func (s *story) record(gateway string, e billing.Entry) {
	e.ID = billing.EntryID{Gateway: gateway, Epoch: 1, Seq: uint64(len(s.logs[gateway]) + 1)}
	e.Tariff = gatewayTariffs[gateway]
	s.logs[gateway] = append(s.logs[gateway], e)
}

func (s *story) billedAt(gateway, device string, window billing.Window) (megabytes int64, amount billing.Money) {
	for _, e := range s.logs[gateway] {
		if e.Device == device && e.Window == window {
			megabytes, amount = megabytes+int64(e.Up+e.Down)/1e6, amount+e.Amount
		}
	}
	return megabytes, amount
}

func (s *story) meter() {
	for range 1 + s.IntN(12) {
		gateway, megabytes := pick(s.Rand, "gw-a", "gw-a", "gw-b"), pick[int64](s.Rand, 0, 7, 60, 90, 151, 420)
		w := modelWindow{device: pick(s.Rand, modelDevices...), start: randomMinute(s.Rand)}
		w.apart = gateway == "gw-b" && w.device < "d"
		s.megabytes[w] += megabytes

		window, stamp := billing.Window{Start: w.start.UnixMilli(), Length: 60_000}, w.start.UnixMilli()+s.Int64N(60_000)/2
		if gateway == "gw-b" {
			stamp += 30_000 // Every byte here is real usage. Timestamps that overlap would have central withdraw some as copies.
		}
		if w.apart {
			stamp += time.Hour.Milliseconds()
		}
		earlier, _ := s.billedAt(gateway, w.device, window)
		s.record(gateway, billing.Entry{
			Device: w.device, Window: window, Up: uint64(megabytes) * 3e5, Down: uint64(megabytes) * 7e5, Heartbeats: 1,
			Amount: billing.Money(max(earlier+megabytes, 100)-max(earlier, 100)) * 1e9, Stamps: billing.Stamps{First: stamp, Last: stamp},
		})
	}
	s.deliver()
}

// deliver sends each gateway's log from where central has it.
func (s *story) deliver() {
	for _, gateway := range slices.Sorted(maps.Keys(s.logs)) {
		s.insist(func() error {
			log, stored := s.logs[gateway], centralBooks{s.central}.Frontier()[books.Log(gateway, 1)]
			body, _ := exchange.Pack(log[stored:])
			header := exchange.Message{Sender: exchange.Sender{Gateway: gateway, Epoch: 1, Instance: "i"}, Previous: exchange.Position{}.After(log[:stored]), Mark: time.Now()}
			return s.central.Take(s.t.Context(), []Letter{{gateway, exchange.Encode(header, body)}}, func(Letter) {})
		})
	}
}

// keepSums leaves the sums in ClickHouse up to date, for later steps to outrun.
func (s *story) keepSums() {
	if store, keepsSums := s.central.entries.(*warehouse.ClickHouse); keepsSums {
		require.NoError(s.t, store.KeepSums(s.t.Context(), s.central.Frontier(), layoutOf(s.central.settler.Current())))
	}
}

func (s *story) settle() {
	s.survives(func() error { return s.central.settler.Settle(s.t.Context()) })
}
