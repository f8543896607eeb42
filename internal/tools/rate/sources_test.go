package rate

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func rateBy(t *testing.T, settings string, records ...string) outcome {
	t.Helper()
	path := filepath.Join(t.TempDir(), "meterd.toml")
	require.NoError(t, os.WriteFile(path, []byte(settings), 0o600))
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	loader := config.NewLoader(config.Rating, flags)
	require.NoError(t, flags.Set("config", path))
	c, err := loader.Load()
	require.NoError(t, err)
	got, err := rateWith(t, c, strings.NewReader(lines(records...)))
	require.NoError(t, err)
	return got
}

func (o outcome) bytes() uint64 {
	bytes, _ := total(o.entries, nil)
	return bytes
}

func captureOn(topic string, arrived time.Time, payload string) string {
	return fmt.Sprintf(`{"tst":%q,"topic":%q,"payload":%s}`, arrived.Format(time.RFC3339), topic, strconv.Quote(payload))
}

func TestTheManualsRecipes(t *testing.T) {
	page, err := os.ReadFile(testenv.Root("docs", "sources.md"))
	require.NoError(t, err)
	recipes := regexp.MustCompile("(?s)\n### ([^\n]+).*?```toml\n(\\[\\[source.*?)```\\s+```text\n(.*?)\n```").FindAllStringSubmatch(string(page), -1)
	expected := map[string]struct {
		topic, device string
		up, down      uint64
	}{
		"Telegraf, line protocol": {"telegraf/r4/net", "r4", 100, 700},
		"Telegraf, JSON":          {"telegraf/r4/net", "r4", 100, 700},
		"OpenWrt":                 {"openwrt/r4/net", "r4", 100, 700},
		"nftables, for devices that cannot be trusted": {"nftables", "r4", 100, 700},
		"LoRaWAN, from ChirpStack 4":                   {"application/a/device/70b3d57ed0000a01/event/up", "70b3d57ed0000a01", 24, 0},
	}
	require.Len(t, recipes, len(expected))
	tenSecondsOn := strings.NewReplacer("1772359200", "1772359210", "10:00:00", "10:00:10", "5000", "5100", "9000", "9700", "5d1c0a52", "6e2d1b63")
	for _, recipe := range recipes {
		t.Run(recipe[1], func(t *testing.T) {
			want, sample := expected[recipe[1]], recipe[3]
			next := captureOn(want.topic, start.Add(10*time.Second), tenSecondsOn.Replace(sample))
			got := rateBy(t, recipe[2], captureOn(want.topic, start, sample), next, next)
			require.Equal(t, Summary{Accepted: 2, Duplicate: 1}, got.Summary, got.rejected)
			require.Len(t, got.entries, 1)
			e := got.entries[0]
			require.Equal(t, fmt.Sprint(want.device, want.up, want.down), fmt.Sprint(e.Device, e.Up, e.Down))
		})
	}
}

func TestBarePayloadsGoToTheFirstSource(t *testing.T) {
	const settings = "[[source]]\nname = 'lines'\nformat = 'influx'\ndevice_id = 'tags.id'\nup_bytes = 'fields.n'\ndown_bytes = ''\nwhere.name = 'net'\n[[source]]\ntopic = 'b'"
	got := rateBy(t, settings, "# saved by hand", "net,id=d n=5i 1772359200", "cpu,id=d n=9i 1772359200", "net,id=d n=", "net,id=d n=7i 1772359201")
	require.Equal(t, Summary{Accepted: 2, Rejected: 1, Skipped: 1}, got.Summary)
	require.Contains(t, got.rejected[4], `source "lines": the line is not line protocol`)
	require.EqualValues(t, 12, got.bytes())
}

func TestABarePayloadWithNoClockHasNoWindow(t *testing.T) {
	require.Contains(t, rateBy(t, "[payload]\ntimestamp = ''\nmode = 'cumulative'", one).rejected[1], "rate a capture")
}

func TestGzipIsCapturedInHex(t *testing.T) {
	const line = `{"tst":"2026-03-01T10:00:00+0000","topic":"devices/d/heartbeat","payload_hex":"%x%s"}`
	got := rateBy(t, "payload.compression = 'gzip'", fmt.Sprintf(line, zipped(t, one), ""), fmt.Sprintf(line, zipped(t, two), "z"))
	require.EqualValues(t, 50e6, got.bytes())
	require.Contains(t, got.rejected[2], "payload_hex")
}

func TestLocalTimeThroughAChangeOfClocksIsBilledOnce(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	const beats, each = 24, 1000
	for _, night := range []time.Time{time.Date(2026, 3, 28, 23, 0, 0, 0, time.UTC), time.Date(2026, 10, 24, 23, 0, 0, 0, time.UTC)} {
		for _, mode := range []string{"delta", "cumulative"} {
			for _, form := range []kind{bare, captured} {
				var records []string
				for i := range beats {
					at, bytes := night.Add(time.Duration(i)*10*time.Minute), each
					if mode == "cumulative" {
						bytes = each * (i + 1)
					}
					sent := fmt.Sprintf(`{"device_id":"d","timestamp":%q,"up_bytes":%d,"down_bytes":0}`, at.In(berlin).Format(time.DateTime), bytes)
					retry := sent
					if form == captured {
						sent, retry = capture(at, "d", sent), capture(at.Add(20*time.Second), "d", sent)
					}
					records = append(records, sent, retry)
				}
				what := fmt.Sprint(night, " ", mode, " ", form)
				got := rateBy(t, "[payload]\ntime_zone = 'Europe/Berlin'\nmode = '"+mode+"'", records...)
				require.Equal(t, Summary{Accepted: beats, Duplicate: beats}, got.Summary, what)
				require.EqualValues(t, map[string]int{"delta": beats * each, "cumulative": (beats - 1) * each}[mode], got.bytes(), what)
				outside, _ := total(got.entries, func(e *billing.Entry) bool { return e.Window.Begins().Sub(night.Add(2*time.Hour)).Abs() > 2*time.Hour })
				require.Zero(t, outside, what)
			}
		}
	}
}
