package exchange

import (
	"crypto/rand"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
)

// sized gives each entry evidence of the size that its Up says, which does not compress.
type sized struct{}

func (sized) Proofs(entries []billing.Entry, _ int) (proofs []Proof, covered int, _ error) {
	for _, e := range entries {
		evidence := make([]byte, e.Up)
		_, _ = rand.Read(evidence)
		proofs = append(proofs, Proof{e.ID.Seq, evidence})
	}
	return proofs, len(entries), nil
}

func TestEvidenceNeverMakesAMessageTooLarge(t *testing.T) {
	var entries []billing.Entry
	for i, size := range []uint64{100, 400 << 10, 400 << 10, 1 << 20, 100} {
		entries = append(entries, billing.Entry{ID: billing.EntryID{Seq: uint64(i + 1)}, Up: size, Tariff: new(billing.DefaultTariff())})
	}
	var proven []uint64
	for len(entries) > 0 {
		body, evidence, packed, err := PackWithEvidence(entries, sized{})
		require.NoError(t, err)
		m, body, err := Decode[Message](Encode(Message{Evidence: evidence}, body))
		require.NoError(t, err)
		unpacked, err := Unpack(body)
		require.NoError(t, err)
		require.Len(t, unpacked, len(packed))
		proofs, err := m.Proofs()
		require.NoError(t, err)
		for _, p := range proofs {
			proven = append(proven, p.Seq)
		}
		entries = entries[len(packed):]
	}
	require.Equal(t, []uint64{1, 2, 3, 5}, proven, "only the evidence that fits no message is left out")
}
