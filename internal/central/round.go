package central

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/kv"
)

// round is some messages applied to copies of their members. Nothing shows, and no receipt may
// go out, until it commits: entries first, and then the positions that vouch for them.
type round struct {
	*Central
	members map[string]*fleet.Member
	// pending holds the entries to store, as they came. Growing one list would copy each five times.
	pending [][]billing.Entry
	// arrivals hold the pending entries for settling, but for imported ones.
	arrivals []settling.Arrival
	// evidence is that of the pending entries.
	evidence []kv.Pair
	// load weighs the pending entries that gateways sent.
	load int
	// receipts holds one for each sender, in the order of their first messages.
	receipts []addressed
	// aside holds the keys that record the messages set aside.
	aside map[string]bool
}

type addressed struct {
	gateway string
	exchange.Receipt
}

// Letter is an encoded message from a gateway, or an encoded receipt to it.
type Letter struct {
	Gateway string
	Data    []byte
}

// unnamed stands for every subject that is no gateway's id. No gateway can have it.
const unnamed = "_unnamed"

// Take stores messages, and only then confirms them. After a failure, all must come again.
// Heavy messages take several rounds, so that each ends in its time, and a retry starts further on.
func (s *Central) Take(ctx context.Context, messages []Letter, confirm func(receipt Letter)) error {
	for {
		taken, err := s.takeSome(ctx, messages, confirm)
		messages = messages[taken:]
		if err != nil || len(messages) == 0 {
			return err
		}
		s.report(nil)
	}
}

// takeSome takes messages, from the first, until one round is full.
func (s *Central) takeSome(ctx context.Context, messages []Letter, confirm func(receipt Letter)) (taken int, _ error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	began := time.Now()
	receipts, err := s.inRound(ctx, func(r *round) error {
		for _, m := range messages {
			if config.CheckName(m.Gateway) != nil {
				m.Gateway = unnamed
			}
			if err := r.take(ctx, m.Gateway, m.Data); err != nil {
				return err
			}
			taken++
			if r.load >= roundLoad || time.Since(began) > storeTimeout/4 {
				break
			}
		}
		return nil
	})
	for _, receipt := range receipts {
		confirm(Letter{receipt.gateway, exchange.Encode(receipt.Receipt, nil)})
	}
	return taken, err
}

// inRound runs apply and commits its work.
func (s *Central) inRound(ctx context.Context, apply func(*round) error) ([]addressed, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	r := &round{Central: s, members: map[string]*fleet.Member{}, aside: map[string]bool{}}
	if err := apply(r); err != nil {
		return nil, err
	}
	if err := r.insert(ctx); err != nil {
		return nil, err
	}
	batch := s.db.Batch()
	for _, pair := range r.evidence {
		batch.PutTogether(pair)
	}
	for id, m := range r.members {
		data, err := json.Marshal(m)
		if err != nil {
			return nil, err
		}
		batch.Put([]byte(fleet.KeyPrefix+id), data)
	}
	for key := range r.aside {
		batch.Put([]byte(key), []byte{})
	}
	if err := batch.Flush(); err != nil {
		return nil, err
	}
	s.settler.Arrived(r.arrivals)
	s.Publish(r.members)
	return r.receipts, nil
}

// store adds a member's new entries, which end a pack, to the round.
func (r *round) store(m *fleet.Member, fresh []billing.Entry, pack []byte) {
	if len(fresh) > 0 {
		r.pending, m.Entries = append(r.pending, fresh), m.Entries+uint64(len(fresh))
		r.arrivals = append(r.arrivals, settling.NewArrival(fresh, pack))
	}
}

func (r *round) insert(ctx context.Context) error {
	if len(r.pending) == 0 {
		return nil
	}
	entries := slices.Concat(r.pending...)
	r.pending = nil
	if err := r.entries.Insert(ctx, entries); err != nil {
		return fmt.Errorf("store entries in %s: %w", r.storeName(), err)
	}
	return nil
}

func (r *round) edit(gateway string) *fleet.Member {
	if r.members[gateway] == nil {
		r.members[gateway] = &fleet.Member{ID: gateway}
		if known := r.Member(gateway); known != nil {
			r.members[gateway] = known.Clone()
		}
	}
	return r.members[gateway]
}

// parcel is a decoded message.
type parcel struct {
	exchange.Message
	raw, body []byte
	entries   []billing.Entry
}

func unwrap(gateway string, raw []byte) (p parcel, err error) {
	p.raw = raw
	if p.Message, p.body, err = exchange.Decode[exchange.Message](raw); err != nil {
		return p, err
	}
	if p.Gateway != gateway || p.Epoch == fleet.ImportEpoch && !p.Takeover || p.Instance == "" {
		return p, fmt.Errorf("its sender %.80q, epoch %d, does not fit its subject", p.Gateway, p.Epoch)
	}
	if err := checkHeader(&p.Message); err != nil {
		return p, err
	}
	if p.Chunk != "" || p.Snapshot != nil {
		return p, checkSnapshotPart(&p)
	}
	if p.entries, err = exchange.Unpack(p.body); err != nil {
		return p, fmt.Errorf("damaged: %w", err)
	}
	for i := range p.entries {
		e := &p.entries[i]
		if want := (billing.EntryID{Gateway: gateway, Epoch: p.Epoch, Seq: p.Previous.Seq + uint64(i) + 1}); e.ID != want {
			return p, fmt.Errorf("out of chain: it holds entry %q where %s belongs", e.ID, want)
		}
	}
	return p, warehouse.Check(p.entries)
}

