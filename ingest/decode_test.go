package ingest

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
)

const plainPayload = `{"device_id":"d","timestamp":1772359200000,"up_bytes":1,"down_bytes":2}`

var plainHeartbeat = billing.Heartbeat{Device: "d", Timestamp: time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC), Up: 1, Down: 2}

func decoderWith(t testing.TB, change func(*Mapping)) *decoder {
	m := DefaultMapping()
	if change != nil {
		change(&m)
	}
	d, err := newDecoder(&Route{Mapping: m})
	require.NoError(t, err)
	return d
}

// with returns the plain payload with one field set to some JSON.
func with(key, value string) string {
	values := map[string]string{"device_id": `"d"`, "timestamp": "1772359200000", "up_bytes": "1", "down_bytes": "2", key: value}
	var members []string
	for _, name := range settingNames {
		if values[name] != "" {
			members = append(members, fmt.Sprintf("%q:%s", name, values[name]))
		}
	}
	return "{" + strings.Join(members, ",") + "}"
}

func accepted(t *testing.T, inputs []billing.Input) billing.Heartbeat {
	t.Helper()
	require.Len(t, inputs, 1)
	if control := inputs[0].Control; control != nil {
		t.Fatal(control.Rejection.Cause)
	}
	return inputs[0].Heartbeat
}

func TestNumbersAreReadExactlyInAnySpelling(t *testing.T) {
	for text, want := range map[string]uint64{
		`0`: 0, `-0`: 0, `"50"`: 50, `50.0`: 50, `5e1`: 50, `"500E-1"`: 50, `0e999`: 0,
		`9007199254740993`: 1<<53 + 1, `9007199254740993.0`: 1<<53 + 1, `18446744073709551615`: math.MaxUint64,
	} {
		require.Equal(t, want, accepted(t, decoderWith(t, nil).Decode(nil, "", with("up_bytes", text))).Up, text)
	}
}

func TestATimestampsUnitFollowsFromItsSize(t *testing.T) {
	at := plainHeartbeat.Timestamp
	for text, want := range map[string]time.Time{
		`0`: time.UnixMilli(0), `999999999`: time.UnixMilli(1e9 - 1),
		`1000000000`: time.Unix(1e9, 0), `99999999999`: time.Unix(1e11-1, 0),
		`100000000000`: time.Unix(1e8, 0), `100000000000000`: time.Unix(1e8, 0), `100000000000000000`: time.Unix(1e8, 0),
		`1772359200.25`: at.Add(250 * time.Millisecond), `"1772359200000"`: at, `1.7723592e12`: at, `1772359200000000001`: at.Add(1),
		`"2026-03-01T18:00:00+08:00"`: at, `"2026-03-01 10:00:00.5z"`: at.Add(500 * time.Millisecond),
	} {
		require.Equal(t, want.UTC(), accepted(t, decoderWith(t, nil).Decode(nil, "", with("timestamp", text))).Timestamp, text)
	}
}

func TestTimestampUnitOverridesTheGuess(t *testing.T) {
	payload := with("timestamp", "2000000000")
	require.True(t, accepted(t, decoderWith(t, nil).Decode(nil, "", payload)).GuessedSeconds)
	h := accepted(t, decoderWith(t, func(m *Mapping) { m.TimestampUnit = time.Millisecond }).Decode(nil, "", payload))
	require.Equal(t, time.UnixMilli(2e9).UTC(), h.Timestamp)
	require.False(t, h.GuessedSeconds)
}

func TestSpellingIsNoPartOfAHeartbeat(t *testing.T) {
	for _, payload := range []string{
		plainPayload, "[" + plainPayload + "]", with("seq", "null"), with("boot_id", `""`), with("device_id", `"\u0064"`),
		`{"down_bytes": 2, "up_bytes": 1, "rssi": 7, "timestamp": 1772359200000, "device_id": "d"}`,
		" {\n\t" + `"extra":{"up_bytes":9},"up_bytes":1,` + plainPayload[1:] + "\n",
	} {
		require.Equal(t, plainHeartbeat, accepted(t, decoderWith(t, nil).Decode(nil, "", payload)), payload)
	}
}

