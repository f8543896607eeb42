package central

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math"
	"strings"

	"google.golang.org/grpc"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/entrypack"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/storage/archive"
	"github.com/meterd/meterd/internal/storage/kv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// A backup holds each record of central's own store, and the entries up to each gateway's recorded position.
const (
	backupKind  = "backup"
	recordPart  = "record/"
	entriesPart = "entries"
	packSize    = 20_000
)

func (s *service) Backup(_ *pb.BackupRequest, stream grpc.ServerStreamingServer[pb.BackupResponse]) error {
	return api.SendFile(
		func(data []byte) error { return stream.Send(&pb.BackupResponse{Data: data}) },
		func(out io.Writer) error { return s.backUp(stream.Context(), archive.NewWriter(out, backupKind)) })
}

// backupSource is central as package backups needs it.
type backupSource struct{ *Central }

func (s backupSource) WriteBackup(ctx context.Context, out io.Writer) error {
	// A backup of the wrong database would look whole, and take a good one's place.
	if err := s.CheckStore(ctx); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(s.disk.Sparing(s.config.Backup.Dir, out), 1<<20)
	if err := s.backUp(ctx, archive.NewWriter(buffered, backupKind)); err != nil {
		return err
	}
	return buffered.Flush()
}

func (s backupSource) Issues() (int, <-chan struct{}) {
	state := s.settler.Current()
	return len(state.Closed) + books.CountReissues(state.Closed), state.Replaced
}

func (s *Central) backUp(ctx context.Context, w *archive.Writer) error {
	if err := s.backupSlots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.backupSlots.Release(1)
	s.writing.Lock()
	view := s.db.View()
	s.writing.Unlock()
	defer view.Close()
	for pair, err := range view.Scan(kv.Range{}) {
		if err = cmp.Or(err, ctx.Err()); err == nil {
			err = w.Add(recordPart+string(pair.Key), pair.Value)
		}
		if err == nil && strings.HasPrefix(string(pair.Key), fleet.KeyPrefix) {
			err = s.backUpEntries(ctx, w, pair.Value)
		}
		if err != nil {
			return err
		}
	}
	return w.Close()
}

func (s *Central) backUpEntries(ctx context.Context, w *archive.Writer, encodedMember []byte) error {
	var m fleet.Member
	if err := json.Unmarshal(encodedMember, &m); err != nil {
		return err
	}
	for _, log := range m.Logs {
		for after := (billing.EntryID{Gateway: m.ID, Epoch: log.Epoch, Seq: log.Base}); after.Seq < log.Stored.Seq; {
			entries, err := s.entries.Log(ctx, after, log.Stored.Seq, packSize)
			if err == nil && len(entries) == 0 {
				break // An import left the rest out.
			}
			if err == nil {
				entries = entrypack.Fitting(entries)
				after, err = entries[len(entries)-1].ID, w.Add(entriesPart, entrypack.Encode(entries))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Restore fills an empty data directory, and the entry store that the settings name, from a backup.
// It returns the number of entries. Gateways send again whatever came after it.
func Restore(ctx context.Context, c *config.Config, backup io.ReadSeeker, logger *slog.Logger) (count int, _ error) {
	if kv.Exists(storeDir(c)) {
		return 0, fmt.Errorf("%w: %s holds data; move it away, or restore into another --data-dir", config.ErrInvalid, c.DataDir)
	}
	// The whole backup is read once first, so that nothing of a damaged one reaches ClickHouse.
	for _, err := range archive.Read(backup, backupKind) {
		if err != nil {
			return 0, err
		}
	}
	if _, err := backup.Seek(0, io.SeekStart); err != nil {
		return 0, fmt.Errorf("a backup is read twice, so it must be a file, not a pipe: %w", err)
	}
	err := kv.Build(storeDir(c), func(draft string) error {
		s, err := open(c, draft, logger)
		if err != nil {
			return err
		}
		count, err = s.fill(ctx, backup)
		return cmp.Or(err, s.Close())
	})
	return count, err
}

func (s *Central) fill(ctx context.Context, backup io.Reader) (count int, _ error) {
	if err := s.entries.Prepare(ctx); err != nil {
		return 0, err
	}
	batch := s.db.Batch()
	for part, err := range archive.Read(backup, backupKind) {
		var entries []billing.Entry
		if key, ok := strings.CutPrefix(part.Name, recordPart); ok {
			batch.Put([]byte(key), part.Data)
		} else if err == nil {
			if entries, err = entrypack.Decode(part.Data); err == nil {
				err = s.entries.Insert(ctx, entries)
			}
		}
		count += len(entries)
		if err != nil {
			return 0, err
		}
	}
	if err := batch.Flush(); err != nil {
		return 0, err
	}
	if err := cmp.Or(settling.Restored(s.db), months.Restored(s.db), s.Load(s.db)); err != nil {
		return 0, err
	}
	if err := s.finishIntent(ctx); err != nil {
		return 0, err
	}
	return count, s.adoptSurvivors(ctx)
}

// adoptSurvivors counts in what a ClickHouse that outlived central holds past the backup.
// A gateway that has died since would never resend those entries, and statements would leave them out.
func (s *Central) adoptSurvivors(ctx context.Context) error {
	backedUp := s.entryCount()
	// Central has no log of its own until it first settles, which may have been after the backup.
	own, err := s.entries.Log(ctx, billing.EntryID{Gateway: books.CentralID, Epoch: 1}, math.MaxInt64, 1)
	if err == nil && (len(own) > 0 || s.Member(books.CentralID) != nil) {
		err = s.beginOwnEpoch(ctx)
	}
	if err != nil {
		return err
	}
	_, err = s.inRound(ctx, func(r *round) error {
		members, _ := s.All()
		for _, known := range members {
			m := r.edit(known.ID)
			for i := range m.Logs {
				if err := r.adoptStrays(ctx, m, &m.Logs[i], i < len(m.Logs)-1); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil || s.entryCount() == backedUp {
		return err
	}
	// The survivors may be priced by a catalog that the backup lacks.
	_, err = s.inRound(ctx, func(r *round) error {
		members, _ := s.All()
		for _, m := range members {
			r.edit(m.ID).Unheard = true
		}
		return nil
	})
	return err
}

func (s *Central) entryCount() (count uint64) {
	members, _ := s.All()
	for _, m := range members {
		count += m.Entries
	}
	return count
}
