package catalog

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRepricedDevices(t *testing.T) {
	const sheet = "device,customer,tariff,from,until\na,acme,fleet,,\nm,acme,standard,,2026-03-10\nm,birch,fleet,2026-03-10,\nz,acme,fleet,,\n"
	before := mustRead(t, plans+owners, sheet)
	for name, c := range map[string]struct {
		old, new string
		devices  []string
		unlisted bool
	}{
		"a fee":                     {old: `"8.00"`, new: `"9.00"`},
		"a month's price":           {old: `"0.002"`, new: `"0.003"`},
		"an owner":                  {old: "a,acme", new: "a,birch"},
		"a tariff that no one has":  {old: "[[tariff]]\nname = \"fleet\"", new: "[[tariff]]\nname = 'cheap'\ncurrency = 'CNY'\nfee = 1\n[[tariff]]\nname = \"fleet\""},
		"a device's tariff":         {old: "a,acme,fleet", new: "a,acme,standard", devices: []string{"a"}},
		"the day of a sale":         {old: "2026-03-10\nm,birch,fleet,2026-03-10", new: "2026-03-11\nm,birch,fleet,2026-03-11", devices: []string{"m"}},
		"one of two assignments":    {old: "m,birch,fleet,2026-03-10,\n", devices: []string{"m"}},
		"the first device for more": {old: "a,acme,fleet,,\n", new: "b,acme,fleet,,\n", devices: []string{"a", "b"}},
		"the last device":           {old: "z,acme,fleet,,\n", devices: []string{"z"}},
		"too many devices":          {old: "a,acme,fleet,,\n", new: "b,acme,fleet,,\nc,acme,fleet,,\n", unlisted: true},
		"the default's price":       {old: `"0.01"`, new: `"0.02"`, unlisted: true},
		"the default":               {old: `default_tariff = "standard"`, new: `default_tariff = "fleet"`, unlisted: true},
		"a pattern":                 {old: "until = 2026-04-01", new: "until = 2026-04-02", unlisted: true},
		"a pattern's tariff":        {old: "\"CNY\"\nper", new: "\"EUR\"\nper", unlisted: true},
	} {
		t.Run(name, func(t *testing.T) {
			require.Contains(t, plans+owners+sheet, c.old)
			after := mustRead(t, strings.Replace(plans+owners, c.old, c.new, 1), strings.Replace(sheet, c.old, c.new, 1))
			for _, pair := range [][2]*Catalog{{after, before}, {before, after}} {
				devices, listed := pair[0].RepricedDevices(pair[1], 2)
				if require.Equal(t, !c.unlisted, listed); listed {
					require.Equal(t, c.devices, devices)
				}
			}
		})
	}
}
