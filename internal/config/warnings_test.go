package config

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func tariffTable(name string, keys ...string) string {
	return fmt.Sprintf("[[tariff]]\nname = '%s'\ncurrency = 'CNY'\ntiers = [{ above = 0, price_per_mb = 1 }]\n%s\n", name, strings.Join(keys, "\n"))
}

func devices(patterns ...string) string {
	return "devices = ['" + strings.Join(patterns, "', '") + "']"
}

func TestATariffThatCanNeverApplyGetsAWarning(t *testing.T) {
	const april, may = "from = 2026-04-01T00:00:00Z", "from = 2026-05-01T00:00:00Z"
	rest, cams, hd := tariffTable("rest"), tariffTable("cams", devices("cam-*")), tariffTable("hd", devices("cam-hd-*"))
	var many []string
	for i := range 3000 {
		many = append(many, fmt.Sprint("sensor-", i))
	}
	for name, c := range map[string]struct{ file, says string }{
		"after a catch-all":     {rest + cams, `tariff 2 ("cams") can never apply: all of its devices go to "rest"`},
		"a second catch-all":    {rest + tariffTable("new", april), `tariff 2 ("new")`},
		"after a wider pattern": {cams + hd + rest, `tariff 2 ("hd") can never apply: all of its devices go to "cams"`},
		"after a wider ending":  {tariffTable("test", devices("*-test")) + tariffTable("b", devices("cam-[0-9]*-test")) + rest, `tariff 2 ("b")`},
		"across a slash":        {cams + tariffTable("site", devices("cam-1/?")) + rest, `tariff 2 ("site")`},
		"after two halves": {
			tariffTable("low", devices("d[0-4]*")) + tariffTable("high", devices("d[5-9]*")) + tariffTable("all", devices("d1", "d7")) + rest,
			`tariff 3 ("all") can never apply: all of its devices go to "high" or "low"`,
		},
		"after kept patterns":   {cams + tariffTable("cams", april) + tariffTable("hd", devices("cam-hd-*"), may) + rest, `tariff 3 ("hd")`},
		"one version":           {cams + tariffTable("x", devices("x*")) + tariffTable("x", devices("cam-1"), may) + rest, `tariff 3 ("x")`},
		"a long list, repeated": {tariffTable("a", devices(many...)) + tariffTable("b", devices(many...)) + rest, `tariff 2 ("b")`},
		"between two windows": {
			"billing.window = '1h'\n" + rest + tariffTable("rest", "from = 2026-04-30T23:10:00Z") + tariffTable("rest", may),
			`tariff 2 ("rest") can never apply: its next version begins`,
		},

		"the defaults":               {},
		"narrow before wide":         {file: hd + cams + rest},
		"versions":                   {file: cams + rest + tariffTable("rest", april) + tariffTable("cams", may)},
		"one pattern of two":         {file: cams + tariffTable("b", devices("cam-1", "pump")) + rest},
		"until the wider one comes":  {file: tariffTable("cams", devices("cam-*"), april) + hd + rest},
		"once the wider one shrinks": {file: cams + hd + tariffTable("cams", devices("cam-sd-*"), may) + rest},
		"for one window":             {file: rest + tariffTable("rest", "from = 2026-04-30T23:59:00Z") + tariffTable("rest", may)},
	} {
		loaded, err := load(t, Gateway, c.file)
		require.NoError(t, err, name)
		warnings := loaded.Warnings()
		if c.says == "" {
			require.Empty(t, warnings, name)
			continue
		}
		require.Len(t, warnings, 1, name)
		require.Contains(t, warnings[0], c.says, name)
	}
}

func TestAPatternIsCalledTakenOnlyIfEveryIDAgrees(t *testing.T) {
	const maxLength = 3
	ids, shorter := []string{}, []string{""}
	for range maxLength {
		var longer []string
		for _, id := range shorter {
			for _, r := range "abc*z" {
				longer = append(longer, id+string(r))
			}
		}
		ids, shorter = append(ids, longer...), longer
	}
	random := rand.New(rand.NewPCG(1, 1))
	pieces := []string{"a", "b", "*", "*", "?", "[a-b]", "[^a]", "[bc]", `\*`, `[\a-\c]`}
	matches := func(patterns []string, id string) bool {
		return slices.ContainsFunc(patterns, func(p string) bool { matched, _ := path.Match(p, id); return matched })
	}
	taken := 0
	for range 2000 {
		patterns := make([]string, 4)
		for i := range patterns {
			for range 1 + random.IntN(3) {
				patterns[i] += pieces[random.IntN(len(pieces))]
			}
		}
		earlier, last := patterns[:3], patterns[3:]
		if (version{patterns: earlier}).takes(last[0]) {
			require.False(t, slices.ContainsFunc(ids, func(id string) bool { return matches(last, id) && !matches(earlier, id) }), patterns)
			taken++
		}
	}
	require.Greater(t, taken, 200)
}
