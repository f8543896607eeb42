package config

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the table in docs/settings.md")

func load(t *testing.T, role Role, file string, args ...string) (*Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "meterd.toml")
	require.NoError(t, os.WriteFile(path, []byte(file), 0o600))
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	loader := NewLoader(role, flags)
	require.NoError(t, flags.Parse(append(args, "--config", path)))
	return loader.Load()
}

func TestAFlagBeatsAVariableBeatsTheFile(t *testing.T) {
	t.Setenv("METERD_BILLING_WINDOW", "2m")
	t.Setenv("METERD_MQTT_INFLIGHT", "7")
	c, err := load(t, Gateway, "\uFEFF[billing]\r\nwindow = '1m'\r\nallowance = '1.5 GB'\r\n[mqtt]\r\ninflight = 5\r\n", "--window", "3m")
	require.NoError(t, err)
	require.Equal(t, 3*time.Minute, c.Billing.Window)
	require.Equal(t, 7, c.Inflight())
	require.EqualValues(t, 1.5e9, c.Billing.Tariffs[0].Tiers[0].Above)
	require.Equal(t, []string{"--billing-window", "METERD_MQTT_INFLIGHT", "meterd.toml", "default"},
		[]string{c.Source("billing.window"), c.Source("mqtt.inflight"), filepath.Base(c.Source("billing.allowance")), c.Source("mqtt.url")})
}

func TestFaultsAreNamedInPlace(t *testing.T) {
	const standard = "[[tariff]]\nname = 'a'\ncurrency = 'CNY'\ntiers = [{ above = 0, price_per_mb = 1 }]\n"
	for file, says := range map[string]string{
		"[mqtt]\nurll = 'x'":                   `did you mean "mqtt.url"`,
		"window = '1m'":                        `did you mean "billing.window"`,
		"[billing]\nwindow = 60":               "billing.window: it must be a duration with a unit",
		"[billing]\nprice_per_mb = '0,01'":     "a decimal with a point",
		"[billing]\nallowance = '1,5GB'":       "whole number of bytes",
		"tariff = []":                          "would have no tariff",
		"[tariff]\nname = 'a'":                 "with double brackets",
		standard + "devices = []":              "must not be empty",
		"[billing\n":                           "meterd.toml:1:",
		"[mqtt]\nid_level = 1":                 "the place of a +",
		"[payload]\ncounter_bits = 32":         "cumulative",
		standard + "devices = ['cam-*']":       "meterd.toml:1: tariff 1: some devices or minutes would have no tariff",
		standard + "from = 2026-03-01":         "needs a time and a zone",
		standard + "[billing]\ncurrency='EUR'": "no effect beside [[tariff]]",
		standard + "[[tariff]]\nname = 'b'\ncurrency = 'CNY'\ntiers = [{ above = 2, price_per_mb = 1 }, { above = 1, price_per_mb = 1 }]": "meterd.toml:5: tariff 2: tiers are out of order",
	} {
		_, err := load(t, Gateway, file)
		require.ErrorIs(t, err, ErrInvalid, file)
		require.ErrorContains(t, err, says)
	}
	t.Setenv("METERD_MQTT_ULR", "x")
	_, err := load(t, Gateway, "")
	require.ErrorContains(t, err, "did you mean METERD_MQTT_URL")
}

func TestBackupsGoOnlyToAPath(t *testing.T) {
	for _, dir := range []string{"~/backups", "s3://bucket/meterd"} {
		_, err := load(t, Central, "[backup]\ndir = '"+dir+"'")
		require.ErrorContains(t, err, "backup.dir: it must be a folder's path", dir)
	}
}

func TestTheTopicCarriesTheIDOnlyWhereThatIsPlain(t *testing.T) {
	for file, want := range map[string]int{
		"":                                 2,
		"mqtt.topic = 'site/+/usage'":      0,
		"mqtt.topic = 'site/+/device/+/#'": 4,
		"mqtt.topic = 'site/+/usage'\npayload.device_id = 'topic:2'": 2,
		"mqtt.topic = 'site/+/usage'\nmqtt.id_level = 2":             2,
	} {
		c, err := load(t, Gateway, file)
		require.NoError(t, err)
		require.Equal(t, want, c.MQTT.IDLevel, file)
	}
}

