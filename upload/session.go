package upload

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/exchange"
)

const (
	// pollEvery is how often the mark and the snapshot's age are looked at.
	pollEvery = 500 * time.Millisecond
	// askAfter is how long unconfirmed messages wait before central is asked where it stands.
	askAfter = 3 * time.Second
	// maxDelay bounds every wait before a retry.
	maxDelay = 10 * time.Second
	// silentAfter is how long central may leave messages unanswered before that is a problem.
	silentAfter = 30 * time.Second
	// idleAfter is the longest that nothing is sent. Only by asking does a gateway learn that it is
	// fenced, or that central has lost entries, and its mark stands still while its broker is away.
	idleAfter = 70 * time.Second
)

// session is the state of Run. Only its goroutine touches it.
type session struct {
	*Uploader
	*link
	progress Progress
	sent     exchange.Position
	attempt  uint32
	mark     progressMark
	// told is what the last message said that the gateway holds.
	told map[exchange.Series]string
	// conflict, if set, is why no entry may be sent.
	conflict string
	// reads is the newest version of message that central takes, as far as is known.
	reads int
	// withheld, if set, is the number from which entries wait for a central that reads a newer version.
	withheld uint64

	// asked is when a message last went out, and unanswered when the oldest without a receipt did.
	asked, unanswered time.Time
	heard             bool
	pause             time.Time
	delays            *backoff.ExponentialBackOff
	finishing         bool
	snapshots
}

// Run uploads until ctx ends, Finish has done its work, or the gateway is fenced. It retries
// everything else for ever, and fails only if the URL is malformed or progress cannot be saved.
func (u *Uploader) Run(ctx context.Context) error {
	defer u.greet.Do(func() { close(u.greeted) })
	if u.config.Progress.Fenced != "" {
		return nil
	}
	l, err := dial(u.config.Route)
	if err != nil {
		return err
	}
	defer u.update(func(status *Status) { status.Connected = false })
	defer l.conn.Close()
	s := &session{Uploader: u, link: l, progress: u.config.Progress, attempt: rand.Uint32(), delays: retryDelays(l.gateway)}
	s.sent = s.confirmed()
	defer s.dropSnapshot()
	attending, stop := context.WithCancel(ctx)
	var done sync.WaitGroup
	done.Go(func() { u.outbox.Attend(attending, l.conn) })
	done.Go(func() { u.pulse(attending, l.conn) })
	defer done.Wait()
	defer stop()
	return s.run(ctx)
}

// retryDelays gives each gateway a pace of its own. That spreads a fleet out as chance would, and a simulation replays.
func retryDelays(gateway string) *backoff.ExponentialBackOff {
	longest := maxDelay/2 + time.Duration(crc32.ChecksumIEEE([]byte(gateway)))%(maxDelay*2/5)
	return &backoff.ExponentialBackOff{InitialInterval: longest / 32, Multiplier: 1.5, MaxInterval: longest}
}

func (s *session) confirmed() exchange.Position {
	return exchange.Position{Seq: s.progress.Confirmed, Hash: s.progress.Hash}
}

func (s *session) run(ctx context.Context) error {
	poll, finish := time.NewTicker(pollEvery), s.finish
	defer poll.Stop()
	ready := make(chan struct{})
	close(ready)
	for s.progress.Fenced == "" {
		end, grown := s.outbox.End()
		busy, err := s.step(ctx, end)
		s.update(func(status *Status) { status.Connected, status.BytesSent = s.conn.Status() })
		if err != nil && ctx.Err() == nil {
			s.greet.Do(func() { close(s.greeted) })
			s.report(err.Error())
			s.pause = time.Now().Add(s.delays.NextBackOff())
		}
		if s.finishing && (err != nil || s.conflict != "" || s.needsNewerCentral() || s.progress.Confirmed >= end && s.snapshotDone()) {
			return nil
		}
		if busy && err == nil {
			grown = ready
		}
		select {
		case <-ctx.Done():
			return nil
		case <-finish:
			finish, s.finishing, s.pause = nil, true, time.Time{}
			s.snapshotAfresh()
		case <-s.hurry:
			s.snapshotAfresh()
		case m := <-s.conn.Receipts():
			if receipt, _, err := exchange.Decode[exchange.Receipt](m.Data); err == nil && receipt.Instance == s.progress.Instance {
				if err := s.take(receipt); err != nil {
					return fmt.Errorf("record central's receipt: %w", err)
				}
				s.greet.Do(func() { close(s.greeted) })
			}
		case <-s.conn.Reconnected():
			// Receipts sent while the link was down are gone.
			s.pause, s.asked, s.heard = time.Time{}, time.Time{}, false
		case <-grown:
		case <-poll.C:
		}
	}
	return nil
}

