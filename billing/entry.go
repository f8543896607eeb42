package billing

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meterd/meterd/internal/counter"
)

// Window is a stretch of time with one allowance.
type Window struct {
	// Start is its label on the gateway's clock.
	Start int64 `json:"start"`
	// Length is in milliseconds.
	Length int64 `json:"length"`
	// Lap tells apart windows with the same label. It is 0 until a clock steps.
	Lap int64 `json:"lap,omitempty"`
}

// Begins returns the start, in UTC.
func (w Window) Begins() time.Time { return time.UnixMilli(w.Start).UTC() }

// Ends returns the first instant past the window, in UTC.
func (w Window) Ends() time.Time { return time.UnixMilli(w.Start + w.Length).UTC() }

// Kind says whether an entry is a window's first.
type Kind uint8

// The kinds of entry.
const (
	Bill Kind = iota
	Adjustment
)

func (k Kind) String() string {
	if k == Bill {
		return "bill"
	}
	return "adjustment"
}

// Flags mark an entry for which something was out of the ordinary.
type Flags uint32

// The flags. Their bits are stored, so they only ever grow at the end.
const (
	// FlagHeldUp marks heartbeats that were billed where they would have arrived.
	FlagHeldUp Flags = 1 << iota
	// FlagEstimated marks a place that had to be estimated.
	FlagEstimated
	// FlagClockStep marks a window near a step of the gateway's clock, or one with an allowance of its own.
	FlagClockStep
	// FlagGap marks a window before which heartbeats went missing.
	FlagGap
	// FlagCounterRestart marks a counter that fell.
	FlagCounterRestart
	// FlagReplayed marks heartbeats that were rejected at first.
	FlagReplayed
	// FlagCredit marks an adjustment that undoes a charge.
	FlagCredit
	// FlagCapped marks an amount that stopped at the most that Money holds.
	FlagCapped
	// FlagFastClock marks heartbeats that were moved closer together, because their clock showed more time than passed.
	FlagFastClock
	// FlagCounterJump marks a counter that rose faster than the device had been going.
	FlagCounterJump
)

var flagNames = []string{"held_up", "estimated", "clock_step", "gap", "counter_restart", "replayed", "credit", "capped", "fast_clock", "counter_jump"}

// Names lists the flags that are set. The result is never nil.
func (f Flags) Names() []string {
	names := []string{}
	for bit, name := range flagNames {
		if f&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// ParseFlags undoes [Flags.Names].
func ParseFlags(names []string) (Flags, error) {
	var flags Flags
	for _, name := range names {
		bit := slices.Index(flagNames, name)
		if bit < 0 {
			return 0, fmt.Errorf("unknown flag %q", name)
		}
		flags |= 1 << bit
	}
	return flags, nil
}

// EntryID is unique across gateways and their replacements. The ledger assigns it.
type EntryID struct {
	Gateway string `json:"gateway"`
	Epoch   uint64 `json:"epoch"`
	Seq     uint64 `json:"seq"`
}

func (id EntryID) String() string {
	return id.Gateway + "." + strconv.FormatUint(id.Epoch, 10) + "." + strconv.FormatUint(id.Seq, 10)
}

// ParseEntryID undoes [EntryID.String].
func ParseEntryID(text string) (EntryID, error) {
	if parts := strings.Split(text, "."); len(parts) == 3 {
		epoch, epochErr := strconv.ParseUint(parts[1], 10, 64)
		seq, seqErr := strconv.ParseUint(parts[2], 10, 64)
		if epochErr == nil && seqErr == nil {
			return EntryID{parts[0], epoch, seq}, nil
		}
	}
	return EntryID{}, fmt.Errorf("%q is not an entry id, which looks like gw-1.1.42", text)
}

// Entry is a line of the ledger. A window's entries sum to its true amount and, less what is withdrawn, its true bytes.
type Entry struct {
	ID         EntryID `json:"id"`
	Device     string  `json:"device"`
	Window     Window  `json:"window"`
	Kind       Kind    `json:"kind"`
	Up         uint64  `json:"up"`
	Down       uint64  `json:"down"`
	Billable   uint64  `json:"billable"`
	Heartbeats uint64  `json:"heartbeats"`
	Amount     Money   `json:"amount"`
	// Tariff is the version that priced the window. Entries share it, so it must not be changed.
	Tariff *Tariff `json:"tariff"`
	Flags  Flags   `json:"flags"`
	// Stamps is what a replacement gateway needs to recognise retries of the entry's heartbeats.
	Stamps Stamps `json:"stamps"`
	// Reason is the operator's, for a credit.
	Reason string `json:"reason,omitempty"`
	// WithdrawnUp and WithdrawnDown take back bytes that other entries of the window counted.
	WithdrawnUp   uint64 `json:"withdrawn_up,omitempty"`
	WithdrawnDown uint64 `json:"withdrawn_down,omitempty"`
	// Corrects is set in an adjustment of central's that puts a gateway's bytes right, to that gateway's id.
	Corrects string `json:"corrects,omitempty"`
}

// Bytes is up plus down. Like every count of bytes, it stops at the most that it holds.
func (e *Entry) Bytes() uint64 { return counter.Add(e.Up, e.Down) }

// Withdrawn is the bytes that the entry takes back, up plus down.
func (e *Entry) Withdrawn() uint64 { return counter.Add(e.WithdrawnUp, e.WithdrawnDown) }

// BytesAfter returns the bytes of a window that had so many before this entry.
func (e *Entry) BytesAfter(earlier uint64) uint64 {
	gross := counter.Add(earlier, e.Bytes())
	return gross - min(e.Withdrawn(), gross)
}

// Stamps sum up the device's own clock over some heartbeats.
type Stamps struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
	// Boot is a hash of their boot_id, or 0 if they have none or several.
	Boot uint32 `json:"boot,omitempty"`
}

// windowTotal is the sum of one window's entries.
type windowTotal struct {
	Bytes, Heartbeats uint64
	Amount            Money
	// Tariff is the bill's, or nil if the window has no entries.
	Tariff *Tariff
}

func (t windowTotal) plus(e *Entry) windowTotal {
	return windowTotal{e.BytesAfter(t.Bytes), t.Heartbeats + e.Heartbeats, t.Amount + e.Amount, e.Tariff}
}

// totalOf totals those of a device's entries that belong to the window.
func totalOf(entries []Closed, window Window) (total windowTotal) {
	for i := range entries {
		if e := &entries[i]; e.Window == window {
			total = total.plus(&e.Entry)
		}
	}
	return total
}
