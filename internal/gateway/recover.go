package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/gateway/shelf"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
	"github.com/meterd/meterd/upload"
)

// NoSnapshot asks Recover to build from central's entries alone.
const NoSnapshot = "none"

// recoverBatch entries are taken in between checkpoints, which bounds memory.
const recoverBatch = 50_000

// recoverHistory entries from before the snapshot come along. Late usage in a window that
// the ledger lacks would get a second bill, and a second allowance.
const recoverHistory = 500_000

// Recovery is what Recover did.
type Recovery struct {
	Gateway string
	Epoch   uint64
	// Rebuilt is false if the directory held data, and only took the new epoch.
	Rebuilt  bool
	Snapshot exchange.Snapshot
	// Entries counts those taken from central or, if nothing was rebuilt, those left unsent.
	Entries uint64
	// LostFrom is where what was lost with the old disk begins. It ends with the recovery.
	LostFrom time.Time
}

// Progress is told how many steps a stage has, and returns a function to call as they are done.
type Progress func(stage string, steps int64) (done func(steps int64))

// Recover fences the gateway's earlier self, and builds its replacement from the named snapshot,
// or the newest. If the data directory holds data, it only takes a new epoch.
func Recover(ctx context.Context, c *config.Config, snapshotID string, progress Progress) (Recovery, error) {
	if c.NATS.URL == "" {
		return Recovery{}, fmt.Errorf("%w: recover needs --join or --nats-url", config.ErrInvalid)
	}
	if kv.Exists(storeDir(c)) {
		return renew(ctx, c)
	}
	if c.GatewayID == "" {
		return Recovery{}, fmt.Errorf("%w: recover needs --gateway-id; meterd fleet lists the ids", config.ErrInvalid)
	}
	r := Recovery{Gateway: c.GatewayID, Rebuilt: true}
	// The directory is made first: a fault there must not leave the old gateway fenced for nothing.
	err := build(c, func(s *store) error {
		needed := snapshotID
		if needed == NoSnapshot {
			needed = ""
		}
		uplink, err := route(c, c.GatewayID)
		if err != nil {
			return err
		}
		takeover, err := upload.TakeOver(ctx, uplink, needed)
		if err != nil {
			return err
		}
		defer takeover.Close()
		r.Epoch, r.LostFrom = takeover.Progress.Epoch, takeover.Mark
		chosen := len(takeover.Snapshots) - 1
		if snapshotID != "" {
			chosen = slices.IndexFunc(takeover.Snapshots, func(s exchange.Snapshot) bool { return s.ID == snapshotID })
		}
		if chosen >= 0 {
			r.Snapshot = takeover.Snapshots[chosen]
			err = install(ctx, s, takeover, r.Snapshot, progress)
		} else if needed != "" {
			return fmt.Errorf("central has no snapshot %q; %s", snapshotID, offer(takeover.Snapshots))
		}
		if errors.Is(err, checkpoint.ErrDamaged) {
			// The error is not wrapped, because the remedy for damage on this disk does not apply to central's.
			return fmt.Errorf("snapshot %s is refused: %s; %s", r.Snapshot.ID, err.Error(), offer(takeover.Snapshots[:chosen]))
		}
		if err != nil {
			return err
		}
		if err := fetchCopies(ctx, uplink, s); err != nil {
			return err
		}
		r.Entries, err = catchUp(ctx, c, s, takeover, r.Snapshot, progress)
		return err
	})
	return r, err
}

// fetchCopies gets what central publishes, which no snapshot holds, so that the replacement can start offline.
func fetchCopies(ctx context.Context, r upload.Route, s *store) error {
	const patience = 20 * time.Second
	link, err := exchange.Dial(r.URL, exchange.Subjects{Central: r.Central}, r.Gateway, r.Options)
	if err != nil {
		return err
	}
	defer link.Close()
	for _, series := range exchange.AllSeries {
		delivery, err := backoff.Retry(ctx, func() (*shelf.Delivery, error) {
			return s.shelf(series).Fetch(ctx, link, func() error { return nil })
		}, backoff.WithBackOff(backoff.NewConstantBackOff(time.Second)), backoff.WithMaxElapsedTime(patience))
		if delivery != nil && err == nil {
			err = s.shelf(series).Put(delivery)
		}
		if err != nil {
			return fmt.Errorf("fetch central's %s: %w", series, err)
		}
	}
	return nil
}

func offer(snapshots []exchange.Snapshot) string {
	if len(snapshots) == 0 {
		return "use --snapshot " + NoSnapshot + " to build from the entries alone"
	}
	s := snapshots[len(snapshots)-1]
	return fmt.Sprintf("use --snapshot %s for the one taken at %s", s.ID, s.Taken.Format(time.RFC3339))
}

