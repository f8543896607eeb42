package billing

import (
	"encoding/json"
	"time"

	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/state"
)

// Heartbeat is one parsed report of a device.
type Heartbeat struct {
	Device    string    `json:"device_id"`
	Timestamp time.Time `json:"timestamp"`
	Up        uint64    `json:"up_bytes"`
	Down      uint64    `json:"down_bytes"`
	// Seq is below 2^63, and counts only if HasSeq is set.
	Seq    uint64 `json:"seq,omitempty"`
	HasSeq bool   `json:"has_seq,omitempty"`
	BootID string `json:"boot_id,omitempty"`
	// Counter names one of a device's several counters.
	Counter string `json:"counter,omitempty"`
	// GuessedSeconds says that the timestamp was read as seconds for its size alone.
	// It may be milliseconds on a clock that has run since boot for over 11 days.
	GuessedSeconds bool `json:"guessed_seconds,omitempty"`
	// Arrived is set for a replayed rejection, to when it first came by the gateway's clock.
	Arrived time.Time `json:"arrived,omitzero"`
	// Source is nil for the one source that [Settings] describe.
	Source *Source `json:"source,omitempty"`
	// EventID, if set, stands for the timestamp, bytes and seq in telling a retry.
	EventID string `json:"event_id,omitempty"`
	// NoClock says that the device has none. Timestamp is then the Unix epoch.
	NoClock bool `json:"no_clock,omitempty"`
	// Repeats is set where Timestamp is the earlier reading of a local time that comes twice. The other is this much later.
	Repeats time.Duration `json:"repeats,omitempty"`
	// Retained says that a broker kept the message, and sends it at each subscription.
	Retained bool `json:"retained,omitempty"`
}

// Form says what a rejection's payload is, and so how to read it again.
type Form string

// The forms of a kept payload.
const (
	// FormMessage is a whole MQTT message.
	FormMessage Form = "message"
	// FormRecord is one record of a batch.
	FormRecord Form = "record"
	// FormHeartbeat is a [Heartbeat] as JSON.
	FormHeartbeat Form = "heartbeat"
	// FormFinal is for reading only: it was cut short, or may be billed already.
	FormFinal Form = "final"
)

// Rejection is input that bills nothing, with the cause.
type Rejection struct {
	// ID counts from 1. The meter sets it, and Arrived unless that is set.
	ID      uint64    `json:"id,omitempty"`
	Arrived time.Time `json:"arrived,omitzero"`
	// Device is empty where no valid id could be read.
	Device string `json:"device,omitempty"`
	// BootID is that of the batch around a record, which is part of the record's identity.
	BootID  string `json:"boot_id,omitempty"`
	Topic   string `json:"topic,omitempty"`
	Source  string `json:"source,omitempty"`
	Cause   string `json:"cause"`
	Form    Form   `json:"form"`
	Payload []byte `json:"payload"`
}

// Credit asks to undo whatever one window of a device is charged.
type Credit struct {
	Device string `json:"device"`
	Window Window `json:"window"`
	Reason string `json:"reason"`
}

// Entry returns the adjustment that undoes a charge.
func (c *Credit) Entry(charged Money, tariff *Tariff) Entry {
	return Entry{Device: c.Device, Window: c.Window, Kind: Adjustment, Amount: -charged, Tariff: tariff, Flags: FlagCredit, Reason: c.Reason}
}

// Input is one record for a meter: a heartbeat, unless Control is set.
type Input struct {
	Heartbeat Heartbeat
	Control   *Control
}

