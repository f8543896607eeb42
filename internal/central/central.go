// Package central takes every gateway's log from JetStream, stores its entries and snapshots, and
// confirms what it has stored. docs/formats.md describes the exchange.
package central

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/central/backups"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/central/retention"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/serve"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/serve/metrics"
	"github.com/meterd/meterd/internal/serve/page"
	"github.com/meterd/meterd/internal/serve/scope"
	"github.com/meterd/meterd/internal/serve/systemd"
	"github.com/meterd/meterd/internal/storage/disk"
	"github.com/meterd/meterd/internal/storage/kv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// format 2 added catalogs, invoices, alerts and evidence. In format 3 a gateway's entries may withdraw bytes.
const format = 3

// The keys of central's own store. Packages fleet, catalogs and settling have others.
const (
	manifestPrefix = "s" // gateway, snapshot id
	chunkPrefix    = "k" // gateway, chunk id
	evidencePrefix = "e" // gateway, epoch, number
	asidePrefix    = "a" // gateway, hash of a message that was set aside
)

// Central is the stores, and the rules for what enters them. [Run] connects one to NATS and the API.
type Central struct {
	config   *config.Config
	logger   *slog.Logger
	subjects exchange.Subjects
	// db holds the members, their snapshots, evidence, catalogs, credits and the closed months.
	db      *kv.DB
	entries warehouse.Store
	// kept is the entries too, but its sums count the pruned ones.
	kept *retention.Store
	*fleet.Roster
	statements *books.Statements
	settler    *settling.Settler
	months     *months.Months
	backups    *backups.Schedule
	pruner     *retention.Pruner
	alerts     alerting
	editions   editionCache
	devices    deviceCredentials
	wanted     *wantedEvidence
	listings   *listings
	// nats and asker are nil without [Run].
	nats  *exchange.Conn
	asker *exchange.Asker
	// disk never measures without [Run].
	disk *disk.Guard

	// checking lets one check of the entry store run at a time, and storeChecked says that one has passed.
	checking     sync.Mutex
	storeChecked atomic.Bool

	// backupSlots has one taken by each backup, and all by a drop, which would delete entries that a backup's records rely on.
	backupSlots *semaphore.Weighted

	// writing lets one round run at a time.
	writing sync.Mutex

	problemMu sync.Mutex
	problem   error
	// natsFailure is why the embedded server did not start again.
	natsFailure error
	// reported is when the consumer last came round.
	reported time.Time
}

func storeDir(c *config.Config) string { return filepath.Join(c.DataDir, "store") }

// Open opens or creates the stores of a data directory.
func Open(c *config.Config, logger *slog.Logger) (*Central, error) {
	return open(c, storeDir(c), logger)
}

