package catalog

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/kv"
)

const plans = `time_zone = "Asia/Shanghai"
default_tariff = "standard"

[[tariff]]
name = "standard"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]

[[tariff]]
name = "fleet"
currency = "CNY"
per = "month"
pool = "per_device"
fee = "8.00"
tiers = [{ above = "5GB", price_per_mb = "0.002" }]
`

const owners = `
[[customer]]
id = "birch"
name = "Birch Logistics"
devices = [
  { match = "truck-1*", tariff = "fleet", until = 2026-04-01 },
  { match = "cam-7", from = 2026-03-10, until = 2026-03-20T00:00:00+08:00 },
]

[[customer]]
id = "acme"
devices = [{ match = "*-*" }, { match = "truck-*", tariff = "fleet" }, { match = "truck-12" }, { match = 'odd\*' }]
`

func read(toml, sheet string) (*Catalog, []Remark, error) {
	if sheet != "" {
		toml = "assignments = \"devices.csv\"\n" + toml
	}
	return Read(Files{"catalog.toml", strings.NewReader(toml), func(string) (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(sheet)), nil }})
}

func mustRead(t testing.TB, toml, sheet string) *Catalog {
	t.Helper()
	c, _, err := read(toml, sheet)
	require.NoError(t, err)
	return c
}

func at(instant string) int64 {
	t, err := time.Parse(time.RFC3339, instant)
	if err != nil {
		panic(err)
	}
	return t.UnixMilli()
}

func TestWhoOwnsAWindow(t *testing.T) {
	c := mustRead(t, plans+owners, "")
	for _, test := range []struct{ why, device, start, want string }{
		{"the first pattern in the file wins", "truck-10", "2026-03-01T00:00:00Z", "birch fleet"},
		{"a pattern that has ended leaves the next", "truck-10", "2026-03-31T16:00:00Z", "acme standard"},
		{"an exact id beats a pattern", "truck-12", "2026-03-01T00:00:00Z", "acme standard"},
		{"before from", "cam-7", "2026-03-09T15:59:59.999Z", "acme standard"},
		{"from counts, and a date is in the zone", "cam-7", "2026-03-09T16:00:00Z", "birch standard"},
		{"until does not count", "cam-7", "2026-03-19T16:00:00Z", "acme standard"},
		{"a slash is an ordinary character", "a/b-c/d", "2026-03-01T00:00:00Z", "acme standard"},
		{"an escaped star is itself", "odd*", "2026-03-01T00:00:00Z", "acme standard"},
		{"no one's device takes the default", "odd", "2026-03-01T00:00:00Z", " standard"},
	} {
		terms := c.Terms(test.device, at(test.start))
		require.Equal(t, test.want, terms.Customer.ID+" "+terms.Tariff.Name, test.why)
	}
	require.Equal(t, []int64{at("2026-03-09T16:00:00Z"), at("2026-03-19T16:00:00Z")}, c.Cuts("cam-7", Always, Forever))
	require.Empty(t, c.Cuts("truck-12", Always, Forever), "the pattern that ends never applied")
	require.Empty(t, c.Cuts("cam-7", at("2026-03-09T16:00:00Z"), at("2026-03-19T16:00:00Z")))
	sold := at("2026-03-09T16:00:00Z")
	require.Equal(t, sold, c.AssignedSince("cam-7", 0, sold))
	require.Equal(t, sold+1, c.AssignedSince("cam-7", sold+1, sold+2))
	require.Equal(t, at("2026-03-19T16:00:00Z"), c.AssignedSince("cam-7", 0, at("2026-04-01T00:00:00Z")))
}

func TestATariffsVersionsFollowTheirDates(t *testing.T) {
	c := mustRead(t, plans+`
[[tariff]]
name = "standard"
currency = "CNY"
from = 2026-03-15T12:00:00+08:00
tiers = [{ above = 0, price_per_mb = 0.1 }]
`, "")
	change := at("2026-03-15T04:00:00Z")
	for start, want := range map[int64]string{change - 1: "0.50", change: "15.00"} {
		amount, _ := c.Terms("d", start).Tariff.Window().Price(150e6)
		require.Equal(t, want, amount.String())
	}
	require.Equal(t, []int64{change}, c.Cuts("d", Always, Forever))
	require.Zero(t, c.AssignedSince("d", 0, change), "a version is no assignment")
}

