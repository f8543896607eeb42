package crashsim

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/gateway"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/upload"
)

func (g *process) startUplink() {
	g.uploader = upload.New(upload.Config{
		Route: upload.Route{Gateway: gatewayID}, Progress: g.progress,
		Window: window, SnapshotInterval: g.s.config.Snapshot.Interval, Logger: quiet,
	}, outbox{g})
	g.start(func(context.Context) error { return g.uploader.Run(g.alive) })
}

// finishUplink has the last entries and snapshot sent, as a clean stop does once the task has ended.
func (g *process) finishUplink() {
	g.s.after(g.s.between(50*time.Millisecond, 100*time.Millisecond), func() {
		switch {
		case g.s.gateway != g || g.uploader == nil:
		case g.task.Status().State != keyed.Canceled || g.s.link.busy.Load():
			g.finishUplink()
		default:
			g.uploader.Finish()
		}
	})
}

// outbox shows a process to its uploader.
type outbox struct{ g *process }

func (o outbox) End() (uint64, <-chan struct{}) {
	extent := o.g.ledger.Extent()
	return extent.End, extent.Grown
}

func (o outbox) Entries(after uint64, limit int) (entries []billing.Entry, _ error) {
	if after < o.g.ledger.Extent().Pruned {
		return nil, errors.New("central lacks entries that are pruned")
	}
	for stored, err := range o.g.ledger.Scan(ledger.Query{After: after}) {
		if err != nil {
			return nil, err
		}
		// Short batches put the edges of messages inside windows.
		if entries = append(entries, stored.Entry); len(entries) == min(limit, o.g.s.plan.batch) {
			break
		}
	}
	return entries, nil
}

// Mark makes an idle gateway send once a window. The model does not judge marks.
func (o outbox) Mark(context.Context) (time.Time, uint64) {
	return time.Now().Add(-window / 2).Truncate(window), o.g.ledger.Extent().End
}

func (o outbox) Snapshot() (*checkpoint.Image, uint64, error) {
	image, err := o.g.state.Pin()
	if err != nil {
		return nil, 0, err
	}
	end, err := ledger.EndOf(image.Snapshot().Sinks[ledger.UID])
	return image, end, err
}

func (outbox) Unbilled(context.Context) (time.Time, uint64) { return time.Time{}, 0 }
func (outbox) Held() map[exchange.Series]string             { return nil }
func (outbox) Attend(context.Context, exchange.Link)        {}

func (outbox) Proofs([]billing.Entry, int) ([]exchange.Proof, int, error) { return nil, 0, nil }

func (o outbox) Save(p upload.Progress) error {
	err := o.g.saveProgress(p)
	if err == nil {
		o.g.post(func() {
			if o.g.progress = p; p.Fenced != "" {
				o.g.s.violate("the only gateway is fenced: %s", p.Fenced)
			}
		})
	}
	return err
}

// uploaded reports that central has confirmed every entry, and holds it still.
func (s *simulation) uploaded() bool {
	g := s.gateway
	return g != nil && g.progress.Confirmed == g.ledger.Extent().End && len(s.centralEntries()) >= len(s.model.seen)
}

// replaceGateway runs meterd recover on a new machine until that succeeds, and then starts the gateway there.
func (s *simulation) replaceGateway(lost *disk) {
	s.disk = newDisk()
	s.clockOffset.Store(0)
	if s.stormy && s.oneIn(4) {
		s.disk.arm(fuse{writes: 1 + s.IntN(8), cause: errPowerCut, blown: func() { s.post(func() { s.fault("power cut in a recovery") }) }})
	}
	settings := *s.config
	s.recoveries.Go(func() {
		recovery, err := gateway.Recover(s.alive, &settings, "", func(string, int64) func(int64) { return func(int64) {} })
		s.post(func() {
			s.note("recovery ends in epoch %d, with snapshot %q and %d entries: %v", recovery.Epoch, recovery.Snapshot.ID, recovery.Entries, err != nil)
			s.disk.arm(fuse{})
			switch {
			case !s.must("tidy up", os.RemoveAll(settings.DataDir)):
			case err == nil:
				s.model.loseDisk(lost, s.centralEntries())
				s.after(s.between(time.Second, 10*time.Second), s.boot)
			case errors.Is(err, errNoAnswer) || errors.Is(err, errPowerCut):
				s.after(s.between(time.Second, 10*time.Second), func() { s.replaceGateway(lost) })
			default:
				s.must("recover", err)
			}
		})
	})
}
