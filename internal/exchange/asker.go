package exchange

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/internal/wait"
)

const (
	// firstPartWait is how long a gateway whose connection died unnoticed takes to count as offline.
	firstPartWait = 8 * time.Second
	nextPartWait  = respondWithin + 2*answerPartSize/slowestLink*time.Second
	// maxCompressed allows for an answer that compression makes a little longer.
	maxCompressed = MaxAnswer + MaxAnswer/64
)

// Asker is central's end of questions. It is safe for concurrent use.
type Asker struct {
	conn     *Conn
	subjects Subjects

	mu   sync.Mutex
	open map[questionKey]*partialAnswer
}

// questionKey holds the gateway, so that none can answer for another.
type questionKey struct{ gateway, question string }

// partialAnswer holds the parts that have come. The asker's lock guards it.
type partialAnswer struct {
	parts      int
	compressed []byte
	ended      bool
	err        error
	// moved gets a signal after each change.
	moved chan struct{}
}

// NewAsker asks over a connection. Its owner must pass each [AnswerPart] that arrives to [Asker.Take].
func NewAsker(conn *Conn, subjects Subjects) *Asker {
	return &Asker{conn: conn, subjects: subjects, open: map[questionKey]*partialAnswer{}}
}

// Tell sends a question that wants no answer, and may be lost.
func (a *Asker) Tell(gateway, instance string, topic Topic) {
	_ = a.conn.Publish(a.subjects.Questions(gateway), Encode(Question{Topic: topic, Instance: instance}, nil))
}

// Ask returns a gateway's answer. The error may be [ErrOffline] or [ErrTooOld].
func (a *Asker) Ask(ctx context.Context, gateway, instance string, topic Topic, request []byte) ([]byte, error) {
	key, answer := questionKey{gateway, rand.Text()}, &partialAnswer{moved: make(chan struct{}, 1)}
	question := Encode(Question{ID: key.question, Topic: topic, Instance: instance}, request)
	if len(question) > MaxMessage {
		return nil, fmt.Errorf("the question takes %d bytes, and the limit is %d", len(question), MaxMessage)
	}
	a.locked(func() { a.open[key] = answer })
	defer a.locked(func() { delete(a.open, key) })

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// No gateway replies to the request. Being one, it makes NATS say at once if no one listens.
	undelivered := make(chan error, 1)
	go func() {
		if _, err := a.conn.RequestWithContext(ctx, a.subjects.Questions(gateway), question); err != nil && ctx.Err() == nil {
			undelivered <- err
		}
	}()
	patience := firstPartWait + time.Duration(len(question)/slowestLink)*time.Second
	for ended := false; !ended; patience = nextPartWait {
		select {
		case <-answer.moved:
			a.locked(func() { ended = answer.ended })
		case err := <-undelivered:
			if errors.Is(err, nats.ErrNoResponders) {
				return nil, ErrOffline
			}
			return nil, fmt.Errorf("%w, as far as central can tell: %w", ErrOffline, a.conn.Offline())
		case <-time.After(patience):
			return nil, fmt.Errorf("%w, or too slow to answer in %v", ErrOffline, patience)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if answer.err != nil {
		return nil, answer.err
	}
	return wire.Expand(answer.compressed)
}

// Take adds a part to a gateway's answer. An error tells the gateway to send no more of it.
func (a *Asker) Take(gateway string, part AnswerPart, body []byte) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	answer := a.open[questionKey{gateway, part.Question}]
	if answer == nil || answer.ended || part.Index != answer.parts {
		return errors.New("no one waits for this part of an answer")
	}
	switch {
	case part.Unknown:
		answer.err = ErrTooOld
	case part.Error != "":
		answer.err = fmt.Errorf("unable to answer: %.1000s", part.Error)
	case len(answer.compressed)+len(body) > maxCompressed:
		answer.err = errLongAnswer
	default:
		answer.compressed = append(answer.compressed, body...)
	}
	answer.parts++
	answer.ended = part.Last || answer.err != nil
	wait.Wake(answer.moved)
	return nil
}

func (a *Asker) locked(work func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	work()
}
