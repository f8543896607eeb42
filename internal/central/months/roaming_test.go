package months

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/charging/rating"
)

// FillEvidence finds that all of it is gone, so central estimates.
func (r *rig) FillEvidence([]billing.Closed) ([]string, error) { return nil, nil }

// newCrowdedRig has two gateways bill the same 150 MB of each of 501 devices, and settles nothing.
// One pass does not get to the last device.
func newCrowdedRig(t *testing.T) *rig {
	r, tariff := newRig(t), new(billing.DefaultTariff())
	r.Publish(map[string]*fleet.Member{"other": {ID: "other", Mark: time.Now(), Logs: []fleet.Log{{Epoch: 1, Begun: true}}}})
	for _, gateway := range []string{"gw", "other"} {
		var entries []billing.Entry
		for minute := range int64(50) {
			window := billing.Window{Start: day(time.May, 1) + minute*60_000, Length: 60_000}
			for device := range 501 {
				entries = append(entries, billing.Entry{Device: fmt.Sprintf("d%03d", device), Tariff: tariff, Window: window, Up: 3e6, Heartbeats: 1})
			}
		}
		require.NoError(t, r.extend(t.Context(), gateway, entries))
	}
	return r
}

func TestAForcedClosingSettlesMoreRoamingThanOnePassTakes(t *testing.T) {
	r := newCrowdedRig(t)
	overrode, err := r.months.Close(t.Context(), Closing{Month: "2024-05", Force: true})
	require.NoError(t, err)
	require.Equal(t, []string{"usage : 25050"}, r.lines("2024-05"))
	require.Empty(t, overrode)
}

func TestACreditsPreviewSettlesMoreRoamingThanOnePassTakes(t *testing.T) {
	credit := rating.Credit{Device: "d500", From: day(time.May, 1), To: day(time.May, 2), Reason: "fault"}
	done, err := newCrowdedRig(t).months.Credit(t.Context(), credit, true)
	require.NoError(t, err)
	require.Len(t, done.Differences, 1)
	require.Equal(t, "25050", done.Differences[0].Before.String())
	require.Equal(t, "25000", done.Differences[0].After.String())
}

func TestACatalogsPreviewSettlesMoreRoamingThanOnePassTakes(t *testing.T) {
	application := &catalogs.Application{DryRun: true}
	fmt.Fprint(&application.TOML, `time_zone = "UTC"
		tariff = [{ name = "plan", currency = "CNY", per = "month", tiers = [{ above = 100_000_000, price_per_mb = "2" }] }]
		customer = [{ id = "acme", devices = [{ match = "*" }] }]`)
	verdict, err := newCrowdedRig(t).months.Apply(t.Context(), application)
	require.NoError(t, err)
	require.Len(t, verdict.Differences, 1)
	require.Equal(t, "50100", verdict.Differences[0].After.String())
}
