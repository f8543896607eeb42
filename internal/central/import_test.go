package central

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func TestAFencedGatewaysWithdrawalIsImportedOnlyWhereItsBytesAreBilled(t *testing.T) {
	of := func(epoch uint64, e billing.Entry) billing.Entry {
		e.ID, e.Tariff = billing.EntryID{Gateway: "gw", Epoch: epoch, Seq: 1}, new(billing.DefaultTariff())
		return e
	}
	bill := billing.Entry{Up: 9, Heartbeats: 1}
	withdrawal := billing.Entry{Kind: billing.Adjustment, WithdrawnUp: 4}
	for name, test := range map[string]struct {
		replacements billing.Entry
		admitted     bool
	}{
		"late usage at the replacement":       {billing.Entry{Kind: billing.Adjustment, Up: 1, Heartbeats: 1, Stamps: billing.Stamps{First: 5, Last: 5}}, true},
		"the replacement withdrew too":        {withdrawal, false},
		"the replacement billed it elsewhere": {billing.Entry{Window: billing.Window{Start: 60_000}, Up: 9, Heartbeats: 1}, false},
	} {
		im := &importer{skipped: map[deviceWindow]*billing.Entry{}, result: &pb.ImportEntriesResponse{}}
		stored := []billing.Entry{of(2, test.replacements)}
		if test.replacements.Kind == billing.Bill {
			require.False(t, im.admit(new(of(1, bill)), stored, true), name)
		}
		require.Equal(t, test.admitted, im.admit(new(of(1, withdrawal)), stored, true), name)
	}
}
