package central

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/exchange"
)

const (
	// askedAtOnce bounds the entries in one question.
	askedAtOnce = 8192
	// maxWanted bounds what is remembered for a gateway that is offline. Settling names the rest again once that has come.
	maxWanted = 100_000
)

// inquiry is the evidence that settling waits for. It is not stored, since the first pass after a start names it again.
type inquiry struct {
	mu     sync.Mutex
	wanted map[string]map[entryNumber]struct{}
	// unasked holds the gateways in wanted that no one is asking yet, and grown has a token if there are any.
	unasked []string
	grown   chan struct{}
}

type entryNumber struct{ epoch, seq uint64 }

func newInquiry() *inquiry {
	return &inquiry{wanted: map[string]map[entryNumber]struct{}{}, grown: make(chan struct{}, 1)}
}

func (q *inquiry) want(ids []billing.EntryID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, id := range ids {
		if q.wanted[id.Gateway] == nil {
			q.wanted[id.Gateway], q.unasked = map[entryNumber]struct{}{}, append(q.unasked, id.Gateway)
			select {
			case q.grown <- struct{}{}:
			default:
			}
		}
		if wanted := q.wanted[id.Gateway]; len(wanted) < maxWanted {
			wanted[entryNumber{id.Epoch, id.Seq}] = struct{}{}
		}
	}
}

func (q *inquiry) wantsFrom(gateway string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.wanted[gateway] != nil
}

func (q *inquiry) takeUnasked() []string {
	q.mu.Lock()
	defer q.mu.Unlock()
	unasked := q.unasked
	q.unasked = nil
	return unasked
}

// next returns the question to put to a gateway. If there is none, it forgets the gateway.
func (q *inquiry) next(gateway string, mayAnswer bool) (request exchange.EvidenceRequest, more bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !mayAnswer || len(q.wanted[gateway]) == 0 {
		delete(q.wanted, gateway)
		return request, false
	}
	wanted := slices.SortedFunc(maps.Keys(q.wanted[gateway]), func(a, b entryNumber) int {
		return cmp.Or(cmp.Compare(a.epoch, b.epoch), cmp.Compare(a.seq, b.seq))
	})
	request.Epoch = wanted[0].epoch
	for _, number := range wanted[:min(len(wanted), askedAtOnce)] {
		if number.epoch == request.Epoch {
			request.Seqs = append(request.Seqs, number.seq)
		}
	}
	return request, true
}

func (q *inquiry) answered(gateway string, epoch uint64, proofs []exchange.Proof) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, p := range proofs {
		delete(q.wanted[gateway], entryNumber{epoch, p.Seq})
	}
}

// gatherEvidence asks each gateway by itself, so that one which is offline holds up no other.
func (s *Central) gatherEvidence(ctx context.Context) {
	var asking sync.WaitGroup
	defer asking.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.inquiry.grown:
		}
		for _, gateway := range s.inquiry.takeUnasked() {
			asking.Go(func() { s.insistOnEvidence(ctx, gateway) })
		}
	}
}

func (s *Central) insistOnEvidence(ctx context.Context, gateway string) {
	// gathering lets a pass of settling name more evidence before the first question goes.
	const gathering = 50 * time.Millisecond
	delays := backoff.NewExponentialBackOff()
	delays.MaxInterval = 5 * time.Second
	for delay, warned := gathering, false; ; delay = delays.NextBackOff() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
		err := s.takeEvidence(ctx, gateway, s.ask)
		if err == nil {
			s.settler.Hurry()
			return
		}
		if !warned && ctx.Err() == nil && !errors.Is(err, exchange.ErrOffline) {
			s.logger.Warn("a gateway gives no evidence; retrying", "gateway", gateway, "cause", err)
			warned = true
		}
	}
}

var errWrongAnswer = errors.New("the answer is not about the entries that were asked for")

// takeEvidence asks a gateway until nothing more is wanted from it, and stores the answers.
func (s *Central) takeEvidence(ctx context.Context, gateway string, ask func(context.Context, string, exchange.Topic, []byte) ([]byte, error)) error {
	for {
		request, more := s.inquiry.next(gateway, s.mayAnswer(gateway))
		if !more {
			return nil
		}
		answer, err := ask(ctx, gateway, exchange.Evidence, request.Encode())
		var proofs []exchange.Proof
		if errors.Is(err, exchange.ErrTooOld) {
			for _, seq := range request.Seqs {
				proofs = append(proofs, exchange.Proof{Seq: seq})
			}
		} else if err != nil {
			return err
		} else if proofs, err = exchange.DecodeProofs(answer); err != nil {
			return err
		}
		isAsked := func(p exchange.Proof, seq uint64) bool { return p.Seq == seq }
		if len(proofs) == 0 || !slices.EqualFunc(proofs, request.Seqs[:min(len(proofs), len(request.Seqs))], isAsked) {
			return errWrongAnswer
		}
		batch := s.db.Batch()
		for _, proof := range proofs {
			batch.PutTogether(evidencePair(gateway, request.Epoch, proof))
		}
		if err := batch.Flush(); err != nil {
			return err
		}
		s.inquiry.answered(gateway, request.Epoch, proofs)
	}
}
