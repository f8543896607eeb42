package gateway

import (
	"context"

	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/storage/disk"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/state"
)

// awaitRoom holds the start back while even opening the stores could not be written.
func (g *gateway) awaitRoom(ctx context.Context) (err error) {
	if err := kv.MakeDir(g.config.DataDir); err != nil {
		return err
	}
	g.disk, err = disk.Start(ctx, g.logger, g.config.DataDir, g.config.MinFree)
	return err
}

// roomyStore makes the journal and checkpoints wait while the disk is full.
type roomyStore struct {
	*checkpoint.Store
	// running ends when the gateway is asked to stop.
	running context.Context
	disk    *disk.Guard
}

func (s roomyStore) Append(batch []byte) (uint64, error) {
	if err := s.disk.AwaitRoom(s.running); err != nil {
		return 0, err
	}
	return s.Store.Append(batch)
}

func (s roomyStore) Commit(ctx context.Context, snapshot *state.Snapshot, position uint64) (int64, error) {
	if err := s.disk.AwaitRoom(ctx); err != nil {
		return 0, err
	}
	return s.Store.Commit(ctx, snapshot, position)
}
