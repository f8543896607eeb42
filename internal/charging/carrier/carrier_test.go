package carrier

import (
	"math"
	"strings"
	"testing"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func read(t *testing.T, file, unit string, mark Mark) (Counts, string, error) {
	t.Helper()
	layout := Layout{DeviceColumn: "SIM id", BytesColumn: "data", Decimal: mark}
	if unit != "" {
		var err error
		layout.Unit, err = ParseUnit(unit)
		require.NoError(t, err)
	}
	counts, notes, err := Read(strings.NewReader(file), layout)
	return counts, strings.Join(notes, "\n"), err
}

const commas, semicolons, tabs = "sim_id,data\n", "sim_id;data\n", "sim_id\tdata\n"

func TestAFileIsSummedByDeviceHoweverItWasSaved(t *testing.T) {
	const plain = commas + "007,1200.5\nb,2\n007,34\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)
	for _, file := range []string{
		plain, utf16, "\ufeff" + plain, strings.ReplaceAll(plain, "\n", "\r"),
		"sep=;\r\nUsage, March\r\n\r\nDATA;\"SIM\r\nID\";\r\n1.234,5;=\"007\";\r\n;;\r\n2; b ;\r\n",
		commas + "007\x00,\"1,234.5\"\nb,2E+00\nTotal,1236.5\n",
		commas + "'007,\"1234,5\"\n" + commas + "b,2\n,1236.5\nPrinted today\n",
		tabs + "007\t1\u202f234,5\nb\t3\nb\t−1\nb\t\nc\t-\n",
		"day;" + semicolons + "1;007;1'234.5\nSubtotal;;1234.5\n1;b;２\n",
		semicolons + "007;1,2345 GB\nb;2000kB\n",
	} {
		counts, _, err := read(t, file, "MB", 0)
		require.NoError(t, err, file)
		require.Equal(t, Counts{"007": 1_234_500_000, "b": 2_000_000}, counts, file)
	}
}

func TestUnitsAndDecimalMarks(t *testing.T) {
	for _, c := range []struct {
		file, unit string
		mark       Mark
		want       uint64
		note       string
	}{
		{commas + "a,18446744073709551615", "", 0, math.MaxUint64, ""},
		{commas + "a,1.5", "kib", 0, 1536, ""},
		{commas + "a,1 MB", "MiB", 0, 1 << 20, ""},
		{commas + "a,2", "Mbit", 0, 250_000, ""},
		{commas + "a,4\na,4\na,4\na,4", "bit", 0, 2, ""},
		{commas + "a,1500.0", "", 0, 1500, ""},
		{commas + `a,"1,234"`, "", 0, 1234, ""},
		{commas + `a,"1,23,456"`, "", 0, 123_456, ""},
		{semicolons + "a;1.000", "", 0, 1000, "grouping thousands"},
		{semicolons + "a;1.000\nb;1500.000", "", 0, 1, ""},
		{commas + "a,1.234", "kB", 0, 1234, "decimal point"},
		{semicolons + "a;1,234", "kB", 0, 1234, "decimal comma"},
		{semicolons + "a;1,234\nb;0.5", "kB", 0, 1_234_000, ""},
		{tabs + "a\t1,234\nb\t0,500", "kB", 0, 1234, ""},
		{commas + "a,1.234", "kB", Comma, 1_234_000, ""},
		{tabs + "a\t1,234", "kB", Comma, 1234, ""},
		{commas + "a,1\na,\nb,\n", "", 0, 1, "2 rows with no count, the first on line 3"},
	} {
		counts, notes, err := read(t, c.file, c.unit, c.mark)
		require.NoError(t, err, c.file)
		require.Equal(t, c.want, counts["a"], c.file)
		require.Contains(t, notes, c.note, c.file)
		require.Equal(t, c.note == "", notes == "", notes)
	}
	_, err := ParseUnit("Mb")
	require.ErrorContains(t, err, "MB or Mbit")
}

func TestTheHeaderGivesTheUnitUnlessOneIsNamed(t *testing.T) {
	for want, unit := range map[uint64]Unit{2000: {}, 2048: {name: "KiB", power: 1, binary: true}, 2: {name: "B"}} {
		counts, _, err := Read(strings.NewReader("id,Volume (KB)\na,2"), Layout{DeviceColumn: "id", BytesColumn: "volume_kb", Unit: unit})
		require.NoError(t, err)
		require.Equal(t, Counts{"a": want}, counts)
	}
}

func TestAFileThatCannotBeReadForSureIsRefused(t *testing.T) {
	for file, want := range map[string]string{
		"":                                   "line 1: the sheet is empty",
		"Usage\nICCID,data\n":                `line 2: .* "ICCID", "data"; .*--device-column`,
		"sim id,Data,DATA\n":                 "line 1: there are 2 columns",
		commas + `a,"1,234"`:                 `line 2: "1,234" is ambiguous; add --decimal comma`,
		semicolons + "a;5\nb;1.234":          `line 3: "1.234" is ambiguous`,
		semicolons + "a;1,5\nb;1.5\nc;1,234": `line 4: .* line 3 has "1.5" and line 2 has "1,5"`,
		commas + "a,1,5":                     "line 2: the row has 3 cells",
		"sim id,data,note\na,1,5,":           "line 2: .* 1,5 may be one number",
		commas + "a,n/a":                     "line 2: .* must be a number",
		commas + "\x1b[32ma,1":               "line 2: .* control characters",
		commas + "a,NaN":                     "line 2: .* must be a number",
		commas + "a,1.2.3":                   "line 2: .* must be a number",
		commas + "a,1e999999999":             "line 2: .* must be a number",
		commas + "a,5 min":                   "line 2: .* must be a unit",
		commas + "a,1e20":                    "line 2: .* no device can have used",
		commas + "a,1\nb,-2":                 "line 3: .* -2000000 bytes",
		commas + "a,1\n,7":                   "line 3: .* no device",
		commas + "8.98601E+18,1":             "line 2: .* lost its digits",
		commas + "caf\xe9,1":                 "line 2: .* UTF-8",
		commas + "\"a,1\nb,2":                "line 2: .*quote",
	} {
		_, _, err := read(t, file, "MB", 0)
		require.Error(t, err, file)
		require.Regexp(t, want, err.Error(), file)
	}
	_, _, err := read(t, commas+"a,1.5", "", 0)
	require.ErrorContains(t, err, "--unit")
	_, _, err = read(t, commas+"a,1.5", "MB", Comma)
	require.ErrorContains(t, err, "--decimal comma")
}

func TestCompare(t *testing.T) {
	theirs := Counts{"at the edge": 100, "below": 95, "over": 100, "under": 94, "unmetered": 1, "idle SIM": 0, "idle": 0}
	ours := Counts{"at the edge": 95, "below": 100, "over": 94, "under": 100, "unlisted": 1, "idle device": 0, "idle": 0}
	require.Equal(t, Comparison{Devices: 9, Carrier: 390, Metered: 390, Differences: []Difference{
		{Device: "over", Carrier: 100, Metered: 94},
		{Device: "under", Carrier: 94, Metered: 100},
		{Device: "unlisted", Metered: 1, MissingFrom: AtCarrier},
		{Device: "unmetered", Carrier: 1, MissingFrom: AtCentral},
	}}, Compare(theirs, ours, decimal.NewFromInt(5)))
	require.Len(t, Compare(theirs, ours, decimal.NewFromInt(100)).Differences, 2)
	require.Len(t, Compare(Counts{"a": math.MaxUint64}, Counts{"a": math.MaxUint64 - 1}, decimal.Zero).Differences, 1)
}
