package upload

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/exchange"
)

// agingCentral answers as a central that reads messages up to some version.
type agingCentral struct {
	exchange.Link
	receipts    chan *nats.Msg
	reconnected chan struct{}

	mu     sync.Mutex
	reads  int
	stored exchange.Position
	mark   time.Time
	// versions has that of each message with entries.
	versions []byte
}

func (c *agingCentral) Append(_ context.Context, message []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	m, body, err := exchange.Decode[exchange.Message](message)
	if err != nil {
		return err
	}
	entries, err := exchange.Unpack(body)
	if c.stored, c.mark = c.stored.After(entries), m.Mark; len(entries) > 0 {
		c.versions = append(c.versions, message[0])
	}
	receipt := exchange.Receipt{Instance: m.Instance, Attempt: m.Attempt, Verdict: exchange.Accepted, Stored: c.stored, Reads: c.reads}
	c.receipts <- &nats.Msg{Data: exchange.Encode(receipt, nil)}
	return err
}

func (c *agingCentral) Receipts() <-chan *nats.Msg   { return c.receipts }
func (c *agingCentral) Reconnected() <-chan struct{} { return c.reconnected }
func (*agingCentral) Status() (bool, uint64)         { return true, 0 }
func (*agingCentral) Close()                         {}

func (*agingCentral) Pulse(context.Context, string) error { return nil }

func (c *agingCentral) holds() (seq uint64, versions []byte, marked bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stored.Seq, c.versions, !c.mark.IsZero()
}

type listOutbox []billing.Entry

func (o listOutbox) End() (uint64, <-chan struct{}) { return uint64(len(o)), nil }
func (o listOutbox) Mark(context.Context) (time.Time, uint64) {
	return time.Unix(60, 0), uint64(len(o))
}
func (listOutbox) Snapshot() (*checkpoint.Image, uint64, error) { return nil, 0, nil }
func (listOutbox) Save(Progress) error                          { return nil }

func (listOutbox) Unbilled(context.Context) (time.Time, uint64) { return time.Time{}, 0 }
func (listOutbox) Held() map[exchange.Series]string             { return nil }
func (listOutbox) Attend(context.Context, exchange.Link)        {}

func (listOutbox) Proofs([]billing.Entry, int) ([]exchange.Proof, int, error) { return nil, 0, nil }

func (o listOutbox) Entries(after uint64, limit int) ([]billing.Entry, error) {
	return o[after:min(int(after)+limit, len(o))], nil
}

func TestEntriesWaitWithAWithdrawalUntilCentralIsUpgraded(t *testing.T) {
	outbox := listOutbox{{Up: 9, Heartbeats: 1}, {Up: 4}, {WithdrawnUp: 4}}
	for i := range outbox {
		outbox[i].ID.Seq, outbox[i].Tariff = uint64(i+1), new(billing.DefaultTariff())
	}
	central := &agingCentral{receipts: make(chan *nats.Msg, 100), reconnected: make(chan struct{}, 1)}
	dial := exchange.Dial
	exchange.Dial = func(string, exchange.Subjects, string, []nats.Option) (exchange.Link, error) { return central, nil }
	u, ended := New(Config{Progress: NewProgress(1), SnapshotInterval: time.Hour}, outbox), make(chan error)
	go func() { ended <- u.Run(t.Context()) }()
	t.Cleanup(func() {
		require.NoError(t, <-ended)
		exchange.Dial = dial
	})

	require.Eventually(t, func() bool { return strings.Contains(u.Status().Problem, "upgrade central") }, time.Minute, time.Millisecond)
	seq, versions, marked := central.holds()
	require.EqualValues(t, 1, seq)
	require.Equal(t, []byte{1}, versions)
	require.False(t, marked, "a month must not close without the entries that wait")

	central.mu.Lock()
	central.reads = exchange.Version
	central.mu.Unlock()
	central.reconnected <- struct{}{}
	require.Eventually(t, func() bool {
		seq, versions, marked = central.holds()
		return seq == 3 && u.Status().Problem == ""
	}, time.Minute, time.Millisecond)
	require.Equal(t, []byte{1, 2}, versions)
	require.True(t, marked)
}
