package central

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"

	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/storage/disk"
	"github.com/meterd/meterd/internal/storage/kv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// HasData reports whether central has ever run on the data directory.
func HasData(c *config.Config) bool { return kv.Exists(filepath.Join(storeDir(c), "fleet")) }

// CheckStopped opens the stores of a central that is not running, as a start would, and reads every record.
// It returns what they say of central if they open at all.
func CheckStopped(ctx context.Context, c *config.Config) (_ *pb.CentralStatus, err error) {
	if err := disk.CheckOwner(c.DataDir); err != nil {
		return nil, err
	}
	s, err := Open(c, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, s.Close()) }()
	s.backups.CheckLast()
	return s.storedStatus(), s.verify(ctx)
}

func (s gatewayService) CheckStore(ctx context.Context, _ *pb.CheckStoreRequest) (*pb.CheckStoreResponse, error) {
	s.central.backups.LookForLast()
	return &pb.CheckStoreResponse{}, s.central.verify(ctx)
}

// verify is [Central.CheckStore], after a check of every record on central's own disk. ClickHouse checks its own.
func (s *Central) verify(ctx context.Context) error {
	if err := s.db.Verify(ctx); err != nil {
		return err
	}
	if embedded, ok := s.entries.(*warehouse.Badger); ok {
		if err := embedded.Verify(ctx); err != nil {
			return err
		}
	}
	return s.CheckStore(ctx)
}
