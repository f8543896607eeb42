package counter

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	mb = 1_000_000
	// lineRate is 10 Gbit/s.
	lineRate = 1_250_000
	// silence, among values, is a wait that settles the counter.
	silence = math.MaxUint64
)

// billed reads values that are 10 s apart, in MB, and returns the MB that each stands for.
func billed(rules Rules, values ...uint64) []uint64 {
	rules.Pace, rules.LineRate = 100.0*mb/60_000, lineRate
	reading := func(i int) Reading {
		return Reading{Bytes: Bytes{Up: values[i] * mb / 4, Down: values[i] * mb / 4 * 3}, At: int64(i) * 10_000, Stamp: int64(i) * 10_000}
	}
	c, result := Counter[int]{Base: reading(0)}, make([]uint64, len(values))
	var all []Usage[int]
	for i := 1; i < len(values); i++ {
		if values[i] == silence {
			all = c.Settle(rules, all)
		} else {
			all = c.Read(rules, Tagged[int]{Reading: reading(i), Tag: i}, all)
		}
	}
	var inDoubt []int
	for _, u := range c.Settle(rules, all) {
		size := (u.Total() + mb/2) / mb
		if u.InDoubt > 0 {
			inDoubt = append(inDoubt[:u.InDoubt-1], u.To.Tag)
		}
		if u.Kind == TakeBack {
			for _, i := range slices.Backward(inDoubt) {
				taken := min(result[i], size)
				result[i], size = result[i]-taken, size-taken
			}
		} else if u.Kind != TooFast {
			result[u.To.Tag] += size
		}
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

		"a jump above the line rate is a new baseline":          {[]uint64{500, 13_100, 13_110}, []uint64{0, 0, 10}},
		"also if it comes last":                                 {[]uint64{500, 13_100}, []uint64{0, 0}},
		"or after a true burst":                                 {[]uint64{500, 10_500, 20_500, 50_000}, []uint64{0, 10_000, 10_000, 0}},
		"one at the line rate is usage":                         {[]uint64{500, 13_000}, []uint64{0, 12_500}},
		"a jump from zero is a baseline if a slow rise follows": {[]uint64{0, 0, 3000, 3010}, []uint64{0, 0, 0, 10}},
		"however much later":                                    {[]uint64{0, 3000, 3000, silence, 3010}, []uint64{0, 0, 0, 0, 10}},
		"but usage if a fast one does":                          {[]uint64{0, 3000, 5000, 5010}, []uint64{0, 3000, 2000, 10}},
		"or none":                                               {[]uint64{0, 3000}, []uint64{0, 3000}},

		"a jump is taken back on a return to the old line": {[]uint64{500, 3500, silence, 530, 540}, []uint64{0, 0, 0, 30, 10}},
		"also if the counter rose from it":                 {[]uint64{500, 3510, 3520, 530, 540}, []uint64{0, 10, 10, 10, 10}},
		"also two in a row":                                {[]uint64{500, 3500, 9000, 9010, 540}, []uint64{0, 20, 0, 10, 10}},
		"also one that was too fast":                       {[]uint64{500, 50_000, silence, 530}, []uint64{0, 0, 0, 30}},
		"but not for one stale reading":                    {[]uint64{500, 3500, 3510, 515, 3530}, []uint64{0, 3000, 10, 0, 20}},
		"nor if the jumps' pace goes on":                   {[]uint64{90, 790, 1490, 2190, 260, 960}, []uint64{0, 700, 700, 700, 260, 700}},
		"nor for a restart":                                {[]uint64{500, 3500, 3510, 8, 18}, []uint64{0, 3000, 10, 8, 10}},

		"a restart may catch up at once":                  {[]uint64{2, 12, 5, 15, 25}, []uint64{0, 10, 5, 10, 10}},
		"a glitch that keeps the pace is none":            {[]uint64{2, 12, 5, 32, 42}, []uint64{0, 10, 0, 20, 10}},
		"nor is one before a lull":                        {[]uint64{20, 30, 2, 31, 32}, []uint64{0, 10, 0, 1, 1}},
		"unless the counter has restarted before":         {[]uint64{900, 10, 20, 30, 2, 31}, []uint64{0, 10, 10, 10, 2, 29}},
		"a restart may show only in the pace after it":    {[]uint64{800, 200, 900, 1600}, []uint64{0, 0, 900, 700}},
		"but not if that is the old line's":               {[]uint64{800, 200, 2200, 2900}, []uint64{0, 0, 1400, 700}},
		"or that of another burst":                        {[]uint64{800, 200, 900, 1400}, []uint64{0, 0, 100, 500}},
		"nor is one of an idle counter":                   {[]uint64{2, 12, 5, 12}, []uint64{0, 10, 0, 0}},
		"one jump sets no pace for a restart":             {[]uint64{1000, 1010, 2000, silence, 1400, 2400, 2410}, []uint64{0, 10, 990, 0, 0, 400, 10}},
		"a restart may be followed by another":            {[]uint64{500, 510, 8, 4, 14}, []uint64{0, 10, 8, 4, 10}},
		"and the two by a leap back":                      {[]uint64{500, 510, 8, 4, 14, 550}, []uint64{0, 10, 8, 4, 10, 18}},
		"a counter that falls to its saved value is kept": {[]uint64{36, 40, 30, 34}, []uint64{0, 4, 0, 4}},
		"what a false fall billed comes off later rises":  {[]uint64{500, 100, 115, 130, 510, 520, 540}, []uint64{0, 0, 15, 15, 0, 0, 10}},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, c.want, billed(Rules{}, c.values...)) })
	}
}

