// Package ingest brings heartbeats in: [Source] receives MQTT messages, and [Decoder] turns their
// payloads into input for a meter. docs/payloads.md describes what is accepted.
package ingest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/meterd/meterd/billing"
)

// keptPayload bounds what a rejection keeps of an oversized payload.
const keptPayload = 1 << 10

// Mapping says where a payload's fields are, as gjson paths, and how large it may be.
type Mapping struct {
	// Records is the path of a nested array of heartbeats, if there is one.
	Records string
	// DeviceID may also be "topic:N", for the topic's Nth level from 1.
	DeviceID  string
	Timestamp string
	Up, Down  string
	// Seq and BootID may be absent from a payload.
	Seq, BootID string
	// Counter, if set, names which of a device's counters a record reads.
	Counter string
	// TimestampUnit overrides the unit that a numeric timestamp's size suggests.
	TimestampUnit time.Duration
	// IDLevel, if set, is the topic's level, from 1, that a payload's id must equal. Input without a topic is exempt.
	IDLevel int

	MaxPayload, MaxNesting, MaxIDLength int
}

// DefaultMapping reads the standard heartbeat.
func DefaultMapping() Mapping {
	return Mapping{
		DeviceID: "device_id", Timestamp: "timestamp", Up: "up_bytes", Down: "down_bytes", Seq: "seq", BootID: "boot_id",
		MaxPayload: 64 << 10, MaxNesting: 32, MaxIDLength: 128,
	}
}

type field int

const (
	deviceField field = iota
	timestampField
	upField
	downField
	seqField
	bootField
	counterField
	fieldCount
)

type fields [fieldCount]gjson.Result

// Decoder reads payloads by a mapping. It is safe for concurrent use.
type Decoder struct {
	mapping    Mapping
	paths      [fieldCount]string
	nested     []field // those whose path is more than a plain key
	topicLevel int
}

// NewDecoder checks a mapping.
func NewDecoder(m Mapping) (*Decoder, error) {
	d := &Decoder{mapping: m, paths: [...]string{m.DeviceID, m.Timestamp, m.Up, m.Down, m.Seq, m.BootID, m.Counter}}
	if m.DeviceID == "" || m.Timestamp == "" || m.Up == "" || m.Down == "" {
		return nil, errors.New("the paths of the device id, the timestamp and both byte counts must be set")
	}
	if level, ok := strings.CutPrefix(m.DeviceID, "topic:"); ok {
		if d.topicLevel, _ = strconv.Atoi(level); d.topicLevel < 1 {
			return nil, fmt.Errorf("%q must name a level of the topic from 1, as topic:2 does", m.DeviceID)
		}
		d.paths[deviceField] = ""
	}
	for f, path := range d.paths {
		if gjson.Escape(path) != path {
			d.nested = append(d.nested, field(f))
		}
	}
	return d, nil
}

// Decode appends one input for each heartbeat in the payload: itself, or its rejection.
// The inputs of a short message may share memory with payload and topic.
func (d *Decoder) Decode(dst []billing.Input, topic, payload string) []billing.Input {
	if len(payload) > d.mapping.MaxPayload {
		cause := fmt.Errorf("the payload of %d bytes is over limits.payload (%d)", len(payload), d.mapping.MaxPayload)
		return append(dst, rejection("", topic, payload[:min(len(payload), keptPayload)], billing.FormFinal, cause))
	}
	first := len(dst)
	var found fields
	var h billing.Heartbeat
	if d.nested == nil && d.mapping.Records == "" && d.extractFlat(payload, &found) && d.parse(&h, topic, &found) == nil {
		dst = append(dst, billing.Input{Heartbeat: h})
	} else {
		dst = d.decodeAny(dst, topic, payload)
	}
	if len(topic)+len(payload) > sharedBytes {
		detach(dst[first:])
	}
	return dst
}

func (d *Decoder) decodeAny(dst []billing.Input, topic, payload string) []billing.Input {
	first, seen := len(dst), &tally{limit: d.mapping.MaxPayload / bytesPerRecord}
	err := d.checkSyntax(payload)
	if err == nil {
		dst, err = d.decodeMessage(dst, topic, gjson.Parse(payload), seen)
	}
	if err != nil {
		clear(dst[first:])
		return append(dst[:first], rejection("", topic, payload, billing.FormMessage, err))
	}
	dst = dst[:first+len(seen.foldRejections(dst[first:], topic, payload))]
	if len(dst) > first+1 {
		markSuperseded(dst[first:])
	}
	return dst
}

// Redecode reads a kept rejection again, by this mapping. Its heartbeats keep their original arrival.
func (d *Decoder) Redecode(kept *billing.Rejection) (inputs []billing.Input) {
	switch kept.Form {
	case billing.FormMessage:
		inputs = d.Decode(nil, kept.Topic, string(kept.Payload))
	case billing.FormRecord:
		envelope := fields{deviceField: {Type: gjson.String, Str: kept.Device}}
		if kept.BootID != "" {
			envelope[bootField] = gjson.Result{Type: gjson.String, Str: kept.BootID}
		}
		inputs = []billing.Input{d.decodeRecord(kept.Topic, gjson.Parse(string(kept.Payload)), &envelope, billing.FormRecord)}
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

func (d *Decoder) checkSyntax(payload string) error {
	switch limit := d.mapping.MaxNesting; {
	case strings.Count(payload, "{")+strings.Count(payload, "[") > limit && depth(payload) > limit:
		return fmt.Errorf("the payload is nested deeper than limits.nesting (%d)", limit)
	case !gjson.Valid(payload):
		// The standard parser is slower, and says what is wrong.
		return fmt.Errorf("the payload is not JSON: %w", cmp.Or(json.Unmarshal([]byte(payload), new(json.RawMessage)), errors.New("malformed")))
	}
	return nil
}

func depth(text string) (deepest int) {
	level, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case !quoted && (c == '{' || c == '['):
			level++
			deepest = max(deepest, level)
		case !quoted && (c == '}' || c == ']'):
			level--
		}
	}
	return deepest
}

