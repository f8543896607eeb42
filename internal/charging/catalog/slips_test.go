package catalog

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func warningsOf(t *testing.T, toml, sheet string) (texts []string) {
	t.Helper()
	_, warnings, err := read(toml, sheet)
	require.NoError(t, err)
	for _, warning := range warnings {
		texts = append(texts, warning.String())
	}
	return texts
}

const acme = "[[customer]]\nid = 'acme'\nname = 'Acme Cold Chain'\n"

func TestAnAssignmentThatCannotApplyIsWarnedOf(t *testing.T) {
	requireFaults(t, warningsOf(t, plans+acme+`devices = [
  { match = "truck-*", from = 2026-03-01 },
  { match = "truck-*", until = 2026-03-01 },
  { match = "truck-9*", from = 2026-04-01 },
  { match = "truck-8*" },
  { match = "cam-?" },
  { match = "cam-?" },
  { match = "cam-?x" },
  { match = "van-1, van-2" },
]`, ""),
		`:22: "truck-9\*" never applies, since "truck-\*" on line 20 comes first`,
		`:25: "cam-\?" never applies`,
		`:27: "van-1, van-2" is one id`,
	)
}

func TestAnIDThatASpreadsheetChangedIsPointedOut(t *testing.T) {
	sheet := func(ids ...string) string { return "device,customer\n" + strings.Join(ids, ",acme\n") + ",acme\n" }
	requireFaults(t, warningsOf(t, plans+acme, sheet("truck-*", "860112345678901.0", "'007", "#N/A", "1.20", "12E4", "a[1]")),
		`:2: .* patterns go under \[\[customer\]\]`, `:3: .* number`, `:4: .* apostrophe`, `:5: .* formula`)
	requireFaults(t, warningsOf(t, plans+acme, sheet("cam-7", "89860112345678900000", "8986011234567700000")), `:3: .* 15 digits`)
	require.Empty(t, warningsOf(t, plans+acme, sheet("89860112345678900000", "89860112345678900001")))
	requireFaults(t, faultsOf(t, plans+acme, sheet("8.98601E18")), `:2: .* taken this id for a number`)
}

func TestATierWithoutAUnitIsWarnedOf(t *testing.T) {
	requireFaults(t, warningsOf(t, strings.Replace(plans, `"5GB"`, "5", 1), ""), `:15: above 5 is in bytes`)
	require.Empty(t, warningsOf(t, strings.NewReplacer(`"5GB"`, "5_000_000_000", `"100MB"`, "0").Replace(plans), ""))
}

func TestAnUnknownCurrencyIsWarnedOf(t *testing.T) {
	tariff := func(code string) string {
		return plans + "[[tariff]]\nname='other'\nper='month'\nfee=9\ncurrency='" + code + "'\n"
	}
	requireFaults(t, warningsOf(t, tariff("RMB"), ""), `:\d+: RMB is not a currency of ISO 4217`)
	requireFaults(t, warningsOf(t, tariff("cyn"), ""), `:\d+: CYN is not a currency of ISO 4217`)
	require.Empty(t, warningsOf(t, tariff("eur"), ""))
}

func TestAdviceDoesNotMislead(t *testing.T) {
	requireFaults(t, faultsOf(t, strings.Replace(plans, "price_per_mb", "price_per_kb", 1), ""),
		`:7: unknown key "price_per_kb"; multiply by 1000`, `:7: price_per_mb is missing`)
	requireFaults(t, faultsOf(t, plans+acme+"assignments = 'devices.csv'", ""), `:19: .* at the top of the file`)
	requireFaults(t, faultsOf(t, plans+acme, "device,customer\nx,Acme Cold Chain\n"), `:2: .* its id, "acme"`)
}
