package ingest

import (
	"fmt"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
)

func TestAMessageOfTooManyRecordsIsKeptWholeAsOneRejection(t *testing.T) {
	ones := strings.Repeat("1,", 32_000) + "1"
	for payload, change := range map[string]func(*Mapping){
		"[" + ones + "]":          nil,
		`{"rows":[` + ones + "]}": nested,
		"[" + strings.Repeat(`{"rows":[1,1,1,1,1,1,1,1,1]},`, 2000) + "1]": nested,
	} {
		inputs := decoderWith(t, change).Decode(nil, "a/b", payload)
		require.Equal(t, 1, len(inputs))
		kept := inputs[0].Control.Rejection
		require.Regexp(t, `over 4096 records.*limits\.payload`, kept.Cause)
		require.Equal(t, billing.FormMessage, kept.Form)
		require.Equal(t, payload, string(kept.Payload))
	}
}

func TestManyBadRecordsAreOneRejectionThatReplaysOnlyThem(t *testing.T) {
	var records []string
	for i := range 2 * (maxRejections + 1) {
		records = append(records, fmt.Sprintf(`{"device_id":"d","timestamp":%d,"up_bytes":1,"down_bytes":1,"rx":2%s}`, i, []string{"", `,"dn":1`}[i%2]))
	}
	array := "[" + strings.Join(records, ", ") + "]"
	for payload, path := range map[string]string{" " + array: "", `{"a":{"rows":` + array + "}}": "a.rows", ` [{"rows":` + array + "}]": "rows"} {
		inputs := decoderWith(t, func(m *Mapping) { m.Records, m.Down = path, "dn" }).Decode(nil, "", payload)
		require.Equal(t, maxRejections+2, len(inputs))
		kept := inputs[maxRejections+1].Control.Rejection
		require.Regexp(t, `^101 records .*"dn"`, kept.Cause)

		replayed := decoderWith(t, func(m *Mapping) { m.Records, m.Down = path, "rx" }).redecode(kept)
		require.Equal(t, maxRejections+1, len(replayed))
		for i := range replayed {
			require.EqualValues(t, 2*i+1, accepted(t, inputs[i:i+1]).Timestamp.UnixMilli())
			require.EqualValues(t, 2*i, accepted(t, replayed[i:i+1]).Timestamp.UnixMilli())
		}
	}
}

func TestInputsDoNotKeepALargeMessageInMemory(t *testing.T) {
	for _, record := range []string{plainPayload, with("up_bytes", "-1")} {
		payload := record + strings.Repeat(" ", 60<<10)
		in := decoderWith(t, nil).Decode(nil, "", payload)[0]
		device := in.Heartbeat.Device
		if in.Control != nil {
			device = in.Control.Rejection.Device
		}
		require.Equal(t, "d", device)
		require.NotSame(t, unsafe.StringData(payload[len(`{"device_id":"`):]), unsafe.StringData(device))
	}
}
