package ingest

import (
	"strings"

	"github.com/tidwall/gjson"
)

// A row is a record that is an array, whose fields are found by their positions.

// isPosition reports whether a path starts with an index, as "2" and "2.tx" do.
func isPosition(path string) bool {
	first, _, _ := strings.Cut(path, ".")
	_, ok := digits(first)
	return ok
}

// isRecord reports whether the mapping can look for fields in a value.
func (d *decoder) isRecord(value gjson.Result) bool {
	return value.IsObject() || d.positional && value.IsArray()
}

// isRow tells a row from a list of records, by the plain value that a row begins with.
// A mapping that reads no rows still keeps a short array of plain values whole, so that a corrected one can replay it.
func (m *message) isRow(array gjson.Result) (row bool) {
	if !m.positional && m.mapping.Records != "" {
		return false // A batch in which no record names its device is kept whole anyway.
	}
	array.ForEach(func(position, element gjson.Result) bool {
		row = element.Type != gjson.JSON && int(position.Num) < m.maxRecords()
		return row && !m.positional
	})
	return row
}
