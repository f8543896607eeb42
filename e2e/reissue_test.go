package e2e

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestAClosedMonthIsReissued(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, newCentral func(*testing.T) *testenv.Server) {
		o := newOffice(t, newCentral(t))
		march := func(flags ...string) []string { return slices.Concat([]string{"invoice", "--month", "2025-03"}, flags) }
		reissue := march("--reissue", "--reason", "Wrong price", "--format", "json")
		history := func() string { return o.expect(0, "", march("--history", "--devices", "--format", "json")...) }
		o.apply(0, "", acmeCatalog)
		o.meter("cam-1", 3)
		o.expect(1, "is not closed", reissue...)
		o.expect(0, "", march("--close")...)
		closed := history()
		require.Empty(t, o.expect(0, "no invoice of 2025-03 differs", reissue...))

		o.apply(0, "applied version 2", strings.ReplaceAll(acmeCatalog, "0.02", "0.01"), "--backdate")
		require.Contains(t, o.expect(0, "dry run", append(reissue, "--dry-run")...), `"total":"2.50"`)
		require.Equal(t, closed, history())
		api := jsonCaller{t, http.DefaultClient, "http://" + o.central.HTTP}
		api.expect(http.StatusOK, `"cancels":"2025-03-0001"`, "/v1/reissue_invoices", `{"month":"2025-03","reason":"Wrong price"}`)
		o.central.Kill()
		o.central.Start()

		type document struct{ Kind, Number, Total, Cancels, Replaces, Reason string }
		require.Equal(t, []document{
			{"invoice", "2025-03-0001", "4.00", "", "", ""},
			{"credit_note", "2025-03-0002", "-4.00", "2025-03-0001", "", "Wrong price"},
			{"invoice", "2025-03-0003", "2.50", "", "2025-03-0001", "Wrong price"},
		}, testenv.Rows[document](t, march("--history", "--addr", o.central.GRPC)...))
		require.Equal(t, []string{"2025-03-0003 acme 2.50"}, o.totals("2025-03"))
		reissued := history()
		require.True(t, strings.HasPrefix(reissued, closed), "the cancelled invoice has changed")

		backup := filepath.Join(t.TempDir(), "backup")
		o.expect(0, "", "central", "backup", "--out", backup)
		o.meter("cam-1", 1)
		require.Equal(t, []invoiceLine{{"carried_over", "standard", "0.50", "2025-03", 0, 150 * mb}}, completeInvoices(o.central, "2025-04")[0].Lines)

		restored := testenv.NewCentral(t)
		testenv.Run(t, "central", "restore", backup, "--data-dir", restored.Dir)
		o.central = restored.Start()
		require.Equal(t, reissued, history())
		require.Empty(t, o.expect(0, "", "invoice", "--month", "2025-04", "--format", "json"))
	})
}

func TestAReissueRefusesWhatItCouldMisread(t *testing.T) {
	t.Parallel()
	o := newOffice(t, testenv.NewCentral(t))
	for says, flags := range map[string][]string{
		"needs a --reason":     {"--reissue"},
		"must be one line":     {"--reissue", "--reason", "a\nb"},
		"for all customers":    {"--reissue", "--reason", "r", "--customer", "acme"},
		"neither --close":      {"--reissue", "--reason", "r", "--close"},
		"go with --reissue":    {"--close", "--dry-run"},
		"--close or --reissue": {"--force"},
	} {
		o.expect(2, says, append([]string{"invoice", "--month", "2025-03"}, flags...)...)
	}
}
