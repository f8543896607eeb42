package central

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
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
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/archive"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/testing/testenv"
)

var invoiceSeeds = flag.Int("invoice-seeds", 6, "how many seeds TestInvoicesEqualTheModel runs on the embedded store")

func TestInvoicesEqualTheModel(t *testing.T) {
	for seed := range *invoiceSeeds {
		t.Run(fmt.Sprint("badger/", seed), func(t *testing.T) { newStory(t, seed, nil).run(60) })
	}
	for seed := range max(1, *invoiceSeeds/6) {
		t.Run(fmt.Sprint("clickhouse/", seed), func(t *testing.T) { newStory(t, 1000+seed, testenv.StartClickHouse(t)).run(15) })
	}
}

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

// closedMonth is a month as it was closed.
type closedMonth struct {
	from, to time.Time
	// catalog is nil if there was none. The month's hundredths by currency are then in stated.
	catalog  *modelCatalog
	stated   map[string]int64
	invoices string
}

// decisions are what the operator has told central, and so what a restore takes back.
type decisions struct {
	catalog *modelCatalog
	closed  []closedMonth
	credits []modelCredit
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

	logs           map[string][]billing.Entry
	megabytes      map[modelWindow]int64
	gatewayCredits []modelCredit
	decisions
	backup   []byte
	backedUp decisions
}

var quiet = slog.New(slog.DiscardHandler)

