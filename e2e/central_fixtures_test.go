package e2e

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

var mainCentral = exchange.Subjects{Central: "main"}

// uplinked describes a gateway that reports over a NATS server.
func uplinked(t testing.TB, natsURL, id string, flags ...string) *testenv.Server {
	return testenv.NewGateway(t, append([]string{"--nats-url", natsURL, "--gateway-id", id}, flags...)...)
}

// slowBeat sends a heartbeat of 150 MB from a clock that is an hour slow, so that a retry is late however fast the test runs.
func slowBeat(publisher testenv.Publisher, device string) string {
	payload := testenv.Heartbeat(device, time.Now().Add(-time.Hour), 150*mb)
	publisher.Send(device, payload)
	return payload
}

// billOnce sends a heartbeat of 150 MB, waits until the gateway has billed it, and returns its payload.
func billOnce(g *testenv.Server, device string) string {
	g.T.Helper()
	before, publisher := testenv.Bytes(g.Entries()), testenv.Connect(g.T, g.Broker)
	defer publisher.Disconnect(0)
	payload := slowBeat(publisher, device)
	g.AwaitBytes(before + 150*mb)
	return payload
}

// requireAtCentral waits until central has as many entries as are wanted, and compares them field by field.
func requireAtCentral(central *testenv.Server, want ...[]*pb.Entry) {
	t, all := central.T, slices.Concat(want...)
	t.Helper()
	require.NotEmpty(t, all)
	testenv.Until(t, "central has every entry", func() bool { return central.Status().GetCentral().GetEntries() >= uint64(len(all)) })
	texts := func(entries []*pb.Entry) (texts []string) {
		for _, e := range entries {
			texts = append(texts, protojson.MarshalOptions{}.Format(e))
		}
		return slices.Sorted(slices.Values(texts))
	}
	require.Equal(t, texts(all), texts(central.Entries()))
	require.EqualValues(t, len(all), central.Status().GetCentral().GetEntries())
}

func awaitConfirmed(g *testenv.Server) {
	g.T.Helper()
	testenv.Until(g.T, "central has confirmed every entry", func() bool { return g.Status().GetGateway().GetUplink().GetUnsentEntries() == 0 })
}

// awaitTrouble waits until a gateway's or central's status names a problem.
func awaitTrouble(s *testenv.Server, text string) {
	s.T.Helper()
	testenv.Until(s.T, "the status says "+text, func() bool {
		status := s.Status()
		return strings.Contains(fmt.Sprint(status.GetGateway().GetProblems(), status.GetCentral().GetProblems()), text)
	})
}

// fleetMember returns what central knows of a gateway, or nil.
func fleetMember(central *testenv.Server, id string) *pb.FleetMember {
	central.T.Helper()
	fleet, err := central.Client.ListGateways(central.T.Context(), &pb.ListGatewaysRequest{})
	require.NoError(central.T, err)
	if i := slices.IndexFunc(fleet.GetGateways(), func(m *pb.FleetMember) bool { return m.GetGatewayId() == id }); i >= 0 {
		return fleet.GetGateways()[i]
	}
	return nil
}

// copyDisk fills one server's data directory with a copy of a stopped one's.
func copyDisk(to, from *testenv.Server) {
	require.NoError(to.T, os.CopyFS(to.Dir, os.DirFS(from.Dir)))
}

func connectJetStream(t testing.TB, url string, options ...nats.Option) jetstream.JetStream {
	t.Helper()
	conn, err := exchange.Connect(url, "test", options...)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn.Conn)
	require.NoError(t, err)
	return js
}

// puppet is a gateway whose every message the test writes.
type puppet struct {
	t  testing.TB
	js jetstream.JetStream
	// next is the header of its next message.
	next     exchange.Message
	receipts *nats.Subscription
}

func newPuppet(t testing.TB, natsURL, id string) *puppet {
	t.Helper()
	p := &puppet{t: t, js: connectJetStream(t, natsURL, nats.CustomInboxPrefix(mainCentral.Inbox(id)))}
	p.next.Sender = exchange.Sender{Gateway: id, Epoch: 1, Instance: "first", Host: "puppet"}
	var err error
	p.receipts, err = p.js.Conn().SubscribeSync(mainCentral.Receipts(id))
	require.NoError(t, err)
	return p
}

