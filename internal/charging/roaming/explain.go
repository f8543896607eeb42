package roaming

import (
	"cmp"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// Allowance is the bytes that share one, and the gateways that billed them.
type Allowance struct {
	Gateways []string
	Bytes    uint64
	Windows  []WindowBytes
}

// WindowBytes is what one gateway's window holds, less what was withdrawn from it.
type WindowBytes struct {
	Window billing.Window
	Bytes  uint64
	// Tariff is the one that the window was billed by.
	Tariff *billing.Tariff
}

// IsShared reports that the entries of one window start are from several gateways, or that central has corrected them.
func IsShared(entries []billing.Entry) bool {
	var gateway string
	return slices.ContainsFunc(entries, func(e billing.Entry) bool {
		if !isUsage(&e) {
			return IsCorrection(&e)
		}
		gateway = cmp.Or(gateway, e.ID.Gateway)
		return e.ID.Gateway != gateway
	})
}

// Allowances groups all of one device's entries that have one window start.
func Allowances(entries []billing.Entry) (all []Allowance) {
	for _, group := range allowances(meteredWindows(entries)) {
		var a Allowance
		for _, m := range group {
			a.Bytes = books.AddBytes(a.Bytes, net(m.billed, m.withdrawn))
			a.Windows = append(a.Windows, WindowBytes{m.window, net(m.billed, m.withdrawn), m.tariff})
			if i := slices.IndexFunc(entries, func(e billing.Entry) bool { return hashOf(e.ID.Gateway) == m.hash }); i >= 0 {
				a.Gateways = append(a.Gateways, entries[i].ID.Gateway)
			}
		}
		slices.Sort(a.Gateways)
		all = append(all, a)
	}
	return all
}

// Corrected reports whether one of central's entries is about a gateway's bytes, and names that gateway.
func Corrected(e *billing.Entry, entries []billing.Closed) (gateway string, corrects bool) {
	if i := slices.IndexFunc(entries, func(c billing.Closed) bool { return hashOf(c.ID.Gateway) == correctedHash(e) }); i >= 0 {
		return entries[i].ID.Gateway, IsCorrection(e)
	}
	return cmp.Or(e.Corrects, "a gateway"), IsCorrection(e)
}

// Nearest returns the entries that say most about one of central's entries: those of its window and, for a correction,
// those that repeat their timestamps, and each gateway's nearest with heartbeats on either side.
func (l *Look) Nearest(e *billing.Entry) []billing.Closed {
	entries, _ := l.Entries()
	start := e.Window.Start
	inWindow := noStamps
	before, after := map[string]billing.EntryID{}, map[string]billing.EntryID{}
	for i := range entries {
		c := &entries[i]
		_, hasAfter := after[c.ID.Gateway]
		switch {
		case c.Heartbeats == 0:
		case c.Window.Start == start:
			inWindow = inWindow.join(stamps{c.Stamps.First, c.Stamps.Last})
		case c.Window.Start < start:
			before[c.ID.Gateway] = c.ID
		case !hasAfter:
			after[c.ID.Gateway] = c.ID
		}
	}
	return slices.DeleteFunc(entries, func(c billing.Closed) bool {
		repeats := c.Heartbeats > 0 && c.Stamps.First <= inWindow.last && inWindow.first <= c.Stamps.Last
		near := repeats || c.ID == before[c.ID.Gateway] || c.ID == after[c.ID.Gateway]
		return c.Window.Start != start && (!near || !IsCorrection(e))
	})
}
