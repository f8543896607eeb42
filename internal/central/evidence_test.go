package central

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
)

// A site sends only the evidence of charged and flagged windows, as a gateway does that lacks the catalog.
func TestCentralAsksForTheEvidenceThatATariffWants(t *testing.T) {
	g := newSite(t, "a", billing.ByProcessing, 0)
	w := newTerritory(t, 0, nil, g)
	explainFreeWindow := func(at time.Time) (heartbeats int, outOfReach string) {
		g.Hear(at, billing.Heartbeat{Device: "pump", Timestamp: at, Up: 5})
		g.RunTo(at.Add(time.Hour))
		w.catchUp()
		explained, err := w.central.explain(t.Context(), g.Ledger[len(g.Ledger)-1].ID.String())
		require.NoError(t, err)
		return len(explained.GetHeartbeats()), explained.GetEvidenceOutOfReach()
	}
	heartbeats, outOfReach := explainFreeWindow(dawn)
	require.Zero(t, heartbeats)
	require.Contains(t, outOfReach, "gateway a is offline")

	w.applyCatalog(standardCatalog + `evidence = "central"`)
	heartbeats, outOfReach = explainFreeWindow(dawn.Add(2 * time.Hour))
	require.Equal(t, 1, heartbeats)
	require.Empty(t, outOfReach)
}
