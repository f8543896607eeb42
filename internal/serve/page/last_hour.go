package page

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/wait"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// followEvery is how far the last hour's sums may fall behind the ledger, and so how much a visit has to add to them.
const followEvery = 15 * time.Second

// lastHour is what a gateway's latest entries tell.
type lastHour struct {
	usage
	// devices has the busiest first. The first Active of them have entries in the hour.
	devices []recentDevice
	Active  int
	faults  []*fault
}

type recentDevice struct {
	id string
	money
	bytes int64
}

var recentColumns = []column[recentDevice]{
	{"Device", "device_id", plain, func(d recentDevice) cell { return text(d.id).to(deviceLink(d.id)) }},
	{"Traffic", "bytes", numeric, func(d recentDevice) cell { return traffic(d.bytes) }},
	{"Charged", "amount", numeric, func(d recentDevice) cell { return price(d.money) }},
	{"", "currency", plain, func(d recentDevice) cell { return text(d.Currency) }},
}

// runningHour is the last hour's sums, and the tail of the ledger that they count.
type runningHour struct {
	mu   sync.Mutex
	sums hourSums
	tail *ledger.Tail
}

// moveTo needs mu.
func (r *runningHour) moveTo(ctx context.Context, from time.Time) error {
	defer r.sums.makeLean()
	return r.tail.MoveTo(ctx, from.UnixMilli())
}

func hourStart(status *pb.GetStatusResponse) time.Time {
	return time.Now().Add(-time.Hour - status.GetGateway().GetWindow().AsDuration())
}

// followLastHour moves the sums along until the site closes. A large fleet's hour takes too long to add up at a visit.
func (g *GatewaySite) followLastHour() {
	catchUp := func(ctx context.Context) (*lastHour, error) {
		status, err := g.server.Ledger.GetStatus(ctx, &pb.GetStatusRequest{})
		if err != nil {
			return nil, err
		}
		g.running.mu.Lock()
		defer g.running.mu.Unlock()
		return nil, g.running.moveTo(ctx, hourStart(status))
	}
	for pause := followEvery; wait.Sleep(g.loads.ctx, pause); {
		// A failure needs no report here, since a visit meets it too.
		round := g.lastHour.run(g.lastHour.staff.turns, access.Caller{Scope: access.Readers}, catchUp)
		pause = max(followEvery, keptFor*time.Since(round.began))
	}
}

func (g *GatewaySite) readLastHour(v *visit) (*lastHour, error) {
	from := hourStart(v.status)
	g.notePruned(v, books.Filter{From: from}, "Entries of the last hour are pruned, so its figures may lack them.")
	return g.lastHour.get(v, struct{}{}, func(ctx context.Context) (*lastHour, error) {
		known, devicesErr := g.gateway.Devices()
		g.running.mu.Lock()
		defer g.running.mu.Unlock()
		entriesErr := g.running.moveTo(ctx, from)
		return summarize(&g.running.sums, known), cmp.Or(entriesErr, devicesErr)
	})
}

// summarize lists the known devices that have no entries last.
func summarize(sums *hourSums, known []string) *lastHour {
	hour := &lastHour{devices: make([]recentDevice, 0, len(known))}
	for s := range sums.all() {
		if s.symptom != noSymptom {
			hour.faults = append(hour.faults, &fault{s.device, s.symptom, s.entries, time.UnixMilli(s.last).UTC(), time.Duration(s.offset)})
			continue
		}
		d := recentDevice{s.device, money{s.amount.money(), s.currency}, s.bytes.clamped()}
		hour.devices = append(hour.devices, d)
		hour.Charged.add(d.money)
		hour.Bytes = books.AddNetBytes(hour.Bytes, d.bytes)
	}
	hour.Active = len(hour.devices)
	for _, id := range known {
		if _, active := slices.BinarySearchFunc(hour.devices[:hour.Active], id, func(d recentDevice, id string) int { return cmp.Compare(d.id, id) }); !active {
			hour.devices = append(hour.devices, recentDevice{id: id})
		}
	}
	slices.SortFunc(hour.devices[:hour.Active], func(a, b recentDevice) int {
		return cmp.Or(cmp.Compare(b.bytes, a.bytes), cmp.Compare(a.id, b.id), cmp.Compare(a.Currency, b.Currency))
	})
	slices.SortFunc(hour.faults, func(a, b *fault) int {
		return cmp.Or(cmp.Compare(b.entries, a.entries), cmp.Compare(a.device, b.device), cmp.Compare(a.symptom, b.symptom))
	})
	return hour
}