func install(ctx context.Context, s *store, takeover *upload.Takeover, snapshot exchange.Snapshot, progress Progress) error {
	var done func(int64)
	image, err := takeover.Image(ctx, snapshot, func() { done(1) })
	if err != nil {
		return err
	}
	done = progress("snapshot", int64(len(image.Chunks())))
	return s.state.Install(image)
}

// inherit returns the installed snapshot, or nil, set back so that the ledger can take some of its entries again.
func inherit(s *store, entries uint64) (*state.Snapshot, error) {
	latest, err := s.state.Latest()
	if err != nil {
		return nil, err
	}
	if latest == nil {
		_, err = s.ledger.Inherit(nil, 0, time.Now())
		return nil, err
	}
	sinks := map[string][]byte{}
	maps.Copy(sinks, latest.Sinks)
	sinks[ledger.UID], err = s.ledger.Inherit(sinks[ledger.UID], entries, time.Now())
	latest.Sinks = sinks
	return latest, err
}

// catchUp fills the ledger with the latest entries, so that late usage adjusts their windows, and tells the
// meter of those that were billed after the snapshot. No timer fires until the gateway runs.
func catchUp(ctx context.Context, c *config.Config, s *store, takeover *upload.Takeover, snapshot exchange.Snapshot, progress Progress) (count uint64, err error) {
	earlier, earlierCount := takeover.EntriesBefore(ctx, snapshot, recoverHistory)
	later, laterCount := takeover.EntriesAfter(ctx, snapshot)
	latest, err := inherit(s, earlierCount)
	if err != nil {
		return 0, err
	}
	p, err := keyed.Start(s.job(new(*billing.Meter)), pipelineOptions(c), latest)
	if err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, p.Close()) }()
	if latest == nil {
		if err := cmp.Or(p.Advance(time.Now()), p.Process(billing.Control{Settings: &c.Billing}.Input())); err != nil {
			return 0, err
		}
	}
	// The windows that were open in the snapshot close as soon as the gateway runs.
	newest, err := s.catalogs.shelf.Newest()
	if err == nil && newest != "" {
		err = p.Process(billing.Control{Catalog: newest}.Input())
	}
	if err != nil {
		return 0, err
	}
	commit := func(snapshot *state.Snapshot) error {
		_, err := s.state.Commit(ctx, snapshot, 0)
		return err
	}
	done := progress("entries", int64(earlierCount+laterCount))
	each := func(batches iter.Seq2[[]billing.Entry, error], take func(*billing.Entry) error) error {
		for entries, err := range batches {
			for i := 0; i < len(entries) && err == nil; i++ {
				err = take(&entries[i])
			}
			if err == nil && s.ledger.Uncommitted() >= recoverBatch {
				err = p.Checkpoint(commit)
			}
			if err != nil {
				return err
			}
			done(int64(len(entries)))
		}
		return p.Checkpoint(commit)
	}
	err = each(earlier, func(e *billing.Entry) error {
		return s.ledger.Write(billing.Output{Closed: &billing.Closed{Entry: *e}})
	})
	if err == nil {
		err = each(later, func(e *billing.Entry) error { count++; return p.Process(billing.Control{Recovered: e}.Input()) })
	}
	if err != nil {
		return 0, err
	}
	return count, s.change(func(self *identity) {
		*self = identity{ID: c.GatewayID, Progress: takeover.Progress.From(s.ledger.Extent().End), Uplinked: true, InheritsTariffs: latest != nil}
	})
}

// renew gives a directory that holds data a new epoch. What it had not sent waits for an export.
func renew(ctx context.Context, c *config.Config) (r Recovery, err error) {
	s, err := openExisting(c, ledgerOptions(c))
	if err != nil {
		return r, err
	}
	defer func() { err = cmp.Or(err, s.close()) }()
	var end uint64
	latest, err := s.state.Latest()
	if latest != nil {
		end, err = ledger.EndOf(latest.Sinks[ledger.UID])
	}
	uplink, routeErr := route(c, s.self.ID)
	if err := cmp.Or(err, routeErr); err != nil {
		return r, err
	}
	takeover, err := upload.TakeOver(ctx, uplink, "")
	if err != nil {
		return r, err
	}
	defer takeover.Close()
	r = Recovery{Gateway: s.self.ID, Epoch: takeover.Progress.Epoch}
	err = s.change(func(self *identity) {
		if self.Progress.Confirmed < end {
			self.Stranded, r.Entries = append(self.Stranded, upload.Unsent{Progress: self.Progress, End: end}), end-self.Progress.Confirmed
		}
		self.Progress, self.Uplinked = takeover.Progress.From(end), true
	})
	return r, err
}
