package catalog

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/meterd/meterd/internal/books"
)

func faultsOf(t *testing.T, toml, sheet string) (texts []string) {
	t.Helper()
	c, _, err := read(toml, sheet)
	require.Nil(t, c)
	require.ErrorIs(t, err, books.ErrInvalid)
	faults, _ := errors.AsType[*Faults](err)
	for _, fault := range faults.List {
		texts = append(texts, fault.String())
	}
	return texts
}

func requireFaults(t *testing.T, got []string, want ...string) {
	t.Helper()
	require.Len(t, got, len(want), strings.Join(got, "\n"))
	for i := range want {
		require.Regexp(t, want[i], got[i])
	}
}

func TestEveryFaultIsGivenWithItsLine(t *testing.T) {
	requireFaults(t, faultsOf(t, plans+`[[tariff]]
name = "fleet"
currency = "CNY"
per = "month"
from = 2026-04-01T00:00:00Z
tiers = [{ above = "5GB", price_per_mb = "0.001" }]
[[tariff]]
name = "other"
curency = "CNY"
pool = "fixed"
devices = ["a"]
tiers = [{ above = "1GB", price_per_mb = "0,5" }]
[[customer]]
id = "acme"
devices = [
  { match = "cam-7", tariff = "flet" },
  { match = "cam-[" },
  { match = "cam-8", from = 2026-03-10, until = 2026-03-10 },
  "cam-9",
]
[[customer]]
id = "acme"
`, `device,customer,from
cam-7,acme,2026-03-10
8.98601E+18,acme,
a,nobody,
b,acme,10/03/2026
c,acme,2026-02-30
,acme,
d,acme,,surplus
e"f,acme,
`),
		`^catalog.toml:21: from 2026-04-01T08:00:00\+08:00 is not the start of a month in Asia/Shanghai`,
		`^catalog.toml:23: currency is missing`,
		`^catalog.toml:25: unknown key "curency"; did you mean "currency"`,
		`^catalog.toml:26: only a monthly tariff has a pool`,
		`^catalog.toml:27: a catalog's tariff has no devices`,
		`^catalog.toml:28: price_per_mb "0,5"`,
		`^catalog.toml:32: tariff "flet": there is no such tariff; did you mean "fleet"`,
		`^catalog.toml:33: match "cam-\[": it is a malformed pattern`,
		`^catalog.toml:34: until .* is not after from`,
		`^catalog.toml:35: devices: it must be a list such as`,
		`^catalog.toml:38: the customer on line 29 has the id "acme" too`,
		`^devices.csv:2: device "cam-7" .* catalog.toml:32`,
		`^devices.csv:3: device "8.98601E\+18": a spreadsheet`,
		`^devices.csv:4: customer "nobody": there is no such customer`,
		`^devices.csv:5: from "10/03/2026": .* year first`,
		`^devices.csv:6: from "2026-02-30": there is no such date`,
		`^devices.csv:7: the row has no device`,
		`^devices.csv:8: the row has 4 cells`,
		`^devices.csv:9: bare "`,
	)
}

func TestFaultsInTheWhole(t *testing.T) {
	version := func(name, rest string) string {
		return "[[tariff]]\nname = '" + name + "'\ntiers = [{ above = 0, price_per_mb = 1 }]\n" + rest + "\n"
	}
	var manyTiers string
	for above := range maxTiers {
		manyTiers += fmt.Sprintf("{ above = %d, price_per_mb = 1 },", above)
	}
	for toml, want := range map[string]string{
		strings.Replace(plans, "time_zone", "#", 1):            `:1: time_zone is missing`,
		strings.Replace(plans, "Asia/Shanghai", "Shanghai", 1): `:1: time_zone "Shanghai"`,
		strings.Replace(plans, "default_tariff", "#", 1):       `:1: default_tariff is missing`,
		strings.Replace(plans, `"8.00"`, `"8.00`, 1):           `:14: this is not TOML`,
		plans + "fee = 1":              `:16: "fee" is set twice; the first is on line 14`,
		plans + "[customer]\nid = 'a'": `:16: .* double brackets`,
		plans + "x = \u201c1\u201d":    `:16: .* U\+201C`,
		strings.Replace(plans, "tiers = [", "tiers = ["+manyTiers, 1): `:7: a tariff has at most 100 tiers`,
		plans + "x = [":     `:16: this is not TOML`,
		`time_zone = "UTC"`: `there is no tariff`,
		plans + version("standard", "currency = 'CNY'"):                                                                                    `:16: the version of "standard" on line 4 has the same from`,
		plans + version("standard", "currency = 'USD'\nfrom = 2026-03-02"):                                                                 `:20: .* to change the currency`,
		plans + version("standard", "currency='CNY'\nfrom=2026-03-02\nfee=1"):                                                              `:20: .* to change the fee`,
		plans + version("fleet", "currency = 'CNY'\nfrom = 2026-03-02"):                                                                    `:20: .* for a monthly tariff`,
		"time_zone = 'UTC'\n" + version("a", "currency='CNY'\nfrom=2026-03-02"):                                                            `the default tariff "a" has no price before`,
		plans + version("new", "currency = 'CNY'\nfrom = 2026-03-02\n[[customer]]\nid = 'a'\ndevices = [{ match = 'x', tariff = 'new' }]"): `:23: tariff "new" has no price before`,
	} {
		requireFaults(t, faultsOf(t, toml, ""), want)
	}
}

