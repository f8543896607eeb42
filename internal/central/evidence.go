package central

import (
	"errors"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/kv"
)

// Evidence is kept in central's own store, whichever holds the entries, and so is in every backup.
// An empty value records that the gateway has said that the evidence is gone.
func evidenceKey(id billing.EntryID) []byte {
	return kv.Key(evidencePrefix+id.Gateway+"\x00", id.Epoch, id.Seq)
}

func evidencePair(gateway string, epoch uint64, p exchange.Proof) kv.Pair {
	value := []byte(p.Evidence)
	if len(value) == 0 || len(value) > kv.MaxValue {
		value = []byte{}
	}
	return kv.Pair{Key: evidenceKey(billing.EntryID{Gateway: gateway, Epoch: epoch, Seq: p.Seq}), Value: value}
}

// keepEvidence stores what travels with a parcel's new entries. Entries never wait for evidence, since central can ask for it again.
func (r *round) keepEvidence(p *parcel, fresh []billing.Entry) {
	if len(fresh) == 0 {
		return
	}
	proofs, err := p.Proofs()
	if err != nil {
		r.logger.Warn("the evidence that came with some entries is malformed", "gateway", p.Gateway, "cause", err)
		proofs = nil
	}
	came := map[uint64]bool{}
	for _, proof := range proofs {
		came[proof.Seq] = true
		if len(proof.Evidence) > 0 && proof.Seq <= fresh[len(fresh)-1].ID.Seq {
			pair := evidencePair(p.Gateway, p.Epoch, proof)
			r.evidence, r.load = append(r.evidence, pair), r.load+len(pair.Key)+len(pair.Value)
		}
	}
	// A gateway sends less than a tariff wants while it lacks the newest catalog, or if it is an earlier release.
	var lacking []billing.EntryID
	for i, newest := 0, r.settler.Current().Catalog; i < len(fresh); i++ {
		if e := &fresh[i]; !came[e.ID.Seq] && newest.WantsEvidence(e) {
			lacking = append(lacking, e.ID)
		}
	}
	r.wanted.want(lacking)
}

// recall fills in the evidence that central has of some entries, and returns the ids of those that it has yet to ask about.
func (s *Central) recall(entries []billing.Closed) (unknown []billing.EntryID, _ error) {
	view := s.db.View()
	defer view.Close()
	for i := range entries {
		evidence, err := view.Get(evidenceKey(entries[i].ID))
		switch {
		case errors.Is(err, kv.ErrNotFound):
			unknown = append(unknown, entries[i].ID)
		case err != nil:
			return nil, err
		case len(evidence) > 0:
			entries[i].Evidence = evidence
		}
	}
	return unknown, nil
}

// mayAnswer reports whether a gateway may yet give evidence.
func (s *Central) mayAnswer(gateway string) bool {
	m := s.Member(gateway)
	return m != nil && m.Awaited() && m.TakesQuestions
}

func (f centralFleet) FillEvidence(entries []billing.Closed) (awaited []string, _ error) {
	unknown, err := f.recall(entries)
	unknown = slices.DeleteFunc(unknown, func(id billing.EntryID) bool { return !f.mayAnswer(id.Gateway) })
	for _, id := range unknown {
		if !slices.Contains(awaited, id.Gateway) {
			awaited = append(awaited, id.Gateway)
		}
	}
	f.wanted.want(unknown)
	slices.Sort(awaited)
	return awaited, err
}

func (f centralFleet) IsAsking(gateway string) bool {
	return f.mayAnswer(gateway) && f.wanted.wantsFrom(gateway)
}
