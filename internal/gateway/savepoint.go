package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"log/slog"

	"google.golang.org/grpc"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/keyed"
	pb "github.com/meterd/meterd/proto/meterd/v1"
	"github.com/meterd/meterd/upload"
)

// A gateway's savepoint has one attachment for each record of its ledger's store, and one about itself.
const (
	ledgerAttachment = "ledger/"
	aboutAttachment  = "about"
)

type about struct {
	// Final says that the gateway stopped at the savepoint, and so billed nothing after it.
	Final bool `json:"final"`
}

func (s *service) CreateSavepoint(req *pb.CreateSavepointRequest, stream grpc.ServerStreamingServer[pb.CreateSavepointResponse]) error {
	s.admin.Lock()
	defer s.admin.Unlock()
	if req.GetStop() {
		defer s.exit()
	}
	if err := s.settle(stream.Context(), req.GetStop()); err != nil {
		return err
	}
	// The checkpoint is pinned first, so that the view holds all of its entries.
	image, err := s.state.Pin()
	if err != nil {
		return err
	}
	defer image.Release()
	view := s.ledger.View()
	defer view.Close()
	return api.SendFile(
		func(data []byte) error { return stream.Send(&pb.CreateSavepointResponse{Data: data}) },
		func(w io.Writer) error {
			return checkpoint.WriteSavepoint(w, image.Snapshot(), attachments(view, about{req.GetStop()}))
		})
}

// settle brings the checkpoint up to date, for good if stop is set.
func (s *service) settle(ctx context.Context, stop bool) error {
	if err := s.task.Checkpoint(ctx); err != nil || !stop {
		return err
	}
	if err := s.metering.stop(); err != nil {
		return err
	}
	for _, err := range s.state.Journal() {
		return cmp.Or(err, errors.New("the last checkpoint ran out of time; start the gateway and try again"))
	}
	return nil
}

func attachments(view kv.View, a about) iter.Seq2[checkpoint.Attachment, error] {
	return func(yield func(checkpoint.Attachment, error) bool) {
		data, err := json.Marshal(a)
		if !yield(checkpoint.Attachment{Name: aboutAttachment, Data: data}, err) {
			return
		}
		for pair, err := range view.Scan(kv.Range{}) {
			if !yield(checkpoint.Attachment{Name: ledgerAttachment + string(pair.Key), Data: pair.Value}, err) {
				return
			}
		}
	}
}

func savepointID(s *checkpoint.Savepoint) (string, error) {
	manifest, err := s.Manifest()
	return exchange.SnapshotID(manifest), err
}

// restore fills an empty data directory from a savepoint.
func restore(c *config.Config, logger *slog.Logger) error {
	savepoint, err := checkpoint.OpenSavepoint(c.Restore)
	if err != nil {
		return err
	}
	defer savepoint.Release()
	logger.Info("restoring", "savepoint", c.Restore)
	return build(c, func(s *store) error {
		var a about
		if err := s.ledger.Load(func(put func(key, value []byte)) error { return readAttachments(savepoint, &a, put) }); err != nil {
			return err
		}
		stored, storedErr := ledger.Identity[identity](s.ledger).Get()
		id, idErr := savepointID(savepoint)
		end, endErr := ledger.EndOf(savepoint.Snapshot().Sinks[ledger.UID])
		if err := cmp.Or(storedErr, idErr, endErr, checkID(c, stored.ID, c.Restore), s.state.Install(savepoint.Image)); err != nil {
			return err
		}
		// State that does not fit this build fails here, while nothing is in place yet.
		trial, err := keyed.Start(s.job(new(*billing.Meter)), pipelineOptions(c), savepoint.Snapshot())
		if err != nil {
			return err
		}
		if err := trial.Close(); err != nil {
			return err
		}
		if !a.Final && !stored.Uplinked && c.NATS.URL == "" {
			// The original billed on, under ids that must not come again. With an uplink, central hands out epochs.
			stored.Exported = append(stored.Exported, upload.Unsent{Progress: stored.Progress, End: end})
			stored.Progress = upload.NewProgress(stored.Progress.Epoch + 1).From(end)
		}
		if stored.Savepoint, stored.InheritsTariffs = id, true; c.MQTT.URL == "" {
			stored.Topic, stored.Filters = "", nil // There is no broker that could hold a session.
		}
		return s.change(func(self *identity) { *self = stored })
	})
}

// readAttachments fills in a, and passes the ledger's records to put.
func readAttachments(savepoint *checkpoint.Savepoint, a *about, put func(key, value []byte)) error {
	for attachment, err := range savepoint.Attachments() {
		if key, ok := bytes.CutPrefix([]byte(attachment.Name), []byte(ledgerAttachment)); ok {
			put(key, attachment.Data)
		} else if attachment.Name == aboutAttachment {
			err = json.Unmarshal(attachment.Data, a)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkRestored lets --restore stay in a unit file, but never lets it be ignored unnoticed.
func checkRestored(c *config.Config, self identity) error {
	if c.Restore == "" {
		return nil
	}
	savepoint, err := checkpoint.OpenSavepoint(c.Restore)
	if errors.Is(err, fs.ErrNotExist) && self.Savepoint != "" {
		return nil
	}
	if err != nil {
		return err
	}
	defer savepoint.Release()
	id, err := savepointID(savepoint)
	if err == nil && id != self.Savepoint {
		err = fmt.Errorf("%w: %s holds data that did not come from %s; move it away to restore, or leave --restore out",
			config.ErrInvalid, c.DataDir, c.Restore)
	}
	return err
}