// step sends the one message that is most urgent, and reports whether it sent any.
func (s *session) step(ctx context.Context, end uint64) (bool, error) {
	switch {
	case time.Now().Before(s.pause):
		return false, nil
	case s.conflict != "":
		if time.Since(s.asked) < time.Minute {
			return false, nil
		}
		return true, s.send(ctx, exchange.Message{Problem: s.conflict}, nil)
	case !s.heard && s.asked.IsZero():
		// Ask first: central may have more than was confirmed, or may have fenced this gateway.
		return true, s.send(ctx, exchange.Message{}, nil)
	case !s.heard && time.Since(s.asked) < pollEvery && s.sent == s.confirmed():
		return false, nil
	}
	mark, markEnd := s.currentMark(ctx)
	if !s.withholds() && (s.sent.Seq < end || !mark.equal(s.mark) && s.sent.Seq >= markEnd) {
		return true, s.sendEntries(ctx, end, mark, markEnd)
	}
	if !maps.Equal(s.outbox.Held(), s.told) {
		return true, s.send(ctx, s.mark.message(), nil)
	}
	if sent, err := s.stepSnapshot(ctx); sent || err != nil {
		return sent, err
	}
	waiting := s.withholds() || !s.unanswered.IsZero() || s.progress.Confirmed < s.sent.Seq
	if quiet := time.Since(s.asked); quiet > idleAfter || waiting && quiet > min(askAfter+time.Since(s.unanswered)/4, maxDelay-pollEvery) {
		return true, s.send(ctx, s.mark.message(), nil)
	}
	return false, nil
}

// withholds reports that the next entry must wait until central says that it reads a newer version.
func (s *session) withholds() bool {
	return s.withheld == s.sent.Seq+1 && s.reads < exchange.Withdrawing
}

// firstOfWithdrawal returns the index of the first entry that withdraws bytes or may hold withdrawn ones, or -1.
// Bytes that move to earlier windows come first in the log, and central must not have them in both places.
func firstOfWithdrawal(entries []billing.Entry) int {
	withdraws := map[string]bool{}
	for i := range entries {
		if entries[i].Withdrawn() > 0 {
			withdraws[entries[i].Device] = true
		}
	}
	return slices.IndexFunc(entries, func(e billing.Entry) bool {
		return withdraws[e.Device] && (e.Withdrawn() > 0 || e.Heartbeats == 0)
	})
}

// needsNewerCentral reports that central has confirmed all that it can take.
func (s *session) needsNewerCentral() bool {
	return s.withholds() && s.heard && s.progress.Confirmed == s.sent.Seq
}

func (s *session) sendEntries(ctx context.Context, end uint64, mark progressMark, markEnd uint64) error {
	entries, err := s.outbox.Entries(s.sent.Seq, exchange.BatchEntries)
	if err != nil {
		return fmt.Errorf("read entries to send: %w", err)
	}
	if s.reads < exchange.Withdrawing {
		if i := firstOfWithdrawal(entries); i >= 0 {
			s.withheld, entries = entries[i].ID.Seq, entries[:i]
		}
	}
	body, evidence, entries, err := exchange.PackWithEvidence(entries, s.outbox)
	if err != nil {
		return fmt.Errorf("read evidence to send: %w", err)
	}
	next := s.sent.After(entries)
	if next.Seq < end {
		mark = mark.amid(entries)
	}
	if next.Seq < markEnd {
		mark.until = time.Time{}
	}
	m := mark.message()
	m.Evidence = evidence
	if err := s.send(ctx, m, body); err != nil {
		return err
	}
	s.sent, s.mark = next, mark
	return nil
}