func TestAFastCounterWrapsFromAnywhere(t *testing.T) {
	const width = 1 << 32
	rules := Rules{Pace: 1667, LineRate: lineRate, Wraps: true, Range: width}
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
	rules, c := Rules{Pace: 1667, LineRate: lineRate, Wraps: true, Range: 1 << 32}, Counter[int]{Base: Reading{Bytes: Bytes{Up: 1<<32 - 900}}}
	require.Empty(t, c.Read(rules, Tagged[int]{Reading: Reading{At: 10_000, Stamp: 10_000}}, nil))
	all := c.Read(rules, Tagged[int]{Reading: Reading{Bytes: Bytes{Up: 1<<32 - 100}, At: 20_000, Stamp: 20_000}}, nil)
	require.Len(t, all, 1)
	require.EqualValues(t, 800, all[0].Total())
}

func TestReadingsThatWereOvertakenBillNothing(t *testing.T) {
	c := Counter[int]{Base: Reading{Bytes: Bytes{Up: 900 * mb}, At: 60_000, Stamp: 60_000}}
	for i := range int64(5) {
		late := Reading{Bytes: Bytes{Up: uint64(850+10*i) * mb}, At: 61_000, Stamp: 10_000 * (i + 1)}
		require.Empty(t, c.Read(Rules{Pace: 1667, LineRate: lineRate}, Tagged[int]{Reading: late}, nil))
	}
	require.Empty(t, c.Settle(Rules{Pace: 1667, LineRate: lineRate}, nil))
}

// total reads values that are 10 s apart, each with its boot if it has one, and returns the bytes that they stand for.
func total(rules Rules, values []Bytes, boots ...uint32) (sum uint64) {
	rules.Pace, rules.LineRate = 100.0*mb/60_000, lineRate
	boots = append(boots, make([]uint32, len(values))...)
	c := Counter[int]{Base: Reading{Bytes: values[0], Boot: boots[0]}}
	var all []Usage[int]
	for i := 1; i < len(values); i++ {
		all = c.Read(rules, Tagged[int]{Reading: Reading{Bytes: values[i], At: int64(i) * 10_000, Stamp: int64(i) * 10_000, Boot: boots[i]}}, all)
	}
	for _, u := range c.Settle(rules, all) {
		sum += u.Total()
	}
	return sum
}

func TestAllOnesIsNoReading(t *testing.T) {
	for _, c := range []struct{ unitBits, ones uint64 }{{0, math.MaxUint32}, {8, math.MaxUint64}, {8000, 1000 * math.MaxUint32}, {1, math.MaxUint32 / 8}, {1, math.MaxUint64 / 8}} {
		for name, values := range map[string][]Bytes{
			"last":                      {{500, 500}, {510, 510}, {c.ones, c.ones}},
			"first":                     {{c.ones, c.ones}, {c.ones, c.ones}, {500, 500}, {510, 510}},
			"in one direction":          {{500, 500}, {505, c.ones}, {510, 510}, {c.ones, 515}},
			"for good in one direction": {{c.ones, 500}, {c.ones, 520}},
		} {
			require.EqualValues(t, 20, total(Rules{UnitBits: c.unitBits}, values), "%s: %d", name, c.ones)
		}
	}
}

func TestAHigherReadingWithANewBoot(t *testing.T) {
	for name, c := range map[string]struct {
		values []uint64
		boots  []uint32
		want   uint64
	}{
		"counts from zero if the counter has before": {[]uint64{90, 8, 10}, []uint32{1, 2, 3}, 8 + 10},
		"unless the rise fits the pace better":       {[]uint64{90, 6, 12}, []uint32{1, 2, 3}, 6 + 6},
		"goes on if the counter never has":           {[]uint64{2, 10, 12}, []uint32{1, 1, 2}, 8 + 2},
		"or has only within a boot":                  {[]uint64{90, 8, 10}, []uint32{1, 1, 2}, 8 + 2},
		"or has gone on from flash since":            {[]uint64{90, 8, 16, 24, 22, 23}, []uint32{1, 2, 2, 2, 3, 4}, 24 + 1},
	} {
		var values []Bytes
		for _, value := range c.values {
			values = append(values, Bytes{Down: value * mb})
		}
		require.Equal(t, c.want*mb, total(Rules{}, values, c.boots...), name)
	}
}

