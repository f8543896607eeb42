package central

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/central/catalogs"
)

func TestAWindowThatTheCatalogsMidnightsCutIsAProblem(t *testing.T) {
	s := openCentral(t, "")
	report := func(gateway string, window time.Duration) {
		d := newDraft(gateway, 0)
		d.Window = window
		take(t, s, d.letter(t))
	}
	problems := func() string {
		status, err := s.status(t.Context())
		require.NoError(t, err)
		return strings.Join(status.GetCentral().GetProblems(), "\n")
	}
	report("gw-1", time.Minute)
	report("gw-2", time.Hour)
	report("gw-3", time.Hour)
	require.NotContains(t, problems(), "billing.window")

	application := &catalogs.Application{}
	fmt.Fprint(&application.TOML, strings.Replace(standardCatalog, "UTC", "Asia/Kolkata", 1))
	_, err := s.months.Apply(t.Context(), application)
	require.NoError(t, err)
	require.Regexp(t, `gw-2 and 1 more: .*Asia/Kolkata.* billing.window`, problems())
	require.NotContains(t, problems(), "gw-1")

	report("gw-2", 30*time.Minute)
	report("gw-3", 30*time.Minute)
	require.NotContains(t, problems(), "billing.window")
}