var badPayloads = map[string]string{
	"":                                "not JSON",
	plainPayload[:30]:                 "not JSON",
	plainPayload + "}":                "not JSON",
	with("up_bytes", "01"):            "not JSON",
	"7":                               "must be a JSON object",
	"[]":                              "holds no heartbeat",
	with("up_bytes", ""):              `"up_bytes" (payload.up_bytes) matches nothing`,
	with("up_bytes", "-1"):            "up_bytes -1 is negative",
	with("up_bytes", "1.5"):           "not a whole number",
	with("up_bytes", "1e999999999"):   "up_bytes 1e999999999 is",
	with("up_bytes", "1e-999"):        "not a whole number",
	with("up_bytes", "true"):          "not a number",
	with("up_bytes", "null"):          "not a number",
	with("up_bytes", `"NaN"`):         "not a number",
	with("up_bytes", "1e999"):         "too large",
	with("up_bytes", "2e19"):          "too large",
	with("seq", "1e19"):               "too large",
	with("timestamp", "-5"):           "is negative",
	with("timestamp", "1e30"):         "too large",
	with("device_id", `" "`):          "is empty",
	with("device_id", `["d"]`):        "is not text",
	with("device_id", `"a\u001b[2J"`): `"a\x1b[2J" holds a control character`,
	with("device_id", "\"\xff\""):     "not UTF-8",

	`{"up_bytes":9,` + plainPayload[1:]:                          "given twice",
	with("timestamp", `"2026-03-01T10:00:00"`):                   "with a zone",
	with("timestamp", `"9999-12-31T23:00:00-05:00"`):             "outside the years",
	with("device_id", `"`+strings.Repeat("x", 129)+`"`):          "limits.id_length",
	with("seq", strings.Repeat("[", 32)+strings.Repeat("]", 32)): "limits.nesting",
	plainPayload + strings.Repeat(" ", 64<<10):                   "limits.payload",
}

func TestBadInputIsRejectedWithItsCause(t *testing.T) {
	for payload, cause := range badPayloads {
		inputs := decoderWith(t, nil).Decode(nil, "a/b", payload)
		require.Len(t, inputs, 1, cause)
		require.NotNil(t, inputs[0].Control, cause)
		kept := inputs[0].Control.Rejection
		require.Contains(t, kept.Cause, cause)
		require.Equal(t, "a/b", kept.Topic)
		require.Equal(t, payload[:min(len(payload), keptPayload)], string(kept.Payload))
	}
}

func TestWhatIsJustWithinALimitIsAccepted(t *testing.T) {
	for _, payload := range []string{
		with("device_id", `"`+strings.Repeat("é", 64)+`"`),
		`{"x":` + strings.Repeat("[", 31) + `"[[[["` + strings.Repeat("]", 31) + "," + plainPayload[1:],
		plainPayload + strings.Repeat(" ", 64<<10-len(plainPayload)),
	} {
		require.EqualValues(t, 1, accepted(t, decoderWith(t, nil).Decode(nil, "", payload)).Up)
	}
}

func TestABadRecordInABatchIsRejectedAlone(t *testing.T) {
	bad := with("up_bytes", "-1")
	inputs := decoderWith(t, nil).Decode(nil, "", "["+with("timestamp", "5")+","+bad+","+plainPayload+"]")
	require.Len(t, inputs, 3)
	require.EqualValues(t, 5, accepted(t, inputs[:1]).Timestamp.UnixMilli())
	require.Equal(t, &billing.Rejection{Device: "d", Cause: "up_bytes -1 is negative", Form: billing.FormRecord, Payload: []byte(bad)}, inputs[1].Control.Rejection)
	require.Equal(t, plainHeartbeat, inputs[2].Heartbeat)
}

const nestedPayload = `{"id":"d","boot_id":"b","rows":[{"t":1772359200000,"net":{"if":"eth0","tx":1,"rx":2},"seq":0}]}`

func nested(m *Mapping) {
	m.Records, m.DeviceID, m.Timestamp, m.Up, m.Down, m.Counter = "rows", "id", "t", "net.tx", "net.rx", "net.if"
}

func TestNestedRecordsTakeTheirDeviceFromAround(t *testing.T) {
	want := plainHeartbeat
	want.BootID, want.Counter, want.HasSeq = "b", "eth0", true
	require.Equal(t, want, accepted(t, decoderWith(t, nested).Decode(nil, "", nestedPayload)))
}

func TestTheDeviceMayComeFromTheTopic(t *testing.T) {
	d := decoderWith(t, func(m *Mapping) { m.DeviceID = "topic:2" })
	require.Equal(t, "pump-9", accepted(t, d.Decode(nil, "devices/pump-9/heartbeat", plainPayload)).Device)
	require.Contains(t, d.Decode(nil, "devices", plainPayload)[0].Control.Rejection.Cause, "no level 2")
	m := DefaultMapping()
	m.DeviceID = "topic:0"
	_, err := newDecoder(&Route{Mapping: m})
	require.ErrorContains(t, err, "from 1")
}