func TestACounterInFlashThatWasResetOnceGoesOnThroughAnIdleBoot(t *testing.T) {
	values := []Bytes{{Up: 90 * mb}, {Up: 2 * mb}, {Up: 4 * mb}, {Up: 6 * mb}, {Up: 8 * mb}, {Up: 10 * mb}, {Up: 10*mb + 500}}
	require.EqualValues(t, 10*mb+500, total(Rules{}, values, 1, 2, 2, 2, 2, 2, 3))
}

func TestACounterInFlashThatWasResetOnceGoesOnWhereARestartFitsToo(t *testing.T) {
	for name, since := range map[string][]uint64{
		"idle at two intervals' usage": {10, 20, 21},
		"idle at three":                {10, 20, 30, 31},
		"slower at two":                {10, 20, 24},
		"idle at one and a half":       {4, 14, 15},
		"idle, and under that":         {2, 12, 13},
	} {
		values, boots := []Bytes{{Up: 890 * mb}, {Up: 900 * mb}}, []uint32{1, 1}
		for _, value := range since {
			values, boots = append(values, Bytes{Up: value * mb}), append(boots, 2)
		}
		boots[len(boots)-1] = 3
		require.Equal(t, (10+since[len(since)-1])*mb, total(Rules{}, values, boots...), name)
	}
}

func TestTimeThatAReadingDiscountsIsNotTakenFromTheBootBeforeIt(t *testing.T) {
	rules, c := Rules{Pace: 1667, LineRate: lineRate, Rhythm: 10_000}, Counter[int]{Base: Reading{Bytes: Bytes{Up: 375 * mb}, Boot: 1}, Pace: 1500}
	all := c.Read(rules, Tagged[int]{Reading: Reading{Bytes: Bytes{Up: 15 * mb}, At: 45_000, Boot: 2}}, nil)
	all = c.Read(rules, Tagged[int]{Reading: Reading{Bytes: Bytes{Up: 14 * mb, Down: 8 * mb}, At: 90_000, Boot: 3}, Unseen: -80_000}, all)
	all = c.Settle(rules, all)
	require.Len(t, all, 2)
	require.EqualValues(t, 22*mb, all[1].Total())
}

func TestABootsLastReadingsAreBilledThoughTheyPassedForLate(t *testing.T) {
	rules := Rules{Pace: 1667, LineRate: lineRate, Rhythm: 10_000}
	for name, c := range map[string]struct {
		late   Reading
		onTime bool
		want   uint64
	}{
		"they are the highest":            {Reading{Bytes: Bytes{Up: 940 * mb}, Boot: 1}, false, 40 + 8},
		"not if a live one is lower":      {Reading{Bytes: Bytes{Up: 940 * mb}, Boot: 1}, true, 10 + 8},
		"nor if they are of another boot": {Reading{Bytes: Bytes{Up: 940 * mb}, Boot: 7}, false, 10 + 8},
		"nor if they are out of line":     {Reading{Bytes: Bytes{Up: 9400 * mb}, Boot: 1}, false, 10 + 8},
	} {
		counter := Counter[int]{Base: Reading{Bytes: Bytes{Up: 900 * mb}, Boot: 1}}
		counter.Pass(rules, c.late)
		all := counter.Read(rules, Tagged[int]{Reading: Reading{Bytes: Bytes{Up: 910 * mb}, At: 10_000, Stamp: 10_000, Boot: 1}, OnTime: c.onTime}, nil)
		all = counter.Read(rules, Tagged[int]{Reading: Reading{Bytes: Bytes{Up: 8 * mb}, At: 70_000, Boot: 2}}, all)
		all = counter.Settle(rules, all)
		require.Len(t, all, 2, name)
		require.Equal(t, c.want*mb, all[0].Total()+all[1].Total(), name)
	}
}

func TestAReadingFromAnEarlierBootMakesNoRestartOfTheNext(t *testing.T) {
	rules, c := Rules{Pace: 1667, LineRate: lineRate, Rhythm: 10_000}, Counter[int]{Base: Reading{Bytes: Bytes{Up: 30 * mb}}, Pace: 1500, Restarts: true}
	all := c.Read(rules, Tagged[int]{Reading: Reading{Bytes: Bytes{Up: 75 * mb}, At: 36_000, Stamp: 10_000}, Unseen: -26_000}, nil)
	all = c.Read(rules, Tagged[int]{Reading: Reading{Bytes: Bytes{Up: 60 * mb}, At: 47_000, Stamp: 20_000}}, all)
	all = c.Read(rules, Tagged[int]{Reading: Reading{Bytes: Bytes{Up: 76 * mb}, At: 57_000, Stamp: 30_000}}, all)
	require.Len(t, all, 2)
	require.EqualValues(t, 46*mb, all[0].Total()+all[1].Total())
}
