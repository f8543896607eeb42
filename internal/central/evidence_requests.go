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
	"github.com/meterd/meterd/internal/wait"
)

const (
	// askedAtOnce bounds the entries in one question.
	askedAtOnce = 8192
	// maxWanted bounds what is remembered for a gateway that is offline. Settling names the rest again once that has come.
	maxWanted = 100_000
)

// wantedEvidence is the evidence that settling waits for. It is not stored, since the first pass after a start names it again.
type wantedEvidence struct {
	mu        sync.Mutex
	byGateway map[string]map[entryNumber]struct{}
	// unasked holds the gateways in byGateway that no one is asking yet, and grown has a token if there are any.
	unasked []string
	grown   chan struct{}
}

type entryNumber struct{ epoch, seq uint64 }

func newWantedEvidence() *wantedEvidence {
	return &wantedEvidence{byGateway: map[string]map[entryNumber]struct{}{}, grown: make(chan struct{}, 1)}
}

func (w *wantedEvidence) want(ids []billing.EntryID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range ids {
		if w.byGateway[id.Gateway] == nil {
			w.byGateway[id.Gateway], w.unasked = map[entryNumber]struct{}{}, append(w.unasked, id.Gateway)
			wait.Wake(w.grown)
		}
		if wanted := w.byGateway[id.Gateway]; len(wanted) < maxWanted {
			wanted[entryNumber{id.Epoch, id.Seq}] = struct{}{}
		}
	}
}

func (w *wantedEvidence) wantsFrom(gateway string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.byGateway[gateway] != nil
}

func (w *wantedEvidence) takeUnasked() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	unasked := w.unasked
	w.unasked = nil
	return unasked
}

// next returns the question to put to a gateway. If there is none, it forgets the gateway.
func (w *wantedEvidence) next(gateway string, mayAnswer bool) (request exchange.EvidenceRequest, more bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !mayAnswer || len(w.byGateway[gateway]) == 0 {
		delete(w.byGateway, gateway)
		return request, false
	}
	wanted := slices.SortedFunc(maps.Keys(w.byGateway[gateway]), func(a, b entryNumber) int {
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

func (w *wantedEvidence) answered(gateway string, epoch uint64, proofs []exchange.Proof) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range proofs {
		delete(w.byGateway[gateway], entryNumber{epoch, p.Seq})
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
		case <-s.wanted.grown:
		}
		for _, gateway := range s.wanted.takeUnasked() {
			asking.Go(func() { s.insistOnEvidence(ctx, gateway) })
		}
	}
}

func (s *Central) insistOnEvidence(ctx context.Context, gateway string) {
	// gathering lets a pass of settling name more evidence before the first question goes.
	const gathering = 50 * time.Millisecond
	delays := backoff.NewExponentialBackOff()
	delays.MaxInterval = 5 * time.Second
	for delay, warned := gathering, false; wait.Sleep(ctx, delay); delay = delays.NextBackOff() {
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
		request, more := s.wanted.next(gateway, s.mayAnswer(gateway))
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
		s.wanted.answered(gateway, request.Epoch, proofs)
	}
}
