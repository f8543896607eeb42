package catalog

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestAFileThatIsSpelledOutMeansWhatItDidBeforeShares(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plans + owners)
	require.NoError(t, err)
	for name, toml := range map[string]string{
		"as usual":        plans + owners,
		"CRLF":            strings.ReplaceAll(plans+owners, "\n", "\r\n"),
		"UTF-16":          utf16,
		"quotes, indents": strings.NewReplacer("per =", "  'per' =", "[[tariff]]", `[[ "tariff" ]] # fee = 1`).Replace(plans + owners),
		"tiers as tables": strings.Replace(plans, `tiers = [{ above = "5GB", price_per_mb = "0.002" }]`, "[[tariff.tiers]]\nabove = '5GB'\nprice_per_mb = 0.002", 1) + owners,
		"inline": `time_zone = "Asia/Shanghai"
default_tariff = "standard"
tariff = [
  {fee=8, name = "fleet", currency = "CNY", per = "month", pool = "per_device", tiers = [{ above = "5GB", price_per_mb = "0.002" }] },
  { name = "standard", currency = "CNY", per = "window", tiers = [{ above = "100MB", price_per_mb = "0.01" }] },
]` + owners,
	} {
		var spelled strings.Builder
		require.NoError(t, SpellOut(&spelled, strings.NewReader(toml)), name)
		require.Equal(t, releasedHash, Hash(mustRead(t, spelled.String(), "").Encode()), name)
		require.NotEqual(t, releasedHash, Hash(mustRead(t, toml, "").Encode()), name)
	}
}

func TestSpellingOutChangesNothingElse(t *testing.T) {
	const rest = "# ours\n[[alert]]\nname = 'a'\nper = 'day'\nbytes = '1GB'\n"
	var spelled strings.Builder
	require.NoError(t, SpellOut(&spelled, strings.NewReader(plans+rest)))
	require.Equal(t, strings.Replace(plans, "per =", "fee_basis = \"active\"\nprorate = false\nper =", 1)+rest, spelled.String())
}

// releasedHash is what the release before shares gave plans and owners.
const releasedHash = "352d67b9a23eb5928073f0a65ce483d4"