// take applies one message of a gateway's log.
func (r *round) take(ctx context.Context, gateway string, raw []byte) error {
	p, fault := unwrap(gateway, raw)
	if m := cmp.Or(r.members[gateway], r.Member(gateway)); fault == nil && m != nil && p.lacksRoomIn(m) {
		fault = errEpochs
	}
	if fault == nil && p.Takeover {
		return r.takeOver(ctx, &p)
	}
	m := r.edit(gateway)
	receipt := exchange.Receipt{Instance: p.Instance, Attempt: p.Attempt, Verdict: exchange.Accepted, Reads: exchange.Version}
	var err error
	switch {
	case fault != nil:
		// The gateway's next message gets a Gap verdict, so the gateway resends the faulty message's entries.
		r.setAside(m, &p, fault.Error())
		return nil
	case p.Epoch < m.Epoch():
		receipt.Verdict = exchange.Fenced
		receipt.Reason = fmt.Sprintf("epoch %d on host %q has taken its place", m.Epoch(), m.Logs[len(m.Logs)-1].Host)
	case p.Epoch > m.Epoch() && p.Epoch > 1:
		if err = r.meetLaterEpoch(ctx, m, p.Sender); err != nil {
			return err
		}
		fallthrough
	default:
		err = r.follow(m, &p, &receipt)
	}
	receipt.Epoch, receipt.Newest = m.Epoch(), m.NewestSnapshot()
	r.answer(gateway, receipt)
	return err
}

// answer keeps one receipt for each sender. A later receipt replaces an earlier one, except in the cases below.
func (r *round) answer(gateway string, receipt exchange.Receipt) {
	// A clone shares its original's instance, but not its attempt.
	i := slices.IndexFunc(r.receipts, func(a addressed) bool {
		return a.Attempt == receipt.Attempt && a.Instance == receipt.Instance && a.gateway == gateway
	})
	if i < 0 {
		r.receipts = append(r.receipts, addressed{gateway, receipt})
		return
	}
	earlier := &r.receipts[i].Receipt
	if receipt.Offered == "" {
		receipt.Offered, receipt.Missing = earlier.Offered, earlier.Missing
	}
	if earlier.Verdict != exchange.Conflict {
		*earlier = receipt
	}
}

// follow applies a message of the current epoch, or of a later one that this store never heard of.
func (r *round) follow(m *fleet.Member, p *parcel, receipt *exchange.Receipt) error {
	log := m.Log(p.Sender)
	fresh, verdict := p.extend(log)
	receipt.Verdict, receipt.Stored = verdict, log.Stored
	if verdict == exchange.Conflict || p.Problem != "" {
		receipt.Reason = fmt.Sprintf("host %q sends as gateway %s, but its log is not the one that central has from host %q", p.Host, m.ID, log.Host)
		if len(p.entries) > 0 {
			r.setAside(m, p, "out of chain: "+receipt.Reason)
		}
		r.complain(m, "two gateways share this id, or one was cloned or rolled back: "+receipt.Reason)
		return nil
	}
	m.Hear(time.Now(), len(fresh) > 0)
	m.Window, m.SendsPulses, m.Version, log.Host = p.Window, p.Pulses, p.Version, p.Host
	r.noteHeld(m, p.Held)
	if verdict == exchange.Gap {
		if m.SetAside > 0 && m.Problem != "" {
			receipt.Reason = "central reports: " + m.Problem
		}
		return nil
	}
	r.store(m, fresh, p.body)
	r.load += loadOf(fresh)
	r.keepEvidence(p, fresh)
	if time.Since(m.ProblemAt) > problemLasts {
		m.Problem = ""
	}
	if p.Previous.Seq+uint64(len(p.entries)) != log.Stored.Seq {
		// The message ends before the log does, so its hash was not checked. A rolled-back clone may have sent it,
		// and that clone's snapshot would rebuild another history.
		return nil
	}
	if !p.Mark.IsZero() {
		m.Mark, m.Unbilled = p.Mark, time.Time{}
	}
	m.Unbilled = books.Earlier(m.Unbilled, p.Unbilled)
	switch {
	case p.Chunk != "":
		return r.keepChunk(m, p)
	case p.Snapshot != nil:
		return r.keepSnapshot(m, p, receipt)
	}
	return nil
}

// extend moves the log past those of the parcel's entries that are new, and returns them.
func (p *parcel) extend(l *fleet.Log) ([]billing.Entry, exchange.Verdict) {
	if l.Instance != p.Instance {
		return nil, exchange.Conflict
	}
	if !l.Begun {
		l.Begun, l.Base, l.Stored = true, p.Base, exchange.Position{Seq: p.Base}
	}
	if p.Previous.Seq > l.Stored.Seq {
		return nil, exchange.Gap
	}
	repeated := l.Stored.Seq - p.Previous.Seq
	if repeated > uint64(len(p.entries)) {
		return nil, exchange.Accepted // All old. The gateway checks its history against the receipt.
	}
	if p.Previous.After(p.entries[:repeated]) != l.Stored {
		return nil, exchange.Conflict
	}
	l.Stored = l.Stored.After(p.entries[repeated:])
	return p.entries[repeated:], exchange.Accepted
}
