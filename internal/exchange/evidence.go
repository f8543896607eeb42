package exchange

import (
	"encoding/base64"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/wire"
)

// Proof is the evidence of one entry of a gateway's epoch. It is empty where the evidence is gone.
type Proof struct {
	Seq      uint64
	Evidence billing.Evidence
}

// EncodeProofs writes an answer to [Evidence].
func EncodeProofs(proofs []Proof) []byte {
	data := wire.Len(nil, len(proofs))
	var before uint64
	for _, p := range proofs {
		data, before = wire.Text(wire.Ints(data, int64(p.Seq-before)), p.Evidence), p.Seq
	}
	return data
}

// DecodeProofs undoes [EncodeProofs].
func DecodeProofs(data []byte) ([]Proof, error) {
	r := wire.Read(data)
	var seq uint64
	proofs := wire.List(&r, func() Proof {
		seq += uint64(r.Int())
		return Proof{seq, r.Bytes()}
	})
	return proofs, r.Close()
}

// EvidenceRequest asks for the evidence of some entries of one epoch. The answer has a [Proof] for the first, and for as many more as fit.
type EvidenceRequest struct {
	Epoch uint64
	Seqs  []uint64
}

// Encode writes the body of a question about [Evidence].
func (q EvidenceRequest) Encode() []byte {
	data := wire.Len(wire.Uints(nil, q.Epoch), len(q.Seqs))
	var before uint64
	for _, seq := range q.Seqs {
		data, before = wire.Uints(data, seq-before), seq
	}
	return data
}

// DecodeEvidenceRequest undoes [EvidenceRequest.Encode].
func DecodeEvidenceRequest(data []byte) (EvidenceRequest, error) {
	r := wire.Read(data)
	q := EvidenceRequest{Epoch: r.Uint()}
	var seq uint64
	q.Seqs = wire.List(&r, func() uint64 {
		seq += r.Uint()
		return seq
	})
	return q, r.Close()
}

// Prover finds the evidence of a gateway's entries.
type Prover interface {
	// Proofs returns the evidence that travels with some entries. It stops once that is over a size, and says how many entries it covers.
	Proofs(entries []billing.Entry, size int) (proofs []Proof, covered int, err error)
}

// PackWithEvidence is [Pack], and also returns the value for [Message.Evidence].
// Evidence that is too large for a message of its own is left out, since central can ask for it.
func PackWithEvidence(entries []billing.Entry, prover Prover) (body, evidence []byte, packed []billing.Entry, _ error) {
	const evidenceSize = 256 << 10
	for {
		body, entries = Pack(entries)
		proofs, covered, err := prover.Proofs(entries, evidenceSize)
		if err != nil || len(proofs) == 0 {
			return body, nil, entries, err
		}
		if covered < len(entries) {
			body, entries = Pack(entries[:covered])
		}
		evidence = wire.Compress(EncodeProofs(proofs))
		if len(body)+base64.StdEncoding.EncodedLen(len(evidence)) <= MaxMessage-headerRoom {
			return body, evidence, entries, nil
		}
		if len(entries) == 1 {
			return body, nil, entries, nil
		}
		entries = entries[:len(entries)/2]
	}
}

// Proofs returns the evidence that travels with the message's entries.
func (m *Message) Proofs() ([]Proof, error) {
	if len(m.Evidence) == 0 {
		return nil, nil
	}
	data, err := wire.Expand(m.Evidence)
	if err != nil {
		return nil, err
	}
	return DecodeProofs(data)
}
