package ingest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func zeroAt(path string) func(*Mapping) {
	return func(m *Mapping) { m.Absent, m.Up = "zero", path }
}

func holding(members string) string {
	return fmt.Sprintf(`{"device_id":"d","timestamp":0,"down_bytes":2,%s}`, members)
}

func TestAMistypedCountIsRejectedAndNotZero(t *testing.T) {
	for _, typed := range []string{"up_btyes", "up_byte", "up_bytess", "up_bites", "upBytes", "UP-BYTES", "bytes_up", "up_bytes\u00a0", "up.bytes"} {
		inputs := decoderWith(t, zeroAt(typed)).Decode(nil, "", holding(`"up_bytes":1`))
		require.Contains(t, causeOf(inputs[0]), `the record has "up_bytes"`, typed)
		require.Equal(t, "d/@0:1+2", summarize(decoderWith(t, zeroAt("up_bytes")).redecode(inputs[0].Control.Rejection)), typed)
	}
	require.Equal(t, "!", summarize(decoderWith(t, zeroAt("stast.tx")).Decode(nil, "", holding(`"stats":{"tx":1}`))))
}

func TestAnotherCountIsNoSlipForOneThatIsLeftOut(t *testing.T) {
	for path, other := range map[string]string{
		"wan_tx": "lan_tx", "wanTxBytes": "wwanTxBytes", "eth0_tx": "eth1_tx", "port12": "port21", "tx_bytes": "rx_bytes",
		"tx": "t", "up": "uptime", "sim10001": "sim10002",
	} {
		require.Equal(t, "d/@0:0+2", summarize(decoderWith(t, zeroAt(path)).Decode(nil, "", holding(`"`+other+`":1`))), path)
	}
	require.Equal(t, "d/@0:0+2", summarize(decoderWith(t, zeroAt("bytes_down")).Decode(nil, "", holding(`"a":1`))), "a path that is read is no slip")
	d := decoderWith(t, zeroAt("bytes"))
	require.Equal(t, "d/@0:1+2", summarize(d.Decode(nil, "", holding(`"bytes":1,"byte":7`))))
	require.Equal(t, "d/@0:0+2", summarize(d.Decode(nil, "", holding(`"byte":7`))), "a path that has matched is no typo")
}

func TestACountThatNeverMatchesIsReported(t *testing.T) {
	r := routerWith(t, nil, zeroAt("sent"))
	r.Decode(nil, "t", holding(`"tx":1`))
	require.Empty(t, r.NeverMatched(2))
	r.Decode(nil, "t", holding(`"tx":1`))
	require.Len(t, r.NeverMatched(2), 1)
	require.Contains(t, r.NeverMatched(2)[0], `"sent" (source.up_bytes)`)
	r.Decode(nil, "t", holding(`"sent":1`))
	require.Empty(t, r.NeverMatched(2))
}
