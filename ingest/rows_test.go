package ingest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func positions(m *Mapping) {
	m.DeviceID, m.Timestamp, m.TimestampUnit, m.Up, m.Down = "0", "1", time.Second, "2", "3"
}

func TestARecordMayBeAnArray(t *testing.T) {
	for _, c := range []struct {
		payload, want string
		change        func(*Mapping)
	}{
		{`["a",7,1,2]`, "a/@7:1+2", nil},
		{`[["a",7,1,2]]`, "a/@7:1+2", nil},
		{`[["a",7,1,2],["b",7,1],null,["c",8,3,4,"more"]]`, "a/@7:1+2 ! ! c/@8:3+4", nil},
		{`[{"0":"a","1":7,"2":1,"3":2}]`, "a/@7:1+2", nil},
		{`["a",7,{"tx":1},[2]]`, "a/@7:1+2", func(m *Mapping) { m.Up, m.Down = "2.tx", "3.0" }},
		{`{"data":[["a",7,1,2],["b",7,3,4]]}`, "a/@7:1+2 b/@7:3+4", func(m *Mapping) { m.Records = "data" }},
		{`{"data":["a",7,1,2]}`, "a/@7:1+2", func(m *Mapping) { m.Records = "data" }},
		{`[["a",7,1,2],["b",7,3,4]]`, "a/@7:1+2 b/@7:3+4", func(m *Mapping) { m.Records = "@this" }},
		{`{"id":"h","data":[[0,7,1,2],[0,8,3,4]]}`, "h/@7:1+2 h/@8:3+4", func(m *Mapping) { m.Records, m.DeviceID = "data", "id" }},
		{`{"a":[0,7,1,2],"b":[[0,7,3,4],[0,8,5,6]]}`, "a/@7:1+2 b/@7:3+4 b/@8:5+6", func(m *Mapping) { m.Records, m.DeviceID = "@this", "key:" }},
	} {
		d := decoderWith(t, func(m *Mapping) {
			if positions(m); c.change != nil {
				c.change(m)
			}
		})
		require.Equal(t, c.want, summarize(d.Decode(nil, "", c.payload)), c.payload)
	}
}

func TestWhereAndPathsGoByPositionInARow(t *testing.T) {
	r := routerWith(t, map[string][]string{"0": {"b"}}, positions)
	inputs, receipt := r.Decode(nil, "t", `[["a",7,1,2],["b",7,3,4]]`)
	require.Equal(t, "b/@7:3+4", summarize(inputs))
	require.Equal(t, 1, receipt.Skipped)
	require.Equal(t, map[string]string{"0": "a", "1": "7", "2": "1"}, routerWith(t, nil, func(*Mapping) {}).Paths("t", `["a",7,1]`))
}

func TestARejectedRowIsReplayed(t *testing.T) {
	inputs := decoderWith(t, nil).Decode(nil, "", `["a",7,1,2]`)
	require.Len(t, inputs, 1)
	require.Contains(t, causeOf(inputs[0]), `payload.up_bytes = "1"`)
	require.Equal(t, "a/@7:1+2", summarize(decoderWith(t, positions).redecode(inputs[0].Control.Rejection)))

	timeAround := func(m *Mapping) { positions(m); m.Records, m.Timestamp = "data", "t" }
	inputs = decoderWith(t, timeAround).Decode(nil, "", `{"t":9,"data":[["a",0,1,2],["b",0,3]]}`)
	fixed := decoderWith(t, func(m *Mapping) { timeAround(m); m.Down = "" })
	require.Equal(t, "b/@9:3+0", summarize(fixed.redecode(inputs[1].Control.Rejection)))
}

func TestAnAbsentCountIsZeroOnlyWhereThatIsSet(t *testing.T) {
	zero := func(m *Mapping) { m.Absent = "zero" }
	for payload, want := range map[string]string{
		with("up_bytes", ""):              "d/@1772359200:0+2",
		with("down_bytes", "null"):        "d/@1772359200:1+0",
		`{"device_id":"d","timestamp":0}`: "d/@0:0+0",
		with("up_bytes", `"n/a"`):         "!",
		with("timestamp", ""):             "!",
		with("device_id", ""):             "!",
	} {
		require.Equal(t, want, summarize(decoderWith(t, zero).Decode(nil, "", payload)), payload)
	}
	require.Equal(t, "a/@7:1+0", summarize(decoderWith(t, func(m *Mapping) { positions(m); zero(m) }).Decode(nil, "", `["a",7,1]`)))
	require.Equal(t, "r/w@7:0+2", summarize(decoderWith(t, func(m *Mapping) { influx(m); zero(m) }).Decode(nil, "", "net,host=r,if=w rx=2i 7")))
	require.Contains(t, causeOf(decoderWith(t, nil).Decode(nil, "", with("up_bytes", ""))[0]), `payload.absent = "zero"`)
}
