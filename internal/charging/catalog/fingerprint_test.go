package catalog

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFingerprintChangesOnlyWithWhatIsSaidOfItsMonth(t *testing.T) {
	const toml = plans + owners + contractOfAcme + seller
	ofApril := func(toml string) uint64 {
		return mustRead(t, toml, "").Fingerprint(at("2026-03-31T16:00:00Z"), at("2026-04-30T16:00:00Z"))
	}
	for old, with := range map[string]string{
		`"8.00"`: `"9.00"`, `"0.01"`: `"0.02"`, "Asia/Shanghai": "Asia/Taipei", "Beispielweg": "Musterweg", "Oslo": "Bergen", `"19%"`: `"7%"`, `"10%"`: `"5%"`,
		"Router": "Modem", "truck-12": "truck-13", "*-*": "*", "until = 2026-04-01": "until = 2026-04-02", `"truck-12"`: `"truck-12", tariff = "fleet"`,
	} {
		require.NotEqual(t, ofApril(toml), ofApril(strings.Replace(toml, old, with, 1)), with)
	}
	for old, with := range map[string]string{
		`"20%"`: `"21%"`, "Refund": "Goodwill", "cam-7": "cam-8", `"truck-12"`: `"truck-12", until = 2026-05-01`,
		"[seller]":     "[[tariff]]\nname = 'standard'\ncurrency = 'CNY'\nfrom = 2026-05-01\nfee = 1\n[seller]",
		"[[customer]]": "[[customer]]\nid = 'a'\ndevices = [{ match = 'a', from = 2026-05-01 }]\n[[customer]]",
	} {
		require.Equal(t, ofApril(toml), ofApril(strings.Replace(toml, old, with, 1)), with)
	}
}
