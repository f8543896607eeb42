package crashsim

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/meterd/meterd/internal/central"
	"github.com/meterd/meterd/internal/exchange"
)

// answerWait is how long a link waits for an answer that never comes.
const answerWait = 4 * time.Second

var errNoAnswer = errors.New("simulated network gives no answer")

// network is NATS, and the way there.
type network struct {
	// stream holds the messages that central has not acknowledged, in order.
	stream []central.Letter
	// link is the newest connection. Receipts go to it, whoever they are for.
	link     *link
	linkDown bool
}

// link stands in for a connection to NATS. Its channels have no buffer, so that its user
// never finds two things ready at once, and takes them in an order of its own choice.
type link struct {
	s           *simulation
	disk        *disk
	receipts    chan *nats.Msg
	reconnected chan struct{}
	// busy says that its user waits for an answer.
	busy atomic.Bool
}

func (s *simulation) dial(string, exchange.Subjects, string, []nats.Option) (exchange.Link, error) {
	l := &link{s: s, disk: s.disk, receipts: make(chan *nats.Msg), reconnected: make(chan struct{})}
	s.post(func() { s.link = l })
	return l, nil
}

func (l *link) Receipts() <-chan *nats.Msg   { return l.receipts }
func (l *link) Questions() <-chan *nats.Msg  { return nil }
func (l *link) Reconnected() <-chan struct{} { return l.reconnected }
func (l *link) Status() (bool, uint64)       { return true, 0 }
func (l *link) Close()                       {}

// Pulse is left out of the network, since no bill depends on it.
func (l *link) Pulse(context.Context, string) error { return nil }

func (l *link) Append(ctx context.Context, message []byte) error {
	_, err := l.exchange(ctx, "message", func() []byte {
		l.s.stream = append(l.s.stream, central.Letter{Gateway: gatewayID, Data: message})
		l.s.wakeCentral()
		return []byte("stored")
	})
	return err
}

func (l *link) Fetch(ctx context.Context, request []byte, _ int) ([]byte, error) {
	return l.exchange(ctx, "fetch", func() []byte {
		if l.s.central == nil {
			return nil
		}
		return l.s.central.Answer(context.Background(), gatewayID, request)
	})
}

// exchange carries a request to the far end, and its answer back. Either may be lost.
func (l *link) exchange(ctx context.Context, what string, serve func() (answer []byte)) ([]byte, error) {
	if l.disk.isOff() || ctx.Err() != nil {
		return nil, errPowerCut
	}
	l.busy.Store(true)
	defer l.busy.Store(false)
	s, answers := l.s, make(chan []byte, 1)
	s.post(func() {
		s.carry(what, func() {
			if answer := serve(); answer != nil {
				s.carry("answer to a "+what, func() { answers <- answer })
			}
		})
	})
	select {
	case answer := <-answers:
		return answer, nil
	case <-time.After(answerWait):
		return nil, errNoAnswer
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// carry is one way over the network.
func (s *simulation) carry(what string, arrive func()) {
	switch {
	case s.linkDown:
	case s.stormy && s.oneIn(12):
		s.fault(what + " lost")
	case s.stormy && s.oneIn(25):
		s.fault("overtaken on the network")
		s.after(s.between(time.Second, 3*answerWait), arrive)
	default:
		s.after(s.between(time.Millisecond, 300*time.Millisecond), arrive)
	}
}

// offer hands something to the link's user once that listens, as a buffer would.
func offer[T any](s *simulation, l *link, to chan<- T, item T) {
	select {
	case to <- item:
	default:
		if s.link == l && l.busy.Load() {
			s.after(s.between(10*time.Millisecond, 400*time.Millisecond), func() { offer(s, l, to, item) })
		}
	}
}

func (s *simulation) sendReceipt(receipt central.Letter) {
	issuer := s.centralDisk
	arrive := func() {
		if s.link != nil && issuer == s.centralDisk {
			s.checkReceipt(receipt.Data)
			offer(s, s.link, s.link.receipts, &nats.Msg{Data: receipt.Data})
		}
	}
	if s.carry("receipt", arrive); s.stormy && s.oneIn(15) {
		s.fault("receipt repeated")
		s.after(s.between(time.Second, window), arrive)
	}
}

func (s *simulation) setLink(up bool) {
	if s.linkDown = !up; up && s.link != nil {
		offer(s, s.link, s.link.reconnected, struct{}{})
	}
}

func (s *simulation) strikeNetwork() {
	switch {
	case s.oneIn(3):
		s.fault("stream lost")
		s.stream = nil
	case !s.linkDown:
		s.fault("uplink out of reach")
		s.setLink(false)
		s.after(s.outage(), func() { s.setLink(true) })
	}
}
