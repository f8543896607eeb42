package gateway

import (
	"cmp"
	"context"
	"time"

	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/gateway/savepoint"
	"github.com/meterd/meterd/internal/storage/disk"
	"github.com/meterd/meterd/internal/storage/kv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Stored is what a stopped gateway's directory says of it.
type Stored struct {
	ID, Fenced   string
	Checkpointed time.Time
	// Devices is as of the last checkpoint, and so is Unsent.
	Devices int64
	Unsent  uint64
}

// HasData reports whether a gateway has ever run on the data directory.
func HasData(c *config.Config) bool { return kv.Exists(storeDir(c)) }

// CheckStopped reads every record in the data directory of a gateway that is not running.
func CheckStopped(ctx context.Context, c *config.Config) (_ Stored, err error) {
	if err := disk.CheckOwner(c.DataDir); err != nil {
		return Stored{}, err
	}
	s, err := openExisting(c, ledgerOptions(c))
	if err != nil {
		return Stored{}, err
	}
	defer func() { err = cmp.Or(err, s.close()) }()
	stored := Stored{ID: s.self.ID, Fenced: s.self.Progress.Fenced}
	if latest, err := s.state.Latest(); latest == nil {
		return stored, err
	}
	for _, err := range s.state.Journal() {
		if err != nil {
			return stored, err
		}
	}
	return stored, s.check(ctx, &stored)
}

// check reads the last checkpoint and the whole ledger. The stores check each record's sum as they do.
func (s *store) check(ctx context.Context, stored *Stored) error {
	image, err := s.state.Pin()
	if err != nil {
		return err
	}
	defer image.Release()
	states, statesErr := savepoint.States(image)
	end, endErr := ledger.EndOf(image.Snapshot().Sinks[ledger.UID])
	if err := cmp.Or(statesErr, endErr); err != nil {
		return err
	}
	for _, state := range states {
		stored.Devices = max(stored.Devices, state.Keys)
	}
	stored.Checkpointed, stored.Unsent = time.UnixMilli(image.Snapshot().Time), end-min(end, s.identity().Progress.Confirmed)
	return s.ledger.Verify(ctx)
}

func (s *service) CheckStore(ctx context.Context, _ *pb.CheckStoreRequest) (*pb.CheckStoreResponse, error) {
	return &pb.CheckStoreResponse{}, s.check(ctx, &Stored{})
}