// Control is any input but a heartbeat. Exactly one field is set.
type Control struct {
	Rejection *Rejection `json:"rejection,omitempty"`
	Settings  *Settings  `json:"settings,omitempty"`
	ClockStep *clockStep `json:"clock_step,omitempty"`
	Credit    *Credit    `json:"credit,omitempty"`
	// Recovered is an entry that this gateway's predecessor billed after the restored snapshot.
	// The meter emits it as it is.
	Recovered *Entry `json:"recovered,omitempty"`
	// Catalog names the one that prices every new bill from now on. See [Meter.UseCatalogs].
	Catalog string `json:"catalog,omitempty"`
	// Replayed withdraws the kept rejection with this ID. What it now decodes to follows.
	Replayed uint64 `json:"replayed,omitempty"`
	// Started is the gateway's clock as it starts. The time that it was stopped may be missing from that clock.
	Started time.Time `json:"started,omitzero"`
	// Pruning says, in the [History]'s own terms, what that forgets from here on. The meter emits it as it is.
	Pruning string `json:"pruning,omitempty"`
}

// Input wraps the control record.
func (c Control) Input() Input { return Input{Control: &c} }

// Key is the device that the input concerns, if any.
func (in Input) Key() string {
	switch {
	case in.Control == nil:
		return in.Heartbeat.Device
	case in.Control.Credit != nil:
		return in.Control.Credit.Device
	case in.Control.Recovered != nil:
		return in.Control.Recovered.Device
	}
	return ""
}

// InputCodec is the journal's format: heartbeats are packed, and the rare others are JSON.
func InputCodec() state.Codec[Input] {
	return state.Codec[Input]{Type: "billing.Input", Version: 3, Append: appendInput, Decode: decodeInput}
}

func appendInput(dst []byte, in Input) ([]byte, error) {
	h := &in.Heartbeat
	extras := h.BootID != "" || h.Counter != ""
	unusual := h.EventID != "" || h.Repeats != 0
	dst = wire.Bits(dst, in.Control != nil, h.HasSeq, extras, h.GuessedSeconds, false, !h.Arrived.IsZero(), h.Source != nil, h.NoClock, unusual, h.Retained)
	if in.Control != nil {
		data, err := json.Marshal(in.Control)
		return append(dst, data...), err
	}
	dst = wire.Ints(wire.Text(dst, h.Device), h.Timestamp.UnixMilli())
	dst = wire.Uints(dst, uint64(h.Timestamp.Nanosecond()%1e6), h.Up, h.Down)
	if h.HasSeq {
		dst = wire.Uints(dst, h.Seq)
	}
	if extras {
		dst = wire.Text(wire.Text(dst, h.BootID), h.Counter)
	}
	if !h.Arrived.IsZero() {
		dst = wire.Ints(dst, h.Arrived.UnixMilli())
	}
	if h.Source != nil {
		dst = h.Source.append(dst)
	}
	if unusual {
		dst = wire.Ints(wire.Text(dst, h.EventID), int64(h.Repeats))
	}
	return dst, nil
}

// decodeInput reads every version, since later ones only added fields that a bit announces.
// Stored journals may have the fifth bit set, so it can take no new meaning.
func decodeInput(_ int, src []byte) (in Input, _ error) {
	var control, extras, replayed, sourced, unusual, unused bool
	h, r := &in.Heartbeat, wire.Read(src)
	r.Bits(&control, &h.HasSeq, &extras, &h.GuessedSeconds, &unused, &replayed, &sourced, &h.NoClock, &unusual, &h.Retained)
	if control {
		decoded := &Control{}
		return Input{Control: decoded}, json.Unmarshal(r.Rest(), decoded)
	}
	h.Device = r.Text()
	h.Timestamp = time.UnixMilli(r.Int()).Add(time.Duration(r.Uint())).UTC()
	h.Up, h.Down = r.Uint(), r.Uint()
	if h.HasSeq {
		h.Seq = r.Uint()
	}
	if extras {
		h.BootID, h.Counter = r.Text(), r.Text()
	}
	if replayed {
		h.Arrived = time.UnixMilli(r.Int()).UTC()
	}
	if sourced {
		h.Source = new(readSource(&r))
	}
	if unusual {
		h.EventID, h.Repeats = r.Text(), time.Duration(r.Int())
	}
	return in, r.Close()
}
