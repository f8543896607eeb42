package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/internal/tools/simulate"
)

var (
	steadySpan   = flag.Duration("listener-span", time.Minute, "how long a steady fleet is measured; only whole minutes count the closing of windows fairly")
	listenerSize = flag.Float64("listener-scale", 1, "multiplies the listener benchmarks' numbers of devices")
)

func scaled(devices int) int { return max(1, int(float64(devices)**listenerSize)) }

// contender is one side of a comparison: a gateway, or Mosquitto with mosquitto_sub.
type contender struct {
	// label starts the names of its figures.
	label, url string
	// daemons begins with the one that holds the connections.
	daemons []*testenv.Daemon
	// requireAll waits for every heartbeat. No figure can be read after it.
	requireAll func()
}

func (r *contender) usage() (sum testenv.Usage) {
	for _, d := range r.daemons {
		u := d.Usage()
		sum.CPU, sum.PeakMemory = sum.CPU+u.CPU, sum.PeakMemory+u.PeakMemory
	}
	return sum
}

// descriptors is a few more than the open connections.
func (r *contender) descriptors(b *testing.B) int {
	process, err := procfs.NewProc(r.daemons[0].PID())
	require.NoError(b, err)
	count, err := process.FileDescriptorsLen()
	require.NoError(b, err)
	return count
}

// comparison is a gateway with default settings and its baseline, which each expect the same number of heartbeats.
type comparison struct {
	gateway *testenv.Server
	// sides holds the gateway, and then the baseline.
	sides [2]*contender
	// login and clientFlags let a client trust both.
	login       mqttconn.Login
	clientFlags []string
}

func compareListeners(b *testing.B, transport string, heartbeats int) *comparison {
	// Go raises its own limit of descriptors, but passes that on to Mosquitto only once it is set by hand.
	var limit syscall.Rlimit
	require.NoError(b, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	require.NoError(b, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))

	// Devices have a port of their own, so that mosquitto_sub never pays for TLS.
	c, addr := &comparison{}, testenv.Addr(b)
	host, port, _ := net.SplitHostPort(addr)
	flags, lines := []string{"--window", "1m"}, []string{"listener " + port + " " + host}
	if transport == "tls" {
		ca := testenv.NewCA(b)
		server := ca.Issue("server", time.Hour)
		flags, lines = append(flags, server.Flags("mqtt")...), append(lines, "certfile "+server.Cert, "keyfile "+server.Key)
		trusted, err := os.ReadFile(ca.Cert)
		require.NoError(b, err)
		c.login.TLS, c.clientFlags = &tls.Config{RootCAs: x509.NewCertPool()}, []string{"--tls-ca", ca.Cert}
		require.True(b, c.login.TLS.RootCAs.AppendCertsFromPEM(trusted))
	}
	c.gateway = testenv.NewGateway(b, flags...).Start()
	c.sides[0] = &contender{url: c.gateway.Broker, daemons: []*testenv.Daemon{c.gateway.Daemon}, requireAll: func() {
		testenv.Until(b, "the gateway has every heartbeat", func() bool { return c.accepted() >= int64(heartbeats) })
		require.EqualValues(b, heartbeats, c.accepted())
	}}

	broker := testenv.StartMosquitto(b, lines...)
	broker.AwaitPort(addr)
	session := subscriber(b, broker, "-E")
	session.Launch()
	require.Zero(b, session.ExitStatus())
	// mosquitto_sub exits at its count. One more heartbeat takes it there, after it has been measured.
	counter := subscriber(b, broker, "-C", strconv.Itoa(heartbeats+1))
	counter.Launch()
	c.sides[1] = &contender{label: "baseline-", url: addr, daemons: []*testenv.Daemon{broker.Daemon, counter}, requireAll: func() {
		testenv.Connect(b, broker.URL).Beat("last", 1)
		require.Zero(b, counter.ExitStatus())
	}}
	return c
}

