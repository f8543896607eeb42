package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// This file has what the listener's tests share.

func problems(g *testenv.Server) string {
	return strings.Join(g.Status().GetGateway().GetProblems(), "\n")
}

// listening is a gateway that devices connect to. Without TLS, ca is empty and trust is nil.
type listening struct {
	*testenv.Server
	addr, ca string
	trust    *tls.Config
}

func newListening(t *testing.T, secure bool, flags ...string) (g listening) {
	t.Helper()
	if secure {
		ca := testenv.NewCA(t)
		pem, err := os.ReadFile(ca.Cert)
		require.NoError(t, err)
		g.ca, g.trust = ca.Cert, &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
		require.True(t, g.trust.RootCAs.AppendCertsFromPEM(pem))
		flags = append(ca.Issue("gw", year).Flags("mqtt"), flags...)
	}
	g.Server = testenv.NewGateway(t, flags...)
	if g.addr = strings.TrimPrefix(g.Broker, "tcp://"); secure {
		g.Broker = "mqtts://" + g.addr
	}
	return g
}

// plainAndOverTLS runs a test on two gateways that have started.
func plainAndOverTLS(t *testing.T, test func(*testing.T, listening), flags ...string) {
	t.Parallel()
	for name, secure := range map[string]bool{"plain": false, "TLS": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newListening(t, secure, flags...)
			g.Start()
			test(t, g)
		})
	}
}

func (g listening) stats() *pb.ListenerStatus { return g.Status().GetGateway().GetListener() }

func (g listening) metric(series string) float64 {
	g.T.Helper()
	_, all := get(g.T.(*testing.T), http.DefaultClient, "http://"+g.HTTP+"/metrics", nil)
	found := regexp.MustCompile(`(?m)^meterd_listener_` + regexp.QuoteMeta(series) + ` (.*)$`).FindStringSubmatch(all)
	require.NotNil(g.T, found, series)
	value, err := strconv.ParseFloat(found[1], 64)
	require.NoError(g.T, err)
	return value
}

// mosquittoFlags point mosquitto_pub or mosquitto_sub at the gateway.
func (g listening) mosquittoFlags(more ...string) []string {
	host, port, _ := net.SplitHostPort(g.addr)
	if g.ca != "" {
		more = append(more, "--cafile", g.ca)
	}
	return append([]string{"-h", host, "-p", port}, more...)
}

// dial leaves any TLS handshake to the first read or write.
func (g listening) dial() (net.Conn, error) {
	conn, err := net.Dial("tcp", g.addr)
	if err != nil {
		return nil, err
	}
	g.T.Cleanup(func() { _ = conn.Close() }) // The test may have closed it.
	if err := conn.SetDeadline(time.Now().Add(testenv.Patience)); err != nil || g.trust == nil {
		return conn, err
	}
	return tls.Client(conn, g.trust), nil
}

// bareClient speaks MQTT 5 a packet at a time, so that a test decides what is sent, read and acknowledged.
type bareClient struct {
	net.Conn
	t testing.TB
}

func (g listening) tryConnect(hello v5.Connect) (bareClient, error) {
	conn, err := g.dial()
	require.NoError(g.T, err)
	c := bareClient{conn, g.T}
	hello.ProtocolName, hello.ProtocolVersion = "MQTT", 5
	if _, err := hello.WriteTo(conn); err != nil {
		return c, err
	}
	answer, err := v5.ReadPacket(conn)
	if err == nil && answer.Content.(*v5.Connack).ReasonCode != 0 {
		err = fmt.Errorf("refused with the code %#x", answer.Content.(*v5.Connack).ReasonCode)
	}
	return c, err
}

func (g listening) connect(hello v5.Connect) bareClient {
	g.T.Helper()
	c, err := g.tryConnect(hello)
	require.NoError(g.T, err)
	return c
}

func (c bareClient) send(packet v5.Packet) {
	c.t.Helper()
	_, err := packet.WriteTo(c)
	require.NoError(c.t, err)
}

// nextPacket reads a packet, which must be of that type.
func nextPacket[P v5.Packet](c bareClient) P {
	c.t.Helper()
	packet, err := v5.ReadPacket(c)
	require.NoError(c.t, err)
	content, ok := packet.Content.(P)
	require.True(c.t, ok, "got %v", packet)
	return content
}

// publish returns the reason code of the answer.
func (c bareClient) publish(topic, payload string) byte {
	c.t.Helper()
	c.send(&v5.Publish{Topic: topic, Payload: []byte(payload), QoS: 1, PacketID: 1})
	return nextPacket[*v5.Puback](c).ReasonCode
}

func (c bareClient) beat(device string, bytes uint64) {
	c.t.Helper()
	require.Zero(c.t, c.publish(testenv.Topic(device), testenv.Heartbeat(device, time.Now(), bytes)))
}

func (c bareClient) subscribe(filter string) {
	c.t.Helper()
	c.send(&v5.Subscribe{PacketID: 1, Subscriptions: []v5.SubOptions{{Topic: filter, QoS: 1}}})
	require.Equal(c.t, []byte{1}, nextPacket[*v5.Suback](c).Reasons)
}
