package exchange

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/meterd/meterd/internal/storage/wire"
)

const (
	// MaxAnswer bounds an answer before compression.
	MaxAnswer = 32 << 20
	// answerPartSize takes 16 s on the slowest link, at worst.
	answerPartSize = 64 << 10
	// respondWithin bounds a gateway's work on one question.
	respondWithin = 30 * time.Second
	// questionsAtOnce keeps questions from crowding out metering.
	questionsAtOnce = 4
)

// Topic says what a question is about, and so what its body and its answer hold.
type Topic string

// The topics.
const (
	// Refresh says that central has an [Edition] that the gateway lacks. It has no body and gets no answer.
	Refresh Topic = "refresh"
	// Evidence takes an [EvidenceRequest].
	Evidence Topic = "evidence"
	// These are calls of a gateway's API, which only read.
	Status  Topic = "status"
	Usage   Topic = "usage"
	Rejects Topic = "rejects"
	Explain Topic = "explain"
	Alerts  Topic = "alerts"
)

// Why a question gets no answer.
var (
	ErrOffline = errors.New("offline")
	ErrTooOld  = errors.New("too old a build to answer; upgrade it")
)

// Question is central's to one gateway. Gateways sit behind NAT, so it travels down the connection that they opened.
type Question struct {
	// ID is empty if no answer is wanted.
	ID    string `json:"id,omitempty"`
	Topic Topic  `json:"topic"`
	// Instance keeps a double or a replaced gateway from answering.
	Instance string `json:"instance"`
}

// AnswerPart is one [Fetch] of those that carry an answer. Their bodies, joined, are the compressed answer.
// The first is empty and goes at once, so that central can tell a slow gateway from an absent one.
type AnswerPart struct {
	Question string `json:"question"`
	Index    int    `json:"index"`
	Last     bool   `json:"last,omitempty"`
	Error    string `json:"error,omitempty"`
	// Unknown says that this build lacks the topic.
	Unknown bool `json:"unknown,omitempty"`
}

// Responder answers the questions of one topic. Several calls may run at once.
type Responder func(ctx context.Context, request []byte) (answer []byte, err error)

// Respond answers the questions to one instance, until ctx ends.
func Respond(ctx context.Context, link Link, instance string, responders map[Topic]Responder) {
	var workers sync.WaitGroup
	for range questionsAtOnce {
		workers.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case m := <-link.Questions():
					if q, request, err := Decode[Question](m.Data); err == nil && q.Instance == instance {
						respond(ctx, link, q, request, responders[q.Topic])
					}
				}
			}
		})
	}
	workers.Wait()
}

// respond gives up on the first part that fails to arrive. Whoever asked can ask again.
func respond(ctx context.Context, link Link, q Question, request []byte, responder Responder) {
	part := AnswerPart{Question: q.ID, Last: responder == nil, Unknown: responder == nil}
	send := func(body []byte) bool {
		if q.ID == "" {
			return true
		}
		_, _, err := Call(ctx, link, Fetch{Answer: &part}, body, len(body))
		part.Index++
		return err == nil
	}
	if !send(nil) || responder == nil {
		return
	}
	answer, err := compressedAnswer(ctx, responder, request)
	if err != nil {
		part.Error = fmt.Sprintf("%.1000s", err)
	}
	for !part.Last {
		size := min(len(answer), answerPartSize)
		part.Last = size == len(answer)
		if !send(answer[:size]) {
			return
		}
		answer = answer[size:]
	}
}

func compressedAnswer(ctx context.Context, responder Responder, request []byte) (_ []byte, err error) {
	// A fault in a query must not end metering.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it met a fault in meterd: %v", cause)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, respondWithin)
	defer cancel()
	answer, err := responder(ctx, request)
	if err != nil {
		return nil, err
	}
	if len(answer) > MaxAnswer {
		return nil, errLongAnswer
	}
	return wire.Compress(answer), nil
}

var errLongAnswer = fmt.Errorf("the answer is over %d MiB; ask for less", MaxAnswer>>20)

// Call sends central one fetch. Size is the most that travels either way.
func Call(ctx context.Context, link Link, request Fetch, body []byte, size int) (Holdings, []byte, error) {
	reply, err := link.Fetch(ctx, Encode(request, body), size)
	if err != nil {
		return Holdings{}, nil, err
	}
	holdings, body, err := Decode[Holdings](reply)
	if holdings.Error != "" {
		err = errors.New("central: " + holdings.Error)
	}
	return holdings, body, err
}
