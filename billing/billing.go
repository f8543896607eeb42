package billing

import (
	"errors"
	"time"
)

// TimeMode chooses the window that a heartbeat is billed in.
type TimeMode string

// The values of billing.time.
const (
	// ByProcessing bills on arrival, unless the heartbeat was held up.
	ByProcessing TimeMode = "processing"
	// ByArrival always bills on arrival.
	ByArrival TimeMode = "arrival"
	// ByDevice bills at the heartbeat's own timestamp.
	ByDevice TimeMode = "device"
)

// Settings are the rules of a meter. They reach it as an [Input], so that the journal holds each change.
type Settings struct {
	Window     time.Duration `json:"window"`
	Time       TimeMode      `json:"time"`
	MaxBacklog time.Duration `json:"max_backlog"`
	// Untimed says that arrival times mean nothing, as for a file of bare payloads.
	Untimed bool `json:"untimed,omitempty"`
	// Spread spreads each delta over the time since the one before. Counters are always spread.
	Spread bool `json:"spread,omitempty"`
	// SpreadLong spreads only the deltas that cover a long time, and none if Time is [ByArrival].
	SpreadLong bool `json:"spread_long,omitempty"`
	Cumulative bool `json:"cumulative,omitempty"`
	// CounterBits is the width at which counters wrap, or 0 if they do not.
	CounterBits int `json:"counter_bits,omitempty"`
	// CounterPace is the bytes a minute that any counter may rise by without a second reading to confirm it.
	// 0 means the default.
	CounterPace uint64 `json:"counter_pace,omitempty"`
	// LineRate is the most bits a second that a counter's jump may stand for. 0 means the default.
	LineRate uint64 `json:"line_rate,omitempty"`
	// SourceName is what heartbeats without a [Source] would call theirs. A Source of that name later takes over their counters.
	SourceName string `json:"source_name,omitempty"`
	// MaxUsage bounds the bytes that one heartbeat stands for.
	MaxUsage   uint64 `json:"max_usage"`
	MaxDevices int64  `json:"max_devices"`
	// ForgetAfter is the running time after which a silent device's state is dropped.
	ForgetAfter time.Duration `json:"forget_after"`
	Tariffs     Tariffs       `json:"tariffs"`
}

// DefaultSettings bills by the minute: 100 MB free, then 0.01 CNY for each MB.
func DefaultSettings() Settings {
	return Settings{
		Window: time.Minute, Time: ByProcessing, MaxBacklog: 30 * day, SpreadLong: true,
		CounterPace: defaultCounterPace, LineRate: defaultLineRate, MaxUsage: defaultMaxUsage, MaxDevices: 1_000_000, ForgetAfter: 90 * day,
		Tariffs: Tariffs{DefaultTariff()},
	}
}

const (
	day                = 24 * time.Hour
	defaultCounterPace = 100 * megabyte
	defaultLineRate    = 10e9
	defaultMaxUsage    = 1e12
)

func (s *Settings) window() int64     { return s.Window.Milliseconds() }
func (s *Settings) maxBacklog() int64 { return s.MaxBacklog.Milliseconds() }

// Counts account for every heartbeat: Received = Accepted + Duplicate + Rejected.
type Counts struct {
	Received  int64 `json:"received"`
	Accepted  int64 `json:"accepted"`
	Duplicate int64 `json:"duplicate"`
	Rejected  int64 `json:"rejected"`
	// Held is how many of the accepted ones still wait for their windows or their bytes to be known.
	Held int64 `json:"held"`
	// Replayed is how many of the accepted ones were rejected at first.
	Replayed int64 `json:"replayed"`
	// Withdrawn is how many rejections a replay has taken off Received and Rejected.
	Withdrawn int64 `json:"withdrawn,omitempty"`
	// Missing is how many never came, going by sequence numbers and rhythm.
	Missing int64 `json:"missing"`
	Devices int64 `json:"devices"`
}

// History is a meter's view of its own output, whether or not that is committed yet.
// It may forget only at a [Control] that says so, or a journal's replay could come out differently.
type History interface {
	// Closed returns a device's entries, in ledger order for each window, whose window starts
	// between from and to inclusive. Evidence is loaded only if asked for.
	Closed(device string, from, to int64, evidence bool) ([]Closed, error)
	// Locate returns the start of the window whose evidence may hold this fingerprint.
	// See [Evidence.Fingerprints].
	Locate(fingerprint uint64) (start int64, found bool, err error)
	// Pruned reports whether evidence of a window that starts then may be gone.
	Pruned(start int64) bool
}

// Closed is an entry and the heartbeats behind it. The evidence is nil where it is gone.
type Closed struct {
	Entry
	Evidence Evidence
}

// Output is one result of a meter. Exactly one field is set.
type Output struct {
	Closed    *Closed
	Rejection *Rejection
	// Replayed is the ID of a kept rejection that no longer stands.
	Replayed uint64
	// Warning is advice for the operator, given once.
	Warning string
	// Pruning is that of a [Control].
	Pruning string
}

var errNoSettings = errors.New("input came before the first settings")

// floorTo rounds down to a multiple of step, below zero too.
func floorTo(n, step int64) int64 { return n - (n%step+step)%step }

func ceilTo(n, step int64) int64 { return floorTo(n+step-1, step) }

func abs(n int64) int64 { return max(n, -n) }
