package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
)

// QueueStatus is what an operator should know of the queue.
type QueueStatus struct {
	// Full says that the queue has refused a publish, and has not had room for long since.
	Full bool
	// Losses counts the damage found since New that may have cost heartbeats. LastLoss describes the latest.
	Losses   int
	LastLoss string
}

// QueueStatus never waits for the server.
func (b *Broker) QueueStatus() QueueStatus {
	r := b.run.Load()
	b.lossMu.Lock()
	defer b.lossMu.Unlock()
	return QueueStatus{Full: r != nil && r.refusedAt.Load() != nil, Losses: b.losses, LastLoss: b.lastLoss}
}

func (b *Broker) reportLoss(what string) {
	loss := "the embedded broker's queue was damaged: " + what
	b.config.Logger.Error(loss)
	b.lossMu.Lock()
	defer b.lossMu.Unlock()
	b.losses++
	b.lastLoss = loss
}

// meetDamage reports damage that came after the start, and asks for the restart that cuts it out.
func (r *run) meetDamage(what string) {
	if !r.metDamage.Swap(true) {
		r.reportLoss(what)
	}
}

// checkOldest finds a damaged message that the server has passed over without a word.
// Nobody acknowledges such a message, so it becomes the oldest in the queue.
func (r *run) checkOldest(ctx context.Context) error {
	queue, err := r.js.Stream(ctx, queueStream)
	if err != nil || queue.CachedInfo().State.Msgs == 0 {
		return err
	}
	oldest := queue.CachedInfo().State.FirstSeq
	if _, err := queue.GetMsg(ctx, oldest); !errors.Is(err, jetstream.ErrMsgNotFound) {
		return err
	}
	info, err := queue.Info(ctx)
	if err == nil && info.State.FirstSeq == oldest { // Otherwise it was acknowledged meanwhile.
		r.meetDamage("a queued heartbeat failed its checksum, and is lost")
	}
	return err
}

// noteWound logs at once, since a crash may come before the cost is known.
func (r *run) noteWound(w wound) {
	r.config.Logger.Warn("cutting damage out of the embedded broker's files", "stream", w.stream, "file", w.file, "bytes", w.bytes)
	r.wounds = append(r.wounds, w)
}

// reportWounds leaves out damage to messages that all the gateway's consumers have acknowledged.
func (r *run) reportWounds(floors []uint64) {
	var acknowledged uint64
	if len(floors) > 0 {
		acknowledged = slices.Min(floors)
	}
	for _, w := range r.wounds {
		if cost := w.cost(acknowledged); cost != "" {
			r.reportLoss(cost)
		}
	}
	r.wounds = nil
}

// reportMissingBlocks reports the messages that the server's index names and its blocks lack.
// The server tells of them only in a detailed answer, in a field that its client library drops.
func (r *run) reportMissingBlocks(ctx context.Context) error {
	if r.askedForMissing {
		return nil
	}
	r.askedForMissing = true
	reply, err := r.js.Conn().RequestWithContext(ctx, fmt.Sprintf(server.JSApiStreamInfoT, queueStream), []byte(`{"deleted_details":true}`))
	if err != nil {
		return err
	}
	var info struct {
		State struct{ Lost server.LostStreamData }
	}
	if err := json.Unmarshal(reply.Data, &info); err != nil {
		return err
	}
	if lost := len(info.State.Lost.Msgs); lost > 0 {
		r.reportLoss(fmt.Sprintf("a file was missing, and up to %d queued heartbeats are lost", lost))
	}
	return nil
}