func TestAnIDThatDiffersFromTheTopicsIsRejected(t *testing.T) {
	d := decoderWith(t, func(m *Mapping) { m.IDLevel = 2 })
	for _, topic := range []string{"devices/d/heartbeat", "devices/d", ""} {
		require.Equal(t, plainHeartbeat, accepted(t, d.Decode(nil, topic, plainPayload)))
	}
	batch := d.Decode(nil, "devices/e/heartbeat", "["+plainPayload+","+with("device_id", `"e"`)+"]")
	require.Equal(t, "e", accepted(t, batch[1:]).Device)
	kept := batch[0].Control.Rejection
	require.Regexp(t, `"d".*"e".*payload\.check_topic`, kept.Cause)
	require.Equal(t, plainHeartbeat, accepted(t, decoderWith(t, nil).redecode(kept)), "once the check is off")
}

func TestARejectionDecodesToTheSameHeartbeatOnceTheMappingIsFixed(t *testing.T) {
	fixed := decoderWith(t, nested)
	for name, spoil := range map[string]func(*Mapping){
		"payload.records":   func(m *Mapping) { m.Records = "lines" },
		"payload.device_id": func(m *Mapping) { m.DeviceID = "serial" },
		"payload.up_bytes":  func(m *Mapping) { m.Up = "net.sent" },
	} {
		t.Run(name, func(t *testing.T) {
			kept := decoderWith(t, func(m *Mapping) { nested(m); spoil(m) }).Decode(nil, "", nestedPayload)[0].Control.Rejection
			require.Contains(t, kept.Cause, name)
			kept.Arrived = time.Unix(7, 0)
			want := accepted(t, fixed.Decode(nil, "", nestedPayload))
			want.Arrived = kept.Arrived
			require.Equal(t, want, accepted(t, fixed.redecode(kept)))
		})
	}
	require.Empty(t, fixed.redecode(&billing.Rejection{Form: billing.FormFinal, Payload: []byte(nestedPayload)}))
}

func FuzzDecode(f *testing.F) {
	for _, payload := range []string{plainPayload, nestedPayload, "[" + plainPayload + ",{}]", `{"a": "b}`, `{"a":"}"}`, `{"a":1,}`} {
		f.Add(payload)
	}
	for payload := range badPayloads {
		f.Add(payload[:min(len(payload), 300)])
	}
	decoders, codec := []*decoder{decoderWith(f, nil), decoderWith(f, nested)}, billing.InputCodec()
	f.Fuzz(func(t *testing.T, payload string) {
		for _, d := range decoders {
			inputs := d.Decode(nil, "t", payload)
			require.NotEmpty(t, inputs, "every message is accounted for")
			if len(payload) <= d.mapping.MaxPayload {
				general, _ := d.decodeAny(nil, "t", payload)
				require.Equal(t, general, inputs, "the short cut changes nothing")
			}
			for _, in := range inputs {
				data, err := codec.Append(nil, in)
				require.NoError(t, err)
				journaled, err := codec.Decode(codec.Version, data)
				require.NoError(t, err)
				require.Equal(t, in.Heartbeat, journaled.Heartbeat)
				require.True(t, utf8.ValidString(in.Key()))
				require.NotEmpty(t, cmp.Or(in.Key(), causeOf(in)))
			}
		}
	})
}

func causeOf(in billing.Input) string {
	if in.Control == nil {
		return ""
	}
	return in.Control.Rejection.Cause
}

// BenchmarkDecode shows what extractFlat buys, and that the default payload pays nothing for the other formats.
func BenchmarkDecode(b *testing.B) {
	byTopic := func(m *Mapping) { m.IDLevel = 2 }
	lines := func(count int) string { return strings.Repeat(goodLine+"\n", count) }
	for _, form := range []struct {
		name, payload string
		change        func(*Mapping)
	}{
		{"flat", plainPayload, byTopic},
		{"general", " " + plainPayload, byTopic},
		{"gzip", zip(b, plainPayload), gzipped},
		{"line", lines(1), influx},
		{"100_lines", lines(100), influx},
		{"1000_lines", lines(1000), influx},
		{"1000_lines_in_gzip", zip(b, lines(1000)), func(m *Mapping) { influx(m); gzipped(m) }},
	} {
		b.Run(form.name, func(b *testing.B) {
			d := decoderWith(b, form.change)
			var inputs []billing.Input
			for b.Loop() {
				inputs = d.Decode(inputs[:0], "devices/d/heartbeat", form.payload)
			}
			require.Nil(b, inputs[0].Control)
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(inputs)), "ns/heartbeat")
		})
	}
}

func (d *decoder) Decode(dst []billing.Input, topic, payload string) []billing.Input {
	dst, _ = d.decode(dst, topic, payload)
	return dst
}