// decodeMessage fails if the message as a whole is unusable.
func (d *Decoder) decodeMessage(dst []billing.Input, topic string, message gjson.Result, seen *tally) ([]billing.Input, error) {
	if !message.IsArray() && d.mapping.Records == "" {
		return append(dst, d.decodeRecord(topic, message, nil, billing.FormMessage)), nil
	}
	first := len(dst)
	items := elements(message, seen.limit)
	if err := seen.count(len(items)); err != nil {
		return dst, err
	}
	for _, item := range items {
		if d.mapping.Records == "" {
			if dst = append(dst, d.decodeRecord(topic, item, nil, billing.FormRecord)); dst[len(dst)-1].Control == nil {
				seen.accepted = append(seen.accepted, item)
			}
			continue
		}
		records := item.Get(d.mapping.Records)
		if !records.IsArray() {
			err := fmt.Errorf("the path %q (payload.records) matches no array", d.mapping.Records)
			if !message.IsArray() {
				return dst, err
			}
			dst = append(dst, rejection("", topic, item.Raw, billing.FormMessage, err))
			continue
		}
		batch := elements(records, seen.limit)
		if err := seen.count(len(batch) - 1); err != nil {
			return dst, err
		}
		dst = d.decodeBatch(dst, topic, item, batch, seen)
	}
	if len(dst) == first {
		return dst, errors.New("the payload holds no heartbeat")
	}
	return dst, nil
}

// decodeBatch reads nested records, which may leave the device id and boot_id to the object around them.
func (d *Decoder) decodeBatch(dst []billing.Input, topic string, batch gjson.Result, records []gjson.Result, seen *tally) []billing.Input {
	var envelope fields
	_ = d.extract(batch, &envelope) // A doubled key matters only in a record.
	first, anonymous := len(dst), 0
	for _, record := range records {
		in := d.decodeRecord(topic, record, &envelope, billing.FormRecord)
		if dst = append(dst, in); in.Control != nil && in.Control.Rejection.Device == "" {
			anonymous++
		} else if in.Control == nil {
			seen.accepted = append(seen.accepted, record)
		}
	}
	if anonymous > 0 && anonymous == len(records) {
		// The id may be outside the records, so a replay needs the whole batch.
		dst = dst[:first+1]
		r := dst[first].Control.Rejection
		r.Form, r.Payload = billing.FormMessage, []byte(batch.Raw)
	}
	return dst
}

func (d *Decoder) decodeRecord(topic string, record gjson.Result, envelope *fields, form billing.Form) billing.Input {
	var found fields
	var in billing.Input
	err := d.extract(record, &found)
	for _, f := range []field{deviceField, bootField} {
		if envelope != nil && !found[f].Exists() {
			found[f] = envelope[f]
		}
	}
	if err == nil {
		err = d.parse(&in.Heartbeat, topic, &found)
	}
	if err != nil {
		if in = rejection(in.Heartbeat.Device, topic, record.Raw, form, err); envelope != nil {
			boot, _ := d.name(&envelope[bootField]) // A faulty one is as good as none.
			in.Control.Rejection.BootID = strings.Clone(boot)
		}
	}
	return in
}

// extract finds the plain keys in one pass over the record, and the other paths one by one.
func (d *Decoder) extract(record gjson.Result, found *fields) (err error) {
	if !record.IsObject() {
		return errors.New("a heartbeat must be a JSON object")
	}
	record.ForEach(func(key, value gjson.Result) bool {
		for f, path := range &d.paths {
			if path != key.Str || path == "" {
				continue
			}
			if found[f].Exists() && found[f].Raw != value.Raw {
				err = fmt.Errorf("%q is given twice, with different values", path)
			}
			found[f] = value
		}
		return true
	})
	for _, f := range d.nested {
		if !found[f].Exists() {
			found[f] = record.Get(d.paths[f])
		}
	}
	return err
}

func markSuperseded(batch []billing.Input) {
	newest := map[string]time.Time{}
	for i := range batch {
		if h := &batch[i].Heartbeat; h.Timestamp.After(newest[h.Device]) {
			newest[h.Device] = h.Timestamp
		}
	}
	for i := range batch {
		h := &batch[i].Heartbeat
		h.Superseded = h.Timestamp.Before(newest[h.Device])
	}
}

func rejection(device, topic, payload string, form billing.Form, cause error) billing.Input {
	topic = strings.ToValidUTF8(topic[:min(len(topic), keptPayload)], "\uFFFD")
	return billing.Control{Rejection: &billing.Rejection{
		Device: strings.Clone(device), Topic: topic, Cause: strings.ToValidUTF8(cause.Error(), "\uFFFD"), Form: form, Payload: []byte(payload),
	}}.Input()
}