func TestExposure(t *testing.T) {
	c := Default(Gateway)
	for addr, exposed := range map[string]bool{"127.0.0.1:1": false, "[::1]:1": false, "localhost:1": false, ":1": true, "0.0.0.0:1": true, "gw.example:1": true} {
		c.AllowUnauthenticated = false
		require.Equal(t, exposed, c.CheckExposure("", addr, false, "") != nil, addr)
		require.NoError(t, c.CheckExposure("", addr, true, ""))
		c.AllowUnauthenticated = true
		require.NoError(t, c.CheckExposure("", addr, false, ""))
	}
}

func TestShownValuesHoldNoSecret(t *testing.T) {
	c, err := load(t, Central, `
nats.url = "nats://me:s3cret@a:1, s3cret@b:1,tls://me:s3,c/r@et@c:1"
mqtt.url = "tcp://me:s3cret@a:1"
clickhouse.url = "clickhouse://a:1/db?password=s3cret&secure=true"`)
	require.NoError(t, err)
	var shown string
	for _, s := range c.Settings() {
		shown += s.Shown()
	}
	require.NotContains(t, shown, "s3")
	require.Contains(t, shown, "clickhouse://a:1/db?password=***&secure=true")
}

func TestTheExampleUncommentedIsTheDefaults(t *testing.T) {
	for _, role := range []Role{Gateway, Central} {
		c, err := load(t, role, regexp.MustCompile(`(?m)^# `).ReplaceAllString(Example(role), ""))
		require.NoError(t, err)
		plain, err := load(t, role, "")
		require.NoError(t, err)
		require.Equal(t, plain.Billing, c.Billing)
		for i, s := range c.Settings() {
			require.Equal(t, plain.Settings()[i].Shown(), s.Shown())
			require.Equal(t, s.Roles&role != 0, c.Source(s.Key) != "default", s.Key)
		}
	}
}

func TestTheManualListsEverySetting(t *testing.T) {
	const page = "../../docs/settings.md"
	rows, ofCentral := map[Role]string{}, Default(Central).Settings()
	for i, s := range Default(Gateway).Settings() {
		value, meaning := s.Shown(), s.Help
		if other := ofCentral[i].Shown(); other != value {
			value += "`, central `" + other
		}
		if kind := s.Value.Type(); strings.Contains(kind, "|") {
			meaning += ": " + strings.ReplaceAll(kind, "|", ", ")
		}
		rows[s.Roles&(Gateway|Central)] += strings.ReplaceAll(fmt.Sprintf("| `%s` | `%s` | %s |\n", s.Key, value, meaning), "``", "")
	}
	var table string
	titles := map[Role]string{Gateway | Central: "Both servers", Gateway: "A gateway", Central: "Central", 0: "Commands"}
	for _, roles := range []Role{Gateway | Central, Gateway, Central, 0} {
		table += "\n## " + titles[roles] + "\n\n| Key | Default | Meaning |\n|---|---|---|\n" + rows[roles]
	}
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	before, _, _ := strings.Cut(string(text), "\n## ")
	if *update {
		require.NoError(t, os.WriteFile(page, []byte(before+table), 0o600))
		return
	}
	require.Equal(t, before+table, string(text), "run go test ./internal/config -update")
}

func TestATariffTakesEveryFormOfNumberAndTime(t *testing.T) {
	for _, above := range []string{"1e8", "100_000_000", "+100000000", "0x5F5E100", "100000000.0", "'100 MB'"} {
		for _, from := range []string{"2026-03-01T08:00:00+08:00", "2026-03-01 00:00:00Z", "'2026-03-01T00:00:00.000Z'"} {
			c, err := load(t, Gateway, "[billing]\nwindow = '1m'\n"+tariffTable("a")+
				"[[tariff]]\nname = 'a'\ncurrency = 'cny'\nfrom = "+from+"\n[[tariff.tiers]]\nprice_per_mb = 1e-2\nabove = "+above)
			require.NoError(t, err)
			got := c.Billing.Tariffs[1]
			require.Equal(t, "CNY 2026-03-01 00:00:00 +0000 UTC [{100000000 0.01}]", fmt.Sprint(got.Currency, " ", got.From, got.Tiers))
		}
	}
}
