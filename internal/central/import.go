package central

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/storage/archive"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// maxImport bounds an export, which is held in memory so that a damaged one changes nothing.
const maxImport = 1 << 30

func (s *service) ImportEntries(stream grpc.ClientStreamingServer[pb.ImportEntriesRequest, pb.ImportEntriesResponse]) error {
	var file bytes.Buffer
	err := api.ReceiveFile(&file, func() (*pb.ImportEntriesRequest, error) {
		if file.Len() > maxImport {
			return nil, fmt.Errorf("%w: an export may take up to 1 GiB", books.ErrRefused)
		}
		return stream.Recv()
	})
	if err != nil {
		return err
	}
	if err := eachParcel(file.Bytes(), func(*parcel) error { return nil }); err != nil {
		return fmt.Errorf("nothing was imported: %w", err)
	}
	im := &importer{own: map[billing.EntryID]bool{}, skipped: map[deviceWindow]*billing.Entry{}, result: &pb.ImportEntriesResponse{}}
	err = eachParcel(file.Bytes(), func(p *parcel) error {
		for rest := p.entries; len(rest) > 0; p.Previous = p.Previous.After(p.entries) {
			size := s.importStep(p.Sender, rest)
			p.entries, rest = rest[:size], rest[size:]
			if _, err := s.inRound(stream.Context(), func(r *round) error { return im.take(stream.Context(), r, p) }); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return stream.SendAndClose(im.result)
}

// importStep says how many entries one round takes. Each device of a fenced gateway costs
// a query, and every gateway waits for the round.
func (s *Central) importStep(sender exchange.Sender, entries []billing.Entry) int {
	const maxDevices = 128
	if m := s.Member(sender.Gateway); m == nil || m.Epoch() == 0 || m.Logs[len(m.Logs)-1].Instance == sender.Instance {
		return len(entries)
	}
	devices := map[string]bool{}
	for i := range entries {
		devices[entries[i].Device] = true
		if len(devices) > maxDevices {
			return i
		}
	}
	return len(entries)
}

func eachParcel(file []byte, take func(*parcel) error) error {
	for part, err := range archive.Read(bytes.NewReader(file), exchange.ExportKind) {
		if err != nil {
			return err
		}
		header, _, err := exchange.Decode[exchange.Message](part.Data)
		if err != nil {
			return err
		}
		if err := config.CheckName(header.Gateway); err != nil {
			return fmt.Errorf("the gateway's id: %w", err)
		}
		p, err := unwrap(header.Gateway, part.Data)
		if err == nil && len(p.entries) > 0 {
			err = take(&p)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type importer struct {
	// own holds the new ids of this file's renumbered entries, which do not conflict with each other.
	own map[billing.EntryID]bool
	// skipped holds, for each window with a skipped entry, the one that it conflicts with.
	skipped map[deviceWindow]*billing.Entry
	result  *pb.ImportEntriesResponse
}

type deviceWindow struct {
	device string
	window billing.Window
}

// take stores one message's entries. Those that continue the current epoch's log are taken as if the
// uplink had brought them. The others are checked against what another instance may have billed.
func (im *importer) take(ctx context.Context, r *round, p *parcel) error {
	m := r.edit(p.Gateway)
	if p.lacksRoomIn(m) {
		return fmt.Errorf("%w: %w", books.ErrRefused, errEpochs)
	}
	// An import that crashed may have stored entries under the numbers that come next.
	spare := fleet.Log{Epoch: fleet.ImportEpoch}
	if len(m.Logs) > 0 && m.Logs[0].Epoch == fleet.ImportEpoch {
		spare = m.Logs[0]
	}
	if err := r.adoptStrays(ctx, m, &spare, true); err != nil {
		return err
	}
	if spare.Stored.Seq > 0 {
		*m.Log(exchange.Sender{Epoch: fleet.ImportEpoch}) = spare
	}
	log := m.Log(p.Sender)
	fresh, verdict := p.extend(log)
	if verdict == exchange.Gap && p.Epoch == m.Epoch() {
		return fmt.Errorf("%w: the file starts after entry %d of gateway %s, but central has only up to %d; let the gateway resend, and export again",
			books.ErrRefused, p.Previous.Seq, m.ID, log.Stored.Seq)
	}
	r.keepEvidence(p, fresh)
	continuesCurrent := p.Epoch == m.Epoch()
	stored := map[string][]billing.Entry{}
	for i, e := range p.entries {
		chained := i >= len(p.entries)-len(fresh)
		if !chained || !continuesCurrent {
			if _, listed := stored[e.Device]; !listed {
				var err error
				if stored[e.Device], err = r.rivals(ctx, p, e.Device); err != nil {
					return err
				}
			}
			if !im.admit(&e, stored[e.Device], chained) {
				continue
			}
			if admitted, err := im.admitLate(ctx, r, &e, continuesCurrent && verdict == exchange.Accepted); err != nil {
				return err
			} else if !admitted {
				continue
			}
		}
		if !chained {
			// The entry needs a new id: its own belongs to another entry, or to a stretch of the log that is closed.
			spare := m.Log(exchange.Sender{Epoch: fleet.ImportEpoch})
			spare.Stored.Seq++
			e.ID.Epoch, e.ID.Seq = fleet.ImportEpoch, spare.Stored.Seq
			im.own[e.ID] = true
		}
		r.pending, m.Entries = append(r.pending, []billing.Entry{e}), m.Entries+1
		im.result.Imported++
	}
	return nil
}

// rivals returns the device's stored entries that a parcel's could repeat. A retry is billed no earlier
// than about when the original was, but may be much later.
func (r *round) rivals(ctx context.Context, p *parcel, device string) (rivals []billing.Entry, _ error) {
	from := slices.MinFunc(p.entries, func(a, b billing.Entry) int { return cmp.Compare(a.Window.Start, b.Window.Start) }).Window.Begins()
	filter := books.Filter{Device: device, Gateway: p.Gateway, From: from.Add(-24 * time.Hour)}
	for after := (*warehouse.Key)(nil); ; {
		page, err := r.entries.List(ctx, filter, after, 10_000)
		rivals = append(rivals, page...)
		if err != nil || len(page) < 10_000 {
			return rivals, err
		}
		after = new(warehouse.KeyOf(&page[len(page)-1]))
	}
}

// admit reports whether an entry is to be stored, and otherwise counts it as stored already or as skipped.
func (im *importer) admit(e *billing.Entry, stored []billing.Entry, chained bool) bool {
	var rival *billing.Entry
	for i := range stored {
		s := &stored[i]
		sameLog := s.ID.Epoch == e.ID.Epoch
		switch {
		case im.own[s.ID] || sameLog && chained:
		case sameContent(s, e) && (s.ID == e.ID || s.ID.Epoch == fleet.ImportEpoch):
			im.result.AlreadyStored++
			return false
		case e.Withdrawn() > 0 && e.Bytes() == 0 && s.Kind == billing.Adjustment && s.Withdrawn() == 0:
			// Late usage does not repeat a withdrawal.
		case s.Window.Start == e.Window.Start,
			s.Heartbeats > 0 && e.Heartbeats > 0 && s.Stamps.First <= e.Stamps.Last && e.Stamps.First <= s.Stamps.Last:
			rival = s
		}
	}
	window := deviceWindow{e.Device, e.Window}
	if rival == nil && e.Withdrawn() > 0 {
		rival = im.skipped[window] // The bytes that it takes back were not imported.
	}
	if rival != nil {
		im.skipped[window] = new(*rival)
		im.result.Skipped = append(im.result.Skipped, &pb.SkippedEntry{Entry: api.Entry(e), ConflictsWith: rival.ID.String()})
	}
	return rival == nil
}

// admitLate is admit for the rivals that are pruned. Their sums only tell whether the gateway had billed the device,
// so the customer gets the doubt. inLog says that the entry's file follows the gateway's present log.
func (im *importer) admitLate(ctx context.Context, r *round, e *billing.Entry, inLog bool) (bool, error) {
	pruned := r.kept.Pruned()
	if !pruned.Covers(e.Window.Start) {
		return true, nil
	}
	if inLog && pruned.Holds(e) {
		im.result.AlreadyStored++
		return false, nil
	}
	had, err := r.kept.HadEntries(ctx, books.Filter{Device: e.Device, Gateway: e.ID.Gateway, From: e.Window.Begins()})
	if had {
		im.result.Skipped = append(im.result.Skipped, &pb.SkippedEntry{Entry: api.Entry(e), ConflictsWith: "pruned entries"})
	}
	return !had, err
}

func sameContent(a, b *billing.Entry) bool {
	x, y := *a, *b
	x.ID, x.Tariff = y.ID, y.Tariff
	return x == y
}
