package catalog

import (
	"bytes"
	"cmp"
	"slices"
	"time"
)

// A gap of up to a day suggests that until was taken to include its own day. A longer one is likely a device in stock.
// One under a minute, as after 23:59:59, holds no window's start.
const (
	shortestGap = time.Minute
	longestGap  = 25 * time.Hour
)

// gapFinder warns of a day that no one owns between two assignments.
type gapFinder struct {
	*draft
	index patternIndex
	// warned holds the lines on both sides of each gap, since the devices of a pattern share its gaps.
	warned map[[2]place]bool
}

// checkGaps needs the rows in the order that sortExact leaves.
func (d *draft) checkGaps() {
	f := gapFinder{d, newPatternIndex(d.patterns), map[[2]place]bool{}}
	byText := map[string][]placedGrant{}
	for i, p := range d.patterns {
		byText[p.text] = append(byText[p.text], placedGrant{p.grant, d.patternPlaces[i]})
	}
	for _, p := range d.patterns {
		if own := byText[p.text]; own != nil {
			// Taken as an id, a pattern matches the wider patterns, as truck-1* does truck-*.
			f.check(p.text, own)
			delete(byText, p.text)
		}
	}
	var own []placedGrant
	for i, row := range d.rows {
		own = append(own, placedGrant{d.grants.list[row.grant], row.at})
		if id := d.ids.at(row.id); i+1 == len(d.rows) || !bytes.Equal(id, d.ids.at(d.rows[i+1].id)) {
			f.check(string(id), own)
			own = own[:0]
		}
	}
}

// check takes a device's own assignments, and adds those of the patterns that match it.
func (f *gapFinder) check(device string, grants []placedGrant) {
	if grants[0].from == Always && grants[0].until == Forever {
		return
	}
	for i, g := range f.index.grants(device) {
		grants = append(grants, placedGrant{g, f.patternPlaces[i]})
	}
	slices.SortStableFunc(grants, func(a, b placedGrant) int { return cmp.Compare(a.from, b.from) })
	// longest is the assignment that ends last so far.
	longest := grants[0]
	for _, next := range grants[1:] {
		gap, sides := next.from-longest.until, [2]place{longest.at, next.at}
		if next.from > longest.until && gap >= shortestGap.Milliseconds() && gap <= longestGap.Milliseconds() && !f.warned[sides] {
			f.warned[sides] = true
			f.warn(longest.at, "%.100q is unowned from %s until %s, where %s begins; until does not count its own day, so make it the same as the next from",
				device, f.format(longest.until), f.format(next.from), f.name(next.at))
		}
		if next.until > longest.until {
			longest = next
		}
	}
}
