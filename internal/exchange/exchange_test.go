package exchange

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
)

// Gateways and central compare stored hashes, so a change to the chain would put every gateway in conflict.
func TestTheHashChainIsTheReleasedOne(t *testing.T) {
	e := billing.Entry{
		ID: billing.EntryID{Gateway: "gw", Epoch: 1, Seq: 2}, Device: "pump", Window: billing.Window{Start: 3, Length: 4, Lap: 5},
		Kind: billing.Adjustment, Up: 6, Down: 7, Billable: 8, Heartbeats: 9, Amount: -10, Tariff: new(billing.DefaultTariff()),
		Flags: billing.FlagCredit, Stamps: billing.Stamps{First: 11, Last: 12, Boot: 13}, Reason: "goodwill",
	}
	require.Equal(t, Position{2, "54f318688eb52107bedcf1e735e862f9"}, Position{}.After([]billing.Entry{e, e}))
}

func TestOnlyABatchThatWithdrawsHasANewerVersionAndAnotherHash(t *testing.T) {
	hashes := map[Position]bool{}
	for _, e := range []billing.Entry{{}, {WithdrawnUp: 1}, {WithdrawnUp: 2}, {WithdrawnDown: 1}} {
		e.Tariff = new(billing.DefaultTariff())
		body, entries := Pack([]billing.Entry{{Up: 5, Tariff: e.Tariff}, e})
		hashes[Position{}.After(entries)] = true
		message := EncodeBatch(Message{}, body)
		if e.Withdrawn() == 0 {
			require.Equal(t, Encode(Message{}, body), message)
		}
		require.EqualValues(t, 1+min(e.Withdrawn(), 1), message[0])
		_, read, err := Decode[Message](message)
		require.NoError(t, err)
		require.Equal(t, body, read)
	}
	require.Len(t, hashes, 4)
}
