package counter

import (
	"testing"

	"github.com/stretchr/testify/require"
)

const mb = 1_000_000

// billed reads values that are 10 s apart, in MB, and returns the MB that each stands for.
func billed(rules Rules, values ...uint64) []uint64 {
	rules.Pace = 100.0 * mb / 60_000
	reading := func(i int) Reading {
		return Reading{Bytes: Bytes{Up: values[i] * mb / 4, Down: values[i] * mb / 4 * 3}, At: int64(i) * 10_000, Stamp: int64(i) * 10_000}
	}
	c, result := Counter[int]{Base: reading(0)}, make([]uint64, len(values))
	var all []Usage[int]
	for i := 1; i < len(values); i++ {
		all = c.Read(rules, Tagged[int]{Reading: reading(i), Tag: i}, all)
	}
	for _, u := range c.Settle(rules, all) {
		result[u.To.Tag] += u.Total() / mb
	}
	return result
}

func TestTheRules(t *testing.T) {
	for name, c := range map[string]struct{ values, want []uint64 }{
		"the first reading is a baseline":            {[]uint64{500, 510}, []uint64{0, 10}},
		"a zero is a glitch":                         {[]uint64{500, 0, 520}, []uint64{0, 0, 20}},
		"so are several":                             {[]uint64{500, 0, 0, 0, 540}, []uint64{0, 0, 0, 0, 40}},
		"and a dip":                                  {[]uint64{500, 499, 520}, []uint64{0, 0, 20}},
		"and a spike":                                {[]uint64{500, 5000, 520}, []uint64{0, 0, 20}},
		"and a spike that sticks":                    {[]uint64{500, 5000, 5000, 530}, []uint64{0, 0, 0, 30}},
		"and a spike before a zero":                  {[]uint64{500, 5000, 0, 530}, []uint64{0, 0, 0, 30}},
		"and a zero before a burst":                  {[]uint64{50000, 0, 53000, 53010}, []uint64{0, 0, 3000, 10}},
		"a burst is believed when the next follows":  {[]uint64{500, 3500, 3510}, []uint64{0, 3000, 10}},
		"or when none does":                          {[]uint64{500, 3500}, []uint64{0, 3000}},
		"or when a restart does":                     {[]uint64{500, 3500, 8}, []uint64{0, 3000, 8}},
		"a restart bills from zero":                  {[]uint64{500, 8, 18}, []uint64{0, 8, 10}},
		"a fall to too much is a new baseline":       {[]uint64{500, 300, 310}, []uint64{0, 0, 10}},
		"a leap back bills only the excess":          {[]uint64{500, 300, 310, 520}, []uint64{0, 0, 10, 10}},
		"also after a count from zero":               {[]uint64{500, 8, 18, 528}, []uint64{0, 8, 10, 10}},
		"also after two shallow dips":                {[]uint64{500, 501, 498, 499, 504}, []uint64{0, 1, 0, 1, 2}},
		"also after two falls":                       {[]uint64{900, 600, 610, 300, 310, 930}, []uint64{0, 0, 10, 0, 10, 10}},
		"a climb past the old level is no leap back": {[]uint64{20, 4, 14, 24}, []uint64{0, 4, 10, 10}},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, c.want, billed(Rules{}, c.values...)) })
	}
}

func TestAFastCounterWrapsFromAnywhere(t *testing.T) {
	const width = 1 << 32
	rules := Rules{Pace: 1667, Wraps: true, Range: width}
	for _, rise := range []uint64{1000 * mb, 2000 * mb, 3000 * mb, 4000 * mb} {
		for start := uint64(0); start < width; start += 333 * mb {
			c := Counter[int]{Base: Reading{Bytes: Bytes{Up: start}}}
			var all []Usage[int]
			for i := int64(1); i <= 10; i++ {
				value := (start + uint64(i)*rise) % width
				all = c.Read(rules, Tagged[int]{Reading: Reading{Bytes: Bytes{Up: value}, At: i * 10_000, Stamp: i * 10_000}}, all)
			}
			var total uint64
			for _, u := range c.Settle(rules, all) {
				total += u.Total()
			}
			require.Equal(t, 10*rise, total, "rising by %d from %d", rise, start)
		}
	}
}

func TestAZeroNearTheTopIsNoWrap(t *testing.T) {
	rules, c := Rules{Pace: 1667, Wraps: true, Range: 1 << 32}, Counter[int]{Base: Reading{Bytes: Bytes{Up: 1<<32 - 900}}}
	require.Empty(t, c.Read(rules, Tagged[int]{Reading: Reading{At: 10_000, Stamp: 10_000}}, nil))
	all := c.Read(rules, Tagged[int]{Reading: Reading{Bytes: Bytes{Up: 1<<32 - 100}, At: 20_000, Stamp: 20_000}}, nil)
	require.Len(t, all, 1)
	require.EqualValues(t, 800, all[0].Total())
}

func TestReadingsThatWereOvertakenBillNothing(t *testing.T) {
	c := Counter[int]{Base: Reading{Bytes: Bytes{Up: 900 * mb}, At: 60_000, Stamp: 60_000}}
	for i := range int64(5) {
		late := Reading{Bytes: Bytes{Up: uint64(850+10*i) * mb}, At: 61_000, Stamp: 10_000 * (i + 1)}
		require.Empty(t, c.Read(Rules{Pace: 1667}, Tagged[int]{Reading: late}, nil))
	}
	require.Empty(t, c.Settle(Rules{Pace: 1667}, nil))
}
