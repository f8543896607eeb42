package gateway

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/storage/disk"
	"github.com/meterd/meterd/keyed"
)

const (
	pruneEvery  = time.Minute
	adjustEvery = 2 * time.Second
)

// doChores runs until ctx ends. It calls ready each time that devices may publish again.
func (g *gateway) doChores(ctx context.Context, options Options, ready func()) (err error) {
	prune, adjust := time.NewTicker(min(pruneEvery, g.config.Retention.Evidence)), time.NewTicker(adjustEvery)
	defer prune.Stop()
	defer adjust.Stop()
	for fenced := g.fenced; err == nil; {
		select {
		case <-ctx.Done():
			return nil
		case <-g.opened:
			if err = g.admit(ctx); err == nil {
				g.alerts.listeningSince.Store(new(time.Now()))
				ready()
			} else if g.disk.Check() != disk.Roomy {
				err = g.adjustIntake()
			}
		case <-fenced:
			g.logger.Error(g.fencedProblem())
			fenced, err = nil, g.adjustIntake()
		case <-g.disk.Changed():
			err = g.adjustIntake()
		case <-adjust.C:
			g.noteListening()
			err = g.adjustIntake()
		case next := <-options.Reloads:
			err = g.reload(ctx, next)
		case <-prune.C:
			err = g.prune(ctx)
		}
	}
	return err
}

func (g *gateway) prune(ctx context.Context) error {
	if g.disk.Check() == disk.Full {
		return nil // Deleting is writing too.
	}
	r := g.config.Retention
	plan, err := g.ledger.Prune(ctx, ledger.Retention{Evidence: r.Evidence, Entries: r.Entries, Budget: int64(r.Budget)}, g.prunableUpTo())
	if err == nil && plan != nil {
		err = g.task.Submit(ctx, nil, plan...)
	}
	if err != nil && !errors.Is(err, keyed.ErrStopped) { // A task that has stopped gives its own cause.
		return fmt.Errorf("prune the ledger: %w", err)
	}
	return nil
}
