// Package central takes every gateway's log from JetStream, stores its entries and snapshots, and
// confirms what it has stored. docs/central.md describes the exchange.
package central

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/meterd/meterd/internal/api"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/entrystore"
	"github.com/meterd/meterd/internal/kv"
	"github.com/meterd/meterd/internal/natsd"
	"github.com/meterd/meterd/internal/serve"
	"github.com/meterd/meterd/internal/uplink"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const format = 1

type central struct {
	config   *config.Config
	logger   *slog.Logger
	subjects uplink.Subjects
	// db holds the members, their snapshots, and the closed months.
	db      *kv.DB
	entries entrystore.Store
	fleet

	// writing lets one round run at a time.
	writing sync.Mutex

	problemMu sync.Mutex
	problem   error
}

func storeDir(c *config.Config) string { return filepath.Join(c.DataDir, "store") }

func open(c *config.Config, dir string, logger *slog.Logger) (*central, error) {
	db, err := kv.Open(filepath.Join(dir, "fleet"), kv.Options{Format: format})
	if err != nil {
		return nil, err
	}
	s := &central{config: c, logger: logger, subjects: uplink.Subjects{Central: c.Central}, db: db, problem: errors.New("starting")}
	if err = s.fleet.load(db); err == nil && c.ClickHouseURL == "" {
		s.entries, err = entrystore.OpenBadger(filepath.Join(dir, "entries"))
	} else if err == nil {
		if s.entries, err = entrystore.OpenClickHouse(c.ClickHouseURL); err != nil {
			err = fmt.Errorf("%w: clickhouse.url: %w", config.ErrInvalid, err)
		}
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return s, nil
}

func (s *central) close() error { return errors.Join(s.entries.Close(), s.db.Close()) }

// Run serves until ctx ends. NATS or ClickHouse being down only delays it.
func Run(ctx context.Context, c *config.Config, logger *slog.Logger) (err error) {
	s, err := open(c, storeDir(c), logger)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, s.close()) }()
	front, err := serve.Open(c.GRPCListen, c.HTTPListen)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, front.Close()) }()

	url, options := c.NATS.URL, []nats.Option{nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { logger.Warn("NATS", "cause", err) })}
	if url == "" {
		host, port, err := natsd.Reserve(c.NATS.Listen, "nats-listen, or use that server with --nats-url")
		if err != nil {
			return err
		}
		embedded, err := natsd.Start(&server.Options{Host: host, Port: port}, filepath.Join(c.DataDir, "nats"), logger)
		if err != nil {
			return fmt.Errorf("start the embedded NATS server: %w", err)
		}
		defer natsd.Stop(embedded)
		url, options = net.JoinHostPort(host, strconv.Itoa(port)), append(options, nats.InProcessServer(embedded))
		logger.Info("NATS started", "address", url)
	}
	conn, err := uplink.Connect(url, "meterd-central", options...)
	if err != nil {
		return fmt.Errorf("%w: nats.url: %w", config.ErrInvalid, err)
	}
	defer conn.Close()
	stopFetches, err := s.serveFetches(ctx, conn)
	if err != nil {
		return err
	}
	defer stopFetches()

	reader := centralBooks{s}
	pb.RegisterLedgerServiceServer(front.GRPC, &api.Ledger{Books: reader, Statements: books.NewStatements(reader, s.db), Status: s.status})
	pb.RegisterCentralServiceServer(front.GRPC, &service{central: s})
	front.Serve(serve.Probes{Ready: s.currentProblem, Healthy: func() error { return nil }})
	logger.Info("central started", "data", c.DataDir, "store", s.storeName(), "grpc", front.GRPCAddr(), "http", front.HTTPAddr())
	return s.consume(ctx, conn)
}

func (s *central) storeName() string {
	if s.config.ClickHouseURL != "" {
		return "clickhouse"
	}
	return "badger"
}

func (s *central) currentProblem() error {
	s.problemMu.Lock()
	defer s.problemMu.Unlock()
	return s.problem
}

// report logs a problem when it begins, changes or ends.
func (s *central) report(problem error) {
	s.problemMu.Lock()
	was := s.problem
	s.problem = problem
	s.problemMu.Unlock()
	if problem == nil && was != nil {
		s.logger.Info("ready")
	} else if problem != nil && (was == nil || was.Error() != problem.Error()) {
		s.logger.Warn("not taking entries; retrying", "cause", problem)
	}
}
