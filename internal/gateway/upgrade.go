package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/gateway/listener"
	"github.com/meterd/meterd/internal/gateway/listener/protocol"
	"github.com/meterd/meterd/internal/gateway/oldqueue"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/state"
)

// oldChunkBytes is about how much of the old queue goes into one journal record.
const oldChunkBytes = 256 << 10

var errOldQueue = errors.New("billing the heartbeats that an earlier release left queued; devices wait until that is done")

// oldChunk is the latest part of the old queue to be submitted. It is stored first, with the meter's count of received heartbeats.
// Nothing else changes that count meanwhile, so after a crash it shows whether the chunk reached the journal.
type oldChunk struct {
	From     oldqueue.Position `json:"from"`
	To       oldqueue.Position `json:"to"`
	Received int64             `json:"received"`
}

// billOldQueue bills what the broker of an earlier release left queued, keeps its clients' sessions, and removes its folder.
func (g *gateway) billOldQueue(ctx context.Context) error {
	folder := filepath.Join(g.config.DataDir, "broker")
	if !kv.Exists(folder) {
		return g.forgetOldChunk()
	}
	g.billingOldQueue.Store(true)
	defer g.billingOldQueue.Store(false)
	g.admin.Lock()
	defer g.admin.Unlock()
	// The rename stays inside the folder, which may be a mount point or a link to another disk.
	queue, billed := filepath.Join(folder, "jetstream"), filepath.Join(folder, "billed")
	if kv.Exists(queue) {
		if err := g.takeOverQueue(ctx, queue); err != nil {
			return fmt.Errorf("bill the queue that an earlier release left in %s: %w", folder, err)
		}
		if err := cmp.Or(os.RemoveAll(billed), os.Rename(queue, billed)); err != nil {
			return fmt.Errorf("set aside the old queue, which is billed: %w", err)
		}
	}
	if err := kv.SyncDir(folder); err != nil {
		return err
	}
	if err := g.forgetOldChunk(); err != nil {
		return err
	}
	if err := cmp.Or(os.RemoveAll(billed), os.Remove(folder)); err != nil {
		g.logger.Warn("the old queue is billed, but its folder could not be removed; remove it yourself", "cause", err)
	}
	return nil
}

func (g *gateway) forgetOldChunk() error {
	if g.identity().OldChunk == nil {
		return nil
	}
	return g.change(func(self *identity) { self.OldChunk = nil })
}

func (g *gateway) takeOverQueue(ctx context.Context, dir string) error {
	g.logger.Info(errOldQueue.Error())
	queue, err := oldqueue.Open(ctx, dir, g.identity().clientID(), func(d oldqueue.Damage) {
		g.logger.Error("passing over damage in the old queue; any heartbeats in it are lost", "file", d.Path, "bytes", d.Bytes)
	})
	if err != nil {
		return err
	}
	if !queue.Subscribed() {
		g.logger.Warn("the old queue has no subscription of this gateway, so nothing in it is billed", "id", g.identity().ID)
	}
	from, err := g.oldQueuePosition(ctx)
	if err != nil {
		return err
	}
	var inputs []billing.Input
	to, bytes, messages := from, 0, 0
	for m, err := range queue.After(ctx, from) {
		if err != nil {
			return err
		}
		s := g.sources.Load()
		decoded, receipt := s.router.Decode(nil, m.Topic, m.Payload)
		s.count(receipt)
		inputs, to, messages = append(inputs, decoded...), m.Position, messages+1
		if bytes += len(m.Topic) + len(m.Payload); bytes >= oldChunkBytes {
			if err := g.submitOldChunk(ctx, from, to, inputs); err != nil {
				return err
			}
			inputs, from, bytes = nil, to, 0
		}
	}
	if err := g.submitOldChunk(ctx, from, to, inputs); err != nil {
		return err
	}
	g.logger.Info("billed the old queue", "messages", messages, "sessions", len(queue.Sessions))
	return listener.StoreSessions(g.sessions, listenerSessions(queue.Sessions))
}

// oldQueuePosition returns how much of the old queue is in the journal.
func (g *gateway) oldQueuePosition(ctx context.Context) (oldqueue.Position, error) {
	last := g.identity().OldChunk
	if last == nil {
		return oldqueue.Position{}, nil
	}
	// If intake was only paused, the chunk may still be on its way through the task.
	if err := g.journal(ctx, nil); err != nil {
		return oldqueue.Position{}, err
	}
	received, err := g.received(ctx)
	if received == last.Received {
		return last.From, err
	}
	return last.To, err
}

func (g *gateway) submitOldChunk(ctx context.Context, from, to oldqueue.Position, inputs []billing.Input) error {
	received, err := g.received(ctx)
	if err != nil {
		return err
	}
	if err := g.change(func(self *identity) { self.OldChunk = &oldChunk{from, to, received} }); err != nil {
		return err
	}
	return g.journal(ctx, inputs)
}

func (g *gateway) received(ctx context.Context) (count int64, err error) {
	err = g.peek(ctx, "", func(state.Context) { count = g.meter.Counts().Received })
	return count, err
}

// journal submits inputs that stand or fall together, and returns once they are synced.
func (g *gateway) journal(ctx context.Context, inputs []billing.Input) error {
	synced := make(chan struct{})
	if err := cmp.Or(g.task.Submit(ctx, func() { close(synced) }, inputs...), g.task.Flush(ctx)); err != nil {
		return err
	}
	select {
	case <-synced:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func listenerSessions(old []oldqueue.Session) (sessions []protocol.Session) {
	for _, session := range old {
		var subscriptions []protocol.Subscription
		for _, filter := range slices.Sorted(maps.Keys(session.Filters)) {
			subscriptions = append(subscriptions, protocol.Subscription{Filter: filter, QoS: session.Filters[filter]})
		}
		sessions = append(sessions, protocol.SessionOf(session.ClientID, subscriptions))
	}
	return sessions
}
