package upload

import (
	"context"
	"time"

	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/exchange"
)

// snapshots is a session's work on its snapshot. It offers the manifest, central names the chunks
// that it lacks, and once those are sent the manifest is offered again. An interrupted upload
// therefore resumes where it stopped, and central shows a snapshot only when it is whole.
type snapshots struct {
	// snapshotAt is when the next one is due.
	snapshotAt time.Time
	newest     exchange.Snapshot // at central

	image    *checkpoint.Image // nil between snapshots
	manifest []byte
	offer    exchange.Snapshot
	offered  time.Time
	missing  []checkpoint.ChunkID
}

func (s *snapshots) dropSnapshot() {
	if s.image != nil {
		s.image.Release()
	}
	s.image, s.missing, s.offered = nil, nil, time.Time{}
}

func (s *snapshots) snapshotAfresh() {
	s.dropSnapshot()
	s.snapshotAt = time.Time{}
}

func (s *snapshots) snapshotDone() bool { return s.image == nil && time.Now().Before(s.snapshotAt) }

// stepSnapshot sends one message of a snapshot, if one is due. Entries have gone first.
func (s *session) stepSnapshot(ctx context.Context) (sent bool, _ error) {
	if s.image == nil && s.heard && !s.snapshotDone() {
		if err := s.beginSnapshot(); err != nil {
			return false, err
		}
	}
	switch {
	case s.image == nil || s.offer.End > s.sent.Seq:
		return false, nil
	case len(s.missing) > 0:
		chunk, err := s.image.Chunk(s.missing[0])
		if err == nil {
			err = s.send(ctx, exchange.Message{Chunk: s.missing[0]}, chunk)
		}
		if err == nil {
			s.missing, s.offered = s.missing[1:], time.Time{}
		}
		return true, err
	case s.offered.IsZero() || s.unanswered.IsZero() && time.Since(s.offered) > askAfter:
		err := s.send(ctx, exchange.Message{Snapshot: &s.offer}, s.manifest)
		if err == nil {
			s.offered = time.Now()
		}
		return true, err
	}
	return false, nil
}

func (s *session) beginSnapshot() error {
	image, end, err := s.outbox.Snapshot()
	if image == nil {
		s.snapshotAt = time.Now().Add(pollEvery)
		return err
	}
	s.image, s.snapshotAt = image, time.Now().Add(s.config.SnapshotInterval)
	s.manifest, err = image.Manifest()
	s.offer = exchange.Snapshot{ID: exchange.SnapshotID(s.manifest), Epoch: s.progress.Epoch, Taken: time.Now().UTC(), End: end}
	if err != nil || s.offer.ID == s.newest.ID {
		s.dropSnapshot()
	}
	return err
}

func (s *session) noteSnapshot(r exchange.Receipt) {
	switch {
	case s.image != nil && r.Newest.ID == s.offer.ID:
		s.dropSnapshot()
	case s.image != nil && r.Offered == s.offer.ID && !s.offered.IsZero():
		s.missing = r.Missing
	case s.image == nil && r.Newest.ID != s.newest.ID && !s.finishing:
		// This is the first word from central, or it has lost a snapshot.
		s.snapshotAt = time.Time{}
		if s.newest.ID == "" && r.Newest.Epoch == s.progress.Epoch {
			s.snapshotAt = time.Now().Add(s.config.SnapshotInterval - max(time.Since(r.Newest.Taken), 0))
		}
	}
	s.newest = r.Newest
	s.update(func(status *Status) { status.LastSnapshot = r.Newest.Taken })
}
