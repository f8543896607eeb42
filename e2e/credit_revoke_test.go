package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

type listedCredit struct {
	ID, Reason string
	Revoked    bool
}

func (o *office) credits(flags ...string) []listedCredit {
	return testenv.Rows[listedCredit](o.t, append([]string{"credit", "list", "--addr", o.central.GRPC}, flags...)...)
}

// restore replaces central by one on the embedded store that has only a backup.
func (o *office) restore(backup string) {
	o.central.Kill()
	o.central = testenv.NewCentral(o.t)
	testenv.Run(o.t, "central", "restore", backup, "--data-dir", o.central.Dir)
	o.central.Start()
}

func (o *office) backUp() string {
	backup := filepath.Join(o.t.TempDir(), "backup")
	o.expect(0, "", "central", "backup", "--out", backup)
	return backup
}

func TestRevokingACreditChargesItsWindowsAgain(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, newCentral func(*testing.T) *testenv.Server) {
		o := newOffice(t, newCentral(t))
		o.apply(0, "", acmeCatalog)
		o.meter("cam-1", 3)
		o.expect(0, "no credits", "credit", "list")
		tooLong, meant := creditOf("cam-1", "2025-03-01", "2025-04-01"), creditOf("cam-1", "2025-03-01", "2025-03-01T00:02:00Z")
		for _, credit := range [][]string{tooLong, tooLong, meant} {
			o.expect(0, "meterd credit revoke cr-", credit...)
		}
		credits := o.credits()
		require.Len(t, credits, 2, "a repeat is no new credit, but one within another is")
		require.Empty(t, o.credits("--device", "cam-2"))
		o.expect(0, "", "invoice", "--month", "2025-03", "--close")
		closed := o.expect(0, "", "invoice", "--month", "2025-03", "--devices", "--format", "json")

		revoke := []string{"credit", "revoke", credits[0].ID}
		o.expect(2, "ID is missing", "credit", "revoke")
		o.expect(1, `no credit has the id "1"`, append(revoke, "1")...)
		const change = "acme 2025-04 CNY 0.00 2.00 2.00"
		require.Contains(t, strings.Join(strings.Fields(o.expect(0, "dry run", append(revoke, "--dry-run")...)), " "), change)
		require.Equal(t, credits, o.credits())
		require.Contains(t, strings.Join(strings.Fields(o.expect(0, "stays free under "+credits[1].ID, revoke...)), " "), change)

		credits[0].Revoked = true
		backup := o.backUp()
		for _, interrupt := range []func(){func() { o.central.Kill(); o.central.Start() }, func() { o.restore(backup) }} {
			interrupt()
			require.Equal(t, credits, o.credits())
			o.expect(0, "revoked already", "credit", "revoke", strings.ToUpper(credits[0].ID))
			require.Equal(t, []string{"acme 2.00"}, o.totals("2025-04"))
			require.Equal(t, closed, o.expect(0, "", "invoice", "--month", "2025-03", "--devices", "--format", "json"))
		}

		o.expect(0, "", tooLong...)
		o.expect(0, "revoked already", revoke...)
		o.expect(0, "nothing to invoice", "invoice", "--month", "2025-04") // The credit stands again, under another id.
	})
}

func TestCreditsOverJSONAndWhoMayRevokeThem(t *testing.T) {
	t.Parallel()
	o := newOffice(t, testenv.NewCentral(t))
	o.apply(0, "", truckCatalog)
	o.meterAt("truck-1", puppetMonth, puppetMonth.AddDate(0, 0, 1))
	admin, adminFile := issue(t, "token", "add", "finance", "--admin", "--addr", o.central.GRPC)
	reader, readerFile := issue(t, "token", "add", "support", "--token-file", adminFile, "--addr", o.central.GRPC)
	api := jsonCaller{t, http.DefaultClient, "http://" + o.central.HTTP}
	asAdmin, asReader := []string{"Authorization", "Bearer " + admin}, []string{"Authorization", "Bearer " + reader}

	const credit = `{"device_id":"truck-1","from":"2025-03-01T00:00:00Z","to":"2025-03-02T00:00:00Z","reason":"=1+1"}`
	answer := api.expect(http.StatusOK, `"difference":"-3.00"`, "/v1/credit", credit, asAdmin...)
	id := o.credits("--token-file", readerFile)[0].ID
	require.Contains(t, answer, id)
	require.Contains(t, o.expect(0, "", "credit", "list", "--format", "csv", "--token-file", readerFile), ",'=1+1,")

	revoke := fmt.Sprintf(`{"ids":[%q]}`, id)
	api.expect(http.StatusForbidden, "admin token", "/v1/revoke_credits", revoke, asReader...)
	api.expect(http.StatusBadRequest, "ids must name a credit", "/v1/revoke_credits", "{}", asAdmin...)
	api.expect(http.StatusOK, `"difference":"3.00"`, "/v1/revoke_credits", revoke, asAdmin...)
	api.expect(http.StatusOK, `"revoked":true`, "/v1/credits?device_id=truck-1", "", asReader...)
}

func TestABackupThatIsRestoredTwiceGivesNoNumberTwice(t *testing.T) {
	t.Parallel()
	o := newOffice(t, testenv.NewCentral(t))
	o.apply(0, "", acmeCatalog)
	o.meter("cam-1", 1)
	require.Equal(t, []string{"acme 2.00"}, o.totals("2025-03"))
	backup := o.backUp()
	closeMarch := func() string {
		o.expect(0, "", "invoice", "--month", "2025-03", "--close")
		return o.totals("2025-03")[0]
	}
	require.Equal(t, "2025-03-0001 acme 2.00", closeMarch())
	o.restore(backup)
	first := closeMarch()
	require.Regexp(t, `^2025-03-0001-[A-Z2-7]{8} acme 2.00$`, first)
	o.restore(backup)
	require.NotEqual(t, first, closeMarch())
}