func (c *comparison) accepted() int64 { return c.gateway.Counts().GetAccepted() }

// steadyLoad is a fleet that one contender is measured under. It is a process, so that it has its own descriptors.
type steadyLoad struct {
	*contender
	fleet *testenv.Daemon
	// next is when to take the next reading. It is zero until the fleet has connected.
	next     time.Time
	readings []steadyReading
}

type steadyReading struct {
	testenv.Usage
	// accepted and syncs are the gateway's.
	accepted, syncs int64
}

// BenchmarkListenerSteady loads both sides at once with devices that each have a connection, and send every 10 s.
// A side is measured from when all of its devices have connected and sent a heartbeat.
func BenchmarkListenerSteady(b *testing.B) {
	for _, transport := range []string{"plain", "tls"} {
		for _, size := range []struct {
			name    string
			devices int
		}{{"1000", 1000}, {"10000", 10_000}, {"most", simulate.MaxConnections()}} {
			b.Run(transport+"/"+size.name, func(b *testing.B) { measureSteady(b, transport, scaled(size.devices)) })
		}
	}
}

func measureSteady(b *testing.B, transport string, devices int) {
	const interval = 10 * time.Second
	// There is a round to warm up, and one to spare, so that no one disconnects within the span.
	rounds := int((*steadySpan+interval-1)/interval) + 2
	c := compareListeners(b, transport, devices*rounds)
	var loads []*steadyLoad
	for _, side := range c.sides {
		fleet := testenv.NewDaemon(b, testenv.Binary, append([]string{
			"simulate", "--mqtt-url", side.url, "--devices", strconv.Itoa(devices), "--connections", strconv.Itoa(devices), "--retries", "0",
			"--interval", interval.String(), "--duration", (time.Duration(rounds) * interval).String(), "--format", "json",
		}, c.clientFlags...)...)
		fleet.Launch()
		loads = append(loads, &steadyLoad{contender: side, fleet: fleet})
	}
	for slices.ContainsFunc(loads, func(l *steadyLoad) bool { return len(l.readings) < 2 }) {
		time.Sleep(20 * time.Millisecond)
		for _, l := range loads {
			if len(l.readings) == 2 {
				continue
			}
			require.False(b, l.fleet.HasExited(), "the fleet ended before it was measured")
			if l.next.IsZero() && l.descriptors(b) >= devices {
				l.next = time.Now().Add(interval + time.Second)
			} else if !l.next.IsZero() && time.Now().After(l.next) {
				reading := steadyReading{Usage: l.usage()}
				if l.contender == c.sides[0] {
					status := c.gateway.Status().GetGateway()
					reading.accepted, reading.syncs = status.GetHeartbeats().GetAccepted(), status.GetListener().GetSyncs()
				}
				l.readings, l.next = append(l.readings, reading), l.next.Add(*steadySpan)
			}
		}
	}
	own := loads[0].readings
	heartbeats := [2]float64{float64(own[1].accepted - own[0].accepted), float64(devices) * steadySpan.Seconds() / interval.Seconds()}
	var cost [2]float64
	for i, l := range loads {
		require.Zero(b, l.fleet.ExitStatus())
		cost[i] = float64((l.readings[1].CPU - l.readings[0].CPU).Microseconds()) / heartbeats[i]
		b.ReportMetric(cost[i], l.label+"µs/heartbeat")
		b.ReportMetric(float64(l.usage().PeakMemory)/mib, l.label+"peak-MiB")
		b.Log(l.label+"fleet:", strings.TrimSpace(l.fleet.Log.String()))
		l.requireAll()
	}
	b.ReportMetric(float64(devices), "connections")
	b.ReportMetric(cost[0]/cost[1], "cpu-ratio")
	b.ReportMetric(float64(own[1].syncs-own[0].syncs)/steadySpan.Seconds(), "syncs/s")
}