func TestTheSheetIsReadAsPeopleSaveIt(t *testing.T) {
	const clean = "device,customer,tariff,from\n007,acme,,2026-03-10\n89860112345678901234,birch,fleet,\n"
	want := mustRead(t, plans+owners, clean).Encode()
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, ",", "\t"))
	require.NoError(t, err)
	for name, sheet := range map[string]string{
		"a mark and CRLF":        "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"carriage returns":       strings.ReplaceAll(clean, "\n", "\r"),
		"semicolons and a hint":  "sep=;\n" + strings.ReplaceAll(clean, ",", ";"),
		"UTF-16 with tabs":       utf16,
		"a title and empty rows": "Devices, March,,\n,,,\n" + clean + ",,,\n\n",
		"spaces":                 strings.ReplaceAll(clean, ",", "\u00a0, "),
		"other headers":          "FROM,Notes,Customer ID,Tariff,Device\n2026/3/10 0:00,\"a, b\nc\",acme,,\"=\"\"007\"\"\"\n,,birch,fleet,89860112345678901234",
		"short rows":             strings.Replace(clean, "fleet,", "fleet", 1),
	} {
		require.Equal(t, want, mustRead(t, plans+owners, sheet).Encode(), name)
	}
	for sheet, want := range map[string]string{
		"007,acme\n":                           `:1: no row has the headers`,
		"title\ndevice,customer,tarif\n":       `:2: unknown column "tarif"; did you mean "tariff"`,
		"device,customer,from,To\n":            `:1: unknown column "To"; did you mean "until"`,
		"device,customer,device\n":             `:1: there are two columns for device`,
		"device;customer\n8,98601E+18;acme\n":  `:2: device "8,98601E\+18"`,
		"device,customer\ncam\xe9ra,acme\n":    `:2: .* save the file as UTF-8`,
		"device,customer\nx,acme\n\nx,birch\n": `:4: device "x" goes to "birch" here while devices.csv:2 gives it to "acme"`,
	} {
		requireFaults(t, faultsOf(t, plans+owners, sheet), want)
	}
}

func TestDatesAsTheyAreTyped(t *testing.T) {
	santiago, err := books.ParseZone("America/Santiago")
	require.NoError(t, err)
	for typed, want := range map[string]string{
		"2026-09-06":                  "2026-09-06T01:00:00-03:00", // The clocks skip that midnight.
		"2026.3.10 1:30 pm":           "2026-03-10T13:30:00-03:00",
		"2026-03-10 12:00 AM":         "2026-03-10T00:00:00-03:00",
		"2026-03-10 08:00:00+0530":    "2026-03-10T08:00:00+05:30",
		"2026-03-10t08:00:00.000001z": "2026-03-10T08:00:00.001Z",
	} {
		got, err := parseInstant(typed, santiago)
		require.NoError(t, err)
		require.Equal(t, at(want), got, typed)
	}
}

func TestLikelySlipsAreWarnedOf(t *testing.T) {
	_, warnings, err := read(plans+"[[tariff]]\nname='fleet'\ncurrency='CNY'\nper='month'\nfee=9\nfrom=2026-04-01\n", "device,customer,site\n")
	require.NoError(t, err)
	require.Equal(t, []Remark{
		{"catalog.toml", 17, `this version of "fleet" has no pool, and takes none from the version before`},
		{"devices.csv", 1, `the column "site" is ignored`},
		{"devices.csv", 1, "the sheet has no rows under its header, so it gives no device an owner"},
	}, warnings)
	_, warnings, err = read(plans+owners, "device,customer\ncame\u0301ra,acme\ncam\u00e9ra,acme\ncam\u00a07,acme\n")
	require.NoError(t, err)
	require.Len(t, warnings, 2)
	require.Contains(t, warnings[0].String(), `devices.csv:2: "came\u0301ra"`)
}

type endless string

func (text endless) Read(p []byte) (n int, _ error) {
	for len(p)-n >= len(text) {
		n += copy(p[n:], text)
	}
	return max(n, copy(p, text)), nil
}

func TestACatalogPastALimitIsRefused(t *testing.T) {
	_, _, err := Read(Files{Name: "catalog.toml", TOML: endless("# more\n")})
	require.ErrorContains(t, err, "over 64 MiB")

	d := &draft{remarks: remarks{sheetName: "devices.csv"}, customers: map[string]uint32{"acme": 0}, assignments: assignments{count: MaxAssignments - 1}}
	require.NoError(t, d.readSheet(io.MultiReader(strings.NewReader("device,customer\n"), endless("d,acme\n"))))
	require.ErrorContains(t, d.err(), "devices.csv:3: a catalog holds at most 2000000 assignments")
}

func FuzzRead(f *testing.F) {
	f.Add(plans+owners, "device,customer,from\na,acme,2026-03-10\n")
	f.Add(plans+acme+contractOfAcme+seller, "")
	f.Add("a.b = 1\n[[a.b]]\n[tariff.tiers]\n[[customer.devices]]", "\"")
	f.Add("tariff = [1, [], {name = {}}]\ncustomer = [{devices = [{match = 'a', tariff = 'b'}]}]", "device;customer;tariff\na;b;c")
	f.Fuzz(func(t *testing.T, toml, sheet string) {
		if c, _, err := read(toml, sheet); err == nil {
			decoded, err := Decode(c.Encode())
			require.NoError(t, err)
			require.Equal(t, c.Encode(), decoded.Encode())
		}
	})
}
