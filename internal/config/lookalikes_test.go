package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestANoBreakSpaceIsNamedWhereverItIs(t *testing.T) {
	const tariff = "[[tariff]]\nname = 'a'\ncurrency = 'CNY'\n"
	for _, file := range []string{
		"[billing]\nwindow =~'1m'", "[billing]\nwindow~= '1m'", "[billing]\n~~window = '1m'", "[billing]~\n", "[~billing]\n", "[billing~]\n", "~\n",
		"[billing]\nwindow = '1m'~# a minute", "[mqtt]\ninflight = 5~\n", "[mqtt]\ninflight = 5~000", "[billing]\nspread = true~\n",
		"[billing]\nallowance = '150~MB'", "[billing]\nwindow = '1~m'", "[billing]\r\n# é\r\ncurrency = 'é'~\r\n",
		tariff + "tiers = [{~above = 0, price_per_mb = 1 }]", tariff + "tiers = [{ above = '1~GB', price_per_mb = 1 }]",
		tariff + "tiers = [~]", tariff + "devices = ['a',~'b']", tariff + "from = 2026-03-01~00:00:00Z",
	} {
		for _, space := range []string{"\u00a0", "\u202f"} {
			_, err := load(t, Gateway, strings.ReplaceAll(file, "~", space))
			require.ErrorContains(t, err, "a no-break space", file)
		}
	}
	t.Setenv("METERD_BILLING_ALLOWANCE", "150\u00a0MB")
	_, err := load(t, Gateway, "")
	require.ErrorContains(t, err, "a no-break space")
}

func TestOtherSlipsOfAnEditorAreNamed(t *testing.T) {
	for file, says := range map[string]string{
		"[billing]\nwindow = \u201c1m\u201d": "meterd.toml:2:10: there is a curly quote",
		"[billing]\n\u200bwindow = '1m'":     "an invisible character, U+200B",
		"[billing]\rwindow = '1m'\r":         "carriage return",
		"# K\xfchlkette\n":                   "save the file as UTF-8",
	} {
		_, err := load(t, Gateway, file)
		require.ErrorContains(t, err, says)
	}
}

func TestSpacesAroundAPatternAreNoPartOfIt(t *testing.T) {
	const prices = "currency = 'CNY'\ntiers = [{ above = 0, price_per_mb = 1 }]\n"
	c, err := load(t, Gateway, "[[tariff]]\nname = 'a'\ndevices = ['cam-*\u00a0', ' van-*']\n"+prices+"[[tariff]]\nname = 'b'\n"+prices)
	require.NoError(t, err)
	require.Equal(t, []string{"cam-*", "van-*"}, c.Billing.Tariffs[0].Devices)

	c, err = load(t, Gateway, "[[alert]]\nname = 'a'\nsilent = '1d'\ndevices = ['cam-*\u00a0']")
	require.NoError(t, err)
	require.Equal(t, []string{"cam-*"}, c.Alerts.Rules[0].Devices)
}
