package central

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/exchange"
)

// sender sends gateway a's bills at the standard catalog's prices.
type sender struct {
	*trip
	store *tallyingStore
}

func newSender(t *testing.T) *sender {
	s := &sender{trip: newCalmTrip(t, nil)}
	s.applyCatalog(standardCatalog)
	s.settle()
	s.restart()
	return s
}

// restart leaves settling only what is stored.
func (s *sender) restart() { s.store = s.tallyReads() }

// bill sends 60 MB of each device in some minutes from dawn. That is free, and twice as much is not.
func (s *sender) bill(devices int, minutes ...int) {
	var entries []billing.Entry
	for _, minute := range minutes {
		start := dawn.Add(time.Duration(minute) * time.Minute).UnixMilli()
		for i := range devices {
			entries = append(entries, billing.Entry{
				ID: billing.EntryID{Gateway: "a", Epoch: 1, Seq: s.a.sent.Seq + uint64(len(entries)) + 1}, Device: fmt.Sprint("truck-", i),
				Window: billing.Window{Start: start, Length: 60_000}, Up: 60e6, Tariff: s.central.settler.Current().Catalog.WindowTariff("", start),
			})
		}
	}
	body, _, entries, err := exchange.PackWithEvidence(entries, noProofs{})
	require.NoError(s.t, err)
	header := exchange.Message{Sender: exchange.Sender{Gateway: "a", Epoch: 1, Instance: "i"}, Previous: s.a.sent}
	require.NoError(s.t, s.central.Take(s.t.Context(), []Letter{{"a", exchange.Encode(header, body)}}, func(Letter) {}))
	s.a.sent = s.a.sent.After(entries)
}

type noProofs struct{}

func (noProofs) Proofs(entries []billing.Entry, _ int) ([]exchange.Proof, int, error) {
	return nil, len(entries), nil
}

func (s *sender) settle() { require.NoError(s.t, s.central.settler.Settle(s.t.Context())) }

func TestEntriesThatNeedNothingAreNotReadBack(t *testing.T) {
	s := newSender(t)
	for minute := range 4 {
		if minute == 2 {
			require.Zero(t, s.store.read)
			s.restart()
		}
		s.bill(50, 2*minute, 2*minute+1)
		s.settle()
		require.True(t, s.central.settler.Current().IsSettled(s.central.Frontier()))
	}
	require.Zero(t, s.store.read)
	s.bill(1, 3)
	s.settle()
	require.Equal(t, 2, s.store.read, "a late entry costs only its own window")
}

func TestASecondEntryOfAWindowIsPricedWithTheFirst(t *testing.T) {
	// Each story bills minute 5 twice.
	for name, story := range map[string]func(*sender){
		"in one message":           func(s *sender) { s.bill(1, 5, 5) },
		"in the next pass":         func(s *sender) { s.bill(1, 5); s.settle(); s.bill(1, 5) },
		"after a restart":          func(s *sender) { s.bill(1, 5); s.settle(); s.restart(); s.bill(1, 5) },
		"before the first is seen": func(s *sender) { s.bill(1, 5); s.restart(); s.bill(1, 5) },
		"behind an earlier entry":  func(s *sender) { s.bill(1, 5); s.settle(); s.restart(); s.bill(1, 3, 5) },
		"a pass after a late entry": func(s *sender) {
			s.bill(1, 5)
			s.settle()
			s.restart()
			s.bill(1, 3)
			s.settle()
			s.bill(1, 5)
		},
		"after one with no arrival": func(s *sender) {
			s.bill(1, 3)
			s.settle()
			running := s.central.settler
			s.restart()
			s.bill(1, 5)
			s.central.settler = running
			s.settle()
			s.bill(1, 5)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSender(t)
			story(s)
			s.settle()
			require.Equal(t, netUsage{Up: 120e6, Amount: 0.2e9}, byMinute(s.entries(books.Filter{}))[5])
		})
	}
}
