package simulate

import (
	"context"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/tools/client"
	"github.com/meterd/meterd/internal/wait"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Audit follows a ledger during a run. It prices windows with fractions of its own, and none of the meter's code.
type Audit struct {
	fleet  *Fleet
	server *client.Client
	// invoices says that the server is a central with a catalog.
	invoices bool
	stop     context.CancelFunc
	ended    chan error
	grown    chan struct{}

	mu      sync.Mutex
	window  time.Duration
	billed  map[string]*account
	entries int64
	bytes   uint64
	// gateways and days, in UTC, are those of the entries.
	gateways map[string]bool
	days     map[time.Time]bool
}

type account struct {
	up, down uint64
	windows  map[windowID]*windowSum
}

// amount sums the device's windows.
func (a *account) amount() *big.Rat {
	var total big.Rat
	if a != nil {
		for _, w := range a.windows {
			total.Add(&total, &w.amount)
		}
	}
	return &total
}

// windowID has only a start where central settles, since gateways may then share an allowance.
type windowID struct {
	gateway    string
	start, lap int64
}

type windowSum struct {
	bytes  uint64
	amount big.Rat
	tiers  []*pb.Tier
	// parts holds the gateways and laps that billed it. Each may have kept an allowance of its own.
	parts map[windowID]bool
}

// owed returns the least that the window may cost, with an allowance for each part, and the most, with one for all.
func (w *windowSum) owed() (least, most *big.Rat) {
	var spared uint64
	if len(w.tiers) > 0 && len(w.parts) > 1 {
		spared = uint64(len(w.parts)-1) * w.tiers[0].GetAboveBytes()
	}
	return price(w.bytes-min(w.bytes, spared), w.tiers), price(w.bytes, w.tiers)
}

// Watch starts an audit of a gateway or central. Call it before Run, and Verify or Stop after.
func (f *Fleet) Watch(ctx context.Context, client *client.Client) (*Audit, error) {
	status, err := client.GetStatus(ctx, &pb.GetStatusRequest{})
	if err != nil {
		return nil, err
	}
	a := &Audit{fleet: f, window: time.Minute, billed: map[string]*account{}, ended: make(chan error, 1), grown: make(chan struct{}, 1)}
	a.server, a.gateways, a.days = client, map[string]bool{}, map[time.Time]bool{}
	if a.invoices, err = hasCatalog(ctx, client, status); err != nil {
		return nil, err
	}
	if len(f.brokers) > 1 && !a.invoices && (f.Roaming > 0 || status.GetCentral() == nil) {
		return nil, errNeedsCatalog
	}
	if gateway := status.GetGateway(); gateway != nil {
		a.window = gateway.GetWindow().AsDuration()
	}
	ctx, a.stop = context.WithCancel(ctx)
	go func() { a.ended <- client.Follow(ctx, &pb.WatchEntriesRequest{OnlyNew: true}, a.take) }()
	select {
	case <-a.grown:
		return a, nil
	case err := <-a.ended:
		a.stop()
		return nil, fmt.Errorf("watch the ledger: %w", err)
	}
}

// Stop ends the watch.
func (a *Audit) Stop() { a.stop() }

func (a *Audit) take(entries []*pb.Entry) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, e := range entries {
		if !strings.HasPrefix(e.GetDeviceId(), a.fleet.Prefix) {
			continue
		}
		device := a.billed[e.GetDeviceId()]
		if device == nil {
			device = &account{windows: map[windowID]*windowSum{}}
			a.billed[e.GetDeviceId()] = device
		}
		part := windowID{e.GetGatewayId(), e.GetWindowStart().AsTime().UnixMilli(), e.GetLap()}
		id := part
		if a.invoices {
			id = windowID{start: part.start}
		}
		w := device.windows[id]
		if w == nil {
			w = &windowSum{tiers: e.GetTiers(), parts: map[windowID]bool{}}
			device.windows[id] = w
		}
		if e.GetGatewayId() != books.CentralID {
			w.parts[part], a.gateways[e.GetGatewayId()] = true, true
		} else if fraction(e.GetAmount()).Sign() != 0 {
			w.tiers = e.GetTiers() // Central prices by the catalog.
		}
		a.days[e.GetWindowStart().AsTime().Truncate(24*time.Hour)] = true
		up, down := e.GetUpBytes()-e.GetWithdrawnUpBytes(), e.GetDownBytes()-e.GetWithdrawnDownBytes()
		device.up, device.down = device.up+up, device.down+down
		w.bytes, a.bytes, a.entries = w.bytes+up+down, a.bytes+up+down, a.entries+1
		w.amount.Add(&w.amount, fraction(e.GetAmount()))
		a.window = e.GetWindowEnd().AsTime().Sub(e.GetWindowStart().AsTime())
	}
	wait.Wake(a.grown)
	return nil
}