func (s *session) send(ctx context.Context, m exchange.Message, body []byte) error {
	m.Sender = exchange.Sender{Epoch: s.progress.Epoch, Instance: s.progress.Instance, Base: s.progress.Base}
	m.Attempt, m.Previous, m.Window = s.attempt, s.sent, s.config.Window
	m.Held, m.Pulses, m.Version = s.outbox.Held(), true, s.config.Version
	if err := s.append(ctx, m, body); err != nil {
		return err
	}
	s.told = m.Held
	if s.asked = time.Now(); s.unanswered.IsZero() {
		s.unanswered = s.asked
	}
	if time.Since(s.unanswered) > silentAfter && s.conflict == "" {
		s.report("NATS takes the entries, but central does not confirm them; check central and its store")
	}
	return nil
}

// take acts on a receipt.
func (s *session) take(r exchange.Receipt) error {
	switch {
	case r.Verdict == exchange.Fenced && r.Epoch > s.progress.Epoch:
		s.progress.Fenced = r.Reason
		return s.outbox.Save(s.progress)
	case s.conflict != "" || r.Attempt != s.attempt:
		// A clone's receipt, or an earlier run's, is no answer to this one's messages.
		return nil
	}
	s.heard, s.unanswered, s.reads = true, time.Time{}, r.Reads
	switch r.Verdict {
	case exchange.Conflict:
		s.stopOver(r.Reason)
		return nil
	case exchange.Gap:
		// Central is the judge of what it has, also when that is less than it once confirmed.
		s.attempt++
		s.sent, s.mark, s.pause = r.Stored, progressMark{}, time.Now().Add(s.delays.NextBackOff())
		s.offered = time.Time{}
		if r.Stored.Seq < s.progress.Confirmed {
			return s.save(r.Stored)
		}
	}
	if r.Stored.Seq > s.progress.Confirmed {
		if err := s.confirm(r.Stored); err != nil || s.conflict != "" {
			return err
		}
	}
	if r.Verdict == exchange.Accepted && r.Stored.Seq >= s.sent.Seq {
		s.delays.Reset()
	}
	if s.needsNewerCentral() {
		r.Reason = fmt.Sprintf("entries from number %d on wait, because this central is too old to take a gateway's withdrawal of bytes; upgrade central", s.withheld)
	}
	s.report(r.Reason)
	s.noteSnapshot(r)
	return nil
}

// confirm believes central only if it holds the very entries that this outbox does.
func (s *session) confirm(stored exchange.Position) error {
	own := s.confirmed()
	for own.Seq < stored.Seq {
		entries, err := s.outbox.Entries(own.Seq, int(min(stored.Seq-own.Seq, exchange.BatchEntries)))
		if err != nil {
			return err
		}
		if len(entries) == 0 {
			break
		}
		own = own.After(entries)
	}
	if own != stored {
		s.stopOver(fmt.Sprintf("central holds other entries for gateway %s up to number %d", s.gateway, stored.Seq))
		return nil
	}
	if s.sent.Seq < stored.Seq {
		s.sent = stored
	}
	return s.save(stored)
}

func (s *session) save(stored exchange.Position) error {
	s.progress.Confirmed, s.progress.Hash = stored.Seq, stored.Hash
	return s.outbox.Save(s.progress)
}

func (s *session) stopOver(reason string) {
	s.conflict, s.asked = reason, time.Time{}
	s.report(reason + ": two gateways share this id, or this one was cloned or rolled back. " +
		"Give a second gateway an id of its own; otherwise stop this one, and run meterd recover on its data directory")
}
