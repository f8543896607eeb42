package crashsim

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"reflect"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/central"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
)

// headquarters is central's machine. Its rounds run on the world's goroutine.
type headquarters struct {
	centralConfig *config.Config
	centralDisk   *disk
	central       *central.Central // nil while it is down
	roundIsDue    bool
	// heardOf says that central knows the gateway, so that it can be replaced.
	heardOf bool
}

func (s *simulation) bootCentral() {
	s.centralDisk.powerOn()
	c, err := central.Open(s.centralConfig, quiet)
	if s.must("open central", err) && s.must("promise 3: central's own check", c.CheckStore(context.Background())) {
		s.central = c
		s.wakeCentral()
	}
}

func (s *simulation) endCentral() {
	s.central = nil
	s.centralDisk.cutPower()
	s.after(s.outage(), s.bootCentral)
}

func (s *simulation) wakeCentral() {
	if s.roundIsDue || len(s.stream) == 0 {
		return
	}
	s.roundIsDue = true
	s.after(s.between(50*time.Millisecond, time.Second), func() {
		if s.roundIsDue = false; s.central != nil && len(s.stream) > 0 {
			s.takeRound()
			s.wakeCentral()
		}
	})
}

func (s *simulation) takeRound() {
	round := s.stream[:1+s.IntN(len(s.stream))]
	switch err := s.central.Take(context.Background(), round, s.sendReceipt); {
	case s.centralDisk.isOff() || central.Fatal(err):
		s.endCentral()
	case errors.Is(err, errWrite):
		s.violate("central goes on with a store that takes no more writes: %v", err)
	case !s.must("central's round", err):
	case s.stormy && s.oneIn(15):
		s.fault("acknowledgement to the stream lost")
	default:
		s.stream, s.heardOf = s.stream[len(round):], true
	}
}

func (s *simulation) strikeCentral() {
	switch roll := s.IntN(10); {
	case s.central == nil:
	case roll < 7:
		f := fuse{writes: 1 + s.IntN(5), lands: s.oneIn(2), cause: errPowerCut}
		kind := "central's power cut at a write"
		if s.oneIn(4) {
			f.cause, kind = errWrite, "central's write error"
		}
		f.blown = func() { s.fault(kind) }
		s.centralDisk.arm(f)
	case roll < 9 || !s.plan.losesCentral:
		s.fault("central's power cut between writes")
		s.endCentral()
	default:
		s.fault("central's disk lost")
		s.endCentral()
		s.centralDisk = newDisk()
	}
}

// storedEntries reads what a power cut now would leave in central's entry store.
func (s *simulation) storedEntries(read func(warehouse.Store) ([]billing.Entry, error)) []billing.Entry {
	defer func(live *disk) { s.centralDisk = live }(s.centralDisk)
	s.centralDisk = s.centralDisk.image()
	store, err := warehouse.OpenBadger(filepath.Join(s.centralConfig.DataDir, "entries"), slog.New(slog.DiscardHandler))
	var entries []billing.Entry
	if err == nil {
		entries, err = read(store)
	}
	s.must("read central's entries", err)
	return entries
}

func (s *simulation) centralEntries() []billing.Entry {
	return s.storedEntries(func(store warehouse.Store) ([]billing.Entry, error) {
		return store.List(context.Background(), books.Filter{}, nil, 1<<20)
	})
}

// checkReceipt demands that what a receipt vouches for is safe, since the gateway may now prune it.
func (s *simulation) checkReceipt(data []byte) {
	r, _, err := exchange.Decode[exchange.Receipt](data)
	if !s.must("read a receipt", err) || r.Stored.Hash == "" {
		return
	}
	last := billing.EntryID{Gateway: gatewayID, Epoch: r.Epoch, Seq: r.Stored.Seq}
	found := s.storedEntries(func(store warehouse.Store) ([]billing.Entry, error) {
		return store.Log(context.Background(), billing.EntryID{Gateway: gatewayID, Epoch: last.Epoch, Seq: last.Seq - 1}, last.Seq, 1)
	})
	if len(found) == 0 {
		s.violate("promise 3: central has confirmed entry %s, and does not hold it", last)
	}
}

// auditCentral demands that central holds the very entries that the gateways showed, each once.
func (s *simulation) auditCentral() {
	stored := s.centralEntries()
	for _, e := range stored {
		if shown := s.model.seen[e.ID]; !reflect.DeepEqual(shown, entryOf(e)) {
			s.violate("promise 3: central holds %+v, and the gateway showed %+v", entryOf(e), shown)
		}
	}
	if len(stored) != len(s.model.seen) {
		s.violate("promise 1: the gateway showed %d entries, and central holds %d", len(s.model.seen), len(stored))
	}
}
