// Package ingest brings heartbeats in: [Source] receives MQTT messages, and [Router] turns their payloads into
// input for a meter, each by the mapping of its topic. docs/payloads.md describes what is accepted.
//
// Over 100 bad records in one message, or fewer inside a large object, become one rejection, and the good ones are still
// billed. A message with more records than the limit is one rejection. A heartbeat that the meter rejects is kept as it
// was read, and not as it was sent.
package ingest

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/meterd/meterd/billing"
)

const (
	// keptPayload bounds what a rejection keeps of an oversized payload.
	keptPayload = 1 << 10
	// sharedBytes is the longest message whose heartbeats may point into it, and so keep all of it in memory.
	sharedBytes = 256
)

// decoder reads payloads by a mapping. It is safe for concurrent use.
type decoder struct {
	mapping  Mapping
	paths    [fieldCount]string
	origins  [fieldCount]origin
	required [fieldCount]bool
	nested   []field // those whose path is more than a plain key
	where    []condition
	unitBits uint64 // 0 for whole bytes
	zone     *time.Location

	lines bool // The format is line protocol.
	keyed bool // A field is the record's name.
	flat  bool // extractFlat can find every field.
	// positional says that the counts are found by position, so a record may be an array.
	positional bool
	doubts     [len(countFields)]doubt

	source     *billing.Source
	sourceName string
	// section is the part of the settings file that causes refer to.
	section string
}

func (d *decoder) decode(dst []billing.Input, topic, payload string) (_ []billing.Input, skipped int) {
	if len(payload) > d.mapping.MaxPayload {
		return append(dst, d.refusal("", topic, payload, Oversized(len(payload), d.mapping.MaxPayload))), 0
	}
	first := len(dst)
	var found fields
	var h billing.Heartbeat
	if d.flat && d.extractFlat(payload, &found) && d.parse(&h, topic, &found) == nil {
		dst = append(dst, billing.Input{Heartbeat: h})
	} else {
		dst, skipped = d.decodeAny(dst, topic, payload)
	}
	if len(topic)+len(payload) > sharedBytes || isGzip(payload) {
		detach(dst[first:])
	}
	return dst, skipped
}

func (d *decoder) decodeAny(dst []billing.Input, topic, payload string) (_ []billing.Input, skipped int) {
	text, err := d.unpack(payload)
	if err != nil {
		return append(dst, d.rejection("", topic, payload, billing.FormMessage, err)), 0
	}
	m := message{decoder: d, topic: topic, text: text, inputs: dst[len(dst):]} // The inputs use any room that dst has.
	if err := m.read(); err != nil {
		return append(dst, d.rejection("", topic, text, billing.FormMessage, err)), 0
	}
	return append(dst, m.inputs...), m.skipped
}

// redecode reads a kept rejection again, by this mapping. Its heartbeats keep their original arrival.
func (d *decoder) redecode(kept *billing.Rejection) (inputs []billing.Input) {
	switch kept.Form {
	case billing.FormMessage:
		inputs, _ = d.decode(nil, kept.Topic, string(kept.Payload))
	case billing.FormRecord:
		envelope := fields{deviceField: text(kept.Device)}
		if kept.BootID != "" {
			envelope[bootField] = text(kept.BootID)
		}
		m := message{decoder: d, topic: kept.Topic, text: string(kept.Payload)}
		m.takeRecord(record{value: gjson.Parse(m.text)}, &envelope, billing.FormRecord)
		inputs = m.inputs
	case billing.FormHeartbeat:
		var h billing.Heartbeat
		if json.Unmarshal(kept.Payload, &h) == nil {
			inputs = []billing.Input{{Heartbeat: h}}
		}
	case billing.FormFinal:
	}
	for i := range inputs {
		if inputs[i].Heartbeat.Arrived = kept.Arrived; inputs[i].Control != nil {
			inputs[i].Control.Rejection.Arrived = kept.Arrived
		}
	}
	return inputs
}

func text(s string) gjson.Result { return gjson.Result{Type: gjson.String, Str: s} }

// detach copies the texts of heartbeats out of their message.
func detach(inputs []billing.Input) {
	for i := range inputs {
		h := &inputs[i].Heartbeat
		h.Device, h.BootID = strings.Clone(h.Device), strings.Clone(h.BootID)
		h.Counter, h.EventID = strings.Clone(h.Counter), strings.Clone(h.EventID)
	}
}

// Oversized is why a payload that is over its limit is rejected.
func Oversized(size, limit int) error {
	return fmt.Errorf("the payload of %d bytes is over limits.payload (%d)", size, limit)
}

// refusal is a rejection that can never be replayed, and so keeps only the start of its payload.
func (d *decoder) refusal(device, topic, payload string, cause error) billing.Input {
	return d.rejection(device, topic, payload[:min(len(payload), keptPayload)], billing.FormFinal, cause)
}

func (d *decoder) rejection(device, topic, payload string, form billing.Form, cause error) billing.Input {
	if len(topic) > keptPayload {
		topic = strings.Clone(topic[:keptPayload]) // A part of it would keep the whole in memory.
	}
	topic = strings.ToValidUTF8(topic, "\uFFFD")
	return billing.Control{Rejection: &billing.Rejection{
		Source: d.sourceName, Device: strings.Clone(device), Topic: topic,
		Cause: strings.ToValidUTF8(cause.Error(), "\uFFFD"), Form: form, Payload: []byte(payload),
	}}.Input()
}
