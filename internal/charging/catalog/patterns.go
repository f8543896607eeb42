package catalog

import "iter"

// Patterns yields the terms of each pattern that is in force at some time in [from, to), as they are at the end of that time.
func (c *Catalog) Patterns(from, to int64) iter.Seq[Terms] {
	return func(yield func(Terms) bool) {
		for _, p := range c.patterns.list {
			if until := min(p.until, to); max(p.from, from) < until && !yield(c.termsOf(p.grant, until-1)) {
				return
			}
		}
	}
}