func newStory(t *testing.T, seed int, clickHouse *testenv.ClickHouse) *story {
	s := &story{Rand: rand.New(rand.NewPCG(uint64(seed), 15)), t: t, clickHouse: clickHouse, zoneMoves: seed%3 == 2}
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

// run takes a backup and restores it in every story, and perhaps at other steps too.
func (s *story) run(steps int) {
	s.meter()
	if s.IntN(2) == 0 {
		s.closeMonth()
		s.meter()
	}
	s.apply()
	for step := range steps {
		switch step {
		case steps / 3:
			s.backUp()
		case steps * 2 / 3:
			s.restore()
		}
		pick(s.Rand, s.meter, s.meter, s.meter, s.meter, s.meter, s.apply, s.apply, s.apply, s.credit, s.credit, s.creditAtGateway,
			s.settle, s.settle, s.crashWhileSettling, s.crashWhileSettling, s.check, s.check, s.closeMonth, s.backUp, s.restore)()
	}
	s.check()
	s.checkViews()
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

func (s *story) creditAtGateway() {
	gateway := pick(s.Rand, slices.Sorted(maps.Keys(s.logs))...)
	e := pick(s.Rand, s.logs[gateway]...)
	if _, charged := s.billedAt(gateway, e.Device, e.Window); charged > 0 {
		s.record(gateway, billing.Entry{Device: e.Device, Window: e.Window, Kind: billing.Adjustment, Amount: -charged, Flags: billing.FlagCredit, Reason: "at the gateway"})
		s.gatewayCredits = append(s.gatewayCredits, modelCredit{e.Device, e.Window.Begins(), e.Window.Ends()})
		s.deliver()
	}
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

func (s *story) settle() {
	s.survives(func() error { return s.central.settler.Settle(s.t.Context()) })
}

// crashWhileSettling has more usage come before the next pass, which so has other adjustments to make.
func (s *story) crashWhileSettling() {
	s.meter()
	s.fuse = fuse{left: 1 + s.IntN(4), reaches: s.IntN(2) == 0}
	s.settle()
	s.meter()
	require.NoError(s.t, s.central.settler.Settle(s.t.Context()))
	s.checkWindows()
}

func (s *story) usage() modelUsage {
	return modelUsage{s.megabytes, slices.Concat(s.credits, s.gatewayCredits)}
}

// edges returns those of the ith month, under a catalog if it is open.
func (s *story) edges(i int, zone *time.Location) (from, to time.Time) {
	if i < len(s.closed) {
		return s.closed[i].from, s.closed[i].to
	}
	from, to = time.Date(2025, modelMonths[i], 1, 0, 0, 0, 0, zone), time.Date(2025, modelMonths[i]+1, 1, 0, 0, 0, 0, zone)
	if i > 0 && i == len(s.closed) {
		from = s.closed[i-1].to
	}
	return from, to
}

func nameOf(month int) string { return fmt.Sprintf("2025-%02d", modelMonths[month]) }

func (s *story) apply() {
	if s.zoneMoves {
		s.moveZone()
	}
	next := randomCatalog(s.Rand, s.zone, s.zoneMoves)
	if s.catalog != nil && s.IntN(2) == 0 {
		// A small change, which may need no backdating.
		next = &modelCatalog{s.catalog.zone, s.catalog.tariffs, slices.Clone(s.catalog.assignments)}
		next.assignments = append(next.assignments, modelAssignment{"birch", pick(s.Rand, "odd*", "cam-*", "truck-1*"), "fleet", randomMinute(s.Rand), time.Time{}})
		if s.IntN(2) == 0 {
			next.assignments = next.assignments[1:]
		}
	}
	application := func(backdate, dryRun bool) *catalogs.Application {
		a := &catalogs.Application{Backdate: backdate, DryRun: dryRun}
		_, err := a.TOML.Write([]byte(next.toml()))
		require.NoError(s.t, err)
		return a
	}
	var foreseen months.Verdict
	foresees := s.IntN(2) == 0
	if foresees {
		var err error
		foreseen, err = s.central.months.Apply(s.t.Context(), application(false, true))
		require.NoError(s.t, err)
		if s.catalog != nil && (len(s.closed) == 0 || s.closed[0].catalog != nil) {
			require.Equal(s.t, s.backdates(next), foreseen.Outcome == months.NeedsBackdate, "whether it needs --backdate, with %v", foreseen.Differences)
		}
	}
	s.insist(func() error {
		_, err := s.central.months.Apply(s.t.Context(), application(true, false))
		return err
	})
	if s.catalog = next; foresees {
		s.requireForeseen(foreseen.Differences)
	}
}

func (s *story) backdates(next *modelCatalog) bool {
	keepsOrLosesOwner := func(w modelWindow) bool {
		was, _ := s.catalog.owner(w.device, w.start)
		is, _ := next.owner(w.device, w.start)
		return was != "" || is == ""
	}
	for i := len(s.closed); i < len(modelMonths); i++ {
		from, to := s.edges(i, s.catalog.zone)
		nextFrom, nextTo := s.edges(i, next.zone)
		if !maps.Equal(s.usage().charges(s.catalog, from, to, keepsOrLosesOwner), s.usage().charges(next, nextFrom, nextTo, keepsOrLosesOwner)) {
			return true
		}
	}
	return false
}

func (s *story) requireForeseen(differences []invoice.Difference) {
	for _, d := range differences {
		total := "0"
		for _, v := range s.invoices(d.Month).Invoices {
			if v.Customer.ID == d.Customer.ID && v.Currency == d.Currency {
				total = v.Total().String()
			}
		}
		require.Equal(s.t, total, d.After.String(), "the total that apply foresaw for %+v", d)
	}
}

func (s *story) credit() {
	from := randomMinute(s.Rand)
	c := modelCredit{pick(s.Rand, modelDevices...), from, from.Add(pick(s.Rand, time.Second, 2*time.Minute, 300*time.Hour))}
	if s.IntN(2) == 0 {
		s.giveCredit(c)
		return
	}
	foreseen, err := s.central.months.Credit(s.t.Context(), c.given(), true)
	require.NoError(s.t, err)
	before := s.openInvoices()
	s.giveCredit(c)
	var differences []invoice.Difference
	for i, after := range s.openInvoices() {
		differences = append(differences, invoice.Compare(before[i], after)...)
	}
	require.Equal(s.t, fmt.Sprint(differences), fmt.Sprint(foreseen.Differences), "the changes that a dry run foresaw")
}

func (s *story) openInvoices() (months [][]invoice.Invoice) {
	for i := len(s.closed); i < len(modelMonths); i++ {
		months = append(months, s.invoices(nameOf(i)).Invoices)
	}
	return months
}

func (c modelCredit) given() rating.Credit {
	return rating.Credit{Device: c.device, From: c.from.UnixMilli(), To: c.to.UnixMilli(), Reason: "outage"}
}

func (s *story) giveCredit(c modelCredit) {
	s.insist(func() error {
		_, err := s.central.months.Credit(s.t.Context(), c.given(), false)
		return err
	})
	s.credits = append(slices.Clip(s.credits), c)
}

func (s *story) closeMonth() {
	i := len(s.closed)
	if i == len(modelMonths)-1 {
		return
	}
	month, request := closedMonth{catalog: s.catalog}, months.Closing{Month: nameOf(i), Force: true}
	if s.catalog == nil {
		request.Zone = s.zone.String()
		month.from, month.to = s.edges(i, s.zone)
		month.stated = s.atGatewayPrices(month)
	} else {
		month.from, month.to = s.edges(i, s.catalog.zone)
	}
	s.insist(func() error {
		_, err := s.central.months.Close(s.t.Context(), request)
		return err
	})
	s.closed = append(slices.Clip(s.closed), month)
	if s.catalog == nil {
		return
	}
	s.closed[i].invoices = s.text(s.invoices(nameOf(i)))
	for _, v := range s.invoices(nameOf(i + 1)).Invoices {
		require.False(s.t, slices.ContainsFunc(v.Lines, func(l invoice.Line) bool { return l.Kind == invoice.CarriedOver }), "nothing is new, yet %+v", v)
	}
}

// atGatewayPrices sums a month's windows that central has not credited, in hundredths by currency.
func (s *story) atGatewayPrices(month closedMonth) map[string]int64 {
	sums := map[string]int64{"CNY": 0, "JPY": 0}
	for _, e := range slices.Concat(slices.Collect(maps.Values(s.logs))...) {
		w := modelWindow{device: e.Device, start: e.Window.Begins()}
		if !w.start.Before(month.from) && w.start.Before(month.to) && !isCredited(s.credits, w) {
			sums[e.Tariff.Currency] += int64(e.Amount) / 1e7
		}
	}
	return sums
}

func (s *story) backUp() {
	var file bytes.Buffer
	require.NoError(s.t, s.central.backUp(s.t.Context(), archive.NewWriter(&file, backupKind)))
	s.backup, s.backedUp = file.Bytes(), s.decisions
}

// restore loses central's disk, though not ClickHouse. The operator then repeats the credits, as the manual says to.
func (s *story) restore() {
	if s.backup == nil {
		return
	}
	require.NoError(s.t, s.central.Close())
	s.config.DataDir = s.t.TempDir()
	_, err := Restore(s.t.Context(), &s.config, bytes.NewReader(s.backup), quiet)
	require.NoError(s.t, err)
	s.open()
	lost := s.credits[len(s.backedUp.credits):]
	s.decisions = s.backedUp
	s.deliver()
	for _, credit := range lost {
		s.giveCredit(credit)
	}
}

func (s *story) invoices(month string) *invoice.Month {
	require.NoError(s.t, s.central.settler.Settle(s.t.Context()))
	invoices, err := s.central.months.Invoices(s.t.Context(), months.Query{Month: month, Breakdown: true})
	require.NoError(s.t, err)
	require.Empty(s.t, invoices.WaitingFor)
	return invoices
}

func (s *story) text(month *invoice.Month) string {
	data, err := json.Marshal(month)
	require.NoError(s.t, err)
	return string(data)
}

// invoiced sums all lines of all invoices, by the month that they are for.
func (s *story) invoiced() map[string]map[modelKey]modelCharge {
	sums := map[string]map[modelKey]modelCharge{}
	for i := range modelMonths {
		sums[nameOf(i)] = map[modelKey]modelCharge{}
		if i < len(s.closed) && s.closed[i].catalog == nil {
			continue
		}
		month := s.invoices(nameOf(i))
		if i < len(s.closed) {
			require.Equal(s.t, s.closed[i].invoices, s.text(month), "a closed month has changed")
		}
		for _, v := range month.Invoices {
			for _, line := range v.Lines {
				of, k := sums[v.Month], modelKey{v.Customer.ID, v.Currency, line.Tariff}
				if line.Month != "" {
					of = sums[line.Month]
				}
				sum := of[k]
				if line.Kind != invoice.Fee {
					sum.devices += line.Devices
				}
				sum.megabytes += line.Bytes / 1e6
				sum.hundredths += line.Amount.Shift(2).IntPart()
				of[k] = sum
			}
		}
	}
	return sums
}

func (s *story) wanted(i int) map[modelKey]modelCharge {
	c := s.catalog
	if i < len(s.closed) {
		c = s.closed[i].catalog
	}
	from, to := s.edges(i, c.zone)
	return s.usage().charges(c, from, to, nil)
}

func (s *story) check() {
	invoiced := s.invoiced()
	for i := range modelMonths {
		if i >= len(s.closed) || s.closed[i].catalog != nil {
			require.Equal(s.t, s.wanted(i), invoiced[nameOf(i)], nameOf(i))
			continue
		}
		got := maps.Clone(s.closed[i].stated)
		for k, carried := range invoiced[nameOf(i)] {
			got[k.currency] += carried.hundredths
		}
		require.Equal(s.t, s.atGatewayPrices(s.closed[i]), got, "the month that closed with no catalog")
	}
	s.checkWindows()
}

// checkWindows compares each minute's entries, in billionths by currency, with its price.
func (s *story) checkWindows() {
	type minute struct {
		device, currency string
		start            int64
	}
	owed, from := map[minute]billing.Money{}, time.Time{}
	if len(s.closed) > 0 && s.closed[0].catalog == nil {
		from = s.closed[0].to
	}
	for w, megabytes := range s.megabytes {
		c := s.catalog
		if i := slices.IndexFunc(s.closed, func(m closedMonth) bool { return w.start.Before(m.to) }); i >= 0 {
			c = s.closed[i].catalog
		}
		if c == nil || isCredited(s.usage().credits, w) {
			continue
		}
		_, name := c.owner(w.device, w.start)
		if t := c.tariff(name, w.start); !t.monthly {
			price := t.price(megabytes, 1)
			owed[minute{w.device, t.currency, w.start.UnixMilli()}] += billing.Money(price.Mul(price, ratio("1e9")).Num().Int64())
		}
	}
	entries, err := s.central.entries.List(s.t.Context(), books.Filter{From: from}, nil, 1_000_000)
	require.NoError(s.t, err)
	ids := map[billing.EntryID]bool{}
	for _, e := range entries {
		require.False(s.t, ids[e.ID], "two entries have the id %s", e.ID)
		ids[e.ID] = true
		owed[minute{e.Device, e.Tariff.Currency, e.Window.Start}] -= e.Amount
	}
	maps.DeleteFunc(owed, func(_ minute, amount billing.Money) bool { return amount == 0 })
	require.Empty(s.t, owed)
}

func (s *story) checkViews() {
	if s.clickHouse == nil {
		return
	}
	conn := s.clickHouse.Connect()
	for i := range modelMonths {
		want, got := map[modelKey]modelCharge{}, map[modelKey]modelCharge{}
		if i >= len(s.closed) || s.closed[i].catalog != nil {
			want = s.wanted(i)
		}
		rows, err := conn.Query(s.t.Context(), "SELECT customer_id, currency, tariff, toInt64(devices), toInt64(bytes / 1e6) FROM customer_usage WHERE month = ?", nameOf(i))
		require.NoError(s.t, err)
		for rows.Next() {
			var k modelKey
			var charge modelCharge
			require.NoError(s.t, rows.Scan(&k.customer, &k.currency, &k.tariff, &charge.devices, &charge.megabytes))
			charge.hundredths = want[k].hundredths // The view has no fees or monthly prices.
			got[k] = charge
		}
		require.NoError(s.t, rows.Err())
		require.Equal(s.t, want, got, "the view of %s", nameOf(i))
	}
}
