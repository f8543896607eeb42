package ingest

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"
)

// Paths returns the paths that a payload offers to its route's mapping, each with the first value found there.
// Those inside a record start from the record. Of an array that is no record, only the first element is shown.
func (r *Router) Paths(topic, payload string) map[string]string {
	d := cmp.Or(r.decoder(topic), r.decoders[0])
	paths := pathSet{}
	text, err := d.unpack(payload)
	switch {
	case err != nil || len(text) > d.mapping.MaxPayload:
	case d.checkSyntax(text) == nil:
		paths.addJSON(&message{decoder: d}, gjson.Parse(text))
	default:
		for line, fault := range lineRecords(text) {
			if fault == nil {
				paths.add("", line.value, nil)
			}
		}
	}
	return paths
}

type pathSet map[string]string

func (p pathSet) addJSON(m *message, whole gjson.Result) {
	for _, item := range m.appendElements(nil, record{value: whole}) {
		b, err := m.openBatch(item.value)
		if m.mapping.Records == "" || err != nil {
			p.add("", item.value, nil)
			continue
		}
		for _, r := range b.records {
			p.add("", r.value, nil)
		}
		p.add("", item.value, func(path string) bool {
			return path == m.mapping.Records || m.mapping.Records == wholePayload && !strings.Contains(path, ".") && !m.isEnvelope(b, path)
		})
	}
}

func (p pathSet) add(path string, value gjson.Result, leaveOut func(path string) bool) {
	if path != "" && leaveOut != nil && leaveOut(path) {
		return
	}
	if value.Type != gjson.JSON {
		if _, known := p[path]; !known && path != "" {
			p[path] = scalar(&value)
		}
		return
	}
	if path != "" {
		path += "."
	}
	if value.IsArray() {
		value.ForEach(func(position, element gjson.Result) bool {
			p.add(path+position.String(), element, leaveOut)
			return path == ""
		})
		return
	}
	value.ForEach(func(key, member gjson.Result) bool {
		p.add(path+gjson.Escape(key.Str), member, leaveOut)
		return true
	})
}