func TestAMonthlyTariffPricesTheMonthAndNoWindow(t *testing.T) {
	fleet := mustRead(t, plans+owners, "").Terms("truck-10", 0).Tariff
	amount, billable := fleet.Window().Price(17e9)
	require.Zero(t, amount)
	require.Zero(t, billable)
	require.EqualValues(t, 5e9, fleet.Allowance())
}

func TestOnlyContentCountsTowardTheHash(t *testing.T) {
	hash := func(toml, sheet string) string { return Hash(mustRead(t, toml, sheet).Encode()) }
	const acme = "[[customer]]\nid = \"acme\"\n"
	want := hash(plans+acme+`devices = [{ match = "b" }, { match = "a", from = 2026-03-10, tariff = "fleet" }]`, "")
	respelled := strings.NewReplacer(`"8.00"`, "8", "5GB", "5000 MB", `"CNY"`, `'cny' # yuan`, "\n", "\r\n").Replace(plans)
	require.Equal(t, want, hash(respelled+acme, "device,customer,tariff,from\na,acme,fleet,2026-03-09T16:00:00Z\nb,acme,standard,\n"))
	require.Equal(t, want, hash(plans+acme+"[[customer.devices]]\nmatch = 'a'\ntariff = 'fleet'\nfrom = '2026-03-10'\n[[customer.devices]]\nmatch = 'b'", ""))
	require.NotEqual(t, want, hash(plans+acme+`devices = [{ match = "b" }, { match = "a", from = 2026-03-11, tariff = "fleet" }]`, ""))
	require.Equal(t, releasedHash, hash(plans+"fee_basis = 'active'\nprorate = false\n"+owners, ""), "stored catalogs are known by their hashes, so the encoding must not drift")
}

func TestDecodingUndoesEncodingAndRefusesDamage(t *testing.T) {
	encoded := mustRead(t, plans+owners, string(largeSheet(50))).Encode()
	decoded, err := Decode(encoded)
	require.NoError(t, err)
	require.Equal(t, encoded, decoded.Encode())
	for i := range 50 {
		require.Equal(t, "acme", decoded.Terms(iccid(i), 0).Customer.ID)
	}
	for i := range encoded {
		_, err := Decode(encoded[:i])
		require.Error(t, err)
		damaged := bytes.Clone(encoded)
		damaged[i] ^= 0x55
		if c, err := Decode(damaged); err == nil {
			require.NotNil(t, c.Terms(iccid(3), 0).Tariff)
		}
	}
	_, err = Decode(append([]byte{encodingVersion + 1}, encoded[1:]...))
	require.ErrorIs(t, err, kv.ErrNewer)
}

func iccid(i int) string { return fmt.Sprintf("8986011%013d", i*7919) }

func largeSheet(rows int) []byte {
	sheet := []byte("device,customer,tariff,until\n")
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(rows) {
		sheet = fmt.Appendf(sheet, "%s,acme,fleet,2030-01-%02d\n", iccid(i), 1+i%28)
	}
	return sheet
}

func BenchmarkRead(b *testing.B) {
	sheet := string(largeSheet(1_000_000))
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	before := heap()
	var c *Catalog
	for b.Loop() {
		c = mustRead(b, plans+owners, sheet)
	}
	b.ReportMetric(heap()-before, "MiB-held")
	b.ReportMetric(float64(len(c.Encode()))/(1<<20), "MiB-encoded")
	runtime.KeepAlive(sheet)
}

func BenchmarkTerms(b *testing.B) {
	for _, rows := range []int{10, 1_000_000} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			c := mustRead(b, plans+owners, string(largeSheet(rows)))
			devices := make([]string, 100_000)
			for i := range devices {
				devices[i] = iccid(i * 10 % rows)
			}
			for i := 0; b.Loop(); i++ {
				c.Terms(devices[i%len(devices)], 0)
			}
		})
	}
}