var (
	puppetTariff = new(billing.DefaultTariff())
	puppetMonth  = time.Date(2025, 3, 1, 0, 0, 0, 0, time.UTC)
)

// entries makes the next ones of its log: a device's minutes from the start of puppetMonth, at 0.50 each.
func (p *puppet) entries(device string, count int) (entries []billing.Entry) {
	for i := range uint64(count) {
		seq := p.next.Previous.Seq + i + 1
		start := puppetMonth.Add(time.Duration(seq) * time.Minute).UnixMilli()
		entries = append(entries, billing.Entry{
			ID: billing.EntryID{Gateway: p.next.Gateway, Epoch: p.next.Epoch, Seq: seq}, Device: device, Window: billing.Window{Start: start, Length: 60_000},
			Up: 150 * mb, Billable: 50 * mb, Heartbeats: 1, Amount: 500_000_000, Tariff: puppetTariff, Stamps: billing.Stamps{First: start, Last: start},
		})
	}
	return entries
}

func (p *puppet) publish(raw []byte) {
	p.t.Helper()
	// Central may just have restarted, and a puppet sends nothing twice.
	testenv.Until(p.t, "the puppet is connected", func() bool { return p.js.Conn().IsConnected() && p.js.Conn().FlushTimeout(time.Second) == nil })
	_, err := p.js.Publish(p.t.Context(), mainCentral.Log(p.next.Gateway), raw)
	require.NoError(p.t, err)
}

// post appends a message to its log, under an attempt of its own.
func (p *puppet) post(m exchange.Message, body []byte) {
	p.t.Helper()
	p.next.Attempt++
	m.Attempt = p.next.Attempt
	p.publish(exchange.Encode(m, body))
}

// receipt waits for the answer to the last message.
func (p *puppet) receipt() exchange.Receipt {
	p.t.Helper()
	for {
		m, err := p.receipts.NextMsg(testenv.Patience)
		require.NoError(p.t, err)
		r, _, err := exchange.Decode[exchange.Receipt](m.Data)
		require.NoError(p.t, err)
		if r.Attempt == p.next.Attempt {
			return r
		}
	}
}

func (p *puppet) ask(m exchange.Message, body []byte) exchange.Receipt {
	p.t.Helper()
	p.post(m, body)
	return p.receipt()
}

// send has central store entries.
func (p *puppet) send(entries []billing.Entry) {
	p.t.Helper()
	body, _ := exchange.Pack(entries)
	r := p.ask(p.next, body)
	p.next.Previous = p.next.Previous.After(entries)
	require.Equal(p.t, exchange.Accepted, r.Verdict, r.Reason)
	require.Equal(p.t, p.next.Previous, r.Stored)
}

func (p *puppet) postTakeover() {
	p.t.Helper()
	p.post(exchange.Message{Sender: exchange.Sender{Gateway: p.next.Gateway, Instance: fmt.Sprint("heir-", p.next.Attempt)}, Takeover: true}, nil)
}

func (p *puppet) fetch(request exchange.Fetch) (exchange.Holdings, []byte) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), testenv.Patience)
	defer cancel()
	reply, err := p.js.Conn().RequestWithContext(ctx, mainCentral.Fetch(p.next.Gateway), exchange.Encode(request, nil))
	require.NoError(p.t, err)
	holdings, body, err := exchange.Decode[exchange.Holdings](reply.Data)
	require.NoError(p.t, err)
	return holdings, body
}

// awaitLogged returns a gateway's messages, up to the one that carries an entry.
func awaitLogged(t testing.TB, log *nats.Subscription, seq uint64) (messages [][]byte) {
	t.Helper()
	for {
		m, err := log.NextMsg(testenv.Patience)
		require.NoError(t, err)
		messages = append(messages, m.Data)
		header, body, err := exchange.Decode[exchange.Message](m.Data)
		require.NoError(t, err)
		if entries, err := exchange.Unpack(body); err == nil && header.Chunk == "" && header.Previous.After(entries).Seq >= seq {
			return messages
		}
	}
}
