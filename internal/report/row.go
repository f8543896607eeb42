// Package report prints rows as a table, JSON Lines or CSV. Users' text stays text in each.
package report

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"
)

type kind int

const (
	absent kind = iota
	// text may come from anyone.
	text
	// quoted and bare are meterd's own: a time or an amount, and a number or a boolean.
	quoted
	bare
	duration
	list
	object
)

// Field is a named value.
type Field struct {
	name  string
	kind  kind
	value string
	parts Row
}

// Row is the fields of one line of output.
type Row []Field

// Text is a string.
func Text(name, value string) Field { return Field{name: name, kind: text, value: value} }

// Count is a whole number.
func Count[T int | int64](name string, n T) Field {
	return Field{name: name, kind: bare, value: strconv.FormatInt(int64(n), 10)}
}

// Bytes is a count of bytes.
func Bytes(name string, n uint64) Field {
	return Field{name: name, kind: bare, value: strconv.FormatUint(n, 10)}
}

// Amount is an exact decimal. JSON has it as a string, so that no reader takes it through a float.
func Amount(name, value string) Field { return Field{name: name, kind: quoted, value: value} }

// Bool is true or false.
func Bool(name string, value bool) Field {
	return Field{name: name, kind: bare, value: strconv.FormatBool(value)}
}

// Time is an instant, in RFC 3339 and UTC.
func Time(name string, at time.Time) Field {
	return Field{name: name, kind: quoted, value: at.UTC().Format(time.RFC3339Nano)}
}

// Duration is a number of seconds. In JSON and CSV its name says so.
func Duration(name string, d time.Duration) Field {
	return Field{name: name + secondsSuffix, kind: duration, value: strconv.FormatFloat(d.Seconds(), 'f', -1, 64)}
}

const secondsSuffix = "_seconds"

// Texts is a list of strings.
func Texts(name string, values []string) Field {
	f := Field{name: name, kind: list}
	for _, value := range values {
		f.parts = append(f.parts, Text("", value))
	}
	return f
}

// With returns the row with a field in place of the one that has its name.
func (r Row) With(field Field) Row {
	r = slices.Clone(r)
	r[r.index(field.name)] = field
	return r
}

// Without leaves a field out.
func (r Row) Without(name string) Row {
	return slices.DeleteFunc(r, func(f Field) bool { return f.name == name })
}

func (r Row) index(name string) int {
	return slices.IndexFunc(r, func(f Field) bool { return f.name == name })
}

// cut divides the row before a field.
func (r Row) cut(name string) (before, rest Row) {
	i := r.index(name)
	return r[:i:i], r[i:]
}

// withoutBlanksFrom leaves out the fields that are empty, 0 or false, from the named one on. A decimal of 0 stays.
func (r Row) withoutBlanksFrom(name string) Row {
	before, rest := r.cut(name)
	return append(before, slices.DeleteFunc(rest, func(f Field) bool {
		return f.value == "" && f.parts == nil || f.kind == bare && (f.value == "0" || f.value == "false")
	})...)
}

// AppendJSON writes the row as one object.
func (r Row) AppendJSON(dst []byte) []byte { return Field{kind: object, parts: r}.appendJSON(dst) }

func (f Field) appendJSON(dst []byte) []byte {
	switch f.kind {
	case absent:
		return append(dst, "null"...)
	case bare, duration:
		return append(dst, f.value...)
	case text, quoted:
		if !strings.ContainsFunc(f.value, needsEscape) {
			return append(append(append(dst, '"'), f.value...), '"')
		}
		encoded, _ := json.Marshal(f.value) // Any string has an encoding.
		return append(dst, encoded...)
	}
	brackets := "[]"
	if f.kind == object {
		brackets = "{}"
	}
	dst = append(dst, brackets[0])
	for i, part := range f.parts {
		if i > 0 {
			dst = append(dst, ',')
		}
		if f.kind == object {
			dst = append(append(append(dst, '"'), part.name...), `":`...)
		}
		dst = part.appendJSON(dst)
	}
	return append(dst, brackets[1])
}

// needsEscape reports whether encoding/json might write a rune as anything but itself.
func needsEscape(r rune) bool {
	return r < ' ' || r > '~' || r == '"' || r == '\\' || r == '<' || r == '>' || r == '&'
}

// flat replaces each object with its fields, and each list with its elements joined.
func (r Row) flat() Row { return r.appendFlat(nil) }

func (r Row) appendFlat(flat Row) Row {
	for _, f := range r {
		switch f.kind {
		case object:
			for _, part := range f.parts.flat() {
				part.name = f.name + "." + part.name
				flat = append(flat, part)
			}
		case list:
			values := make([]string, len(f.parts))
			for i, part := range f.parts {
				values[i] = part.value
				if part.kind == object {
					values[i] = string(part.appendJSON(nil))
				}
			}
			flat = append(flat, Text(f.name, strings.Join(values, "; ")))
		default:
			flat = append(flat, f)
		}
	}
	return flat
}
