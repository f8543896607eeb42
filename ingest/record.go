package ingest

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/meterd/meterd/billing"
)

func (d *decoder) parseRecord(h *billing.Heartbeat, topic string, r *record, envelope *fields) error {
	var found fields
	if err := d.extract(r.value, &found); err != nil {
		return err
	}
	for _, f := range envelopeFields {
		if envelope != nil && !found[f].Exists() {
			found[f] = envelope[f]
		}
	}
	for _, f := range []field{deviceField, counterField} {
		if !d.origins[f].key {
			continue
		}
		if !r.key.Exists() {
			return fmt.Errorf(`the record has no name, and %s is "key:"`, d.setting(settingNames[f]))
		}
		found[f] = r.key
	}
	if err := d.parse(h, topic, &found); err != nil {
		return err
	}
	return d.checkAbsent(r.value, &found)
}

// extract finds the plain keys in one pass over the record, and the other paths one by one.
func (d *decoder) extract(record gjson.Result, found *fields) (err error) {
	if !d.isRecord(record) {
		return fmt.Errorf(`a heartbeat must be a JSON object, or an array whose paths are positions, as in %s = "1"`, d.setting("up_bytes"))
	}
	if record.IsArray() {
		for f, path := range &d.paths {
			if path != "" {
				found[f] = record.Get(path)
			}
		}
		return nil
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

// parse fills in the device id first, so that a later fault can name the device.
func (d *decoder) parse(h *billing.Heartbeat, topic string, found *fields) error {
	for f := range fieldCount {
		value := &found[f]
		if n := d.origins[f].TopicLevel; n > 0 {
			level, ok := TopicLevel(topic, n)
			if !ok {
				return fmt.Errorf("the topic %.200q has no level %d (%s)", topic, n, d.setting(settingNames[f]))
			}
			*value = text(level)
		}
		if !d.required[f] && (value.Type == gjson.Null || f == bootField && value.Raw == `""`) {
			continue
		}
		if !value.Exists() {
			return d.unmatched(f)
		}
		if err := d.parseField(h, f, value); err != nil {
			return fmt.Errorf("%s %s %w", settingNames[f], excerpt(value), err)
		}
	}
	h.Source = d.source
	if !d.required[timestampField] {
		h.NoClock, h.Timestamp = true, time.Unix(0, 0).UTC()
		if isDelta := d.source == nil || !d.source.Cumulative; isDelta && !h.HasSeq && h.EventID == "" {
			return fmt.Errorf("the path %q (%s) matches nothing, and a delta with no timestamp needs it to tell a retry", d.paths[seqField], d.setting("seq"))
		}
	}
	if err := d.checkID(h.Device, topic); err != nil || d.mapping.MaxDelta == 0 {
		return err
	}
	return billing.CheckUsage(h, d.mapping.MaxDelta)
}

func (d *decoder) unmatched(f field) error {
	err := fmt.Errorf("the path %q (%s) matches nothing", d.paths[f], d.setting(settingNames[f]))
	if f == upField || f == downField {
		return fmt.Errorf(`%w; correct it or, if the device leaves out a count of 0, set %s = "zero"`, err, d.setting("absent"))
	}
	return err
}

// checkID keeps one device from billing another: a broker controls topics, but not payloads.
func (d *decoder) checkID(device, topic string) error {
	if id, ok := TopicLevel(topic, d.mapping.IDLevel); ok && d.fold(id) != device && d.origins[deviceField].TopicLevel == 0 {
		return fmt.Errorf("the device id %q differs from the topic's, %.*q; set %s = false to allow that", device, d.mapping.MaxIDLength, id, d.setting("check_topic"))
	}
	return nil
}

func (d *decoder) fold(id string) string {
	switch d.mapping.IDCase {
	case "lower":
		return strings.ToLower(id)
	case "upper":
		return strings.ToUpper(id)
	}
	return id
}

func (d *decoder) parseField(h *billing.Heartbeat, f field, value *gjson.Result) (err error) {
	switch f {
	case deviceField:
		if value.Type == gjson.String { // Folding may change the length, so it goes before the checks.
			value.Str = d.fold(value.Str)
		}
		h.Device, err = d.name(value)
	case timestampField:
		err = d.timestamp(h, scalar(value))
	case upField:
		h.Up, err = d.bytes(value)
	case downField:
		h.Down, err = d.bytes(value)
	case seqField:
		h.Seq, err = wholeNumber(value, math.MaxInt64)
		h.HasSeq = true
	case bootField:
		h.BootID, err = d.name(value)
	case counterField:
		h.Counter, err = d.name(value)
	default:
		h.EventID, err = d.name(value)
	}
	return err
}