// BenchmarkListenerReconnect drops 10,000 connections, and times until all are back and have had a heartbeat acknowledged.
// The sides take turns.
func BenchmarkListenerReconnect(b *testing.B) {
	for _, transport := range []string{"plain", "tls"} {
		b.Run(transport, func(b *testing.B) {
			devices := scaled(10_000)
			c := compareListeners(b, transport, 2*devices)
			var cpu [2]time.Duration
			for i, side := range c.sides {
				idle := side.descriptors(b)
				arrive(b, c.login, side.url, devices, 64)()
				testenv.Until(b, "the connections are gone", func() bool { return side.descriptors(b) < idle+devices/100+10 })
				before, began := side.usage(), time.Now()
				leave := arrive(b, c.login, side.url, devices, devices)
				b.ReportMetric(time.Since(began).Seconds(), side.label+"s")
				after := side.usage()
				leave()
				cpu[i] = after.CPU - before.CPU
				b.ReportMetric(cpu[i].Seconds(), side.label+"cpu-s")
				b.ReportMetric(float64(after.PeakMemory)/mib, side.label+"peak-MiB")
				side.requireAll()
			}
			b.ReportMetric(cpu[0].Seconds()/cpu[1].Seconds(), "cpu-ratio")
		})
	}
}

// arrive connects devices, atOnce at a time, and has a heartbeat of each acknowledged. A device that is not let in tries again.
func arrive(b *testing.B, login mqttconn.Login, url string, devices, atOnce int) (leave func()) {
	ctx, cancel := context.WithTimeout(b.Context(), 2*testenv.Patience)
	defer cancel()
	conns := make([]net.Conn, devices)
	var connecting, sending errgroup.Group
	connecting.SetLimit(atOnce)
	for n := range conns {
		connecting.Go(func() (err error) {
			id := fmt.Sprint("device-", n)
			conns[n], err = backoff.Retry(ctx, func() (net.Conn, error) { return login.Open(ctx, url, id, 10*time.Minute) })
			if err == nil {
				sending.Go(func() error { return beatOnce(conns[n], id) })
			}
			return err
		})
	}
	require.NoError(b, connecting.Wait())
	require.NoError(b, sending.Wait())
	return func() {
		for _, conn := range conns {
			require.NoError(b, conn.Close())
		}
	}
}

func beatOnce(conn net.Conn, device string) error {
	beat := packets.PublishPacket{
		FixedHeader: packets.FixedHeader{MessageType: packets.Publish, Qos: 1},
		TopicName:   testenv.Topic(device), MessageID: 1, Payload: []byte(testenv.Heartbeat(device, time.Now(), 1000)),
	}
	if err := conn.SetDeadline(time.Now().Add(testenv.Patience)); err != nil {
		return err
	}
	if err := beat.Write(conn); err != nil {
		return err
	}
	_, err := packets.ReadPacket(conn)
	return err
}

// BenchmarkListenerOneConnection sends as fast as the acknowledgements allow: from a client with one message in flight,
// and from a relay with 1,000. The sides take turns.
func BenchmarkListenerOneConnection(b *testing.B) {
	for _, client := range []struct {
		name                      string
		inflight, devices, rounds int
	}{{"client", 1, 100, 20}, {"relay", 1000, 10_000, 50}} {
		b.Run(client.name, func(b *testing.B) {
			plan := simulate.DefaultPlan()
			plan.Devices, plan.Connections, plan.Inflight, plan.Retries = scaled(client.devices), 1, client.inflight, 0
			plan.Interval, plan.Duration = time.Microsecond, time.Duration(client.rounds)*time.Microsecond
			for _, side := range compareListeners(b, "plain", plan.Devices*client.rounds).sides {
				plan.URL = side.url
				sent, err := simulate.New(plan).Run(b.Context())
				require.NoError(b, err)
				side.requireAll()
				b.ReportMetric(float64(sent.Heartbeats)/sent.Elapsed.Seconds(), side.label+"messages/s")
			}
		})
	}
}
