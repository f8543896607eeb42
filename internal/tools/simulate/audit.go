package simulate

import (
	"context"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Audit follows a ledger during a run. It prices windows with fractions of its own, and none of the meter's code.
type Audit struct {
	fleet *Fleet
	stop  context.CancelFunc
	ended chan error
	grown chan struct{}

	mu      sync.Mutex
	window  time.Duration
	billed  map[string]*account
	entries int64
	bytes   uint64
}

type account struct {
	up, down uint64
	windows  map[windowID]*windowSum
}

type windowID struct {
	gateway    string
	start, lap int64
}

type windowSum struct {
	bytes  uint64
	amount big.Rat
	tiers  []*pb.Tier
}

// Watch starts an audit of a gateway or central. Call it before Run, and Verify or Stop after.
func (f *Fleet) Watch(ctx context.Context, client *client.Client) (*Audit, error) {
	status, err := client.GetStatus(ctx, &pb.GetStatusRequest{})
	if err != nil {
		return nil, err
	}
	a := &Audit{fleet: f, window: time.Minute, billed: map[string]*account{}, ended: make(chan error, 1), grown: make(chan struct{}, 1)}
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
		id := windowID{e.GetGatewayId(), e.GetWindowStart().AsTime().UnixMilli(), e.GetLap()}
		w := device.windows[id]
		if w == nil {
			w = &windowSum{tiers: e.GetTiers()}
			device.windows[id] = w
		}
		bytes := e.GetUpBytes() + e.GetDownBytes()
		device.up, device.down = device.up+e.GetUpBytes(), device.down+e.GetDownBytes()
		w.bytes, a.bytes, a.entries = w.bytes+bytes, a.bytes+bytes, a.entries+1
		w.amount.Add(&w.amount, fraction(e.GetAmount()))
		a.window = e.GetWindowEnd().AsTime().Sub(e.GetWindowStart().AsTime())
	}
	select {
	case a.grown <- struct{}{}:
	default:
	}
	return nil
}

// Verdict is how a ledger compares with a run.
type Verdict struct {
	Entries int64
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
		if complete || left <= 0 {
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
			if owed := price(w.bytes, w.tiers); owed.Cmp(&w.amount) != 0 {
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
