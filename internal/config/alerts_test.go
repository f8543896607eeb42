package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFaultyAlertIsRefusedByItsPlace(t *testing.T) {
	const first = "[[alert]]\nname = 'a'\nsilent = '1d'\n[[alert]]\n"
	for second, says := range map[string]string{
		"silent = '1m'":                                "needs a name",
		"name = 'a'\nsilent = '1m'":                    "another alert is called",
		"name = 'b'\nper = 'day'":                      "exactly one of",
		"name = 'b'\nper = 'day'\nbytes = 1\namount=1": "exactly one of",
		"name = 'b'\nper = 'week'\nbytes = '1GB'":      "per must be",
		"name = 'b'\nper = 'day'\namount = '50,00'":    "a decimal with a point",
		"name = 'b'\nper = 'day'\namount = 0":          "above zero",
		"name = 'b'\nallowance = 0.8":                  "a percentage",
		"name = 'b'\nper = 'day'\nallowance = '80%'":   `per must be "month"`,
		"name = 'b'\nsilent = 15":                      "with a unit",
		"name = 'b'\nsilent = '1m'\ndevices = 'a'":     "a list of patterns",
		"name = 'b'\nsilent = '1m'\ndevices = []":      "must not be empty",
		"name = 'b'\nsilent = '1m'\ncustomers = ['a']": "put this alert in the catalog",
		"name = 'b'\nsilnet = '1m'":                    `did you mean "silent"`,
	} {
		_, err := load(t, Gateway, first+second)
		require.ErrorContains(t, err, "meterd.toml:4: alert 2: ", second)
		require.ErrorContains(t, err, says)
	}
	for file, says := range map[string]string{
		"alerts.webhook = 'http://127.0.0.1:1'": "go together",
		"alerts.webhook = '127.0.0.1:1'":        "must be a URL",
		"alerts.topic = 'devices/a/heartbeat'":  "heartbeats come on",
		"alerts.topic = 'alerts/#'":             "no wildcards",
		"[alert]\nurl = 'x'":                    "where they go is under [alerts]",
	} {
		_, err := load(t, Gateway, file)
		require.ErrorContains(t, err, says)
	}
}
