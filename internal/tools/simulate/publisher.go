package simulate

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/eclipse/paho.mqtt.golang/packets"
)

const (
	// ackTimeout is how long a publish waits. A broker that refuses one says nothing.
	ackTimeout = 5 * time.Second
	// patience is how long the broker may take nothing before the run fails.
	patience = time.Minute
	// answerBuffer holds 64 acknowledgements.
	answerBuffer = 256
)

var errNoAck = errors.New("the broker does not acknowledge; its queue or disk may be full")

// publisher is one connection. Like a device, it sends again whatever was not acknowledged.
// So that thousands are cheap, it has no goroutine of its own: it writes and reads only when its caller waits.
type publisher struct {
	*pool
	url, clientID string

	conn    net.Conn
	unwatch func() bool
	answers *bufio.Reader
	unsent  bytes.Buffer
	wrote   time.Time

	flying []flight
	lastID uint16
	// waited is the time spent reading since the last answer.
	waited time.Duration
	// failingSince is zero while acknowledgements come.
	failingSince time.Time
}

type flight struct {
	id             uint16
	topic, payload string
	sent           time.Time
}

func (p *publisher) connect(ctx context.Context) error {
	conn, err := p.plan.Login.Open(ctx, p.url, p.clientID, p.keepAlive)
	if err != nil {
		return err
	}
	p.conn, p.answers, p.wrote, p.waited = conn, bufio.NewReaderSize(conn, answerBuffer), time.Now(), 0
	p.unwatch = context.AfterFunc(ctx, func() { _ = conn.Close() }) // That ends any read or write.
	return nil
}

// disconnect ignores errors, since the connection may be lost already.
func (p *publisher) disconnect() {
	if p.conn == nil {
		return
	}
	p.unwatch()
	p.unsent.Reset()
	p.queue(packets.NewControlPacket(packets.Disconnect))
	_ = p.flush(100 * time.Millisecond)
	_ = p.conn.Close()
	p.conn = nil
}

func (p *publisher) queue(packet packets.ControlPacket) {
	_ = packet.Write(&p.unsent) // A buffer takes every write.
}

func (p *publisher) flush(timeout time.Duration) error {
	if p.unsent.Len() == 0 {
		return nil
	}
	p.wrote = time.Now()
	if err := p.conn.SetWriteDeadline(p.wrote.Add(timeout)); err != nil {
		return err
	}
	_, err := p.unsent.WriteTo(p.conn)
	return err
}

func (p *publisher) publish(ctx context.Context, topic, payload string) error {
	p.send(topic, payload)
	return p.drain(ctx, p.plan.Inflight-1)
}

func (p *publisher) send(topic, payload string) {
	p.lastID = p.lastID%math.MaxUint16 + 1
	p.flying = append(p.flying, flight{p.lastID, topic, payload, time.Now()})
	p.queue(&packets.PublishPacket{
		FixedHeader: packets.FixedHeader{MessageType: packets.Publish, Qos: 1},
		TopicName:   topic, MessageID: p.lastID, Payload: []byte(payload),
	})
}

// drain waits until no more than keep publishes are unacknowledged.
func (p *publisher) drain(ctx context.Context, keep int) error {
	for len(p.flying) > keep {
		if err := p.exchange(time.Now().Add(ackTimeout)); err != nil {
			if err = p.resend(ctx, err); err != nil {
				return err
			}
		}
	}
	return nil
}

// tend sends what is queued, or a ping if one is due, and takes acknowledgements until none is owed or the time is up.
func (p *publisher) tend(ctx context.Context, until time.Time) error {
	if time.Since(p.wrote) > p.keepAlive/2 {
		p.queue(packets.NewControlPacket(packets.Pingreq))
	}
	for p.unsent.Len() > 0 || len(p.flying) > 0 && time.Now().Before(until) {
		if err := p.exchange(until); err != nil {
			if err = p.resend(ctx, err); err != nil {
				return err
			}
		}
	}
	return nil
}

// exchange sends what is queued, and takes the next answers if they come before until.
func (p *publisher) exchange(until time.Time) error {
	if err := p.flush(ackTimeout); err != nil || len(p.flying) == 0 {
		return err
	}
	began := time.Now()
	if err := p.conn.SetReadDeadline(began.Add(min(until.Sub(began), ackTimeout-p.waited))); err != nil {
		return err
	}
	// No answer is longer than an acknowledgement, so the deadline never falls inside a packet.
	const ackSize = 4
	if _, err := p.answers.Peek(ackSize); errors.Is(err, os.ErrDeadlineExceeded) {
		if p.waited += time.Since(began); p.waited >= ackTimeout {
			return errNoAck
		}
		return nil
	} else if err != nil {
		return fmt.Errorf("the connection was lost before an acknowledgement: %w", err)
	}
	for p.answers.Buffered() >= ackSize {
		answer, err := packets.ReadPacket(p.answers)
		if err != nil {
			return err
		}
		if ack, ok := answer.(*packets.PubackPacket); ok {
			p.acknowledge(ack.MessageID)
		}
	}
	return nil
}

func (p *publisher) acknowledge(id uint16) {
	i := slices.IndexFunc(p.flying, func(f flight) bool { return f.id == id })
	if i < 0 {
		return
	}
	p.latencies.add(time.Since(p.flying[i].sent))
	copy(p.flying[1:], p.flying[:i])
	p.flying, p.waited, p.failingSince = p.flying[1:], 0, time.Time{}
}

func (p *publisher) resend(ctx context.Context, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	p.failingSince = cmp.Or(p.failingSince, time.Now())
	if time.Since(p.failingSince) > patience {
		return fmt.Errorf("publish: %w", cause)
	}
	p.disconnect()
	// The turn is held between attempts, so that only a few connections poll a broker that is down.
	err := p.inTurn(ctx, func() error {
		_, err := backoff.Retry(ctx, func() (bool, error) { return true, p.connect(ctx) },
			backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)), backoff.WithMaxElapsedTime(patience))
		return err
	})
	if err != nil {
		return err
	}
	unacknowledged := p.flying
	p.flying = nil
	if len(unacknowledged) == 0 {
		p.failingSince = time.Time{}
	}
	p.unsent.Reset()
	for _, f := range unacknowledged {
		p.send(f.topic, f.payload)
	}
	return nil
}
