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
}

// Allowances groups all of one device's entries that have one window start.
func Allowances(entries []billing.Entry) (all []Allowance) {
	for _, group := range allowances(meteredWindows(entries)) {
		var a Allowance
		for _, m := range group {
			a.Bytes = books.AddBytes(a.Bytes, net(m.billed, m.withdrawn))
			a.Windows = append(a.Windows, WindowBytes{m.window, net(m.billed, m.withdrawn)})
			if i := slices.IndexFunc(entries, func(e billing.Entry) bool { return MarkOf(e.ID.Gateway) == m.mark }); i >= 0 {
				a.Gateways = append(a.Gateways, entries[i].ID.Gateway)
			}
		}
		slices.Sort(a.Gateways)
		all = append(all, a)
	}
	return all
}

// Corrected reports whether one of central's entries is about a gateway's bytes, and names that gateway.
func Corrected(e *billing.Entry, witnesses []billing.Closed) (gateway string, corrects bool) {
	if i := slices.IndexFunc(witnesses, func(c billing.Closed) bool { return MarkOf(c.ID.Gateway) == correctedMark(e) }); i >= 0 {
		return witnesses[i].ID.Gateway, IsCorrection(e)
	}
	return cmp.Or(e.Corrects, "a gateway"), IsCorrection(e)
}

// Nearest returns the witnesses that say most about one of central's entries: those of its window and, for a correction,
// those that repeat their timestamps, and each gateway's nearest with heartbeats on either side.
func (r Review) Nearest(e *billing.Entry) []billing.Closed {
	witnesses, start := r.Witnesses(), e.Window.Start
	inWindow := noStamps
	before, after := map[string]billing.EntryID{}, map[string]billing.EntryID{}
	for i := range witnesses {
		c := &witnesses[i]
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
	return slices.DeleteFunc(witnesses, func(c billing.Closed) bool {
		repeats := c.Heartbeats > 0 && c.Stamps.First <= inWindow.last && inWindow.first <= c.Stamps.Last
		near := repeats || c.ID == before[c.ID.Gateway] || c.ID == after[c.ID.Gateway]
		return c.Window.Start != start && (!near || !IsCorrection(e))
	})
}
