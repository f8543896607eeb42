package rate

import (
	"fmt"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// message is one that mosquitto_sub captured with -F %j, or with %J, which leaves JSON unquoted.
type message struct {
	arrived        time.Time
	topic, payload string
}

var (
	arrivalLayouts = []string{"2006-01-02T15:04:05Z0700", time.RFC3339}
	// Some versions of mosquitto_sub put a Z between the local time and its offset.
	strayZone = strings.NewReplacer("Z+", "+", "Z-", "-")
)

func parseCapture(text string) (m message, isCapture bool, _ error) {
	if !strings.Contains(text, `"tst"`) || !gjson.Valid(text) {
		return m, false, nil
	}
	var tst, topic gjson.Result
	gjson.Parse(text).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "tst":
			tst = value
		case "topic":
			topic = value
		case "payload":
			if m.payload = value.Raw; value.Type == gjson.String {
				m.payload = value.Str
			}
		}
		return true
	})
	if m.topic = topic.Str; !tst.Exists() || !topic.Exists() {
		return m, false, nil
	}
	for _, layout := range arrivalLayouts {
		if arrived, err := time.Parse(layout, strayZone.Replace(tst.Str)); err == nil {
			m.arrived = arrived
			return m, true, nil
		}
	}
	if tst.Type == gjson.Number && tst.Num >= 0 && tst.Num < 1e11 { // Mosquitto 1 writes seconds.
		m.arrived = time.UnixMilli(int64(tst.Num * 1000))
		return m, true, nil
	}
	return m, true, fmt.Errorf("tst %.40q is not a time with a zone, as mosquitto_sub -F %%j writes", tst.String())
}
