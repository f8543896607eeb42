package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestReconcilingWithACarrier(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, newCentral func(*testing.T) *testenv.Server) {
		o := newOffice(t, newCentral(t))
		reconcile := func(status int, says, rows string, flags ...string) string {
			t.Helper()
			file := testenv.WriteFile(t, "carrier.csv", "Usage in March\nICCID;Volume (MB)\n"+rows)
			return o.expect(status, says, append([]string{"reconcile", file, "--month", "2025-03", "--device-column", "iccid", "--bytes-column", "Volume (MB)", "--format", "csv"}, flags...)...)
		}
		const header = "device_id,customer_id,carrier_bytes,metered_bytes,difference_bytes,missing_from\n"
		o.meter("cam-1", 2)
		o.meter("cam-2", 1)
		o.meter("sim-k3xq7a-0", 1)
		const agreed = "cam-1;200,5\ncam-2;150\ncam-1;110\nidle;0\n"
		require.Equal(t, header, reconcile(0, "left out 1 simulated device", agreed))
		require.Equal(t, header+"cam-1,,310500000,300000000,10500000,\n", reconcile(3, "1 of 3", agreed, "--tolerance", "3%"), "it needs no catalog")
		reconcile(0, "4 of 4", agreed+"sim-k3xq7a-0;150\n")
		reconcile(3, "check --bytes-column and --unit", agreed, "--unit", "kB")
		reconcile(3, `the carrier has "CAM-2" where central has "cam-2"`, "cam-1;300\nCAM-2;150\n")
		reconcile(2, "carrier.csv:3: ", "cam-1;lots\n")
		reconcile(2, "with its sign", agreed, "--tolerance", "5")

		// Credited bytes count, and so do those that come after the closing. Withdrawn ones do not.
		o.apply(0, "", acmeCatalog)
		o.expect(0, "", "credit", "--device", "cam-1", "--from", "2025-03-01", "--to", "2025-03-02", "--reason", "test rig")
		o.expect(0, "", "invoice", "--month", "2025-03", "--close")
		late := o.gateway.entries("cam-3", 3)
		late[1].Window, late[1].Kind, late[1].Up, late[1].Billable, late[1].Amount, late[1].WithdrawnUp = late[0].Window, billing.Adjustment, 0, 0, 0, 10*mb
		late[2].Window.Start = puppetMonth.AddDate(0, 1, 0).UnixMilli() - 60_000 // That is April in the catalog's zone.
		o.gateway.send(late)
		require.Equal(t, header+"cam-2,acme,100000000,150000000,-50000000,\ncam-3,acme,0,140000000,-140000000,carrier\ncam-9,acme,1000000,0,1000000,central\n",
			reconcile(3, "in Asia/Shanghai", "cam-1;300\ncam-2;100\ncam-9;1\n"))
		many := agreed + "cam-3;290\n"
		for i := range 1000 {
			many += fmt.Sprintf("spare-%d;0\n", i)
		}
		reconcile(0, "1004 of 1004", many, "--tz", "UTC")
	})
}
