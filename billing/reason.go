package billing

import "github.com/meterd/meterd/billing/internal/timeline"

// Reason says why a heartbeat's bytes are in their window.
type Reason uint8

// The reasons that a meter gives. Their numbers are stored, so none is ever used again for another.
const (
	reasonLive       Reason = 0
	reasonFirst      Reason = 1
	reasonArrival    Reason = 2
	reasonDeviceTime Reason = 3
	reasonUsualDelay Reason = 4
	reasonOwnWindows Reason = 8
	reasonWrongClock Reason = 9
	reasonReplayed   Reason = 11
	reasonSpread     Reason = 12
	reasonEstimated  Reason = 14
	reasonFastClock  Reason = 15
	reasonWithdrawn  Reason = 16

	reasonReplayedLate       Reason = 17
	reasonReplayedOwnWindows Reason = 18
)

var reasons = [...]struct {
	text  string
	flags Flags
}{
	reasonLive:       {"live: billed on arrival", 0},
	reasonFirst:      {"no usual delay yet: billed on arrival", 0},
	reasonArrival:    {"billing.time is arrival", 0},
	reasonDeviceTime: {"billed at its own timestamp", 0},
	reasonUsualDelay: {"held up: billed at its timestamp plus the usual delay", FlagHeldUp},
	reasonOwnWindows: {"held up, with no room on the gateway's clock: billed in a window with its own allowance", FlagHeldUp | FlagEstimated | FlagClockStep},
	reasonWrongClock: {"its timestamp cannot be right: billed on arrival", FlagEstimated},
	reasonReplayed:   {"rejected at first: billed at its original arrival", FlagReplayed},
	reasonSpread:     {"this window's share of the usage since the previous reading", 0},
	reasonEstimated:  {"held up, on a clock that stepped or stood: billed in the stretch that it left empty", FlagHeldUp | FlagEstimated},
	reasonFastClock:  {"its clock showed more time than passed: billed in the time that did", FlagEstimated | FlagFastClock},
	reasonWithdrawn:  {"taken back: a later heartbeat showed that these bytes did not pass in this window", 0},

	reasonReplayedLate:       {"held up, and rejected at first: billed in the stretch that it left empty", FlagReplayed | FlagHeldUp},
	reasonReplayedOwnWindows: {"held up, and rejected at first: billed in a window with its own allowance", FlagReplayed | FlagHeldUp | FlagEstimated | FlagClockStep},

	// Only evidence of format 1 has these.
	5:  {text: "held up, and no live heartbeat followed: billed at its timestamp plus the newest one's delay"},
	6:  {text: "held up in a long first backlog: billed at its own timestamp"},
	7:  {text: "held up across a clock step: spaced evenly between the live heartbeats around it"},
	10: {text: "a straggler or a clock step: billed on arrival, which costs less"},
	13: {text: "held up, and no live heartbeat followed: billed at its timestamp plus the usual delay"},
}

var reasonOfKind = [...]Reason{
	timeline.OnTime: reasonLive, timeline.First: reasonFirst, timeline.Spaced: reasonUsualDelay,
	timeline.Estimated: reasonEstimated, timeline.Shrunk: reasonFastClock, timeline.Extra: reasonOwnWindows,
}

// isPlace reports that the heartbeat itself is placed in the window, and not only some of its bytes.
func (r Reason) isPlace() bool { return r != reasonSpread && r != reasonWithdrawn }

func (r Reason) isReplayed() bool { return reasons[r].flags&FlagReplayed != 0 }

func (r Reason) String() string {
	if int(r) >= len(reasons) {
		return "unknown"
	}
	return reasons[r].text
}
