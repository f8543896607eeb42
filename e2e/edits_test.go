package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func TestOnboardingACustomerWithoutAFile(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, newCentral func(*testing.T) *testenv.Server) {
		o := newOffice(t, newCentral(t))
		add := []string{"customer", "add", "birch", "--name", "Birch", "--address", `Weg 1\n12345 Stadt`, "--tax", "10%"}
		o.expect(1, "central has no catalog", add...)
		o.apply(0, "", acmeCatalog)
		o.meter("cam-1", 1)
		o.meter("pump", 2)
		for i, command := range [][]string{
			add,
			{"assign", "pump", "--customer", "birch", "--from", "2025-03-01"},
			{"charge", "--customer", "birch", "--amount", "-1.50", "--currency", "CNY", "--text", "Goodwill", "--date", "2025-03-02", "--id", "t-1", "--backdate"},
			{"customer", "set", "birch", "--reference", "PO 4411"},
			{"unassign", "cam-1", "pump"},
		} {
			o.expect(0, fmt.Sprint("applied version ", i+2), command...)
			o.expect(0, fmt.Sprint("nothing has changed since version ", i+2), command...)
		}
		require.Equal(t, []string{"acme 2.00", "birch 1.65"}, o.totals("2025-03"))
		require.Contains(t, o.expect(3, "add --backdate", "assign", "cam-1", "--customer", "birch", "--from", "2025-03-01", "--format", "csv"), "acme,2025-03,CNY,2.00,0.00,-2.00")
		o.expect(2, `did you mean "birch"?`, "assign", "pump", "--customer", "brich")
		require.Contains(t, o.expect(0, "", "customer", "list", "--format", "csv"), "birch,Birch,0,,\"Weg 1\n12345 Stadt\",,PO 4411,0,10,,")
		require.Contains(t, o.expect(0, "", "catalog", "history"), "assign pump to birch on standard from 2025-03-01")

		o.expect(0, "", "invoice", "--month", "2025-03", "--close")
		o.expect(0, "meterd invoice --month 2025-03 --reissue", "customer", "set", "birch", "--name", "Birch Ltd")
		shown := o.expect(0, "", "catalog", "show")
		o.central.Kill()
		o.central.Start()
		o.apply(0, "nothing has changed since version 7", shown)
		o.restore(o.backUp())
		require.Equal(t, shown, o.expect(0, "", "catalog", "show"))
		require.Equal(t, acmeCatalog, o.expect(0, "", "catalog", "show", "--version", "1"))
	})
}

func TestEditsAtTheSameTimeAllSucceedAndAnOldFileCannotUndoThem(t *testing.T) {
	t.Parallel()
	const callers = 24
	o := newOffice(t, testenv.NewCentral(t))
	o.apply(0, "", acmeCatalog, "--if-version", "0")
	var calls errgroup.Group
	for i := range callers {
		calls.Go(func() error {
			_, err := o.central.Client.AssignDevices(t.Context(), &pb.AssignDevicesRequest{DeviceIds: []string{fmt.Sprint("pump-", i)}, CustomerId: "acme"})
			return err
		})
		calls.Go(func() error {
			_, err := o.central.Client.AddCharge(t.Context(), &pb.AddChargeRequest{CustomerId: "acme", Amount: "5", Currency: "CNY", Text: "Setup", Id: "once"})
			return err
		})
	}
	require.NoError(t, calls.Wait())
	shown := o.expect(0, fmt.Sprint("version ", callers+2), "catalog", "show")
	require.Equal(t, []int{callers, 1}, []int{strings.Count(shown, "pump-"), strings.Count(shown, "Setup")})

	o.apply(0, "applied version 27", shown+"\n[seller]\nname = 'We'\n")
	o.apply(3, "assign pump-", acmeCatalog, "--backdate")
	o.apply(3, "add --if-version 27", acmeCatalog, "--backdate", "--dry-run")
	o.apply(3, "the newest version is 27, not 26", shown+"\n[seller]\nname = 'We'\n", "--if-version", "26")
	o.apply(0, "applied version 28", acmeCatalog, "--backdate", "--if-version", "27")
	o.apply(3, `it drops the customer "acme"`, strings.Replace(acmeCatalog, `"acme"`, `"acne"`, 1))
}

func TestEditsOverJSONReachTheGateways(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	g := backdatingGateway(t, central, "gw").Start()
	applyCatalog(central, plansAt("0.02"))
	api := jsonCaller{t, http.DefaultClient, "http://" + central.HTTP}
	const applied = `"outcome":"APPLY_OUTCOME_APPLIED"`
	api.expect(http.StatusOK, applied, "/v1/add_customer", `{"id":"birch","name":"Birch","note":"x"}`)
	api.expect(http.StatusOK, applied, "/v1/set_customer", `{"id":"birch","note":""}`)
	api.expect(http.StatusOK, applied, "/v1/assign_devices", `{"device_ids":["pump"],"customer_id":"birch","tariff":"monthly","from":"2025-01-01"}`)
	api.expect(http.StatusOK, applied, "/v1/unassign_devices", `{"device_ids":["truck-1"],"until":"2025-01-01","backdate":true}`)
	api.expect(http.StatusBadRequest, "text is missing", "/v1/add_charge", `{"customer_id":"birch","amount":"1","currency":"EUR"}`)
	api.expect(http.StatusOK, `"name":"Birch","devices":"1"`, "/v1/customers", "")
	awaitCatalog(central, "gw", 5)
	require.Equal(t, "monthly 0.00 EUR", chargeFor(g, "pump"))
	require.Equal(t, "window 1.00 EUR", chargeFor(g, "truck-1"))

	_, adminFile := issue(t, "token", "add", "finance", "--admin", "--addr", central.GRPC)
	_, readerFile := issue(t, "token", "add", "support", "--token-file", adminFile, "--addr", central.GRPC)
	testenv.Expect(t, 1, "admin token", "unassign", "pump", "--token-file", readerFile, "--addr", central.GRPC)
	testenv.Run(t, "unassign", "pump", "--token-file", adminFile, "--addr", central.GRPC)
	testenv.Run(t, "customer", "list", "--token-file", readerFile, "--addr", central.GRPC)
	require.Contains(t, testenv.Run(t, "catalog", "history", "--token-file", readerFile, "--addr", central.GRPC).Stdout, "with token finance")
}
