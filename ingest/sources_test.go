package ingest

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
)

func routerWith(t testing.TB, where map[string][]string, change func(*Mapping)) *Router {
	m := DefaultMapping()
	change(&m)
	r, err := NewRouter(Route{Topic: "#", Mapping: m, Where: where, Source: &billing.Source{Name: "s"}})
	require.NoError(t, err)
	return r
}

func zip(t testing.TB, text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	require.NoError(t, errors.Join(err, w.Close()))
	return out.String()
}

// summarize gives each input as "device/counter@seconds:up+down", or "!" for a rejection.
func summarize(inputs []billing.Input) string {
	var words []string
	for _, in := range inputs {
		word := "!"
		if h := in.Heartbeat; in.Control == nil {
			word = fmt.Sprintf("%s/%s@%d:%d+%d", h.Device, h.Counter, h.Timestamp.Unix(), h.Up, h.Down)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func influx(m *Mapping) {
	m.Format, m.TimestampUnit, m.DeviceID, m.Counter, m.Up, m.Down = "influx", time.Second, "tags.host", "tags.if", "fields.tx", "fields.rx"
}

func keyed(m *Mapping) {
	m.Records, m.DeviceID, m.Timestamp, m.TimestampUnit, m.Up, m.Down = "@this", "key:", "t", time.Second, "n", ""
}

func gzipped(m *Mapping) { m.Compression = "gzip" }

const goodLine = "net,host=r,if=w tx=1i,rx=2u 7"

var linePayloads = map[string]string{
	goodLine: "r/w@7:1+2",
	"# a comment\r\n\r\n" + goodLine + "\r\n\x00":                "r/w@7:1+2",
	`n\ et,host=a\ b\,c,if=w tx=1,rx=18446744073709551615u 7`:    "a b,c/w@7:1+18446744073709551615",
	"net,host=r,if=w note=\"two\nlines\",tx=1i,rx=2i 7\n":        "r/w@7:1+2",
	"net,host=r,if=w note=\"never closed\n" + goodLine:           "! r/w@7:1+2",
	"garbage\n" + goodLine + "\nnet,host=r,if=w tx=1i,rx=2i\n":   "! r/w@7:1+2 !",
	"net,host=r,if=w tx=1x,rx=2i 7\nnet,host=r,if=w tx=-1i,rx=2": "! !",
}

func TestABadLineIsRejectedAlone(t *testing.T) {
	d := decoderWith(t, influx)
	for payload, want := range linePayloads {
		require.Equal(t, want, summarize(d.Decode(nil, "", payload)), payload)
	}
	kept := d.Decode(nil, "", "garbage\n"+goodLine)[0].Control.Rejection
	require.Equal(t, "garbage", string(kept.Payload))
	require.Contains(t, kept.Cause, "not line protocol")
}

func TestTheWrongFormatNamesTheSetting(t *testing.T) {
	require.Contains(t, causeOf(decoderWith(t, nil).Decode(nil, "", goodLine)[0]), `payload.format = "influx"`)
	require.Contains(t, causeOf(decoderWith(t, influx).Decode(nil, "", plainPayload)[0]), "the payload is JSON, but payload.format")
	require.Contains(t, causeOf(decoderWith(t, nil).Decode(nil, "", zip(t, plainPayload))[0]), `payload.compression = "gzip"`)
}

func TestManyBadLinesReplayWithoutTheGoodOnes(t *testing.T) {
	inputs := decoderWith(t, influx).Decode(nil, "", strings.Repeat(goodLine+"\nnet,host=q,if=w tx=1i 7\n", maxRejections+1))
	require.Equal(t, strings.Repeat("r/w@7:1+2 ", maxRejections+1)+"!", summarize(inputs))
	replayed := decoderWith(t, func(m *Mapping) { influx(m); m.Down = "" }).redecode(inputs[maxRejections+1].Control.Rejection)
	require.Equal(t, strings.Repeat("q/w@7:1+0 ", maxRejections+1), summarize(replayed)+" ")
}

func TestWhereSkipsWhatLacksAPathOrDoesNotMatch(t *testing.T) {
	r := routerWith(t, map[string][]string{"tags.if": {"w*", "p?"}, "fields.up": {"true"}}, influx)
	inputs, receipt := r.Decode(nil, "t", `net,host=r,if=w/0 tx=1,rx=2,up=T 7
net,host=r,if=p0 tx=3,rx=4,up=true 7
net,host=r,if=w1 tx=1,rx=2,up=f 7
net,host=r,if=eth0 tx=1,rx=2,up=t 7
net,host=r segments=9i 7`)
	require.Equal(t, "r/w/0@7:1+2 r/p0@7:3+4", summarize(inputs))
	require.Equal(t, Receipt{Source: "s", Skipped: 3}, receipt)

	inputs, receipt = routerWith(t, map[string][]string{"kind": {"usage"}}, func(*Mapping) {}).Decode(nil, "t", plainPayload)
	require.Empty(t, inputs)
	require.Equal(t, 1, receipt.Skipped)
}

func TestWhereMatchesARecordsName(t *testing.T) {
	inputs, receipt := routerWith(t, map[string][]string{"key:": {"w*"}}, keyed).Decode(nil, "t", `{"t":7,"fw":"1.2","w0":{"n":1},"e0":{"n":2}}`)
	require.Equal(t, "w0/@7:1+0", summarize(inputs))
	require.Equal(t, 2, receipt.Skipped)
}

func TestGzipAndTrailingNULs(t *testing.T) {
	d := decoderWith(t, gzipped)
	whole := zip(t, plainPayload)
	for _, payload := range []string{
		whole, whole + "\x00\x00", zip(t, plainPayload+"\x00"), zip(t, plainPayload[:9]) + zip(t, plainPayload[9:]), plainPayload, plainPayload + "\n\x00\x00",
	} {
		require.Equal(t, plainHeartbeat, accepted(t, d.Decode(nil, "", payload)))
	}
	for _, payload := range []string{whole[:len(whole)-1], whole[:20], whole + "junk"} {
		require.Contains(t, causeOf(d.Decode(nil, "", payload)[0]), "damaged or cut short")
	}
}

func TestGzipIsUnpackedOnlyUpToTheLimit(t *testing.T) {
	d := decoderWith(t, gzipped)
	atLimit := plainPayload + strings.Repeat(" ", 64<<10-len(plainPayload))
	require.Equal(t, plainHeartbeat, accepted(t, d.Decode(nil, "", zip(t, atLimit))))
	kept := d.Decode(nil, "", zip(t, atLimit+" "))[0].Control.Rejection
	require.Equal(t, plainHeartbeat, accepted(t, decoderWith(t, func(m *Mapping) { gzipped(m); m.MaxPayload++ }).redecode(kept)))

	bomb := zip(t, strings.Repeat(" ", 32<<20))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	cause := causeOf(d.Decode(nil, "", bomb)[0])
	runtime.ReadMemStats(&after)
	require.Contains(t, cause, "unpacks to over limits.payload")
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}

func TestAUnitScalesExactlyAndRoundsDown(t *testing.T) {
	for given, want := range map[string]uint64{
		"B 1.9": 1, "kB 0.0019": 1, "MB 25.1": 25_100_000, "GB 9007199.254740993": 9007199254740993, "KiB 1.5": 1536,
		"MiB 1": 1 << 20, "GiB 1e-3": 1073741, "bit 15": 1, "bit 18446744073709551624": 1<<61 + 1, "MB 1e-999": 0,
	} {
		unit, value, _ := strings.Cut(given, " ")
		require.Equal(t, want, accepted(t, decoderWith(t, func(m *Mapping) { m.Unit = unit }).Decode(nil, "", with("up_bytes", value))).Up, given)
	}
	r := routerWith(t, nil, func(m *Mapping) { m.Unit = "kB" })
	inputs, _ := r.Decode(nil, "", "["+plainPayload+","+with("up_bytes", "2e16")+"]")
	require.Equal(t, &billing.Source{Name: "s", UnitBits: 8000}, inputs[0].Heartbeat.Source)
	require.Contains(t, causeOf(inputs[1]), "too large")
}

func TestWrittenTimes(t *testing.T) {
	for _, c := range []struct {
		zone, written, utc string
		repeats            time.Duration
	}{
		{"", "2026-03-01T11:00:00.5+0100", "2026-03-01T10:00:00.5Z", 0},
		{"", "2026-03-01 11:00:00 +01:00", "2026-03-01T10:00:00Z", 0},
		{"", "2026-03-01 18:00:00+08", "2026-03-01T10:00:00Z", 0},
		{"Asia/Shanghai", "2026-03-01T10:00:00Z", "2026-03-01T10:00:00Z", 0},
		{"Asia/Shanghai", "2026-03-01 18:00:00.25", "2026-03-01T10:00:00.25Z", 0},
		{"America/New_York", "2026-03-08T02:30:00", "2026-03-08T07:30:00Z", 0},
		{"Europe/Berlin", "2026-03-29T02:30:00", "2026-03-29T01:30:00Z", 0},
		{"Europe/Berlin", "2026-03-29T03:00:00", "2026-03-29T01:00:00Z", 0},
		{"Europe/Berlin", "2026-10-25T01:59:59", "2026-10-24T23:59:59Z", 0},
		{"Europe/Berlin", "2026-10-25T02:00:00", "2026-10-25T00:00:00Z", time.Hour},
		{"Europe/Berlin", "2026-10-25T03:00:00", "2026-10-25T02:00:00Z", 0},
		{"America/New_York", "2026-11-01T01:30:00", "2026-11-01T05:30:00Z", time.Hour},
		{"Australia/Lord_Howe", "2026-04-05T01:45:00", "2026-04-04T14:45:00Z", 30 * time.Minute},
	} {
		h := accepted(t, decoderWith(t, func(m *Mapping) { m.TimeZone = c.zone }).Decode(nil, "", with("timestamp", `"`+c.written+`"`)))
		require.Equal(t, c.utc, h.Timestamp.Format(time.RFC3339Nano), c)
		require.Equal(t, c.repeats, h.Repeats, c)
	}
}

func TestADeltaWithNoClockNeedsItsSeqOrEventID(t *testing.T) {
	d := decoderWith(t, func(m *Mapping) { m.Timestamp = "" })
	require.Contains(t, causeOf(d.Decode(nil, "", plainPayload)[0]), "payload.seq")
	h := accepted(t, d.Decode(nil, "", with("seq", "4")))
	require.True(t, h.NoClock)
	require.Zero(t, h.Timestamp.Unix())

	d = decoderWith(t, func(m *Mapping) { m.Timestamp, m.EventID = "", "event_id" })
	require.Contains(t, causeOf(d.Decode(nil, "", plainPayload)[0]), "payload.event_id")
	require.Equal(t, "17", accepted(t, d.Decode(nil, "", with("event_id", "17"))).EventID)
}

func TestIDsAreFoldedOnBothSidesOfTheTopicCheck(t *testing.T) {
	d := decoderWith(t, func(m *Mapping) { m.IDCase, m.IDLevel, m.Counter = "upper", 2, "topic:3" })
	h := accepted(t, d.Decode(nil, "devices/aB/wan", with("device_id", `"Ab"`)))
	require.Equal(t, []string{"AB", "wan"}, []string{h.Device, h.Counter})
	require.Contains(t, causeOf(d.Decode(nil, "devices/ac/wan", with("device_id", `"Ab"`))[0]), "differs")
}

var keyedPayloads = map[string]string{
	`{"a.b":{"t":1,"n":5},"c":[{"t":1,"n":6},{"t":2,"n":7}],"d":[]}`:   "a.b/@1:5+0 c/@1:6+0 c/@2:7+0",
	`{"a":{"n":5},"t":9,"b":{"t":1,"n":6}}` + "\n":                     "a/@9:5+0 b/@1:6+0",
	`[{"t":{"t":1,"n":5}},{"":{"t":1,"n":5},"b":{"t":1,"n":6},"c":3}]`: "t/@1:5+0 ! b/@1:6+0 !",
	`{"t":1,"n":5}`: "!",
}

func TestTheMembersOfAnObjectAreRecords(t *testing.T) {
	for payload, want := range keyedPayloads {
		require.Equal(t, want, summarize(decoderWith(t, keyed).Decode(nil, "", payload)), payload)
	}
}

func TestARejectedRecordKeepsItsNameAndTheTimeAroundIt(t *testing.T) {
	for payload, change := range map[string]func(*Mapping){
		` [ {"a":{"n":5},"t":9,"b":[{"n":1},{"m":6}],"c":[]}]`:           keyed,
		`{"t":9,"in":{"a":{"n":5},"b":{"m":6}}}`:                         func(m *Mapping) { keyed(m); m.Records = "in" },
		` [1, {"t":9,"in":[{"id":"a","n":5},{"id":"b","m":6}],"end":1}]`: func(m *Mapping) { keyed(m); m.Records, m.DeviceID = "in", "id" },
	} {
		inputs := decoderWith(t, change).Decode(nil, "", payload)
		fixed := decoderWith(t, func(m *Mapping) { change(m); m.Up = "m" })
		require.Equal(t, "b/@9:6+0", summarize(fixed.redecode(inputs[len(inputs)-1].Control.Rejection)), payload)
	}
}

func TestRejectionsDoNotMultiplyALargeEnvelope(t *testing.T) {
	payload := `{"t":9,"device_id":"d","pad":"` + strings.Repeat("x", 60<<10) + `","in":[` + strings.Repeat(`{"n":-1},`, 90) + `{"n":1}]}`
	inputs := decoderWith(t, func(m *Mapping) { keyed(m); m.Records, m.DeviceID = "in", "device_id" }).Decode(nil, "", payload)
	require.Equal(t, "d/@9:1+0 !", summarize(inputs))
}

func TestTheFirstRouteThatMatchesReadsAMessage(t *testing.T) {
	other := DefaultMapping()
	other.Up = "tx"
	narrow := Route{Topic: "a/+/x", Mapping: DefaultMapping(), Source: &billing.Source{Name: "narrow"}}
	r, err := NewRouter(narrow, Route{Topic: "a/#", Mapping: other, Source: &billing.Source{Name: "wide"}})
	require.NoError(t, err)
	for _, topic := range []string{"a/d/x", ""} {
		inputs, _ := r.Decode(nil, topic, plainPayload)
		require.Equal(t, "narrow", accepted(t, inputs).Source.Name)
	}
	inputs, _ := r.Decode(nil, "a/d/y", plainPayload)
	require.Equal(t, "wide", inputs[0].Control.Rejection.Source)
	require.Contains(t, causeOf(inputs[0]), "source.up_bytes")

	inputs, _ = r.Decode(nil, "b", plainPayload)
	require.Contains(t, causeOf(inputs[0]), "no source")
	require.Empty(t, r.Redecode(inputs[0].Control.Rejection))
	require.Equal(t, "d", accepted(t, routerWith(t, nil, func(*Mapping) {}).Redecode(inputs[0].Control.Rejection)).Device)
}

func TestPathsAreThoseThatAMappingCanUse(t *testing.T) {
	require.Equal(t, map[string]string{"name": "net", "tags.host": "r", "tags.if": "w", "fields.tx": "1", "fields.rx": "2", "timestamp": "7"},
		routerWith(t, nil, influx).Paths("t", goodLine))
	require.Equal(t, map[string]string{"t": "9", "n": "5", `x\.y.0`: "1"}, routerWith(t, nil, keyed).Paths("t", `{"t":9,"a":{"n":5},"b":{"x.y":[1,2]}}`))
	require.Equal(t, map[string]string{"id": "d", "rows.0.n": "5"}, routerWith(t, nil, gzipped).Paths("t", zip(t, `{"id":"d","rows":[{"n":5}]}`)))
}

func FuzzRoutes(f *testing.F) {
	for _, seeds := range []map[string]string{linePayloads, keyedPayloads} {
		for payload := range seeds {
			f.Add(payload)
			f.Add(zip(f, payload))
		}
	}
	f.Add(`{"device_id":"D","timestamp":"2026-10-25 02:30:00","up_bytes":1.5,"down_bytes":"2e3","e":1}` + "\x00")
	routers := []*Router{
		routerWith(f, map[string][]string{"tags.if": {"w*"}}, func(m *Mapping) { influx(m); gzipped(m) }),
		routerWith(f, nil, func(m *Mapping) { keyed(m); gzipped(m); m.MaxPayload = 256 }),
		routerWith(f, nil, func(m *Mapping) { m.Unit, m.TimeZone, m.IDCase, m.EventID = "kB", "Europe/Berlin", "lower", "e" }),
	}
	codec := billing.InputCodec()
	f.Fuzz(func(t *testing.T, payload string) {
		for _, r := range routers {
			inputs, receipt := r.Decode(nil, "t", payload)
			if len(inputs)+receipt.Skipped == 0 {
				text, _ := r.decoders[0].unpack(payload)
				require.True(t, strings.HasPrefix(strings.TrimSpace(text), "#"), "only comments go unaccounted for")
			}
			r.Paths("t", payload)
			for _, in := range inputs {
				data, err := codec.Append(nil, in)
				require.NoError(t, err)
				journaled, err := codec.Decode(codec.Version, data)
				require.NoError(t, err)
				require.Equal(t, in.Heartbeat, journaled.Heartbeat)
				require.True(t, utf8.ValidString(in.Key()+causeOf(in)))
				if in.Control != nil {
					for _, again := range r.Redecode(in.Control.Rejection) {
						require.NotNil(t, again.Control, "a replay by the same mapping bills nothing")
					}
				}
			}
		}
	})
}

func TestADeltaOverItsLimitIsKeptAsSentAndPassesAHigherOne(t *testing.T) {
	const sent = `{ "device_id": "d", "timestamp": 1, "up_bytes": 6, "down_bytes": 5, "rssi": -70 }`
	inputs, _ := routerWith(t, nil, func(m *Mapping) { m.MaxDelta = 10 }).Decode(nil, "t", sent)
	kept := inputs[0].Control.Rejection
	require.Equal(t, []string{"d", "its bytes are over limits.usage (10)", sent}, []string{kept.Device, kept.Cause, string(kept.Payload)})
	require.EqualValues(t, 6, accepted(t, routerWith(t, nil, func(m *Mapping) { m.MaxDelta = 11 }).Redecode(kept)).Up)
}
