package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestForbiddenAndOversizedMessagesAreAnsweredAndNeverBilled(t *testing.T) {
	plainAndOverTLS(t, func(t *testing.T, g listening) {
		password, _ := issue(t, "device", "add", "pump", "--addr", g.GRPC)
		login := v5.Connect{UsernameFlag: true, Username: "pump", PasswordFlag: true, Password: []byte("guess")}
		_, err := g.tryConnect(login)
		require.ErrorContains(t, err, "0x87")
		login.Password = []byte(password)
		pump := g.connect(login)

		valves := testenv.Heartbeat("valve", time.Now(), 1000)
		for _, topic := range []string{testenv.Topic("valve"), "elsewhere"} {
			require.EqualValues(t, v5.PubackNotAuthorized, pump.publish(topic, valves), topic)
		}
		// The start of this payload is a whole heartbeat.
		require.Zero(t, pump.publish(testenv.Topic("pump"), testenv.Heartbeat("pump", time.Now(), 1000)+strings.Repeat(" ", 20*mb)))
		pump.beat("pump", 5)
		g.AwaitBytes(5)

		rejects := testenv.Rows[struct{ Cause string }](t, "rejects", "--addr", g.GRPC)
		require.Len(t, rejects, 3)
		for i, says := range []string{"only on its own topic", "only on its own topic", "over limits.payload"} {
			require.Contains(t, rejects[i].Cause, says)
		}
		replay := testenv.Rows[json.RawMessage](t, "rejects", "replay", "--addr", g.GRPC)[0]
		require.JSONEq(t, `{"replayed":0,"heartbeats":0,"still_rejected":3}`, string(replay))
		pump.beat("pump", 2)
		g.AwaitBytes(7)
	})
}

// sendAndAwaitTheEnd sends bytes that must cost the connection.
func sendAndAwaitTheEnd(t *testing.T, conn net.Conn, data string) {
	t.Helper()
	_, err := io.WriteString(conn, data)
	require.NoError(t, err)
	_, err = io.Copy(io.Discard, conn)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestBadInputCostsOnlyItsConnectionAndIsShown(t *testing.T) {
	plainAndOverTLS(t, func(t *testing.T, g listening) {
		const hostile, repeats = "<b>\x1b[2J\nlevel=ERROR %s", 100
		device := g.connect(v5.Connect{})
		device.beat("pump", 1)
		stalled := g.connect(v5.Connect{})
		_, err := io.WriteString(stalled, "\x30\x7fhalf")
		require.NoError(t, err)

		refuse := func(at listening, data string) {
			conn, err := at.dial()
			require.NoError(t, err)
			sendAndAwaitTheEnd(t, conn, data)
		}
		refusals := map[string]string{
			"GET / HTTP/1.1\r\n\r\n":                           "it speaks HTTP",
			"\x16\x03\x01\x00\x05hello":                        "it begins a TLS handshake",
			"\x10\xff\xff\xff\xff\x01":                         "over four bytes",
			"\x10\xff\xff\xff\x7f":                             "announces a packet of 268435455 bytes",
			"\x10\x0c\x00\x04MQTT\x09\x02\x00\x00\x00\x00":     "level 9",
			"\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01\xff": "UTF-8",
		}
		for data, says := range refusals {
			refuse(g, data)
			g.AwaitLog(says)
		}
		rude := g.connect(v5.Connect{ClientID: hostile + strings.Repeat("x", 20_000)})
		rude.send(&v5.Publish{Topic: hostile + "/#", Payload: []byte("{}")})
		require.EqualValues(t, v5.DisconnectTopicNameInvalid, nextPacket[*v5.Disconnect](rude).ReasonCode)
		g.AwaitLog("is no topic")
		for range repeats {
			refuse(g, "nonsense")
		}
		refused := len(refusals) + repeats
		if g.trust != nil {
			refuse(listening{Server: g.Server, addr: g.addr}, "\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00")
			g.AwaitLog("TLS handshake failed")
			refused++
		}
		require.NoError(t, stalled.Close())
		g.AwaitLog("in the middle of a packet")
		require.EqualValues(t, v5.PubackNoMatchingSubscribers, device.publish(hostile, "{}"))
		device.beat("pump", 2)
		g.AwaitBytes(3)

		log := g.Log.String()
		require.Less(t, strings.Count(log, "refused a client"), 15)
		require.Less(t, len(log), 8000)
		require.NotContains(t, log, "\x1b")
		require.NotContains(t, log, "\nlevel=ERROR")
		require.Empty(t, problems(g.Server))
		everyViewShows(t, g, refused)
	})
}

// everyViewShows expects one connection, so many refusals, two clients that were cut off, and three answers.
func everyViewShows(t *testing.T, g listening, refused int) {
	stats := g.stats()
	require.Equal(t, []int64{1, int64(refused), 2}, []int64{stats.GetConnections(), stats.GetRefused(), stats.GetCutOff()})
	require.Positive(t, stats.GetAckTime().AsDuration())

	require.EqualValues(t, 1, g.metric("connections"))
	require.EqualValues(t, refused, g.metric(`refused_total{cause="malformed"}`)+g.metric(`refused_total{cause="tls"}`))
	require.EqualValues(t, 3, g.metric("acks_total"))
	require.Positive(t, g.metric("ack_seconds_total"))
	require.Positive(t, g.metric("slowest_ack_seconds"))

	_, page := get(t, http.DefaultClient, "http://"+g.HTTP+"/", nil)
	for view, shown := range map[string]struct{ text, pattern string }{
		"status": {testenv.Run(t, "status", "--addr", g.GRPC).Stdout, `(?s)connections\W+1\n.*refused\W+%d\n.*ack.time\W+\d`},
		"page":   {page, `(?s)<b>1</b> connected.*<b>%d</b> refused.*acknowledged within <b>\d`},
		"doctor": {testenv.Try(t, append([]string{"doctor"}, g.Args[1:]...)...).Stdout, `1 connected.* %d refused.*acknowledged within \d`},
	} {
		require.Regexp(t, fmt.Sprintf(shown.pattern, refused), shown.text, view)
		require.NotContains(t, shown.text, "<b>\x1b", view)
	}
}
