package gateway

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/gateway/alerting"
	"github.com/meterd/meterd/internal/gateway/listener/protocol"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/upload"
)

// identity is what a data directory knows of itself.
type identity struct {
	ID       string          `json:"id"`
	Progress upload.Progress `json:"progress"`
	// Stranded is what earlier epochs left unsent. It is not pruned until it is Exported.
	Stranded []upload.Unsent `json:"stranded,omitempty"`
	Exported []upload.Unsent `json:"exported,omitempty"`
	// Uplinked says that central has confirmed something, so that entries wait for it even when nats.url is unset.
	Uplinked bool `json:"uplinked,omitempty"`
	// Topic is a filter that the broker's session is subscribed to. It is empty until there is a session.
	Topic string `json:"topic,omitempty"`
	// Filters are all that the session may be subscribed to.
	Filters []string `json:"filters,omitempty"`
	// Resubscribing says that the session is not known to hold just the filters that the sources need.
	Resubscribing bool `json:"resubscribing,omitempty"`
	// Sources are those last in force, and then those that were removed, whose messages may still be queued.
	Sources []config.Route `json:"sources,omitempty"`
	// Savepoint names the one that the directory was filled from.
	Savepoint string `json:"savepoint,omitempty"`
	// InheritsTariffs says that the tariffs in force came with restored state, not from the settings.
	InheritsTariffs bool `json:"inherits_tariffs,omitempty"`
	// OldChunk is set while the queue of an earlier release is partly billed.
	OldChunk *oldChunk `json:"old_chunk,omitempty"`
}

// clientID is the gateway's at a broker.
func (id identity) clientID() string { return "meterd-" + id.ID }

// store is the two Badger stores of a data directory. They come into being together, by one rename.
type store struct {
	state       *checkpoint.Store
	ledger      *ledger.Ledger
	credentials *access.Registry
	sessions    kv.Table[protocol.Session]
	catalogs    catalogs
	alerts      alertSource
	// fenced is closed once the identity says so.
	fenced chan struct{}

	mu   sync.Mutex
	self identity
}

func storeDir(c *config.Config) string { return filepath.Join(c.DataDir, "store") }

func ledgerOptions(c *config.Config) ledger.Options {
	return ledger.Options{MaxRejectBytes: int64(c.Retention.Rejects), PackAfter: packEntriesAfter}
}

func openStore(dir string, options ledger.Options) (*store, error) {
	l, err := ledger.Open(filepath.Join(dir, "ledger"), options)
	if err != nil {
		return nil, err
	}
	s := &store{ledger: l, sessions: ledger.Sessions[protocol.Session](l), fenced: make(chan struct{})}
	s.catalogs.shelf = s.shelf(exchange.Catalogs)
	if s.self, err = ledger.Identity[identity](l).Get(); err == nil {
		s.credentials, err = access.OpenTable(ledger.Credentials[access.Credential](l))
	}
	if err == nil {
		s.alerts.list, err = l.Alerts()
	}
	if err == nil {
		s.state, err = checkpoint.Open(filepath.Join(dir, "state"))
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	if s.self.Progress.Fenced != "" {
		close(s.fenced)
	}
	l.Issue(s.self.ID, s.self.Progress.Epoch)
	return s, nil
}

func (s *store) close() error { return errors.Join(s.state.Close(), s.ledger.Close()) }

// job is a gateway's chain of operators. Each start of it leaves its meter in *meter.
func (s *store) job(meter **billing.Meter) keyed.Chain[billing.Input] {
	tail := access.Mirror(s.credentials, keyed.Into[billing.Output](ledger.UID, s.ledger))
	return s.ledger.Job(meter, s.catalogs.prices, alerting.Before(tail, s.alerts.forOperator()))
}

// build creates the store, as fill leaves it.
func build(c *config.Config, fill func(*store) error) error {
	return kv.Build(storeDir(c), func(draft string) error {
		s, err := openStore(draft, ledgerOptions(c))
		if err != nil {
			return err
		}
		return cmp.Or(fill(s), s.close())
	})
}

func openOrCreate(c *config.Config, logger *slog.Logger, observe func(billing.Output)) (*store, error) {
	var err error
	switch exists := kv.Exists(storeDir(c)); {
	case !exists && c.Restore != "":
		err = restore(c, logger)
	case !exists:
		id := cmp.Or(c.GatewayID, "gw-"+strings.ToLower(rand.Text()[:10]))
		err = build(c, func(s *store) error {
			return s.change(func(self *identity) { *self = identity{ID: id, Progress: upload.NewProgress(1)} })
		})
	}
	if err != nil {
		return nil, err
	}
	options := ledgerOptions(c)
	options.Observe, options.Checking = observe, logSlowCheck(logger)
	s, err := openExisting(c, options)
	if err != nil {
		return nil, err
	}
	if err := checkRestored(c, s.self); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

// logSlowCheck shows how far the check of a large ledger has got, every two seconds.
func logSlowCheck(logger *slog.Logger) func(table, tables int) {
	due := rate.NewLimiter(rate.Every(2*time.Second), 1)
	due.Allow() // A quick check says nothing.
	return func(table, tables int) {
		if due.Allow() {
			logger.Info("checking the ledger for damage", "table", table, "of", tables)
		}
	}
}

func openExisting(c *config.Config, options ledger.Options) (*store, error) {
	// Opening would create what is missing, and a ledger without its checkpoint would be discarded.
	for _, name := range []string{"state", "ledger"} {
		if mark := filepath.Join(storeDir(c), name, "MARK"); !kv.Exists(mark) {
			return nil, kv.Damaged(mark + " is missing")
		}
	}
	s, err := openStore(storeDir(c), options)
	if err != nil {
		return nil, err
	}
	if err := checkID(c, s.self.ID, c.DataDir); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func checkID(c *config.Config, stored, place string) error {
	if stored == "" {
		return kv.Damaged(place + " names no gateway")
	}
	if c.Join != "" && c.GatewayID != stored {
		return fmt.Errorf("%w: %s belongs to gateway %q, and the join file is for %q; make one with meterd gateway add %s --join FILE, or use another --data-dir",
			config.ErrInvalid, place, stored, c.GatewayID, stored)
	}
	if c.GatewayID != "" && c.GatewayID != stored {
		return fmt.Errorf("%w: %s belongs to gateway %q, not %q; leave --gateway-id out, or use another --data-dir", config.ErrInvalid, place, stored, c.GatewayID)
	}
	return nil
}

func (s *store) identity() identity {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.self
}

// change edits the identity, and returns once that is synced.
func (s *store) change(edit func(*identity)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.self
	edit(&next)
	if err := ledger.Identity[identity](s.ledger).Put(next); err != nil {
		return err
	}
	if s.self.Progress.Fenced == "" && next.Progress.Fenced != "" {
		close(s.fenced)
	}
	s.self = next
	return nil
}

// prunableUpTo returns the last entry that central does not wait for.
func (g *gateway) prunableUpTo() uint64 {
	switch self := g.identity(); {
	case len(self.Stranded) > 0:
		return self.Stranded[0].Progress.Confirmed
	case g.uploader != nil || self.Uplinked:
		return self.Progress.Confirmed
	}
	return math.MaxUint64
}
