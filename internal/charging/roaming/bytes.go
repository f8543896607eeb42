package roaming

import (
	"cmp"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// IsCorrection reports that an entry is one of central's that puts a gateway's bytes right. It has no heartbeats,
// so its Stamps hold the device's time at which added bytes begin, or 0.
func IsCorrection(e *billing.Entry) bool {
	return e.ID.Gateway == books.CentralID && correctedHash(e) != 0
}

// correctedHash returns the hash of the gateway that an entry of central's corrects, or 0.
// Corrections that earlier builds stored have no Corrects, and hold the hash in Stamps.Boot.
func correctedHash(e *billing.Entry) uint32 {
	if e.Corrects == "" {
		return e.Stamps.Boot
	}
	return hashOf(e.Corrects)
}

// hashOf is a hash of a gateway's id. Gateways are compared by it, since some stored corrections hold nothing else.
func hashOf(gateway string) uint32 { return uint32(xxhash.Sum64String(gateway)) | 1 }

// shortfall is what central has yet to add to one gateway's window. The counts wrap, and are read as signed.
type shortfall struct {
	window   billing.Window
	hash     uint32
	gateway  string
	up, down uint64
	stamp    int64
	// flags are those that the window should have, and flagged those that corrections have given it.
	flags, flagged billing.Flags
}

// Bytes returns the adjustments that bring the affected windows to the bytes that the device really used. They have no ids yet.
// It takes [Look.Entries], with nil evidence where that is gone.
func (l *Look) Bytes(entries []billing.Closed) (adjustments []billing.Entry) {
	type key struct {
		window billing.Window
		hash   uint32
	}
	var shortfalls []*shortfall
	known := map[key]*shortfall{}
	of := func(window billing.Window, hash uint32) *shortfall {
		k := key{window, hash}
		if known[k] == nil {
			known[k] = &shortfall{window: window, hash: hash}
			shortfalls = append(shortfalls, known[k])
		}
		return known[k]
	}
	for _, e := range Reconcile(entries, l.Affected.From, l.Affected.To) {
		s := of(e.Window, hashOf(e.ID.Gateway))
		s.up, s.down = e.Up-e.WithdrawnUp, e.Down-e.WithdrawnDown
		s.gateway, s.stamp, s.flags = e.ID.Gateway, e.Stamps.First, e.Flags
	}
	for _, e := range l.in(l.Affected) {
		if IsCorrection(&e) {
			s := of(e.Window, correctedHash(&e))
			s.up -= e.Up - e.WithdrawnUp
			s.down -= e.Down - e.WithdrawnDown
			s.gateway, s.flagged = cmp.Or(s.gateway, e.Corrects), s.flagged|e.Flags
		}
	}
	for _, s := range shortfalls {
		others := l.in(Stretch{s.window.Start, s.window.Start + 1})
		if s.up != 0 || s.down != 0 || s.flags&^s.flagged&billing.FlagClockStep != 0 && sharesAllowance(others, s) {
			adjustments = append(adjustments, l.correction(s, others))
		}
	}
	return adjustments
}

func sharesAllowance(entries []billing.Entry, s *shortfall) bool {
	return slices.ContainsFunc(allowances(meteredWindows(entries)), func(group []metered) bool {
		return len(group) > 1 && slices.ContainsFunc(group, func(m metered) bool { return m.hash == s.hash && m.window == s.window })
	})
}

// correction takes the tariff of the window that it corrects, so that a statement has both on one line.
// Where the gateway billed nothing, it takes that of the device's next entry.
func (l *Look) correction(s *shortfall, others []billing.Entry) billing.Entry {
	next := min(len(l.in(Stretch{l.read.From, s.window.Start})), len(l.entries)-1)
	e := billing.Entry{
		Device: l.Device, Window: s.window, Kind: billing.Adjustment, Flags: s.flags, Corrects: s.gateway,
		Stamps: billing.Stamps{First: s.stamp, Last: s.stamp}, Tariff: l.entries[next].Tariff,
	}
	if i := slices.IndexFunc(others, func(o billing.Entry) bool { return hashOf(o.ID.Gateway) == s.hash && o.Window == s.window }); i >= 0 {
		e.Corrects, e.Tariff = others[i].ID.Gateway, others[i].Tariff
	}
	if e.Corrects == "" { // It undoes a correction that has only a hash.
		e.Stamps.Boot = s.hash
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
