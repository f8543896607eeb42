package ingest

import (
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/influxdata/line-protocol/v2/lineprotocol"
	"github.com/tidwall/gjson"

	"github.com/meterd/meterd/billing"
)

func (m *message) readLines() error {
	if strings.TrimSpace(m.text) == "" {
		return errNoHeartbeat
	}
	for r, fault := range lineRecords(m.text) {
		if err := m.count(1); err != nil {
			return err
		}
		switch {
		case fault == nil:
			m.takeRecord(r, nil, billing.FormMessage) // A line is a message by itself.
		case m.records == 1 && looksLikeJSON(m.text):
			return fmt.Errorf(`the payload is JSON, but %s is "influx"`, m.setting("format"))
		default:
			m.reject("", r.line.text, billing.FormMessage, fault)
		}
	}
	return nil
}

func looksLikeJSON(text string) bool {
	return gjson.Parse(text).Type == gjson.JSON && gjson.Valid(text)
}

func looksLikeLines(text string) bool {
	for _, fault := range lineRecords(text) {
		return fault == nil
	}
	return false
}

// lineRecords yields each line but blanks and comments. The library gets one line at a time, because it
// does not give a bad line's text, and would let a quote that is never closed swallow the lines after it.
func lineRecords(text string) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		for start := 0; start < len(text); {
			line, _, _ := strings.Cut(text[start:], "\n")
			if content := strings.TrimSpace(line); content != "" && content[0] != '#' {
				translated, err := translateLine(line)
				if err != nil && opensQuote(line) {
					longer := throughClosingQuote(text[start:])
					if whole, longerErr := translateLine(longer); longerErr == nil {
						line, translated, err = longer, whole, nil
					}
				}
				if !yield(record{value: gjson.Parse(translated), line: span{line, start}}, err) {
					return
				}
			}
			start += len(line) + 1
		}
	}
}

func opensQuote(line string) (open bool) {
	for i := 0; i < len(line); i++ {
		switch line[i] {
		case '\\':
			i++
		case '"':
			open = !open
		}
	}
	return open
}

// throughClosingQuote returns the lines that a string field with line breaks would span.
func throughClosingQuote(text string) string {
	end, open := 0, false
	for line := range strings.Lines(text) {
		end += len(line)
		if open = open != opensQuote(line); !open {
			break
		}
	}
	return strings.TrimSuffix(text[:end], "\n")
}

// translateLine writes a line as Telegraf's JSON would have it. Numbers are quoted, which keeps every digit and spelling.
func translateLine(line string) (string, error) {
	decoder := lineprotocol.NewDecoderWithBytes([]byte(line))
	decoder.Next()
	out, err := appendLine(make([]byte, 0, 2*len(line)+64), decoder)
	if syntax, ok := errors.AsType[*lineprotocol.DecodeError](err); ok {
		err = fmt.Errorf("at column %d: %w", syntax.Column, syntax.Err)
	}
	if err == nil && decoder.Next() {
		err = errors.New("it goes on past its timestamp")
	}
	if err != nil {
		return "", fmt.Errorf("the line is not line protocol: %.200s", err.Error())
	}
	return string(out), nil
}

func appendLine(out []byte, decoder *lineprotocol.Decoder) ([]byte, error) {
	name, err := decoder.Measurement()
	if err != nil {
		return nil, err
	}
	out = appendMember(append(out, '{'), []byte("name"), name)
	if out, err = appendObject(append(out, `,"tags":`...), decoder.NextTag); err != nil {
		return nil, err
	}
	if out, err = appendObject(append(out, `,"fields":`...), func() (key, value []byte, _ error) { return nextField(decoder) }); err != nil {
		return nil, err
	}
	stamp, err := decoder.TimeBytes()
	if stamp != nil {
		out = appendMember(out, []byte("timestamp"), stamp)
	}
	return append(out, '}'), err
}

func nextField(decoder *lineprotocol.Decoder) (key, text []byte, _ error) {
	key, kind, text, err := decoder.NextFieldBytes()
	if err != nil || key == nil {
		return nil, nil, err
	}
	value, err := lineprotocol.NewValueFromBytes(kind, text)
	if err != nil {
		return nil, nil, fmt.Errorf("field %q: %w", key, err)
	}
	if kind == lineprotocol.Bool { // It has five spellings.
		text = strconv.AppendBool(nil, value.BoolV())
	}
	return key, text, nil
}

// appendObject takes members from next until that gives no key.
func appendObject(out []byte, next func() (key, value []byte, _ error)) ([]byte, error) {
	out = append(out, '{')
	for {
		key, value, err := next()
		if err != nil || key == nil {
			return append(out, '}'), err
		}
		out = appendMember(out, key, value)
	}
}

func appendMember(out, key, value []byte) []byte {
	if out[len(out)-1] != '{' {
		out = append(out, ',')
	}
	out = gjson.AppendJSONString(out, string(key))
	return gjson.AppendJSONString(append(out, ':'), string(value))
}
