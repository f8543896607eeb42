package rate

import (
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// message is one that mosquitto_sub captured with -F %j, or with %J, which leaves JSON unquoted.
type message struct {
	arrived        time.Time
	topic, payload string
	retained       bool
}

func parseCapture(text string) (m message, isCapture bool, _ error) {
	if m, ok := parseUsualCapture(text); ok {
		return m, true, nil
	}
	if !strings.Contains(text, `"tst"`) || !gjson.Valid(text) {
		return m, false, nil
	}
	var tst, topic, inHex gjson.Result
	gjson.Parse(text).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "tst":
			tst = value
		case "topic":
			topic = value
		case "retain":
			m.retained = value.Bool()
		case "payload_hex": // Binary, such as gzip, does not survive in JSON text.
			inHex = value
		case "payload":
			m.payload = value.Raw
			if value.Type == gjson.String {
				m.payload = value.Str
			}
		}
		return true
	})
	m.topic = topic.Str
	if !tst.Exists() || !topic.Exists() {
		return m, false, nil
	}
	if inHex.Exists() {
		payload, err := hex.DecodeString(inHex.Str)
		if err != nil {
			return m, true, fmt.Errorf("payload_hex is not what mosquitto_sub writes for %%x: %w", err)
		}
		m.payload = string(payload)
	}
	if m.arrived, isCapture = parseArrival(tst.Str); isCapture {
		return m, true, nil
	}
	if tst.Type == gjson.Number && tst.Num >= 0 && tst.Num < 1e11 { // Mosquitto 1 writes seconds.
		m.arrived = time.UnixMilli(int64(tst.Num * 1000))
		return m, true, nil
	}
	return m, true, fmt.Errorf("tst %.40q is not a time with a zone, as mosquitto_sub -F %%j writes", tst.String())
}

// parseUsualCapture is a short cut for mosquitto_sub's own layout, for a live message with no escapes but quotes.
// It takes a quarter of the time, and leaves any other line to the general way.
func parseUsualCapture(text string) (m message, ok bool) {
	rest, begins := strings.CutPrefix(text, `{"tst":"`)
	rest, ends := strings.CutSuffix(rest, `"}`)
	if !begins || !ends {
		return m, false
	}
	tst, rest, _ := strings.Cut(rest, `","topic":"`)
	m.topic, rest, _ = strings.Cut(rest, `"`)
	numbers, quoted, found := strings.Cut(rest, `,"payload":"`)
	if !found || strings.Contains(m.topic, `\`) || strings.Contains(numbers, "{") { // A brace is a line that was cut and joined.
		return m, false
	}
	if !strings.Contains(numbers, `"retain":0,`) {
		return m, false
	}
	var payload strings.Builder
	payload.Grow(len(quoted))
	from := 0
	for i := 0; i < len(quoted); i++ {
		switch c := quoted[i]; {
		case c == '\\' && i+1 < len(quoted) && quoted[i+1] == '"':
			payload.WriteString(quoted[from:i])
			i++
			from = i
		case c == '\\' || c == '"' || c < ' ':
			return m, false
		}
	}
	payload.WriteString(quoted[from:])
	m.payload = payload.String()
	m.arrived, ok = parseArrival(tst)
	return m, ok
}

// parseArrival reads RFC 3339, and mosquitto_sub's variants: the offset has no colon, and may follow a Z.
func parseArrival(tst string) (arrived time.Time, ok bool) {
	text := append(make([]byte, 0, 48), tst...)
	if sign := len(tst) - len("+0000"); sign > 0 && (tst[sign] == '+' || tst[sign] == '-') {
		text = text[:len(strings.TrimSuffix(tst[:sign], "Z"))]
		text = append(append(append(text, tst[sign:sign+3]...), ':'), tst[sign+3:]...)
	}
	err := arrived.UnmarshalText(text)
	return arrived, err == nil
}
