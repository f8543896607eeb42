package catalog

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/alert"
	"github.com/meterd/meterd/internal/storage/wire"
)

const encodingVersion = 1

// Encode returns the catalog's canonical form. Files that differ only in comments, spelling,
// or an order that decides nothing have the same one.
//
// It is the version, the head, the patterns, the length of the exact assignments' ids, and those
// assignments. Each id leaves out the start that it shares with the id before it.
func (c *Catalog) Encode() []byte {
	head, _ := json.Marshal(c.head) // The head holds nothing that JSON refuses.
	out := wire.Text(wire.Uints(nil, encodingVersion), head)
	out = wire.Len(out, len(c.patterns.list))
	for _, p := range c.patterns.list {
		out = p.append(wire.Text(out, p.text))
	}
	idBytes := 0
	for row := range c.exact.rows {
		idBytes += len(c.exact.id(row))
	}
	out = wire.Len(out, idBytes)
	out = wire.Len(out, len(c.exact.rows))
	const usualRow = 16
	out = slices.Grow(out, usualRow*len(c.exact.rows))
	var previous []byte
	for row := range c.exact.rows {
		id, shared := c.exact.id(row), 0
		for shared < min(len(id), len(previous)) && id[shared] == previous[shared] {
			shared++
		}
		out = wire.Text(wire.Uints(out, uint64(shared)), id[shared:])
		out = c.exact.grant(row).append(out)
		previous = id
	}
	return out
}

func (g grant) append(dst []byte) []byte {
	dst = wire.Uints(dst, uint64(g.customer), uint64(g.tariff))
	dst = wire.Bits(dst, g.from != Always, g.until != Forever)
	if g.from != Always {
		dst = wire.Ints(dst, g.from)
	}
	if g.until != Forever {
		dst = wire.Ints(dst, g.until)
	}
	return dst
}

// Hash names an encoded catalog by its content.
func Hash(encoded []byte) string {
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16])
}

// Decode undoes [Catalog.Encode]. The result shares no memory with its input.
func Decode(encoded []byte) (*Catalog, error) {
	r := wire.Read(encoded)
	if version := r.Uint(); version > encodingVersion {
		return nil, fmt.Errorf("the catalog was %w: its format is %d", wire.ErrNewer, version)
	}
	var h head
	if json.Unmarshal(r.Bytes(), &h) != nil || !h.sound() {
		return nil, fmt.Errorf("catalog: %w", wire.ErrMalformed)
	}
	patterns := wire.List(&r, func() pattern { return pattern{r.Text(), h.readGrant(&r)} })
	exact := h.readExact(&r)
	if err := r.Close(); err != nil {
		return nil, fmt.Errorf("catalog: %w", err)
	}
	return assemble(h, patterns, exact)
}

// sound reports that no lookup can go out of bounds.
func (h *head) sound() bool {
	hasNoVersion := func(versions []Tariff) bool { return len(versions) == 0 }
	hasNoPeriod := func(r alert.Rule) bool { return r.Silent <= 0 && (r.Per < books.Hour || r.Per > books.Month) }
	return !slices.ContainsFunc(h.Alerts, hasNoPeriod) &&
		len(h.Customers) > 0 && uint64(h.Default) < uint64(len(h.Tariffs)) && !slices.ContainsFunc(h.Tariffs, hasNoVersion)
}

func (h *head) readGrant(r *wire.Reader) grant {
	customer, tariff := r.Uint(), r.Uint()
	if customer >= uint64(len(h.Customers)) || tariff >= uint64(len(h.Tariffs)) {
		r.Fail()
	}
	g := grant{uint32(customer), uint32(tariff), Always, Forever}
	var hasFrom, hasUntil bool
	r.Bits(&hasFrom, &hasUntil)
	if hasFrom {
		g.from = r.Int()
	}
	if hasUntil {
		g.until = r.Int()
	}
	return g
}

func (h *head) readExact(r *wire.Reader) exactIndex {
	idBytes, rows := r.Uint(), r.Len()
	if rows > MaxAssignments || idBytes > min(uint64(rows)*maxNameLength, maxIDBytes) {
		r.Fail()
		return exactIndex{}
	}
	exact := exactIndex{ids: make(idList, 0, int(idBytes)+rows*idOverhead), rows: make([]exactRow, 0, rows)}
	var id []byte
	for range rows {
		shared, rest := r.Uint(), r.Bytes()
		if r.Failed() || shared > uint64(len(id)) || int(shared)+len(rest) > min(maxNameLength, cap(exact.ids)-len(exact.ids)) {
			r.Fail()
			break
		}
		id = append(id[:shared], rest...)
		exact.rows = append(exact.rows, exactRow{appendID(&exact.ids, id), exact.table.add(h.readGrant(r))})
	}
	return exact
}

// assemble makes a catalog ready for lookups.
func assemble(h head, patterns []pattern, exact exactIndex) (*Catalog, error) {
	zone, err := books.ParseZone(h.Zone)
	if err != nil {
		return nil, err
	}
	for _, versions := range h.Tariffs {
		for i := range versions {
			versions[i].prepare()
		}
	}
	exact.seal()
	return &Catalog{head: h, zone: zone, exact: exact, patterns: newPatternIndex(patterns)}, nil
}
