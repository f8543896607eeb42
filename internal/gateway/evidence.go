package gateway

import (
	"context"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/exchange"
)

// answerSize ends an answer about evidence, so that a slow link makes progress.
const answerSize = 1 << 20

// giveEvidence answers [exchange.Evidence].
func (g *gateway) giveEvidence(_ context.Context, request []byte) ([]byte, error) {
	asked, err := exchange.DecodeEvidenceRequest(request)
	if err != nil {
		return nil, err
	}
	gateway := g.identity().ID
	ids := make([]billing.EntryID, len(asked.Seqs))
	for i, seq := range asked.Seqs {
		ids[i] = billing.EntryID{Gateway: gateway, Epoch: asked.Epoch, Seq: seq}
	}
	var proofs []exchange.Proof
	var size int
	err = g.ledger.EvidenceOf(ids, func(id billing.EntryID, evidence billing.Evidence) bool {
		proofs, size = append(proofs, exchange.Proof{Seq: id.Seq, Evidence: evidence}), size+len(evidence)
		return size < answerSize
	})
	return exchange.EncodeProofs(proofs), err
}

func (o outbox) Proofs(entries []billing.Entry, size int) (proofs []exchange.Proof, covered int, _ error) {
	var ids []billing.EntryID
	// carriers holds, for each id, the index of the entry that its evidence travels with.
	var carriers []int
	newest, _ := o.catalogs.Newest() // Entries must go even if it cannot be read, and central asks for the evidence that it lacks.
	for i := range entries {
		vouchers, err := o.ledger.Vouchers(&entries[i], newest.WantsEvidence(&entries[i]))
		if err != nil {
			return nil, 0, err
		}
		for _, id := range vouchers {
			ids, carriers = append(ids, id), append(carriers, i)
		}
	}
	covered = len(entries)
	err := o.ledger.EvidenceOf(ids, func(id billing.EntryID, evidence billing.Evidence) bool {
		if evidence != nil {
			proofs, size = append(proofs, exchange.Proof{Seq: id.Seq, Evidence: evidence}), size-len(evidence)
		}
		carrier := carriers[0]
		carriers = carriers[1:]
		if size < 0 && len(carriers) > 0 && carriers[0] != carrier {
			covered = carrier + 1
			return false
		}
		return true
	})
	return proofs, covered, err
}
