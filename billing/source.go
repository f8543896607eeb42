package billing

import (
	"cmp"
	"math/bits"

	"github.com/meterd/meterd/internal/counter"
	"github.com/meterd/meterd/internal/storage/wire"
)

// Source says how the heartbeats of one source are metered. A device has a clock and counters for each Name.
// A change of Cumulative or UnitBits gives its counters new baselines.
type Source struct {
	Name       string `json:"name"`
	Cumulative bool   `json:"cumulative,omitempty"`
	// Spread spreads each delta over the time since the one before. Counters are always spread.
	Spread bool `json:"spread,omitempty"`
	// SpreadLong spreads only the deltas that cover a long time, and only as far as that can change a price.
	SpreadLong bool `json:"spread_long,omitempty"`
	// CounterBits is the width at which counters wrap, in the device's own unit, or 0 if they do not.
	CounterBits int `json:"counter_bits,omitempty"`
	// UnitBits is the size of that unit, or 0 for a byte. A heartbeat's counts are in bytes all the same.
	UnitBits uint64 `json:"unit_bits,omitempty"`
}

// soleSource is the source of heartbeats that name none.
func (s *Settings) soleSource() Source {
	return Source{Cumulative: s.Cumulative, Spread: s.Spread, SpreadLong: s.SpreadLong, CounterBits: s.CounterBits}
}

// spreads reports that all of the source's usage is spread.
func (s Source) spreads() bool { return s.Spread || s.Cumulative }

func (s Source) unitBits() uint64 { return cmp.Or(s.UnitBits, 8) }

// comparesWith reports that a reading under one description can follow a reading under the other.
func (s Source) comparesWith(other Source) bool {
	return s.Cumulative == other.Cumulative && s.spreads() == other.spreads() && s.unitBits() == other.unitBits()
}

func (s Source) counting(settings *Settings) counter.Rules {
	const minute = 60_000
	rules := counter.Rules{
		Pace:     float64(cmp.Or(settings.CounterPace, defaultCounterPace)) / minute,
		LineRate: float64(cmp.Or(settings.LineRate, defaultLineRate)) / 8 / 1000, UnitBits: s.unitBits(),
	}
	if 4 <= s.CounterBits && s.CounterBits <= 64 {
		// Half of the range is worked out first, since the whole may be 2^64. A wider one is never reached.
		overflow, half := bits.Mul64(1<<(s.CounterBits-4), s.unitBits())
		rules.Wraps, rules.Range = overflow == 0 && half <= 1<<63, 2*half
	}
	return rules
}

func (s Source) append(dst []byte) []byte {
	dst = wire.Bits(wire.Text(dst, s.Name), s.Cumulative, s.Spread, s.SpreadLong)
	return wire.Uints(dst, uint64(s.CounterBits), s.UnitBits)
}

func readSource(r *wire.Reader) Source {
	s := Source{Name: r.Text()}
	r.Bits(&s.Cumulative, &s.Spread, &s.SpreadLong)
	s.CounterBits, s.UnitBits = int(r.Uint()), r.Uint()
	return s
}
