package central

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/wait"
)

const (
	consumerName = "central"
	// Rounds are this far apart, unless a round fills up sooner. ClickHouse wants few, large inserts.
	roundTime  = 500 * time.Millisecond
	roundBytes = 2 << 20
	// fetchCount bounds how far a round goes past roundBytes, since a message holds up to 1 MiB.
	fetchCount = 16
	// checkEvery is how often an idle central makes sure that its stream and consumer still exist.
	checkEvery   = 2 * time.Second
	storeTimeout = time.Minute
)

// consume takes messages until ctx ends, and starts over after any failure that is not [Fatal].
func (s *Central) consume(ctx context.Context, conn *exchange.Conn) error {
	js, err := jetstream.New(conn.Conn)
	if err != nil {
		return err
	}
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.MaxInterval = 100*time.Millisecond, 3*time.Second
	for {
		consumer, err := s.attach(ctx, conn, js)
		in := &inflow{consumer: consumer}
		for checked := time.Now(); err == nil; {
			s.report(nil)
			var taken int
			if taken, err = s.takeRound(ctx, conn.Conn, in); taken > 0 && err == nil {
				delays.Reset()
			} else if err == nil && time.Since(checked) > checkEvery {
				checked, err = time.Now(), briefly(ctx, in.check)
			}
			err = cmp.Or(err, s.mayConsume())
		}
		if ctx.Err() != nil {
			return nil
		}
		if Fatal(err) {
			return err
		}
		s.report(err)
		if !wait.Sleep(ctx, delays.NextBackOff()) {
			return nil
		}
	}
}

// Fatal reports a failure that no retry cures, so that central must exit.
func Fatal(err error) bool {
	return errors.Is(err, kv.ErrBroken) || errors.Is(err, kv.ErrNewer) || errors.Is(err, config.ErrInvalid)
}

func briefly(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	return call(ctx)
}

var errStream = errors.New("set up the stream")

// attach makes sure of the stream and the entry store, and starts a consumer. The stream comes first,
// so that gateways can send while the store is down.
func (s *Central) attach(ctx context.Context, conn *exchange.Conn, js jetstream.JetStream) (consumer jetstream.Consumer, _ error) {
	if err := s.mayConsume(); err != nil {
		return nil, err
	}
	if !conn.IsConnected() {
		return nil, conn.Offline()
	}
	name := s.subjects.Stream()
	err := briefly(ctx, func(ctx context.Context) error {
		_, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
			Name: name, Subjects: []string{s.subjects.Log("*")}, Replicas: s.config.NATS.Replicas,
			Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew,
		})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%w %s; NATS needs JetStream, and nats.replicas servers: %w", errStream, name, err)
	}
	if err := s.CheckStore(ctx); err != nil {
		return nil, err
	}
	err = briefly(ctx, func(ctx context.Context) error {
		// A new consumer gets all that is unacknowledged in order. The old one would send newer messages first.
		err := js.DeleteConsumer(ctx, name, consumerName)
		if err == nil || errors.Is(err, jetstream.ErrConsumerNotFound) {
			consumer, err = js.CreateConsumer(ctx, name, jetstream.ConsumerConfig{
				Durable: consumerName, AckPolicy: jetstream.AckExplicitPolicy, AckWait: 2 * storeTimeout, MaxAckPending: -1,
			})
		}
		return err
	})
	return consumer, err
}

// CheckStore refuses a store that lacks what was confirmed from it, as another database would.
func (s *Central) CheckStore(ctx context.Context) error {
	s.checking.Lock()
	defer s.checking.Unlock()
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := s.entries.Prepare(ctx); err != nil {
		return err
	}
	members, _ := s.All()
	for _, m := range members {
		id, exists := m.Witness()
		if !exists {
			continue
		}
		witness, err := s.storedEntry(ctx, id)
		if err != nil {
			return err
		}
		if witness == nil {
			return fmt.Errorf("%w: the %s store lacks entry %s, which central has confirmed; check clickhouse.url, "+
				"or fill the store with meterd central restore", config.ErrInvalid, s.storeName(), id)
		}
	}
	s.storeChecked.Store(true)
	return nil
}

var errLostMessage = errors.New("the link to NATS lost a message")

// inflow reads one consumer.
type inflow struct {
	consumer jetstream.Consumer
	// delivered counts the consumer's messages so far, and gathered is when the last round's messages were complete.
	delivered uint64
	gathered  time.Time
}

// gather returns the next round's messages, or none if none comes for a while.
// It fetches by count, because each FetchBytes allocates 16 MB.
func (in *inflow) gather() ([]jetstream.Msg, error) {
	messages, err := in.read(in.consumer.Fetch(1, jetstream.FetchMaxWait(roundTime)))
	if len(messages) == 0 {
		return nil, err
	}
	end := time.Now().Add(max(roundTime-time.Since(in.gathered), roundTime/10))
	for size := 0; err == nil && size < roundBytes && time.Now().Before(end); {
		var more []jetstream.Msg
		more, err = in.read(in.consumer.Fetch(fetchCount, jetstream.FetchMaxWait(max(time.Until(end), roundTime/50))))
		for _, m := range more {
			size += len(m.Data())
		}
		messages = append(messages, more...)
	}
	in.gathered = time.Now()
	return messages, err
}

// read fails if a message went missing on its way here. JetStream would send it again only
// after later messages, and a takeover among the later messages would fence out a dead gateway's last entries.
func (in *inflow) read(batch jetstream.MessageBatch, err error) (messages []jetstream.Msg, _ error) {
	if err != nil {
		return nil, err
	}
	for m := range batch.Messages() {
		in.delivered++
		if meta, err := m.Metadata(); err != nil || meta.Sequence.Consumer != in.delivered {
			return nil, cmp.Or(err, errLostMessage)
		}
		messages = append(messages, m)
	}
	return messages, batch.Error()
}

// check fails if the consumer is gone, or has sent messages that never came.
func (in *inflow) check(ctx context.Context) error {
	info, err := in.consumer.Info(ctx)
	if err == nil && info.Delivered.Consumer != in.delivered {
		return errLostMessage
	}
	return err
}

// takeRound acknowledges one round of messages, once it is stored.
func (s *Central) takeRound(ctx context.Context, conn *nats.Conn, in *inflow) (int, error) {
	messages, err := in.gather()
	if err := cmp.Or(err, ctx.Err()); err != nil || len(messages) == 0 {
		return 0, err
	}
	letters := make([]Letter, len(messages))
	for i, m := range messages {
		letters[i] = Letter{lastToken(m.Subject()), m.Data()}
	}
	// An acknowledgement or a receipt may be lost: a message that comes again is known, and a gateway without a receipt asks.
	err = s.Take(ctx, letters, func(receipt Letter) { _ = conn.Publish(s.subjects.Receipts(receipt.Gateway), receipt.Data) })
	if err != nil {
		return 0, err
	}
	for _, m := range messages {
		_ = m.Ack()
	}
	return len(messages), nil
}
