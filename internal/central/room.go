package central

import (
	"context"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/storage/disk"
	"github.com/meterd/meterd/internal/storage/kv"
)

const adjustEvery = 500 * time.Millisecond

func natsDir(c *config.Config) string { return filepath.Join(c.DataDir, "nats") }

// guardDisk holds the start back while even opening the stores could not be written.
func guardDisk(ctx context.Context, c *config.Config, logger *slog.Logger) (*disk.Guard, error) {
	if err := kv.MakeDir(c.DataDir); err != nil {
		return nil, err
	}
	return disk.Start(ctx, logger, c.DataDir, c.MinFree, filepath.Join(storeDir(c), "fleet"), filepath.Join(storeDir(c), "entries"), natsDir(c))
}

// followDisk keeps the ballast, and the embedded NATS server if there is one, in step with the disk until ctx ends.
func (s *Central) followDisk(ctx context.Context, nats *embedded) {
	tick := time.NewTicker(adjustEvery)
	defer tick.Stop()
	for was := disk.Roomy; ctx.Err() == nil; {
		level := s.disk.Check()
		if was == disk.Roomy && level != disk.Roomy {
			s.logger.Error("intake stopped", "cause", s.disk.Problem())
		} else if was != disk.Roomy && level == disk.Roomy {
			s.logger.Info("the disk has room again")
		}
		was = level
		if s.disk.KeepBallast(); nats != nil {
			err := nats.adjust(level)
			s.problemMu.Lock()
			s.natsFailure = err
			s.problemMu.Unlock()
		}
		select {
		case <-ctx.Done():
		case <-tick.C:
		case <-s.disk.Changed():
		}
	}
}

// mayConsume leaves the backlog to an outside NATS server while the disk is low. The embedded one's is on that disk anyway.
func (s *Central) mayConsume() error {
	if s.config.NATS.URL == "" {
		return s.disk.Writable()
	}
	return s.disk.Problem()
}
