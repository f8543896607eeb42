package central

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/kv"
)

// fetchesWaiting leaves room for a whole fleet that fetches a new catalog at once.
const fetchesWaiting = 4096

// serveFetches answers gateways and their replacements until stop is called.
func (s *Central) serveFetches(ctx context.Context, conn *nats.Conn) (stop func(), _ error) {
	// Replacements have a queue of their own, so that a slow entry store holds up no one else.
	requests, replacements := make(chan *nats.Msg, fetchesWaiting), make(chan *nats.Msg, 64)
	if _, err := conn.ChanSubscribe(s.subjects.Fetch("*"), requests); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serve := func(queue <-chan *nats.Msg, handle func(*nats.Msg)) {
		for {
			select {
			case <-ctx.Done():
				return
			case request := <-queue:
				handle(request)
			}
		}
	}
	// A gateway that gets no reply asks again.
	reply := func(request *nats.Msg) { _ = request.Respond(s.Answer(ctx, lastToken(request.Subject), request.Data)) }
	serving.Go(func() { serve(replacements, reply) })
	serving.Go(func() {
		serve(requests, func(request *nats.Msg) {
			if request.Reply == "" {
				s.Pulse(lastToken(request.Subject), string(request.Data))
				return
			}
			// Central may publish anywhere, so it must not lend that right to whoever names a reply subject.
			if !strings.HasPrefix(request.Reply, s.subjects.Inbox(lastToken(request.Subject))+".") {
				return
			}
			if fetch, _, err := exchange.Decode[exchange.Fetch](request.Data); err == nil && (fetch.Answer != nil || fetch.Edition != nil) {
				reply(request)
			} else if problem := s.currentProblem(); problem != nil {
				// A takeover would wait in the log without a word, and fence the gateway at some later time.
				_ = request.Respond(exchange.Encode(exchange.Holdings{Error: "not taking entries: " + problem.Error()}, nil))
			} else if len(replacements) < cap(replacements) {
				replacements <- request
			}
		})
	})
	return func() { cancel(); serving.Wait() }, nil
}

func lastToken(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }

// Answer returns the encoded answer to a fetch.
func (s *Central) Answer(ctx context.Context, gateway string, request []byte) []byte {
	holdings, body, err := s.fetch(ctx, gateway, request)
	if err != nil {
		holdings = exchange.Holdings{Error: err.Error(), Damaged: errors.Is(err, kv.ErrDamaged) || errors.Is(err, kv.ErrNotFound)}
	}
	if asked, _, _ := exchange.Decode[exchange.Fetch](request); asked.Entries != nil {
		return exchange.EncodeBatch(holdings, body)
	}
	return exchange.Encode(holdings, body)
}

func (s *Central) fetch(ctx context.Context, gateway string, data []byte) (holdings exchange.Holdings, body []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	request, sent, err := exchange.Decode[exchange.Fetch](data)
	switch m := s.Member(gateway); {
	case err != nil || m == nil:
	case request.Answer != nil:
		err = s.asker.Take(gateway, *request.Answer, sent)
	case request.Edition != nil:
		return s.fetchEdition(m, request.Edition)
	case request.Manifest != "":
		if body, err = s.db.Get([]byte(manifestsOf(gateway) + request.Manifest)); err != nil {
			err = fmt.Errorf("manifest: %w", err)
		}
	case request.Chunk != "":
		if body, err = s.db.Get([]byte(chunksOf(gateway) + string(request.Chunk))); err != nil {
			err = fmt.Errorf("chunk %s: %w", request.Chunk, err)
		}
	case request.Entries != nil:
		var entries []billing.Entry
		span := request.Entries
		entries, err = s.entries.Log(ctx, billing.EntryID{Gateway: gateway, Epoch: span.Epoch, Seq: span.After}, span.Last, exchange.BatchEntries)
		body, _ = exchange.Pack(entries)
	default:
		holdings = exchange.Holdings{Snapshots: m.Snapshots, Mark: m.Mark}
		holdings.Logs, err = s.keptSpans(ctx, m)
	}
	return holdings, body, err
}
