package ingest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/meterd/meterd/billing"
)

func (m *message) readJSON() error {
	if err := m.checkSyntax(m.text); err != nil {
		return err
	}
	whole := gjson.Parse(m.text)
	if !whole.IsArray() && m.mapping.Records == "" {
		m.takeRecord(record{value: whole}, nil, billing.FormMessage)
		return nil
	}
	items := m.appendElements(nil, record{value: whole})
	if err := m.count(len(items)); err != nil {
		return err
	}
	for _, item := range items {
		if m.mapping.Records == "" {
			m.takeRecord(item, nil, billing.FormRecord)
			continue
		}
		b, err := m.openBatch(item.value)
		if err != nil {
			m.reject("", item.value.Raw, billing.FormMessage, err)
			continue
		}
		if err := m.count(len(b.records) - 1); err != nil { // The batch has counted as one.
			return err
		}
		m.takeBatch(b)
	}
	if len(m.inputs)+m.skipped == 0 {
		return errNoHeartbeat
	}
	return nil
}

func (d *decoder) checkSyntax(payload string) error {
	switch limit := d.mapping.MaxNesting; {
	case strings.Count(payload, "{")+strings.Count(payload, "[") > limit && depth(payload) > limit:
		return fmt.Errorf("the payload is nested deeper than limits.nesting (%d)", limit)
	case gjson.Valid(payload):
		return nil
	case looksLikeLines(payload):
		return fmt.Errorf(`the payload is not JSON; if it is line protocol, set %s = "influx"`, d.setting("format"))
	}
	// The standard parser is slower, and says what is wrong.
	return fmt.Errorf("the payload is not JSON: %w", cmp.Or(json.Unmarshal([]byte(payload), new(json.RawMessage)), errors.New("malformed")))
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

// appendElements appends an array's values, or a row or any other value by itself. It stops once there are too many.
func (m *message) appendElements(dst []record, r record) []record {
	if !r.value.IsArray() || m.isRow(r.value) {
		return append(dst, r)
	}
	r.value.ForEach(func(_, element gjson.Result) bool {
		if element.Raw != noRecord {
			dst = append(dst, record{key: r.key, value: element})
		}
		return len(dst) <= m.maxRecords()
	})
	return dst
}

// batch is an object with records nested in it, which may leave some fields to it.
type batch struct {
	whole, container gjson.Result
	envelope         fields
	records          []record
}

func (m *message) openBatch(whole gjson.Result) (*batch, error) {
	whole.Raw = strings.TrimRight(whole.Raw, " \t\r\n")
	b := &batch{whole: whole, container: whole}
	if m.mapping.Records != wholePayload {
		b.container = whole.Get(m.mapping.Records)
	}
	_ = m.extract(whole, &b.envelope) // A doubled key matters only in a record.
	switch {
	case b.container.IsObject():
		b.container.ForEach(func(key, value gjson.Result) bool {
			if !m.isEnvelope(b, key.Str) {
				b.records = m.appendElements(b.records, record{key: key, value: value})
			}
			return len(b.records) <= m.maxRecords()
		})
		if len(b.records) == 0 || slices.ContainsFunc(b.records, func(r record) bool { return m.isRecord(r.value) }) {
			return b, nil
		}
	case b.container.IsArray() && !m.keyed:
		b.records = m.appendElements(nil, record{value: b.container})
		return b, nil
	}
	if m.keyed {
		return nil, fmt.Errorf(`the path %q (%s) matches no object of records, which "key:" needs`, m.mapping.Records, m.setting("records"))
	}
	return nil, fmt.Errorf("the path %q (%s) matches no array, and no object of records", m.mapping.Records, m.setting("records"))
}

// isEnvelope reports whether a member that stands among the records holds a field for them all, such as their timestamp.
func (m *message) isEnvelope(b *batch, key string) bool {
	return m.mapping.Records == wholePayload && slices.ContainsFunc(envelopeFields, func(f field) bool {
		member, _, _ := strings.Cut(m.paths[f], ".")
		return (key == member || key == m.paths[f]) && b.envelope[f].Exists() && b.envelope[f].Type != gjson.JSON
	})
}

func (m *message) takeBatch(b *batch) {
	first, anonymous := len(m.inputs), 0
	boot, _ := m.name(&b.envelope[bootField]) // A faulty one is as good as none.
	for _, r := range b.records {
		kept := m.takeRecord(r, &b.envelope, billing.FormRecord)
		if kept == nil {
			continue
		}
		if kept.Device == "" {
			anonymous++
		}
		kept.BootID = strings.Clone(boot)
		if m.needsEnvelope(r) && !m.keptTooMuch() {
			kept.Form, kept.Payload = billing.FormMessage, []byte(b.withOnly(r))
			m.keptBytes += len(kept.Payload)
		}
	}
	if anonymous > 0 && anonymous == len(m.inputs)-first {
		// The id may be outside the records, so a replay needs the whole batch.
		m.inputs = m.inputs[:first+1]
		kept := m.inputs[first].Control.Rejection
		kept.Form, kept.Payload = billing.FormMessage, []byte(b.whole.Raw)
	}
}

// needsEnvelope reports whether a replay needs more than the device and the boot id, which any rejection keeps.
func (m *message) needsEnvelope(r record) bool {
	path := m.paths[timestampField]
	return r.key.Exists() || path != "" && m.isRecord(r.value) && !lookup(r.value, path).Exists()
}

// withOnly returns the batch as if it held one record. Where the others cannot be cut out, a replay finds them to be retries.
func (b *batch) withOnly(r record) string {
	container := span{b.container.Raw, b.container.Index - b.whole.Index}
	if !container.within(b.whole.Raw) {
		return b.whole.Raw
	}
	only := "[" + r.value.Raw + "]"
	if r.key.Exists() {
		only = "{" + b.envelopeMembers() + r.key.Raw + ":" + only + "}"
	}
	return b.whole.Raw[:container.start] + only + b.whole.Raw[container.start+len(container.text):]
}

// envelopeMembers lists the container's members that are not records, each with a comma after it.
func (b *batch) envelopeMembers() string {
	var members strings.Builder
	records := b.records
	b.container.ForEach(func(key, value gjson.Result) bool {
		isRecord := value.IsArray()
		for ; len(records) > 0 && records[0].key.Index == key.Index; records = records[1:] {
			isRecord = true
		}
		if !isRecord {
			members.WriteString(key.Raw + ":" + value.Raw + ",")
		}
		return true
	})
	return members.String()
}
