package page

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// maxExplained bounds the entries of one window whose heartbeats are shown. At central each is a question to a gateway.
const maxExplained = 32

// windowView is one charge: all of a device's entries whose windows start at one instant.
type windowView struct {
	Device, Day, From, To string
	usage
	Entries, Credits, Heartbeats, Details *table
	Explained                             []explained
	// Counted is the sum of the heartbeats' bytes, less what is withdrawn.
	Counted int64
	// Unexplained counts the entries past maxExplained.
	Unexplained int
}

// explained is how an entry's amount came about, or why that is not known.
type explained struct {
	Title      string
	Arithmetic []string
	Lacking    string
}

func windowLink(device string, start time.Time) string {
	return address("window", "device", device, "start", stamp(start))
}

func (s *Site) explain(v *visit, id string) (*pb.ExplainEntryResponse, error) {
	return s.explanations.get(v, id, func(ctx context.Context) (*pb.ExplainEntryResponse, error) {
		return s.server.Gateway.ExplainEntry(ctx, &pb.ExplainEntryRequest{Id: id})
	})
}

// entry shows the window that an entry belongs to.
func (s *Site) entry(v *visit) (windowView, error) {
	explanation, err := s.explain(v, v.param("id"))
	if errors.Is(err, books.ErrInvalid) {
		err = fmt.Errorf("%w: %s", books.ErrNotFound, causeOf(err))
	}
	if err != nil {
		return windowView{}, err
	}
	return s.windowAt(v, explanation.GetEntry().GetDeviceId(), explanation.GetEntry().GetWindowStart().AsTime())
}

func (s *Site) window(v *visit) (windowView, error) {
	start, err := v.instant("start")
	if err == nil && (start.IsZero() || v.query.Get("device") == "") {
		err = fmt.Errorf("%w: a window's address needs a device and a start", books.ErrInvalid)
	}
	if err != nil {
		return windowView{}, err
	}
	return s.windowAt(v, v.query.Get("device"), start)
}

func (s *Site) windowAt(v *visit, device string, start time.Time) (w windowView, _ error) {
	entries, err := s.listEntries(v, device, start, start.Add(time.Millisecond))
	s.noteDetailGone(v, start, start.Add(time.Millisecond))
	if err == nil && len(entries) == 0 && s.isPruned(start, start.Add(time.Millisecond)) {
		err = fmt.Errorf("%w: the detail of this window's month is gone", books.ErrNotFound)
	} else if err == nil && len(entries) == 0 {
		err = fmt.Errorf("%w: %.200q has no entry for a window that starts at %s", books.ErrNotFound, device, v.Moment(start))
	}
	if err != nil {
		return w, err
	}
	// Central's adjustments come after what they adjust.
	isCentrals := func(e *pb.Entry) bool { return e.GetGatewayId() == books.CentralID }
	entries = slices.Concat(filter(entries, func(e *pb.Entry) bool { return !isCentrals(e) }), filter(entries, isCentrals))
	v.Title, v.Tab = device+" at "+v.Moment(start), "devices"
	w = windowView{
		Device: device, Day: start.In(v.Zone).Format(time.DateOnly), From: v.Moment(start),
		To: entries[0].GetWindowEnd().AsTime().In(v.Zone).Format(time.TimeOnly), usage: usageOf(convert(entries, entryFigure)),
		Unexplained: max(len(entries)-maxExplained, 0),
	}
	v.subject = subject{device, start.In(v.Zone).Format("2006-01-02T150405")}
	v.noteOwnBills()
	w.Entries = newTable(v, "entries", entries, entryColumns).totalling(w.Charged).downloadAs(report.Entries(entries))
	w.Credits = s.windowCredits(v, device, start)
	w.Details = newTable(v, "details", entries, entryDetailColumns).downloadAs(report.Entries(entries))

	all := heartbeats{byID: map[heartbeatID]*heard{}}
	for _, e := range entries[:len(entries)-w.Unexplained] {
		explanation, err := s.explain(v, e.GetId())
		how := explained{kindOf(e) + " by " + gatewayNames([]string{e.GetGatewayId()}), convert(explanation.GetArithmetic(), markThousands), failureToExplain(err)}
		// Central's entries have no heartbeats of their own. Their explanations repeat the gateways'.
		if !isCentrals(e) {
			how.Lacking = cmp.Or(how.Lacking, api.WhyNoHeartbeats(explanation))
			all.add(e, explanation.GetHeartbeats(), "entry "+e.GetId()+", without its heartbeats")
		}
		w.Explained = append(w.Explained, how)
	}
	for _, e := range entries[len(entries)-w.Unexplained:] {
		if !isCentrals(e) {
			all.add(e, nil, "entry "+e.GetId()+", which is left out here")
		}
	}
	all.complete(w.Bytes)
	w.Heartbeats, w.Counted = newTable(v, "heartbeats", all.rows, v.heartbeatColumns()), all.counted()
	return w, nil
}

func failureToExplain(err error) string {
	switch {
	case errors.Is(err, errPending):
		return "asking for its arithmetic and its heartbeats"
	case err != nil:
		return "it cannot be explained just now: " + causeOf(err)
	}
	return ""
}

func kindOf(e *pb.Entry) string {
	switch {
	case slices.Contains(e.GetFlags(), "credit"):
		return "Credit"
	case e.GetKind() == pb.EntryKind_ENTRY_KIND_ADJUSTMENT:
		return "Adjustment"
	}
	return "Bill"
}

func gatewayNames(ids []string) string {
	return strings.Join(convert(ids, func(id string) string {
		if id == books.CentralID {
			return "central"
		}
		return id
	}), ", ")
}

var entryColumns = []column[*pb.Entry]{
	{"Entry", "", plain, func(e *pb.Entry) cell {
		return text(kindOf(e)).noting(e.GetReason()).flagged(filter(e.GetFlags(), func(flag string) bool { return flag != "credit" })...)
	}},
	{"By", "", wide, func(e *pb.Entry) cell { return text(gatewayNames([]string{e.GetGatewayId()})) }},
	{"Tariff", "", wide, func(e *pb.Entry) cell { return text(e.GetTariff()) }},
	{"Bytes", "", numeric, func(e *pb.Entry) cell { return count(netBytes(e)) }},
	{"Amount", "", numeric, func(e *pb.Entry) cell { return price(moneyOf(e.GetAmount(), e.GetCurrency())) }},
}

var entryDetailColumns = []column[*pb.Entry]{
	{"Id (gateway, epoch, number)", "", plain, func(e *pb.Entry) cell { return text(e.GetId()).to(address("entry", "id", e.GetId())) }},
	{"Lap", "", numeric, func(e *pb.Entry) cell { return count(e.GetLap()) }},
	{"Heartbeats", "", numeric, func(e *pb.Entry) cell { return count(e.GetHeartbeats()) }},
	{"Up", "", wideNumeric, func(e *pb.Entry) cell { return count(e.GetUpBytes()) }},
	{"Down", "", wideNumeric, func(e *pb.Entry) cell { return count(e.GetDownBytes()) }},
	{"Billable", "", wideNumeric, func(e *pb.Entry) cell { return count(e.GetBillableBytes()) }},
	{"Withdrawn", "", wideNumeric, func(e *pb.Entry) cell {
		return count(books.AddBytes(e.GetWithdrawnUpBytes(), e.GetWithdrawnDownBytes()))
	}},
}