// Verdict is how a ledger compares with a run.
type Verdict struct {
	Entries int64
	// Invoiced says that central's invoices were compared too.
	Invoiced bool
	// Differences is empty if every device's bytes and amounts are exact.
	Differences []string
}

// Verify waits until the ledger holds the run's bytes, or for five windows and 10 s, and compares.
func (a *Audit) Verify(ctx context.Context, sent Result) (Verdict, error) {
	defer a.stop()
	for ended := time.Now(); ; {
		a.mu.Lock()
		complete, left := a.bytes >= sent.Bytes, 5*a.window+10*time.Second-time.Since(ended)
		a.mu.Unlock()
		if a.invoices && (complete || left <= 0) {
			if verdict, final, err := a.compareSettled(ctx, ended, left <= 0); err != nil || final {
				return verdict, err
			}
			left = min(left, time.Second) // A gateway's progress may come with no entry.
		} else if complete || left <= 0 {
			return a.compare(), nil
		}
		select {
		case <-a.grown:
		case <-time.After(left):
		case err := <-a.ended:
			if err != nil {
				return Verdict{}, err
			}
		case <-ctx.Done():
			return Verdict{}, ctx.Err()
		}
	}
}

// compareSettled compares central's entries and invoices. Until the time is up, a difference may only be unsettled, and is not final.
func (a *Audit) compareSettled(ctx context.Context, ended time.Time, timeIsUp bool) (v Verdict, final bool, _ error) {
	if a.fleet.Roaming > 0 && !timeIsUp {
		if reported, err := a.haveReported(ctx, ended); err != nil || !reported {
			return v, false, err
		}
	}
	differences, err := a.compareInvoices(ctx)
	v = a.compare()
	v.Invoiced, v.Differences = true, append(v.Differences, differences...)
	return v, timeIsUp || len(v.Differences) == 0, err
}

func (a *Audit) compare() Verdict {
	a.mu.Lock()
	defer a.mu.Unlock()
	v := Verdict{Entries: a.entries}
	for i := range a.fleet.devices {
		d, billed := &a.fleet.devices[i], &account{}
		if found := a.billed[d.id]; found != nil {
			billed = found
		}
		if billed.up != d.up || billed.down != d.down {
			v.Differences = append(v.Differences, fmt.Sprintf("%s sent %d bytes up and %d down, and is billed for %d and %d", d.id, d.up, d.down, billed.up, billed.down))
		}
		for id, w := range billed.windows {
			if least, owed := w.owed(); w.amount.Cmp(least) < 0 || w.amount.Cmp(owed) > 0 {
				v.Differences = append(v.Differences, fmt.Sprintf("%s owes %s for the window at %s, and is billed %s",
					d.id, owed.FloatString(9), time.UnixMilli(id.start).UTC().Format(time.RFC3339), w.amount.FloatString(9)))
			}
		}
	}
	return v
}

// price takes the tiers from the top down, and rounds down to nine places.
func price(bytes uint64, tiers []*pb.Tier) *big.Rat {
	var billionths big.Rat
	for _, tier := range slices.Backward(tiers) {
		if bytes > tier.GetAboveBytes() {
			part := new(big.Rat).SetUint64(bytes - tier.GetAboveBytes())
			part.Mul(part, fraction(tier.GetPricePerMb())).Mul(part, big.NewRat(1e9, 1e6))
			billionths.Add(&billionths, part)
			bytes = tier.GetAboveBytes()
		}
	}
	return new(big.Rat).SetFrac(new(big.Int).Quo(billionths.Num(), billionths.Denom()), big.NewInt(1e9))
}

// fraction reads a decimal. Anything else gives a value that no sum will match.
func fraction(decimal string) *big.Rat {
	if r, ok := new(big.Rat).SetString(decimal); ok {
		return r
	}
	return big.NewRat(1, 3)
}
