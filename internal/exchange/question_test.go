package exchange_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It cannot fail.
	return data
}

var subjects = exchange.Subjects{Central: "main"}

// startCentral runs a NATS server, with an asker on it.
func startCentral(t *testing.T) (_ *exchange.Asker, url string) {
	nodes, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true})
	require.NoError(t, err)
	nodes.Start()
	t.Cleanup(nodes.Shutdown)
	require.True(t, nodes.ReadyForConnections(testenv.Patience))
	conn, err := exchange.Connect(nodes.ClientURL(), "central")
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	asker := exchange.NewAsker(conn, subjects)
	_, err = conn.Subscribe(subjects.Fetch("*"), func(m *nats.Msg) {
		var holdings exchange.Holdings
		if fetch, body, _ := exchange.Decode[exchange.Fetch](m.Data); fetch.Answer != nil {
			if err := asker.Take(strings.TrimPrefix(m.Subject, subjects.Fetch("")), *fetch.Answer, body); err != nil {
				holdings.Error = err.Error()
			}
		}
		_ = m.Respond(exchange.Encode(holdings, nil))
	})
	require.NoError(t, errors.Join(err, conn.Flush()))
	return asker, nodes.ClientURL()
}

// dial returns a link whose subscriptions the server knows of.
func dial(t *testing.T, url, gateway string) exchange.Link {
	link, err := exchange.Dial(url, subjects, gateway, nil)
	require.NoError(t, err)
	t.Cleanup(link.Close)
	_, _, err = exchange.Call(t.Context(), link, exchange.Fetch{}, nil, 0)
	require.NoError(t, err)
	return link
}

func attend(t *testing.T, link exchange.Link, instance string, responders map[exchange.Topic]exchange.Responder) {
	var attending sync.WaitGroup
	attending.Go(func() { exchange.Respond(t.Context(), link, instance, responders) })
	t.Cleanup(attending.Wait)
}

func TestAQuestionGetsItsAnswerOrTheReasonForNone(t *testing.T) {
	asker, url := startCentral(t)
	long := noise(3 << 20)
	attend(t, dial(t, url, "gw"), "first", map[exchange.Topic]exchange.Responder{
		"echo":    func(_ context.Context, request []byte) ([]byte, error) { return request, nil },
		"long":    func(context.Context, []byte) ([]byte, error) { return long, nil },
		"endless": func(context.Context, []byte) ([]byte, error) { return make([]byte, exchange.MaxAnswer+1), nil },
		"faulty":  func(context.Context, []byte) ([]byte, error) { panic("out of range") },
		"failing": func(context.Context, []byte) ([]byte, error) { return nil, errors.New("the ledger is closed") },
	})
	attend(t, dial(t, url, "gw"), "double", map[exchange.Topic]exchange.Responder{
		"echo": func(context.Context, []byte) ([]byte, error) { return []byte("from the double"), nil },
	})
	ask := func(topic exchange.Topic, request []byte) ([]byte, error) {
		return asker.Ask(t.Context(), "gw", "first", topic, request)
	}

	var askers sync.WaitGroup
	for size := range 20 {
		askers.Go(func() {
			if answer, err := ask("echo", long[:size]); err != nil || !bytes.Equal(answer, long[:size]) {
				t.Errorf("%d bytes came back as %q, with %v", size, answer, err)
			}
		})
	}
	askers.Wait()
	answer, err := ask("long", nil)
	require.NoError(t, err)
	require.True(t, bytes.Equal(long, answer))

	_, err = ask("endless", nil)
	require.ErrorContains(t, err, "over 32 MiB")
	_, err = ask("failing", nil)
	require.ErrorContains(t, err, "the ledger is closed")
	_, err = ask("faulty", nil)
	require.ErrorContains(t, err, "out of range")
	_, err = ask("echo", long)
	require.ErrorContains(t, err, "the limit is")
	_, err = ask("newer", nil)
	require.ErrorIs(t, err, exchange.ErrTooOld)
	_, err = asker.Ask(t.Context(), "absent", "first", "echo", nil)
	require.Equal(t, exchange.ErrOffline, err, "it is known without a wait")
}

func TestOnlyTheGatewayThatWasAskedCanAnswer(t *testing.T) {
	asker, url := startCentral(t)
	asked, other := dial(t, url, "asked"), dial(t, url, "other")
	failure := make(chan error)
	go func() {
		_, err := asker.Ask(t.Context(), "asked", "first", "echo", nil)
		failure <- err
	}()
	q, _, err := exchange.Decode[exchange.Question]((<-asked.Questions()).Data)
	require.NoError(t, err)
	_, _, err = exchange.Call(t.Context(), other, exchange.Fetch{Answer: &exchange.AnswerPart{Question: q.ID, Error: "from the other"}}, nil, 0)
	require.ErrorContains(t, err, "no one waits")
	_, _, err = exchange.Call(t.Context(), asked, exchange.Fetch{Answer: &exchange.AnswerPart{Question: q.ID, Error: "its own"}}, nil, 0)
	require.NoError(t, err)
	require.ErrorContains(t, <-failure, "its own")
}
