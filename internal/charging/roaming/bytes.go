package roaming

import (
	"cmp"
	"math"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// Home says which of a device's new entries need no review: those that go on at one gateway, in order.
// With no Gateway, the device is on the move, and every entry needs one.
type Home struct {
	Gateway string
	// From is the earliest start of such an entry, and its timestamps are past Stamp.
	From, Stamp int64
}

// FirstHome is that of a device which only one gateway has ever billed.
func FirstHome(gateway string) Home { return Home{gateway, math.MinInt64, math.MinInt64} }

// Expects reports that an entry cannot have to do with another gateway's.
func (h Home) Expects(e *billing.Entry) bool {
	return !isUsage(e) || e.ID.Gateway == h.Gateway && e.Window.Start >= h.From && (e.Heartbeats == 0 || e.Stamps.First > h.Stamp)
}

// Home returns the device's, if the review shows that it has stayed at one gateway up to its newest entry.
func (r Review) Home() (_ Home, settled bool) {
	heard := r.history.heardIn(r.context)
	if len(heard) == 0 || r.IsRoaming() || len(r.history.in(Stretch{r.Affected.To, r.history.To})) > 0 {
		return Home{}, false
	}
	newest := heard[len(heard)-1]
	return Home{newest.ID.Gateway, newest.Window.Start, newest.Stamps.Last}, true
}

// IsRoaming reports that the review has to do with several gateways, or had. If not, there is nothing to settle.
func (r Review) IsRoaming() bool {
	var gateway string
	for _, e := range r.history.in(r.context) {
		if isUsage(&e) {
			gateway = cmp.Or(gateway, e.ID.Gateway)
		}
		if isUsage(&e) && e.ID.Gateway != gateway || IsCorrection(&e) && r.Affected.Holds(e.Window.Start) {
			return true
		}
	}
	return false
}

// Witnesses returns the entries whose evidence [Review.Bytes] needs. The caller fills that in.
func (r Review) Witnesses() (witnesses []billing.Closed) {
	for _, e := range r.history.in(r.context) {
		if isUsage(&e) {
			witnesses = append(witnesses, billing.Closed{Entry: e})
		}
	}
	return witnesses
}

// IsCorrection reports that an entry is one of central's that puts a gateway's bytes right. It has no heartbeats,
// so its Stamps hold the device's time at which added bytes begin, or 0.
func IsCorrection(e *billing.Entry) bool {
	return e.ID.Gateway == books.CentralID && correctedMark(e) != 0
}

// correctedMark returns the mark of the gateway that an entry of central's corrects, or 0.
// Corrections that earlier builds stored have no Corrects, and hold the mark in Stamps.Boot.
func correctedMark(e *billing.Entry) uint32 {
	if e.Corrects == "" {
		return e.Stamps.Boot
	}
	return MarkOf(e.Corrects)
}

// MarkOf is a hash of a gateway's id. Gateways are compared by it, since some stored corrections hold nothing else.
func MarkOf(gateway string) uint32 { return uint32(xxhash.Sum64String(gateway)) | 1 }

// shortfall is what central has yet to add to one gateway's window. The counts wrap, and are read as signed.
type shortfall struct {
	window   billing.Window
	mark     uint32
	gateway  string
	up, down uint64
	stamp    int64
	// flags are those that the window should have, and flagged those that corrections have given it.
	flags, flagged billing.Flags
}

// Bytes returns the adjustments that bring the affected windows to the bytes that the device really used. They have no ids yet.
// A witness whose evidence is gone has none.
func (r Review) Bytes(witnesses []billing.Closed, c *catalog.Catalog) (adjustments []billing.Entry) {
	type key struct {
		window billing.Window
		mark   uint32
	}
	var shortfalls []*shortfall
	known := map[key]*shortfall{}
	of := func(window billing.Window, mark uint32) *shortfall {
		k := key{window, mark}
		if known[k] == nil {
			known[k] = &shortfall{window: window, mark: mark}
			shortfalls = append(shortfalls, known[k])
		}
		return known[k]
	}
	var device string
	for _, e := range Reconcile(witnesses, r.Affected.From, r.Affected.To) {
		s := of(e.Window, MarkOf(e.ID.Gateway))
		s.up, s.down = e.Up-e.WithdrawnUp, e.Down-e.WithdrawnDown
		s.gateway, s.stamp, s.flags, device = e.ID.Gateway, e.Stamps.First, e.Flags, e.Device
	}
	for _, e := range r.history.in(r.Affected) {
		if IsCorrection(&e) {
			s := of(e.Window, correctedMark(&e))
			s.up -= e.Up - e.WithdrawnUp
			s.down -= e.Down - e.WithdrawnDown
			s.gateway, s.flagged, device = cmp.Or(s.gateway, e.Corrects), s.flagged|e.Flags, e.Device
		}
	}
	for _, s := range shortfalls {
		others := r.history.in(Stretch{s.window.Start, s.window.Start + 1})
		if s.up != 0 || s.down != 0 || s.flags&^s.flagged&billing.FlagClockStep != 0 && sharesAllowance(others, s) {
			adjustments = append(adjustments, s.entry(device, others, c))
		}
	}
	return adjustments
}

func sharesAllowance(entries []billing.Entry, s *shortfall) bool {
	return slices.ContainsFunc(allowances(meteredWindows(entries)), func(group []metered) bool {
		return len(group) > 1 && slices.ContainsFunc(group, func(m metered) bool { return m.mark == s.mark && m.window == s.window })
	})
}

// entry takes the tariff of the window that it corrects, so that a statement has both on one line.
func (s *shortfall) entry(device string, others []billing.Entry, c *catalog.Catalog) billing.Entry {
	e := billing.Entry{
		Device: device, Window: s.window, Kind: billing.Adjustment, Flags: s.flags, Corrects: s.gateway,
		Stamps: billing.Stamps{First: s.stamp, Last: s.stamp}, Tariff: c.Terms(device, s.window.Start).Tariff.Window(),
	}
	if i := slices.IndexFunc(others, func(o billing.Entry) bool { return MarkOf(o.ID.Gateway) == s.mark && o.Window == s.window }); i >= 0 {
		e.Corrects, e.Tariff = others[i].ID.Gateway, others[i].Tariff
	}
	if e.Corrects == "" { // It undoes a correction that has only a mark.
		e.Stamps.Boot = s.mark
	}
	e.Up, e.WithdrawnUp = split(s.up)
	e.Down, e.WithdrawnDown = split(s.down)
	return e
}

func split(signed uint64) (added, withdrawn uint64) {
	if int64(signed) < 0 {
		return 0, -signed
	}
	return signed, 0
}