func open(c *config.Config, dir string, logger *slog.Logger) (*Central, error) {
	db, err := kv.Open(filepath.Join(dir, "fleet"), kv.Options{Format: format})
	if err != nil {
		return nil, err
	}
	s := &Central{config: c, logger: logger, subjects: exchange.Subjects{Central: c.Central}, db: db, Roster: &fleet.Roster{}, wanted: newWantedEvidence(), problem: errors.New("starting"), reported: time.Now()}
	s.disk, s.listings = disk.NewGuard(c.DataDir, c.MinFree), newListings()
	if err = s.Load(db); err == nil && c.ClickHouseURL == "" {
		s.entries, err = warehouse.OpenBadger(filepath.Join(dir, "entries"), logger)
	} else if err == nil {
		s.entries, err = openClickHouse(c)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	s.statements = books.NewStatements(centralBooks{s}, books.ClosingsIn(db))
	if s.settler, err = settling.Open(db, centralFleet{s}, s.entries, s.statements, logger); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if s.backups, err = backups.Open(c.Backup, db, backupSource{s}, logger); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if s.kept, err = retention.Open(db, s.entries); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.backupSlots = semaphore.NewWeighted(allSlots)
	s.settler.FollowPruning(s.kept.Pruned())
	s.pruner = &retention.Pruner{Store: s.kept, Settler: s.settler, Fleet: s.Roster, Months: c.Retention.Months, Drop: s.dropPruned, Logger: logger}
	s.months = months.New(s.settler, db, centralFleet{s}, s.kept, s.statements, logger)
	return s, nil
}

func openClickHouse(c *config.Config) (warehouse.Store, error) {
	login, err := c.ClickHouse.Login()
	if err != nil {
		return nil, err
	}
	store, err := warehouse.OpenClickHouse(c.ClickHouseURL, warehouse.Login{Password: login.Password, TLS: login.TLS})
	if err != nil {
		return nil, fmt.Errorf("%w: clickhouse.url: %w", config.ErrInvalid, err)
	}
	return store, nil
}

// Close closes the stores.
func (s *Central) Close() error { return errors.Join(s.entries.Close(), s.db.Close()) }

// Run serves until ctx ends. NATS or ClickHouse being down only delays it.
func Run(ctx context.Context, c *config.Config, logger *slog.Logger) (err error) {
	restored, unsupervised := systemd.Supervise(ctx)
	defer unsupervised()
	for _, warning := range c.Warnings() {
		logger.Warn(warning)
	}
	// A failure ends the guard too, so that no write that waits for room holds the exit up.
	loops, running := errgroup.WithContext(ctx)
	guard, err := guardDisk(running, c, logger)
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	s, err := Open(c, logger)
	if err != nil {
		return err
	}
	s.disk = guard
	defer func() { err = cmp.Or(err, s.Close()) }()
	credentials, err := access.Open(s.db)
	if err != nil {
		return err
	}
	if err := s.openAlerts(); err != nil {
		return err
	}
	s.devices.changed = make(chan struct{}, 1)
	s.devices.update(credentials)
	front, err := serve.Open(c, credentials, logger)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, front.Close()) }()
	conn, err := s.connect(credentials)
	if err != nil {
		return err
	}
	defer conn.close()
	s.nats, s.asker = conn.Conn, exchange.NewAsker(conn.Conn, s.subjects)
	stopFetches, err := s.serveFetches(ctx, conn.Conn.Conn)
	if err != nil {
		return err
	}
	defer stopFetches()

	reader, own := centralBooks{s}, &service{Central: s}
	shared := &api.Ledger{Books: reader, Statements: s.statements, Status: s.getStatus, KnowsCustomers: true, Pruned: s.kept.Pruned}
	front.GRPC.Rule = scope.NewRule(owners{s})
	console := page.Central{Server: page.Calling(front.GRPC), Fleet: pb.NewCentralServiceClient(front.GRPC), Invoices: pb.NewInvoiceServiceClient(front.GRPC)}
	console.Rating, console.Catalog = consoleRating{s.months, s.settler, front.GRPC.Rule}, owners{s}.Catalog
	pb.RegisterLedgerServiceServer(front.GRPC, ledgerService{shared, s.settler, s.months})
	invoices := &invoiceService{settler: s.settler, months: s.months, tokenName: front.TokenName}
	pb.RegisterInvoiceServiceServer(front.GRPC, invoices)
	pb.RegisterCustomerServiceServer(front.GRPC, customerService{invoices: invoices})
	pb.RegisterGatewayServiceServer(front.GRPC, gatewayService{central: s})
	pb.RegisterCreditServiceServer(front.GRPC, creditService{settler: s.settler, months: s.months})
	pb.RegisterCarrierServiceServer(front.GRPC, carrierService{months: s.months, entries: reader})
	pb.RegisterCentralServiceServer(front.GRPC, own)
	pb.RegisterAccessServiceServer(front.GRPC, s.accessService(conn, credentials, front.Tokens))
	pb.RegisterAlertServiceServer(front.GRPC, s.alertService())
	site := page.ForCentral(console)
	defer site.Close()
	site.Handle("/metrics", access.Readers, metrics.Handler(s.collectMetrics).ServeHTTP)
	probes := serve.Probes{Ready: s.currentProblem, Healthy: s.healthy, Writable: s.disk.Writable}
	front.Serve(probes, site)
	restored(probes)
	logger.Info("central started", "data", c.DataDir, "store", s.storeName(), "grpc", front.GRPCAddr(), "http", front.HTTPAddr())
	loops.Go(func() error { s.followDisk(running, conn.embedded); return nil })
	loops.Go(func() error { return s.consume(running, conn.Conn) })
	loops.Go(func() error { return s.settler.Run(running) })
	loops.Go(func() error { s.backups.Run(running); return nil })
	loops.Go(func() error { return s.pruner.Run(running) })
	loops.Go(func() error { s.distribute(running); return nil })
	loops.Go(func() error { s.keepSums(running); return nil })
	loops.Go(func() error { s.alerts.watch.Run(running); return nil })
	loops.Go(func() error { s.alerts.couriers.Run(running); return nil })
	loops.Go(func() error { s.gatherEvidence(running); return nil })
	return loops.Wait()
}

func (s *Central) storeName() string {
	if s.config.ClickHouseURL != "" {
		return "clickhouse"
	}
	return "badger"
}

func (s *Central) currentProblem() error {
	s.problemMu.Lock()
	defer s.problemMu.Unlock()
	return cmp.Or(s.disk.Problem(), s.natsFailure, s.problem)
}

// healthy allows for a round that waits out its store's time limit, and then a check of the store that does too.
// A restart is no cure for a full disk.
func (s *Central) healthy() error {
	s.problemMu.Lock()
	defer s.problemMu.Unlock()
	if time.Since(s.reported) > 3*storeTimeout && s.disk.Level() != disk.Full {
		return errors.New("the consumer has made no progress since " + s.reported.UTC().Format(time.RFC3339))
	}
	return nil
}

// report logs a problem when it begins, changes or ends.
func (s *Central) report(problem error) {
	problem = cmp.Or(s.disk.Problem(), problem) // A full disk is the cause of whatever else fails.
	s.problemMu.Lock()
	was := s.problem
	s.problem, s.reported = problem, time.Now()
	s.problemMu.Unlock()
	if problem == nil && was != nil {
		s.logger.Info("ready")
	} else if problem != nil && (was == nil || was.Error() != problem.Error()) {
		s.logger.Warn("not taking entries; retrying", "cause", problem)
	}
}
