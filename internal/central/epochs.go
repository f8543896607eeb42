package central

import (
	"context"
	"fmt"
	"math"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/exchange"
)

// takeOver gives the sender the next epoch, once.
func (r *round) takeOver(ctx context.Context, p *parcel) error {
	receipt := exchange.Receipt{Instance: p.Instance, Attempt: p.Attempt, Verdict: exchange.Accepted}
	if r.Member(p.Gateway) == nil && r.members[p.Gateway] == nil {
		receipt.Verdict, receipt.Reason = exchange.Conflict, fmt.Sprintf("central has never heard from a gateway %q; meterd fleet lists the ids", p.Gateway)
		r.answer(p.Gateway, receipt)
		return nil
	}
	m := r.edit(p.Gateway)
	for _, log := range m.Logs {
		if log.Instance == p.Instance {
			receipt.Epoch = log.Epoch
		}
	}
	if receipt.Epoch == 0 {
		if err := r.closeEpochs(ctx, m, math.MaxUint64); err != nil {
			return err
		}
		receipt.Epoch, m.Problem = m.Epoch()+1, ""
		m.Log(exchange.Sender{Epoch: receipt.Epoch, Instance: p.Instance, Host: p.Host})
		r.logger.Info("a gateway takes a new epoch", "gateway", m.ID, "epoch", receipt.Epoch, "host", p.Host)
	}
	r.answer(m.ID, receipt)
	return nil
}

// meetLaterEpoch takes in an epoch that was given out after the backup that this store came from.
// No gateway will resend the previous epoch's last entries, so any that the entry store lacks are reported.
func (r *round) meetLaterEpoch(ctx context.Context, m *fleet.Member, sender exchange.Sender) error {
	if err := r.closeEpochs(ctx, m, sender.Epoch); err != nil {
		return err
	}
	var stored uint64
	if m.Epoch() > 0 {
		stored = m.Logs[len(m.Logs)-1].Stored.Seq
	}
	if stored < sender.Base {
		r.complain(m, fmt.Sprintf("central lacks entries %d to %d, from before epoch %d; it lost them with its own data", stored+1, sender.Base, sender.Epoch))
	}
	return nil
}

// closeEpochs runs adoptStrays on every epoch before next, including epochs that only the entry store remembers.
// The old gateway will never send those entries again, and its replacement must know of them.
func (r *round) closeEpochs(ctx context.Context, m *fleet.Member, next uint64) error {
	// An epoch has no entries if its recovery failed, so the search goes on past a few empty epochs.
	const maxEmpty = 8
	current := m.Epoch()
	for epoch := current + 1; epoch < next && epoch <= m.Epoch()+maxEmpty; epoch++ {
		first, err := r.entries.Log(ctx, billing.EntryID{Gateway: m.ID, Epoch: epoch}, math.MaxInt64, 1)
		if err != nil {
			return err
		}
		if len(first) > 0 {
			log := m.Log(exchange.Sender{Epoch: epoch})
			log.Begun, log.Base, log.Stored.Seq = true, first[0].ID.Seq-1, first[0].ID.Seq-1
		}
	}
	for i := range m.Logs {
		log := &m.Logs[i]
		if err := r.adoptStrays(ctx, m, log, true); err != nil {
			return err
		}
		if log.Epoch >= current && log.Epoch != fleet.ImportEpoch {
			log.Handed = log.Stored.Seq
		}
	}
	return nil
}

// adoptStrays counts in entries that are stored past a log's position, as a crash or a restore leaves them.
// A failed insert may leave holes among the strays. In an open log, adopting stops at a hole, which the gateway fills.
func (r *round) adoptStrays(ctx context.Context, m *fleet.Member, log *fleet.Log, closed bool) error {
	for closed || log.Begun {
		strays, err := r.entries.Log(ctx, billing.EntryID{Gateway: m.ID, Epoch: log.Epoch, Seq: log.Stored.Seq}, math.MaxInt64, packSize)
		if err != nil {
			return err
		}
		count := 0
		for count < len(strays) && (closed || strays[count].ID.Seq == log.Stored.Seq+uint64(count)+1) {
			count++
		}
		if count == 0 {
			break
		}
		log.Stored, m.Entries = log.Stored.After(strays[:count]), m.Entries+uint64(count)
	}
	return nil
}
