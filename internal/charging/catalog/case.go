package catalog

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/meterd/meterd/internal/parse"
)

// Twin is an owned id or pattern that a device misses only by case.
type Twin struct {
	Match string
	Owner Customer
}

// CaseTwin looks for a device's twin among the assignments that are in force at some time in [from, to).
// It reads them all, so it is for a few devices only.
func (c *Catalog) CaseTwin(device string, from, to int64) (_ Twin, found bool) {
	applies := func(g grant) bool { return g.customer != 0 && g.from < to && from < g.until }
	id := []byte(device)
	for row := range c.exact.rows {
		if other := c.exact.id(row); bytes.EqualFold(other, id) && !bytes.Equal(other, id) && applies(c.exact.grant(row)) {
			return Twin{string(other), c.head.Customers[c.exact.grant(row).customer]}, true
		}
	}
	for _, p := range c.patterns.list {
		if applies(p.grant) && !parse.Match(p.text, device) && parse.Match(strings.ToLower(p.text), strings.ToLower(device)) {
			return Twin{p.spell(device), c.head.Customers[p.customer]}, true
		}
	}
	return Twin{}, false
}

// spell writes a device's id in a case that the pattern matches. If no plain one does, it gives the pattern.
func (p pattern) spell(device string) string {
	prefix := p.text[:max(0, strings.IndexAny(p.text, parse.Wildcards))]
	// Lowering keeps the number of letters, though not always of bytes.
	rest := string([]rune(device)[utf8.RuneCountInString(prefix):])
	for _, end := range []string{rest, strings.ToLower(rest), strings.ToUpper(rest)} {
		if id := prefix + end; parse.Match(p.text, id) {
			return id
		}
	}
	return p.text
}
