package page

import (
	"slices"

	"github.com/meterd/meterd/internal/books"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// heard is what one gateway's entries of a window hold of one heartbeat.
// Without a heartbeat, it is bytes of the window that none of those shown accounts for.
type heard struct {
	heartbeat       *pb.Heartbeat
	gateway, reason string
	billed          int64
	// withdrawn is a part of billed, and cause says why.
	withdrawn int64
	cause     string
}

func (h *heard) counted() int64 { return books.AddNetBytes(h.billed, -h.withdrawn) }

// heartbeatID names a heartbeat in all of a gateway's entries of one window.
type heartbeatID struct {
	gateway, boot, counter, source string
	timestamp, arrived             int64
	seq, up, down                  uint64
	// twin tells apart heartbeats that arrived together, and differ only in their event ids.
	twin int
}

// heartbeats lists a window's, each once for each gateway that billed it.
type heartbeats struct {
	rows []*heard
	byID map[heartbeatID]*heard
}

// add takes in a gateway's entry. If it has no placements, lacking says why.
func (all *heartbeats) add(e *pb.Entry, placements []*pb.Placement, lacking string) {
	if len(placements) == 0 && netBytes(e) != 0 {
		all.rows = append(all.rows, &heard{gateway: e.GetGatewayId(), reason: lacking, billed: netBytes(e)})
	}
	type share struct {
		heartbeatID
		reason string
	}
	twins := map[share]int{}
	for _, p := range placements {
		h := p.GetHeartbeat()
		id := heartbeatID{
			gateway: e.GetGatewayId(), boot: h.GetBootId(), counter: h.GetCounter(), source: h.GetSource(), seq: h.GetSeq(),
			timestamp: h.GetTimestamp().AsTime().UnixMilli(), arrived: h.GetArrived().AsTime().UnixMilli(), up: h.GetUpBytes(), down: h.GetDownBytes(),
		}
		same := share{id, p.GetReason()}
		id.twin = twins[same]
		twins[same]++
		if all.byID[id] == nil {
			all.byID[id] = &heard{heartbeat: h, gateway: id.gateway, reason: p.GetReason()}
			all.rows = append(all.rows, all.byID[id])
		}
		all.byID[id].add(p)
	}
}

func (h *heard) add(p *pb.Placement) {
	takenBack := books.AddBytes(p.GetWithdrawnUpBytes(), p.GetWithdrawnDownBytes())
	h.billed = books.AddNetBytes(h.billed, books.NetBytes(books.AddBytes(p.GetUpBytes(), p.GetDownBytes()), 0))
	h.withdrawn = books.AddNetBytes(h.withdrawn, books.NetBytes(books.AddBytes(takenBack, p.GetCentralWithdrewBytes()), 0))
	switch {
	case p.GetCopyOfGatewayId() != "":
		h.cause = "a copy of the one that " + p.GetCopyOfGatewayId() + " billed"
	case p.GetCentralWithdrewBytes() > 0:
		h.cause = "central counts this usage from the readings of all gateways together"
	case takenBack > 0:
		h.cause = p.GetReason()
	}
}

func (all *heartbeats) counted() (bytes int64) {
	for _, h := range all.rows {
		bytes = books.AddNetBytes(bytes, h.counted())
	}
	return bytes
}

// complete sorts the rows, and adds one for what central's adjustments changed beyond them. They then sum to the window's bytes.
func (all *heartbeats) complete(windowBytes int64) {
	slices.SortStableFunc(all.rows, func(a, b *heard) int {
		return a.heartbeat.GetTimestamp().AsTime().Compare(b.heartbeat.GetTimestamp().AsTime())
	})
	switch rest := books.AddNetBytes(windowBytes, -all.counted()); {
	case rest > 0:
		all.rows = append(all.rows, &heard{gateway: books.CentralID, reason: "added: the readings of all gateways together put these bytes here", billed: rest})
	case rest < 0:
		all.rows = append(all.rows, &heard{gateway: books.CentralID, reason: "withdrawn from the window as a whole, as the adjustments above say", withdrawn: -rest})
	}
}

func (v *visit) heartbeatColumns() []column[*heard] {
	return []column[*heard]{
		{"Its timestamp", "timestamp", timed, func(h *heard) cell { return v.when(h.heartbeat.GetTimestamp()) }},
		{"Arrived", "arrived", wideTimed, func(h *heard) cell { return v.when(h.heartbeat.GetArrived()) }},
		{"", "reason", plain, func(h *heard) cell { return text(h.reason) }},
		{"Source", "source", wide, func(h *heard) cell { return text(h.heartbeat.GetSource()) }},
		{"Gateway, and why in this window", "", plain, func(h *heard) cell {
			gateway := text(gatewayNames([]string{h.gateway}))
			if h.cause != "" {
				return gateway.flagged("withdrawn").noting(h.cause)
			}
			return gateway.noting(h.reason)
		}},
		{"Billed", "", wideNumeric, func(h *heard) cell { return count(h.billed) }},
		{"Bytes that count", "bytes", numeric, func(h *heard) cell { return count(h.counted()) }},
		{"", "gateway_id", plain, func(h *heard) cell { return text(h.gateway) }},
		{"", "withdrawn_bytes", plain, func(h *heard) cell { return count(h.withdrawn) }},
	}
}
